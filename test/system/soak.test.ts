import { expect, test } from "bun:test";
import { join } from "node:path";
import { MUSTER, ROOT, start } from "../support/muster.ts";

test("a short soak finds no wrong result, wrong culprit, hang or leak", async () => {
  const argv = [join(ROOT, "scripts/soak"), "--seed", "1", "--collectives", "10000", "--faults", "60"];
  const { status, stdout, stderr } = await start(argv, { env: { MUSTER_BINARY: MUSTER } }).done;
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  expect(stdout).toMatch(/^\d{4,} collectives and \d{2,} faults.*from a kill.*passed\n$/ms);
  for (const kind of ["c", "python", "socket", "shell", "several"]) {
    expect(stdout).toMatch(new RegExp(`^collectives with callers of a kind:.* [1-9]\\d* ${kind}\\b`, "m"));
  }
}, 600_000);
