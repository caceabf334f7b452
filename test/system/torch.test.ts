import { expect, test } from "bun:test";
import { dirname } from "node:path";
import { cleanEnv, scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { expectFrameworkSum, jobFile, jobThen, newJob, succeed } from "./support/job.ts";
import { installed } from "./support/programs.ts";

const torchrun = (host, flags, argv) =>
  host.start([installed("torch", "bin/torchrun"), "--no-python", ...flags.split(" "), ...argv]);
const torchSum = () => [installed("torch", "bin/python3"), jobFile("torch_sum.py")];

test("torchrun on one host: the job script, then torch.distributed", async () => {
  await using network = await createNetwork(["alpha"]);
  const [alpha] = network.hosts;
  const job = newJob();
  await succeed(torchrun(alpha, "--nproc-per-node 2", jobThen(job, torchSum())));
  job.expectRanks("torchrun", ["alpha", "alpha"]);
  expectFrameworkSum(job.directory, 2);
});

test('torchrun over two hosts: two jobs at once, both with the run id "none", never meet', async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  const jobs = [newJob(), newJob()];
  const launchers = jobs.flatMap((job, i) => {
    const flags = `--nnodes 2 --master-addr alpha --master-port ${29500 + i}`;
    return [
      torchrun(alpha, `${flags} --node-rank 0 --nproc-per-node 2`, job.argv),
      torchrun(beta, `${flags} --node-rank 1 --nproc-per-node 1`, job.argv),
    ];
  });
  await succeed(...launchers);
  for (const job of jobs) job.expectRanks("torchrun", ["alpha", "alpha", "beta"]);
  expect(jobs[0].identities("localRank")).toEqual([0, 1, 0]);
  expect(jobs[0].identities("nodeRank")).toEqual([0, 0, 1]);
});

test("torchrun whose c10d rendezvous is not on rank 0's host", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  const job = newJob();
  const flags = "--nnodes 2 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint beta:29400 --rdzv-id training";
  await succeed(torchrun(alpha, flags, job.argv), torchrun(beta, flags, job.argv));
  job.expectRanks("torchrun", ["alpha", "alpha", "beta", "beta"]);
});

test("a job that torchrun restarts forms again", async () => {
  await using network = await createNetwork(["alpha"]);
  const [alpha] = network.hosts;
  const job = newJob();
  const script = 'muster barrier; [ "$TORCHELASTIC_RESTART_COUNT$RANK" != 01 ]; exec "$0" "$@"';
  await succeed(torchrun(alpha, "--nproc-per-node 2 --max-restarts 1", ["bash", "-ec", script, ...job.argv]));
  job.expectRanks("torchrun", ["alpha", "alpha"]);
});

test("torch.distributed starts under muster run, from a .py script", async () => {
  await using network = await createNetwork(["alpha"]);
  const [alpha] = network.hosts;
  const directory = scratch();
  const env = { PATH: `${dirname(torchSum()[0])}:${cleanEnv().PATH}` };
  await succeed(alpha.start(["muster", "run", "--nproc-per-node", "2", jobFile("torch_sum.py"), directory], { env }));
  expectFrameworkSum(directory, 2);
});

test("muster run over two hosts: the job script, then torch.distributed", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  const job = newJob();
  const launcher = (host, rank) => {
    const flags = `--nnodes 2 --node-rank ${rank} --master-addr alpha --master-port 29600`;
    return host.start(["muster", "run", ...flags.split(" "), ...jobThen(job, torchSum())]);
  };
  await succeed(launcher(beta, 1), launcher(alpha, 0));
  job.expectRanks("muster", ["alpha", "beta"]);
  expectFrameworkSum(job.directory, 2);
});
