import { afterAll, beforeAll, expect, setDefaultTimeout, test } from "bun:test";
import { join } from "node:path";
import { startHdfs } from "./support/hdfs.ts";
import { createNetwork } from "./support/hosts.ts";
import { newJob, succeed } from "./support/job.ts";

// Every call of hadoop starts a Java machine, which takes long where the processors are busy.
setDefaultTimeout(300_000);

let [network, alpha, beta, hdfs] = [];
beforeAll(async () => {
  network = await createNetwork(["storage", "alpha", "beta"]);
  [, alpha, beta] = network.hosts;
  hdfs = await startHdfs(network.hosts[0]);
});
afterAll(() => network?.close());

/** The lines of a long, recursive listing. */
async function list(directory) {
  const argv = [join(hdfs.env.HADOOP_HOME, "bin/hadoop"), "fs", "-ls", "-R", `${hdfs.url}${directory}`];
  const [listing] = await succeed(alpha.start(argv, { env: hdfs.env }));
  return listing.split("\n").filter(Boolean);
}

test("ranks meet through an hdfs:// URL, and leave no file there or in the trash", async () => {
  const job = newJob();
  const env = { ...hdfs.env, MUSTER_RENDEZVOUS: `${hdfs.url}/by-url`, MUSTER_JOB: "a job; $(x) *", MUSTER_SIZE: "3" };
  const ranks = [alpha, beta, beta].map((host, rank) =>
    host.start(job.argv, { env: { ...env, MUSTER_RANK: `${rank}` } }),
  );
  await succeed(...ranks);
  job.expectRanks("muster", ["alpha", "beta", "beta"]);
  expect((await list("/by-url")).filter((line) => !line.startsWith("d"))).toEqual([]);
  expect((await list("/")).filter((line) => line.includes(".Trash"))).toEqual([]);
});

test("Paddle's HDFS settings form the world of all roles", async () => {
  const env = {
    ...hdfs.env,
    PADDLE_PSERVERS_IP_PORT_LIST: `${alpha.ipv4}:7000`,
    PADDLE_TRAINER_ENDPOINTS: `${beta.ipv4}:7000`,
    PADDLE_TRAINERS_NUM: "1",
    PADDLE_PORT: "7000",
    PADDLE_WITH_GLOO: "2",
    PADDLE_GLOO_RENDEZVOUS: "1",
    PADDLE_GLOO_FS_NAME: hdfs.url,
    PADDLE_GLOO_FS_UGI: "root,secret",
    // With no name node in the path, only PADDLE_GLOO_FS_NAME leads there.
    PADDLE_GLOO_FS_PATH: "hdfs:/by-paddle",
    SYS_JOB_ID: "training",
  };
  const argv = ["bash", "-c", 'muster allgather --world all "$TRAINING_ROLE"'];
  const printed = await succeed(
    alpha.start(argv, { env: { ...env, TRAINING_ROLE: "PSERVER", POD_IP: alpha.ipv4 } }),
    beta.start(argv, { env: { ...env, TRAINING_ROLE: "TRAINER", POD_IP: beta.ipv4, PADDLE_TRAINER_ID: "0" } }),
  );
  expect(printed).toEqual(["TRAINER\nPSERVER\n", "TRAINER\nPSERVER\n"]);
  expect((await list("/")).join("\n")).toContain("/by-paddle");
});

test("a name node that is not there is an error with Hadoop's reason", async () => {
  const env = { ...hdfs.env, MUSTER_RENDEZVOUS: "hdfs://storage:8021/job", MUSTER_RANK: "0", MUSTER_SIZE: "2" };
  const { status, stderr } = await alpha.start(["muster", "barrier", "--timeout", "15"], { env }).done;
  expect(stderr).toContain("Connection refused");
  expect(status).not.toBe(0);
});
