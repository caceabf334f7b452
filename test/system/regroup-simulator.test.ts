import { expect, test } from "bun:test";
import { simulateQueues } from "../coordination/queue-simulator.ts";
import { simulateMany as simulateLogs } from "../coordination/simulator.ts";
import { simulateMany } from "../membership/simulator.ts";

test("regroup keeps its rules through 100,000 histories of 1 to 64 members", () => {
  const { formed, unformed, largest } = simulateMany(100_000);
  expect({ all: formed + unformed, largest }).toEqual({ all: 100_000, largest: 64 });
  expect(unformed).toBeGreaterThan(2000);
});

test("shared state keeps its rules through 20,000 of them", () => {
  const { confirmed, largest } = simulateLogs(20_000);
  expect([confirmed > 100_000, largest]).toEqual([true, 64]);
});

test("a queue keeps its rules through 3,000 of them", () => {
  expect(simulateQueues(3000).lostTasks).toBeGreaterThan(100);
});
