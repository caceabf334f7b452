/** Under the system's limits, a job works or names the limit. */
import { expect, test } from "bun:test";
import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { MUSTER, scratch, start } from "../support/muster.ts";

const JOBS = { "muster allreduce 1": "1\n", "muster run -n 2 muster allreduce 1": "2\n2\n" };

async function expectEach(limit, named, { prefix = () => [], env } = {}) {
  for (const [job, printed] of Object.entries(JOBS)) {
    const argv = ["timeout", "-k1", "20", ...prefix(), "bash", "-c", `${limit} && ${job}; exit`];
    const { status, stdout, stderr } = await start(argv, { env }).done;
    if (named === undefined) expect({ status, stdout, stderr }).toEqual({ status: 0, stdout: printed, stderr: "" });
    else if (status === 0) expect(stdout).toBe(printed);
    else expect([status, stderr]).toEqual([status === 4 ? 4 : 1, expect.stringContaining(named)]);
  }
}

test.each([
  "-v 2000000",
  "-v 524288",
  "-d 524288",
  "-s 192",
  "-s 512",
  "-s 768",
  "-s unlimited",
  "-n 24",
  "-Sn 16",
  "-f 1000000",
])("a job works under ulimit %s", (limit) => expectEach(`ulimit ${limit}`));

test.each(["-s", "-Ss"])("ranks and tasks inherit ulimit %s, though muster needs more", async (flag) => {
  const job = `ulimit ${flag} 192 && muster run -n 1 sh -c 'ulimit -s; echo "ulimit -s" | muster map'; exit`;
  expect(await start(["bash", "-c", job]).done).toMatchObject({ status: 0, stdout: "192\n192\n" });
});

test.each(["-v 150000", "-d 60000", "-s 128", "-n 10", "-n 16", "-n 20", "-f 0", "-f 100", "-f 1000"])(
  "a job works under ulimit %s, or names it",
  (limit) => expectEach(`ulimit ${limit}`, `ulimit ${limit.slice(0, 2)}`),
);

test.each([
  [2, "ulimit -u"],
  [8, "ulimit -u"],
  [24, "ulimit -u"],
  [64, undefined],
])("a job works under ulimit -u %d, or names it", async (limit, named) => {
  const directory = mkdtempSync("/tmp/muster-limits-");
  try {
    chmodSync(directory, 0o1777);
    copyFileSync(MUSTER, `${directory}/muster`);
    // The limit counts all of a user's processes, and does not bind root.
    let user = 1_000_000 + process.pid * 256 + limit;
    const prefix = () => ["setpriv", `--reuid=${++user}`, `--regid=${user}`, "--clear-groups", "env", "-C", "/"];
    const env = { PATH: `${directory}:/usr/bin:/bin`, MUSTER_RUNTIME_DIR: directory };
    await expectEach(`ulimit -u ${limit}`, named, { prefix, env });
  } finally {
    rmSync(directory, { recursive: true });
  }
});

test.each(["size=4k", "nr_inodes=3"])("a job works in a full runtime directory (%s), or says so", (room) => {
  const fill = `mount -t tmpfs -o ${room} tmpfs "$MUSTER_RUNTIME_DIR" && head -c 4096 /dev/zero >"$MUSTER_RUNTIME_DIR/fill"`;
  return expectEach(fill, "no space left on device", {
    prefix: () => ["unshare", "--mount"],
    env: { MUSTER_RUNTIME_DIR: scratch() },
  });
});

test("a user who is not root works under umask 177, and below a directory that is closed to it", async () => {
  const directory = mkdtempSync("/tmp/muster-limits-");
  try {
    chmodSync(directory, 0o1777);
    copyFileSync(MUSTER, `${directory}/muster`);
    const cwd = join(scratch(), "open");
    mkdirSync(cwd);
    chmodSync(cwd, 0o777);
    const user = 1_000_000 + process.pid * 256 + 128;
    const script =
      "umask 177; muster broadcast --out made x; muster run -n 2 muster allgather --raw --file made; stat -c %a made";
    const argv = ["setpriv", `--reuid=${user}`, `--regid=${user}`, "--clear-groups", "bash", "-c", script];
    const env = { PATH: `${directory}:/usr/bin:/bin`, MUSTER_RUNTIME_DIR: directory };
    const { stdout, stderr } = await start(argv, { env, cwd }).done;
    expect([stdout.replaceAll("\n", ""), stderr]).toEqual(["xxxx600", ""]);
  } finally {
    rmSync(directory, { recursive: true });
  }
});
