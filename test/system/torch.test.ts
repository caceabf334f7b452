import { expect, test } from "bun:test";
import { dirname } from "node:path";
import { cleanEnv, scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { expectFrameworkSum, jobFile, jobThen, newJob, succeed } from "./support/job.ts";
import { installed, untilServing } from "./support/programs.ts";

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

test("a rank does not join a job that has the same port, and whose master is on the rank's own host", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  const rank = (host, MASTER_ADDR, RANK, value, ...flags) =>
    host.start(["muster", "allreduce", value, ...flags], {
      env: { MASTER_ADDR, MASTER_PORT: "29500", RANK, WORLD_SIZE: "2" },
    });
  const waiting = rank(beta, "beta", "0", "10");
  await untilServing([waiting], async () => (await beta.shell("ss -Hltn")).trim().split("\n").length > 1);
  expect(await rank(beta, "alpha", "1", "1", "--timeout=2").done).toMatchObject({ status: 3, stdout: "" });
  expect(await succeed(waiting, rank(alpha, "beta", "1", "20"))).toEqual(["30\n", "30\n"]);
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

const C10D = "--nnodes 2 --rdzv_backend c10d --rdzv_endpoint beta:29400";
const STATIC = "--nnodes 2 --master_port 6000";
const POD = { PET_NNODES: "2:2", PET_RDZV_BACKEND: "c10d", PET_RDZV_ENDPOINT: "beta:23456", PET_MAX_RESTARTS: "1" };

test.each([
  ["c10d with node rank 0 on both", `${C10D} --node_rank 0`, `${C10D} --node_rank 0`, {}, ["beta", "alpha"]],
  ["c10d with its endpoint on node 1", `${C10D} --node_rank 0`, `${C10D} --node_rank 1`, {}, ["alpha", "beta"]],
  [
    "c10d whose host calls itself localhost",
    C10D,
    "--nnodes 2 --rdzv_backend c10d --rdzv_endpoint localhost",
    {},
    ["beta", "alpha"],
  ],
  [
    "node 0 with localhost for the master",
    `${STATIC} --node_rank 0 --master_addr localhost`,
    `${STATIC} --node_rank 1 --master_addr alpha`,
    {},
    ["alpha", "beta"],
  ],
  [
    "node 0 with no master",
    "--nnodes 2 --node_rank 0",
    "--nnodes 2 --node_rank 1 --master_addr alpha",
    {},
    ["alpha", "beta"],
  ],
  ["the pods of an elastic PyTorchJob", "--timeout 60", "--timeout 60", POD, ["beta", "alpha"]],
])("muster run takes torchrun's place: %s", async (_, onAlpha, onBeta, env, order) => {
  await using network = await createNetwork(["alpha", "beta"]);
  const job = newJob();
  const launchers = [onAlpha, onBeta].map((flags, index) =>
    network.hosts[index].start(["muster", "run", ...flags.split(" "), ...jobThen(job, torchSum())], { env }),
  );
  await succeed(...launchers);
  job.expectRanks("muster", order);
  expectFrameworkSum(job.directory, 2);
});

test.each([
  ["--rdzv_conf is_host=0", "--rdzv_conf is_host=1"],
  ["--node_rank 1", "--node_rank 0"],
  ["--node_rank 0", "--node_rank 0"],
])("a c10d endpoint that is forwarded to a node is served there: %s and %s", async (onAlpha, onBeta) => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  await alpha.shell(`nft 'add table ip n; add chain ip n out { type nat hook output priority -100; };
    add rule ip n out ip daddr 10.77.9.9 dnat to ${beta.ipv4}'`);
  const line = "muster run --nnodes 2 --rdzv_backend c10d --rdzv_endpoint 10.77.9.9";
  const start = (host, flags) => host.shell(`${line} ${flags} muster role rank`);
  expect(await Promise.all([start(alpha, onAlpha), start(beta, onBeta)])).toEqual(["1\n", "0\n"]);
});

test("auto counts the AMD GPUs that the driver lists and the node may open", async () => {
  await using network = await createNetwork(["alpha"]);
  const ranks = await network.hosts[0].shell(`
    mount -t tmpfs class /sys/class
    mount -t tmpfs dev /dev
    mknod /dev/null c 1 3; mknod /dev/urandom c 1 9; mkdir /dev/dri
    for node in 0 1 2 3 4 5 6; do
      directory=/sys/class/kfd/kfd/topology/nodes/$node
      mkdir -p $directory
      printf 'simd_count %d\\ndrm_render_minor %d\\n' $((node ? 440 : 0)) $((127 + node)) >$directory/properties
    done
    touch /dev/dri/renderD{127..132}
    muster run --dry-run --nproc_per_node auto job | grep -c '^RANK='`);
  expect(ranks).toBe("5\n");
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
