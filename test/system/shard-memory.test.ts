import { expect, test } from "bun:test";
import { join } from "node:path";
import { scratch, start } from "../support/muster.ts";

const MIB = 2 ** 20;
const LINE = "data/part-0000000000000000.tfrecord\n";

/** A child's peak starts at its parent's memory, so the parent is a small program and not this one. */
const MEASURE = `
import os, sys
_, status, usage = os.wait4(os.spawnlp(os.P_NOWAIT, "bash", "bash", "-c", sys.argv[1]), 0)
print(status, 1024 * usage.ru_maxrss, file=sys.stderr)`;

async function shard(words) {
  const { stdout, stderr } = await start(["python3", "-c", MEASURE, `exec muster shard ${words}`]).done;
  const [status, peak] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
  return { status, lines: stdout.length / LINE.length, peak };
}

test("shard holds a pipe once, and a file not at all", async () => {
  const path = join(scratch(), "items");
  const bytes = 5_000_000 * LINE.length;
  await start(["sh", "-c", `yes ${LINE.trim()} | head -c ${bytes} >${path}`]).done;
  const words = "- --rank 1 --size 1000";
  const [file, pipe] = [await shard(`${words} <${path}`), await shard(`${words} < <(cat ${path})`)];
  for (const run of [file, pipe]) expect(run).toMatchObject({ status: 0, lines: 5000 });
  expect(file.peak).toBeLessThan(100 * MIB);
  expect(pipe.peak).toBeWithin(bytes, bytes + 100 * MIB);
});

test("shard --file holds no record, however long", async () => {
  const path = join(scratch(), "records");
  await start(["sh", "-c", `truncate -s 256M ${path}; yes ${LINE.trim()} | head -n 3 >>${path}`]).done;
  for (const flags of ["", "--cyclic", "--lines 2", "--record-start data"]) {
    const { status, peak } = await shard(`--file ${path} ${flags} --rank 0 --size 2 >/dev/null`);
    expect(status).toBe(0);
    expect(peak).toBeLessThan(100 * MIB);
  }
});

test("shard refuses a pipe without end", async () => {
  const { status, stderr } = await start(["sh", "-c", "yes | muster shard -"]).done;
  expect(stderr).toContain("<FILE");
  expect(status).toBe(2);
});
