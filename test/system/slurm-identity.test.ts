/** Processes that have a step's variables and are none of its ranks, on a Slurm whose nodes' names do not resolve. */
import { afterAll, beforeAll, expect, test } from "bun:test";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cleanEnv, ROOT, scratch, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, newJob, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

let [network, login, env] = [];
beforeAll(async () => {
  network = await createNetwork(["login", "a", "b"]);
  login = network.hosts[0];
  env = { ...HOST_LOCAL, ...(await startSlurm(login, network.hosts.slice(1), { prefix: "slurm-" })) };
});
afterAll(() => network?.close());

const srun = (args, options) => login.start(["srun", ...args], { env, ...options });

/** A script that records what muster takes it for, and then runs `more`. */
function probe(more = "") {
  const directory = scratch();
  const path = join(directory, "probe");
  const text = `#!/bin/bash
    cd ${directory}
    { muster role source; muster role size; muster shard a b c; muster allreduce 5; muster run -n 2 muster allreduce 1; } >out
    ${more}
    touch done\n`;
  writeFileSync(path, text, { mode: 0o755 });
  const expectAlone = async () => {
    await until(() => existsSync(join(directory, "done")));
    expect(readFileSync(join(directory, "out"), "utf8")).toBe("slurm\n1\na\nb\nc\n5\n2\n2\n");
  };
  return { path, expectAlone };
}

/** Runs srun on a terminal, and types a line there. */
async function onTerminal(args, line = "") {
  const command = ["srun", "--pty", ...args].join(" ");
  const argv = login.command(["script", "--quiet", "--return", "--command", command, "/dev/null"]);
  const child = Bun.spawn(argv, { env: cleanEnv(env), stdin: "pipe" });
  child.stdin.write(line && `${line}\n`);
  await child.stdin.flush();
  const [screen, status] = await Promise.all([child.stdout.text(), child.exited]);
  expect(status, screen).toBe(0);
}

test("ranks meet though the first node's name does not resolve", async () => {
  const job = newJob();
  await succeed(srun(["-N2", "-n3", ...job.argv]));
  job.expectRanks("slurm", ["a", "a", "b"]);
});

test("the shell of srun --pty is alone, and a step that it starts is a job", async () => {
  const job = newJob();
  const { path, expectAlone } = probe(`srun --overlap ${job.argv.join(" ")}`);
  await onTerminal(["-N2", "-n3", "bash", "--norc"], `${path}; exit`);
  await expectAlone();
  job.expectRanks("slurm", ["a", "a", "b"]);
});

test("a script under srun --pty runs on every task, and is a job", async () => {
  const job = newJob();
  await onTerminal(["-N2", "-n3", ...job.argv]);
  job.expectRanks("slurm", ["a", "a", "b"]);
});

test.each([
  ["a step", [], "SLURM_PROCID"],
  ["a step with an MPI plugin", ["--mpi=pmi2"], "SLURM_PROCID"],
  ["muster run", ["muster", "run"], "MUSTER_RANK"],
])("a batch script that %s has submitted is alone, and its own step is a job", async (_, launcher, rank) => {
  const job = newJob();
  const { path, expectAlone } = probe(`srun --mpi=none ${job.argv.join(" ")}`);
  const submit = `[ $${rank} != 1 ] || sbatch -N2 -n2 --output=/dev/null ${path}`;
  await succeed(srun(["-N2", "-n2", ...launcher, "bash", "-c", submit]));
  await expectAlone();
  job.expectRanks("slurm", ["a", "b"]);
});

test("a batch script that a rank of torchrun has submitted is alone, and its own step is a job", async () => {
  const job = newJob();
  const { path, expectAlone } = probe(`srun ${job.argv.join(" ")}`);
  const submit = `[ $RANK != 1 ] || sbatch -N2 -n2 --output=/dev/null ${path}`;
  const torchrun = [installed("torch", "bin/torchrun"), "--nproc-per-node=2", "--no-python"];
  await succeed(login.start([...torchrun, "bash", "-c", submit], { env }));
  await expectAlone();
  job.expectRanks("slurm", ["a", "b"]);
});

test("the command of salloc inside a step is alone", async () => {
  const { path, expectAlone } = probe();
  await succeed(srun(["-N2", "-n3", "bash", "-c", `[ $SLURM_PROCID != 2 ] || salloc -N1 -n1 ${path}`]));
  await expectAlone();
});

test("env -i in a task is refused", async () => {
  const script = 'muster barrier; env -i "$(command -v muster)" allreduce 1; echo "status $?"';
  const { stdout, stderr } = await srun(["-N2", "bash", "-c", script]).done;
  expect(stdout).toBe("status 2\nstatus 2\n");
  expect(stderr).toContain("SLURM_PROCID");
});

test("the manual's recipe for a time limit stops every rank at the same step", async () => {
  const manual = readFileSync(join(ROOT, "docs/schedulers.md"), "utf8");
  const section = manual.slice(manual.indexOf("### A time limit"));
  const [batch, steps] = section.matchAll(/```sh\n(#![\s\S]*?)```/g).map(([, code]) => code);
  const cwd = scratch();
  const files = { batch, "steps.sh": steps, work: "#!/bin/sh\n: >step.$1", save: "#!/bin/sh\necho $1 >>saved" };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text, { mode: 0o755 });
  const job = (await login.shell("sbatch --parsable batch", { env, cwd })).trim();
  await until(() => existsSync(join(cwd, "step.3")));
  await login.shell(`scancel --batch --signal=USR1 ${job}`, { env });
  await until(async () => (await login.shell(`squeue --noheader --jobs ${job}`, { env })) === "");
  expect(readFileSync(join(cwd, "saved"), "utf8")).toMatch(/^(\d{1,4}\n)\1$/);
  expect(await login.shell(`scontrol show job ${job}`, { env })).toContain("ExitCode=0:0");
});
