import { expect, test } from "bun:test";
import { simulateMany } from "./simulator.ts";

test("in 1,000 histories all commit one log, and do so whenever the rule allows", () => {
  expect(simulateMany(1000).confirmed).toBeGreaterThan(5000);
});

test.each([
  ["any side going on", { quorumRule: () => true }],
  ["a member that is left out without being told", { tellsExcluded: false }],
])("the simulator notices %s", (_, options) => {
  expect(() => simulateMany(1000, options)).toThrow(/two logs from one|lacks a batch/);
});
