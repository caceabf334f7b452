import { afterEach, beforeEach, expect, test } from "bun:test";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch, until } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { HOST_LOCAL, newJob, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";
import { startSlurm } from "./support/slurm.ts";

// Slurm writes the pair as node-[09-10]. The login host runs no task.
const [A, B] = ["node-09", "node-10"];
let [network, login, env] = [];

beforeEach(async () => {
  network = await createNetwork(["login", A, B]);
  login = network.hosts[0];
  env = { ...HOST_LOCAL, ...(await startSlurm(login, network.hosts.slice(1))) };
});
afterEach(() => network?.close());

const srun = (args, extra) => login.start(["srun", ...args], { env: { ...env, ...extra } });

/** Submits a batch script and waits for it, which `sbatch --wait` does only in steps of many seconds. */
function sbatch(flags, script) {
  const log = join(scratch(), "log");
  const submit = ["sbatch", "--parsable", `--output=${log}`, "--open-mode=append", ...flags];
  const finish = async () => {
    const [printed] = await succeed(login.start(submit, { env, stdin: `#!/bin/bash\nset -eu\n${script}\n` }));
    const id = printed.trim();
    await until(async () => (await login.shell(`squeue --noheader --jobs ${id}`, { env })) === "");
    const codes = (await login.shell(`scontrol show job ${id}`, { env })).matchAll(/ ExitCode=(\d+):(\d+)/g);
    const status = Math.max(...[...codes].map(([, code, signal]) => (signal === "0" ? +code : 128 + +signal)));
    return { status, stdout: readFileSync(log, "utf8"), stderr: "" };
  };
  return { done: finish() };
}

test("srun over two nodes with unequal task counts", async () => {
  const job = newJob();
  await succeed(srun(["-N2", "-n3", ...job.argv]));
  job.expectRanks("slurm", [A, A, B]);
  expect(job.identities("localRank")).toEqual([0, 1, 0]);
  expect(job.identities("localSize")).toEqual([2, 2, 1]);
  expect(job.identities("nodeRank")).toEqual([0, 0, 1]);
  expect(job.identities("hosts")).toEqual(Array(3).fill([A, B]));
});

test("a node's ranks need not be consecutive", async () => {
  const job = newJob();
  await succeed(srun(["-N2", "-n4", "--ntasks-per-node=2", "--distribution=cyclic", ...job.argv]));
  job.expectRanks("slurm", [A, B, A, B]);
});

test("rank 0 need not be on the first host of the list", async () => {
  const job = newJob();
  const SLURM_HOSTFILE = join(scratch(), "hosts");
  writeFileSync(SLURM_HOSTFILE, `${B}\n${A}\n${B}\n`);
  await succeed(srun(["-n3", "--distribution=arbitrary", ...job.argv], { SLURM_HOSTFILE }));
  job.expectRanks("slurm", [B, A, B]);
});

test("the components of a heterogeneous job are one job", async () => {
  const job = newJob();
  await succeed(srun(["-n1", "-w", A, ...job.argv, ":", "-n2", "-w", B, ...job.argv]));
  job.expectRanks("slurm", [A, B, B]);
});

test("an MPI plugin's variables do not hide the step", async () => {
  const job = newJob();
  await succeed(srun(["-N2", "--mpi=pmi2", ...job.argv]));
  job.expectRanks("slurm", [A, B]);
});

test("two jobs at once on the same nodes never meet", async () => {
  const jobs = [newJob(), newJob()];
  await succeed(...jobs.map((job) => srun(["-N2", "-n3", ...job.argv])));
  for (const job of jobs) job.expectRanks("slurm", [A, A, B]);
});

test("sbatch: two steps at once, then one on a part of the allocation", async () => {
  const [first, second, third] = [newJob(), newJob(), newJob()];
  const script = `
    srun --overlap ${first.argv.join(" ")} &
    srun --overlap ${second.argv.join(" ")}
    wait $!
    srun -N1 -n2 -w ${B} ${third.argv.join(" ")}`;
  await succeed(sbatch(["-N2", "--ntasks-per-node=2"], script));
  first.expectRanks("slurm", [A, A, B, B]);
  second.expectRanks("slurm", [A, A, B, B]);
  third.expectRanks("slurm", [B, B]);
});

test("the batch script itself is alone, and is told about srun", async () => {
  const [log] = await succeed(sbatch(["-N2", "-n3"], 'echo "sum $(muster allreduce 5) of $(muster role size)"'));
  expect(log).toContain("sum 5 of 1\n");
  expect(log).toContain("srun");
});

test("an array task does not pass its value off as the array's", async () => {
  const { status, stdout } = await sbatch(["--array=0-1"], "muster allreduce 5").done;
  expect(status).toBe(2);
  expect(stdout).toContain("slurm-array");
});

test("an array is one job on request", async () => {
  const job = newJob();
  await succeed(sbatch(["--array=1-3", "-w", B], `MUSTER_SOURCE=slurm-array ${job.argv.join(" ")}`));
  job.expectRanks("slurm-array", [B, B, B]);
});

test("a task that dies is named by the others", async () => {
  const script = 'muster barrier; [ "$SLURM_PROCID" != 2 ] || kill -KILL $$; muster barrier; echo "status $?"';
  const { stdout, stderr } = await srun(["-N2", "-n3", "bash", "-c", script]).done;
  expect(stdout).toBe("status 4\nstatus 4\n");
  expect(stderr).toMatch(new RegExp(`rank 2\\b.*${B}`));
});

test("srun muster run -n 2", async () => {
  const job = newJob();
  await succeed(srun(["-N2", "muster", "run", "-n", "2", ...job.argv]));
  expect(job.identities("localRank")).toEqual([0, 1, 0, 1]);
  job.expectRanks("muster", [A, A, B, B]);
});

test("srun muster run: one child's failure is the job's status", async () => {
  const script = 'muster barrier; [ "$MUSTER_RANK" != 3 ] || exit 7; exec sleep 600';
  const { status, stderr } = await srun(["-N2", "muster", "run", "-n", "2", "bash", "-c", script]).done;
  expect(stderr).toContain("rank 3");
  expect(status).toBe(7);
});

test("srun inside muster run is the nearer launcher", async () => {
  const job = newJob();
  await succeed(login.start(["muster", "run", "srun", "-N2", "-n3", ...job.argv], { env }));
  job.expectRanks("slurm", [A, A, B]);
});

test("srun torchrun", async () => {
  const job = newJob();
  const flags = `--nnodes 2 --nproc-per-node 2 --node-rank "$SLURM_NODEID" --master-addr ${A} --no-python`;
  await succeed(srun(["-N2", "bash", "-c", `"$0" ${flags} "$@"`, installed("torch", "bin/torchrun"), ...job.argv]));
  job.expectRanks("torchrun", [A, A, B, B]);
});

test.each([
  ["openmpi", "openmpi", "--allow-run-as-root --bind-to none"],
  ["mpich", "hydra", ""],
])("sbatch with the mpiexec of %s, twice at once", async (program, source, flags) => {
  const jobs = [newJob(), newJob()];
  const [first, second] = jobs.map((job) => `${installed(program, "bin/mpiexec")} ${flags} ${job.argv.join(" ")}`);
  await succeed(sbatch(["-N2", "--ntasks-per-node=2"], `export SLURM_OVERLAP=1; ${first} & ${second}; wait $!`));
  for (const job of jobs) job.expectRanks(source, [A, A, B, B]);
});
