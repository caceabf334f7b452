import { expect, test } from "bun:test";
import { join } from "node:path";
import { startAgents } from "../support/job.ts";
import { scratch } from "../support/muster.ts";

const CASES = [
  ["type", { dtype: "float32" }, { dtype: "int32" }, "of float32, but rank 1 on .* of int32"],
  ["a longer array", { count: 8 }, { count: 16 }, "of 8 bytes, but rank 1 on .* of 16 bytes"],
  ["a shorter array", {}, { count: 8 }, "of 16 bytes, but rank 1 on .* of 8 bytes"],
];

test.concurrent.each(CASES)(
  "a broadcast in place fails every rank for %s",
  async (_, rootParams, otherParams, sides) => {
    await using agents = await startAgents(2);
    const files = [0, 1].map((rank) => join(scratch(), `${rank}`));
    for (const file of files) await Bun.write(file, new Uint8Array(16));
    const outcomes = await Promise.allSettled(
      agents.map(({ rank, call }) => call("broadcast", { file: files[rank], ...(rank ? otherParams : rootParams) })),
    );
    for (const { reason } of outcomes) {
      expect(reason.data).toEqual({ kind: "mismatch", ranks: [0, 1] });
      expect(reason.message).toMatch(new RegExp(`^mismatch in call 1: rank 0 on .* called broadcast ${sides}$`));
    }
  },
);
