/** The parameter `layout`, on which every printed Python client relies. */
import { expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";

const base64 = (text) => Buffer.from(text).toBase64();

test("a layout says what the bytes are, and the result what came", async () => {
  await using agents = await startAgents(2);
  const out = join(scratch(), "out");
  const layout = { sizes: [1, 2], forms: ["pickle", "json"] };
  expect(await agents.all("alltoall", (rank) => (rank ? { value: "a12", layout } : { items: ["b", 3] }))).toEqual([
    ["b", { base64: base64("a") }],
    { sizes: [1, 2], forms: ["json", "json"], base64: base64("312") },
  ]);

  writeFileSync(out, "........");
  const rows = { value: "aabbcc", dtype: "int16", layout: { sizes: [2, 4], row: "[1]" } };
  const [, share] = await agents.all("scatter", (rank) => (rank ? { out, layout: { offset: 1, room: 6 } } : rows));
  expect(share).toEqual({ sizes: [4], forms: ["text"], dtype: "int16", row: "[1]" });
  expect(readFileSync(out, "utf8")).toBe(".bbcc...");

  for (const [params, text] of [
    [{ value: "abc", layout: { sizes: [1, 1] } }, "add up to 2"],
    [{ value: "abc", layout: { sizes: [3] } }, "expected 2 of each"],
    [{ value: "ab", layout: { sizes: [1, 1], room: 2 } }, "about an out"],
    [{ value: "ab", out, layout: { sizes: [1, 1], offset: 7, room: 2 } }, "would need 9"],
    [{ value: "ab", layout: { shape: [] } }, "layout is"],
  ]) {
    await expect(agents[0].call("alltoall", params)).rejects.toMatchObject({ message: expect.stringContaining(text) });
  }
  await agents.all("barrier");
});
