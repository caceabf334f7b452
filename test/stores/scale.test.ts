import { expect, test } from "bun:test";
import { atStore, formSimulated } from "../../bench/simulated-forming.ts";

test("what the store and the busiest rank do in forming grows no faster than the world", async () => {
  const small = await atStore((port) => formSimulated(100, port));
  const large = await atStore((port) => formSimulated(400, port));
  // Rank 0 hears one report from each of the others, and passes the table to eight of them.
  expect(small.busiest.questions).toBeGreaterThanOrEqual(99);
  expect(large.busiest.bytes).toBeLessThan(5 * small.busiest.bytes);
  expect(large.store.requests).toBeGreaterThanOrEqual(400);
  expect(large.store.requests).toBeLessThan(20 * 400);
});
