/** Several hosts with no scheduler: ranks and launchers that someone starts by hand. */
import { expect, test } from "bun:test";
import { scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { newJob, succeed } from "./support/job.ts";

const THREE = ["alpha", "beta", "gamma"];

test.each([
  ["rank 0's address", () => ({ MUSTER_RENDEZVOUS: "alpha:29400" })],
  ["a shared directory", () => ({ MUSTER_RENDEZVOUS: scratch() })],
  ["the shared home, given only a job name", () => ({ MUSTER_JOB: "by hand" })],
])("ranks meet through %s, and again straight afterwards", async (_, settings) => {
  await using network = await createNetwork(THREE);
  const [alpha, beta, gamma] = network.hosts;
  const shared = { MUSTER_SIZE: "4", ...settings() };
  for (const job of [newJob(), newJob()]) {
    const ranks = [alpha, beta, alpha, gamma].map((host, rank) =>
      host.start(job.argv, { env: { ...shared, MUSTER_RANK: `${rank}` } }),
    );
    await succeed(...ranks);
    job.expectRanks("muster", ["alpha", "beta", "alpha", "gamma"]);
  }
});

const launcher = (host, rank, flags, argv) =>
  host.start(["muster", "run", ...`--nnodes 3 --node-rank ${rank} --master alpha:29500 ${flags}`.split(" "), ...argv]);

test("launchers with different counts make one job", async () => {
  await using network = await createNetwork(THREE);
  const [alpha, beta, gamma] = network.hosts;
  const job = newJob();
  await succeed(
    launcher(gamma, 2, "-n 1", job.argv),
    launcher(beta, 1, "-n 3", job.argv),
    launcher(alpha, 0, "-n 2", job.argv),
  );
  job.expectRanks("muster", ["alpha", "alpha", "beta", "beta", "beta", "gamma"]);
});

test("a failure on one host stops all, and every launcher names it", async () => {
  await using network = await createNetwork(THREE);
  const script = 'muster barrier; [ "$MUSTER_RANK" != 1 ] || { echo out of luck; exit 7; }; exec sleep 600';
  const launchers = network.hosts.map((host, rank) => launcher(host, rank, "-n 1", ["bash", "-c", script]).done);
  for (const { status, stderr } of await Promise.all(launchers)) {
    expect(stderr).toMatch(/rank 1\b.*beta/);
    expect(stderr).toContain("out of luck");
    expect(status).toBe(7);
  }
});

test("a restart brings every host back as one job", async () => {
  await using network = await createNetwork(THREE);
  const job = newJob();
  const script = 'muster barrier; [ "$TORCHELASTIC_RESTART_COUNT$RANK" != 02 ]; exec "$0" "$@"';
  const argv = ["bash", "-ec", script, ...job.argv];
  await succeed(...network.hosts.map((host, rank) => launcher(host, rank, "--max-restarts 1", argv)));
  job.expectRanks("muster", ["alpha", "beta", "gamma"]);
});

test("muster run follows PaddleCloud's layout, from its variables", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha, beta] = network.hosts;
  const job = newJob();
  const cloud = {
    PADDLE_TRAINERS: `${alpha.ipv4},${beta.ipv4}`,
    PADDLE_TRAINERS_NUM: "2",
    TRAINER_PORTS_NUM: "2",
    PADDLE_PORT: "7000",
  };
  const launchers = [alpha, beta].map((host, id) =>
    host.start(["muster", "run", "-n", "2", ...job.argv], {
      env: { ...cloud, POD_IP: host.ipv4, PADDLE_TRAINER_ID: `${id}` },
    }),
  );
  await succeed(...launchers);
  job.expectRanks("muster", ["alpha", "alpha", "beta", "beta"]);
});
