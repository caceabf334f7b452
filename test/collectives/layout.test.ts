import { expect, test } from "bun:test";
import { isCrowded } from "../../src/comm/layout.ts";

test("ranks that are pinned to a CPU each are not crowded, and those that share one are", () => {
  const ranks = (...masks) => masks.map((cpus) => ({ cpus }));
  expect(isCrowded(ranks("1", "2"), 1)).toBe(false);
  expect(isCrowded(ranks("1", "1"), 1)).toBe(true);
  expect(isCrowded(ranks("3", "3", "3"), 2)).toBe(true);
  expect(isCrowded(ranks("100000000000000000000", "1", "3"), 1)).toBe(false);
  expect(isCrowded(ranks(undefined, undefined), 1)).toBe(true);
});
