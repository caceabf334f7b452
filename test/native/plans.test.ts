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

test("calls in a row share the slots, though ranks run ahead into the next", async () => {
  expect(await callsChecked("sequences")).toBeGreaterThan(10_000);
});

test("the simulator notices a call that fills a slot which the call before still reads", async () => {
  await expect(callsChecked("planted-fault")).rejects.toThrow("has a wrong byte");
});

test("reduce and reduce-scatter move half the data of an all-reduce", async () => {
  expect(await callsChecked("traffic", ...tuningFor("auto").map(String))).toBeGreaterThan(100);
});

test("no rank sends more than 1.2 times its even share of a host's part in a large all-reduce", async () => {
  expect(await callsChecked("shares", ...tuningFor("auto").map(String))).toBeGreaterThan(20);
});

test("with the real thresholds, large calls stay within the slots and the scratch memory", async () => {
  expect(await callsChecked("full-size", ...tuningFor("auto").map(String))).toBeGreaterThan(100);
});
