import { afterAll, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { version } from "../../package.json";
import { flagsOf } from "../../src/cli/command.ts";
import { COMMANDS } from "../../src/cli/commands.ts";
import { commandHelp, overview } from "../../src/cli/help.ts";
import { command, expectRefusal } from "../collectives/support.ts";
import { startAgents } from "../support/job.ts";
import { muster, ROOT, start } from "../support/muster.ts";

const [alone] = await startAgents(1);
afterAll(() => alone.stop());

test.each([
  ["", "no command given"],
  ["alreduce 1", "did you mean allreduce?"],
  ["barier", "did you mean barrier?"],
  ["bcast x", "did you mean broadcast?"],
  ["receive 0", "did you mean recv?"],
  ["constructor", "muster --help lists them"],
  ["allreduce --dtpye int8 1", "did you mean --dtype?"],
  ["allreduce --output x", "did you mean --out?"],
  ["allreduce --operator max 1", "did you mean --op?"],
  ["barrier --timout 5", "did you mean --timeout?"],
  ["broadcast -x", "goes after --"],
  ["--op max allreduce 1", "a command's own flags go after its name"],
  ["allreduce 1 --op", "--op needs a value"],
  ["allreduce --op meen 1", '--op is "meen"; expected one of sum'],
  ["allreduce --dtype float 1", '--dtype is "float"; expected one of int8'],
  ["allreduce --json=maybe 1", "expected true or false"],
  ["allreduce 1 -", "but not both"],
  ["allreduce --out x 1", "--out needs a --file"],
  ["allreduce --file= 1", '--file is ""; expected a path'],
  ["allgather --out /dev/stdout 1", "expected a path to a regular file"],
  ["barrier --timeout 1,5", '--timeout is "1,5"; expected seconds'],
  ["barrier --world galaxy", "expected one of worker"],
  ["barrier a b", 'barrier has no use for "b"'],
  ["broadcast --root -1 x", '--root is "-1"'],
  ["broadcast a b", "quote a value with blanks"],
  ["scatter a b", "was given 2 values; expected 1"],
  ["recv", "recv needs a RANK"],
  ["send x y", 'RANK is "x"'],
  ["sendrecv --from 0 x", "sendrecv needs --to"],
  ["once", "once needs a command"],
  ["address x", "address takes no values"],
])("muster %s says %s", async (line, words) => {
  expectRefusal(await command(alone, line.split(" ").filter(Boolean)), words);
});

test.each(["MUSTER_TIMEOUT", "MUSTER_ALGORITHM", "MUSTER_TRANSPORT", "MUSTER_LIVENESS", "MUSTER_PORTS"])(
  "a bad %s is named",
  async (name) => {
    const { done } = start(["sh", "-c", "muster barrier; exit"], { env: { [name]: "wrong" } });
    expectRefusal(await done, `${name} is "wrong"; expected`);
  },
);

test.each([
  ["all_reduce -1 -.5 -1e3 --timeout=5M", "-1 -0.5 -1000\n"],
  ["--json --world WORKER AllGather --timeout none -- --json", '["--json"]\n'],
  ["allreduce --json=false --op avg 1 2", "1 2\n"],
  ["--version", `muster ${version}\n`],
])("muster %s", async (line, stdout) => {
  expect(await command(alone, line.split(" "))).toMatchObject({ stdout, stderr: "", status: 0 });
});

test("with no source at all, every collective works", async () => {
  const script = `set -e
    muster barrier
    for name in allreduce reduce reduce-scatter broadcast allgather gather scatter alltoall shard; do muster $name 1; done
    muster sendrecv --from 0 --to 0 1
    muster once --world node echo 1`;
  expect(await start(["sh", "-c", script]).done).toMatchObject({ stdout: "1\n".repeat(11), stderr: "", status: 0 });
});

test("a reader that stops early ends a command in silence, and the agent lives on", async () => {
  const script = "head -c 3000000 /dev/zero | muster broadcast - | true; muster allreduce 1";
  expect(await start(["sh", "-c", script], { env: alone.env }).done).toMatchObject({ stdout: "1\n", stderr: "" });
});

test("the help lists every command, and each has its own with an example", async () => {
  const listing = (await muster(["--help"])).stdout;
  for (const name of Object.keys(COMMANDS)) {
    expect(listing).toContain(`\n  ${name} `);
    const { stdout, status } = await muster(name.length % 2 ? ["help", name] : [name, "-h"]);
    expect(stdout).toMatch(new RegExp(`^Usage: muster ${name} .*Example:\n.*muster .*--timeout`, "s"));
    expect(status).toBe(0);
  }
});

test("torchrun's and Paddle's flags are in help topics of their own, and every flag is in some help", async () => {
  const [torchrun, paddle] = await Promise.all(["torchrun", "Paddle"].map((topic) => muster(["help", topic])));
  const [common, run] = [await overview(), commandHelp("run", await COMMANDS.run())];
  expect(common + run).not.toMatch(/--(rdzv-endpoint|nproc-per-node|server-num|current-id)/);
  for (const text of [common, run]) expect(text).toMatch(/muster help torchrun.*muster help paddle/s);
  expect(torchrun.stdout).toContain("--rdzv-endpoint");
  expect(paddle.stdout).toContain("--server-num");
  for (const [name, load] of Object.entries(COMMANDS)) {
    const help = commandHelp(name, await load()) + common + torchrun.stdout + paddle.stdout;
    for (const flag of flagsOf(await load())) expect(help, name).toMatch(new RegExp(`^  (-., )?--${flag.name} `, "m"));
  }
});

test("docs/reference.md is current", async () => {
  const { stdout, stderr } = await start([process.execPath, join(ROOT, "scripts/reference.ts")]).done;
  const isCurrent = stdout === readFileSync(join(ROOT, "docs/reference.md"), "utf8");
  expect(isCurrent, `docs/reference.md is out of date: run scripts/reference\n${stderr}`).toBe(true);
});
