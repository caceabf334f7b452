import { expect, test } from "bun:test";
import { tuningFor } from "../../src/comm/tuning.ts";
import { compile, output } from "./programs.ts";

async function callsChecked(...args) {
  return Number.parseInt(await output([await compile("plans"), ...args]), 10);
}

test("every plan gives the right result for 1 to 64 ranks, with no deadlock and few peers", async () => {
  expect(await callsChecked("results")).toBeGreaterThan(10_000);
});

test("ranks that make different calls find out in the agreement", async () => {
  expect(await callsChecked("mismatches")).toBeGreaterThan(10_000);
});

test("with the real thresholds, large calls stay within the slots and the scratch memory", async () => {
  expect(await callsChecked("full-size", ...tuningFor("auto").map(String))).toBeGreaterThan(100);
});
