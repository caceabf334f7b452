import { expect, test } from "bun:test";
import { join } from "node:path";
import { cleanEnv, scratch, start } from "../support/muster.ts";

const MIB = 2 ** 20;
const LINE = "data/part-0000000000000000.tfrecord\n";

/** The shell becomes muster, so that the memory is muster's. */
async function shard(redirection) {
  const child = Bun.spawn(["bash", "-c", `exec muster shard - --rank 1 --size 1000 ${redirection}`], {
    env: cleanEnv(),
  });
  const [output, status] = await Promise.all([child.stdout.text(), child.exited]);
  return { status, lines: output.length / LINE.length, peak: child.resourceUsage().maxRSS };
}

test("shard holds a pipe once, and a file not at all", async () => {
  const path = join(scratch(), "items");
  const bytes = 5_000_000 * LINE.length;
  await start(["sh", "-c", `yes ${LINE.trim()} | head -c ${bytes} >${path}`]).done;
  const [file, pipe] = [await shard(`<${path}`), await shard(`< <(cat ${path})`)];
  for (const run of [file, pipe]) expect(run).toMatchObject({ status: 0, lines: 5000 });
  expect(file.peak).toBeLessThan(100 * MIB);
  expect(pipe.peak).toBeWithin(bytes, bytes + 100 * MIB);
});

test("shard --file holds no record, however long", async () => {
  const path = join(scratch(), "records");
  await start(["sh", "-c", `truncate -s 1G ${path}; yes ${LINE.trim()} | head -n 3 >>${path}`]).done;
  for (const flags of ["", "--cyclic", "--lines 2", "--record-start data"]) {
    const script = `exec muster shard --file ${path} ${flags} --rank 0 --size 2 >/dev/null`;
    const child = Bun.spawn(["bash", "-c", script], { env: cleanEnv() });
    expect(await child.exited).toBe(0);
    expect(child.resourceUsage().maxRSS).toBeLessThan(100 * MIB);
  }
});

test("shard refuses a pipe without end", async () => {
  const { status, stderr } = await start(["sh", "-c", "yes | muster shard -"]).done;
  expect(stderr).toContain("<FILE");
  expect(status).toBe(2);
});
