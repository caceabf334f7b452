import { expect, test } from "bun:test";
import { formSimulated, withStore } from "../../bench/scale.ts";

test("what the busiest rank does in forming grows no faster than the world", async () => {
  const [small, large] = await withStore(async (port) => [
    await formSimulated(100, port),
    await formSimulated(400, port),
  ]);
  // Rank 0 hears one report from each of the others, and passes the table to eight of them.
  expect(small.busiest.questions).toBeGreaterThanOrEqual(99);
  expect(large.busiest.bytes).toBeLessThan(5 * small.busiest.bytes);
  expect(large.busiest.storeRequests).toBeLessThan(100);
});
