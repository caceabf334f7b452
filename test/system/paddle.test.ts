import { describe, expect, test } from "bun:test";
import { dirname } from "node:path";
import { cleanEnv, scratch } from "../support/muster.ts";
import { createNetwork } from "./support/hosts.ts";
import { expectFrameworkSum, jobFile, jobThen, newJob, reports, succeed } from "./support/job.ts";
import { installed, untilServing } from "./support/programs.ts";

const python = () => installed("paddle", "bin/python3");

/** Both launchers take the same command line. */
const LAUNCHERS = {
  "Paddle's launcher": () => [python(), "-m", "paddle.distributed.launch"],
  "muster run": () => ["muster", "run"],
};

function launch(launcher, host, flags, argv, extra) {
  const env = { PATH: `${dirname(python())}:${cleanEnv().PATH}`, ...extra };
  return host.start([...LAUNCHERS[launcher](), ...flags.split(" "), ...argv], { env });
}

describe.each(Object.keys(LAUNCHERS))("under %s", (launcher) => {
  test.each([
    ["collective", "--nproc_per_node 2", "worker worker"],
    ["ps", "--server_num 2 --trainer_num 2", "server server worker worker"],
    ["ps", "--server_num 1 --worker_num 1 --coordinator_num 1", "coordinator server worker"],
    [
      "ps",
      "--server_num 1 --worker_num 1 --heter_worker_num 1;1 --heter_devices cpu;cpu",
      "heter_worker heter_worker server worker",
    ],
  ])("muster role agrees with PaddleCloudRoleMaker: %s, %s", async (mode, flags, roles) => {
    await using network = await createNetwork(["alpha"]);
    const directory = scratch();
    const argv = [jobFile("paddle_role.py"), mode, `${roles.split(" ").length}`, directory];
    await succeed(launch(launcher, network.hosts[0], flags, argv));
    const found = reports(directory);
    expect(found.map(({ paddle }) => paddle.role).join(" ")).toBe(roles);
    for (const { paddle, muster } of found) expect(muster).toMatchObject(paddle);
  });

  test("two hosts run the job script, then Paddle's collectives", async () => {
    await using network = await createNetwork(["alpha", "beta"]);
    const job = newJob();
    const flags = `--nnodes 2 --master ${network.hosts[0].ipv4}:8090 --nproc_per_node 1`;
    const argv = jobThen(job, [python(), jobFile("paddle_sum.py")]);
    await succeed(...network.hosts.map((host, rank) => launch(launcher, host, `${flags} --rank ${rank}`, argv)));
    job.expectRanks(launcher === "muster run" ? "muster" : "paddle", ["alpha", "beta"]);
    expectFrameworkSum(job.directory, 2);
  });

  test("servers and trainers run the job script, then Paddle's Gloo on the same store address", async () => {
    await using network = await createNetwork(["alpha", "beta"]);
    const [alpha, beta] = network.hosts;
    const job = newJob();
    const flags = `--servers ${alpha.ipv4}:7000,${beta.ipv4}:7000 --trainers ${beta.ipv4}:7001,${alpha.ipv4}:7001`;
    const argv = jobThen(job, [python(), jobFile("paddle_gloo.py")]);
    await succeed(...network.hosts.map((host) => launch(launcher, host, flags, argv)));
    job.expectRanks("paddle", ["alpha", "beta"], "server");
    job.expectRanks("paddle", ["beta", "alpha"], "worker");
    expectFrameworkSum(job.directory, 2);
  });
});

/** Two trainers on alpha and beta, whose only server would be on alpha. */
function trainerEnv({ hosts: [alpha, beta] }, id) {
  return {
    TRAINING_ROLE: "TRAINER",
    PADDLE_PSERVERS_IP_PORT_LIST: `${alpha.ipv4}:7000`,
    PADDLE_TRAINER_ENDPOINTS: `${alpha.ipv4}:7001,${beta.ipv4}:7001`,
    PADDLE_TRAINERS_NUM: "2",
    PADDLE_TRAINER_ID: `${id}`,
    POD_IP: [alpha, beta][id].ipv4,
    PADDLE_PORT: "7001",
    PADDLE_WITH_GLOO: "1",
    PADDLE_GLOO_RENDEZVOUS: "3",
    PADDLE_GLOO_HTTP_ENDPOINT: `${alpha.ipv4}:6767`,
    SYS_JOB_ID: "training",
  };
}

test("Paddle's own Gloo forms through muster store, which muster's ranks use too", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha] = network.hosts;
  const store = alpha.start(["muster", "store", "--port", "6767"]);
  await untilServing([store], () => alpha.shell("ss -Hlt sport = 6767"));

  const job = newJob();
  const argv = jobThen(job, [python(), jobFile("paddle_gloo.py")]);
  await succeed(...network.hosts.map((host, id) => host.start(argv, { env: trainerEnv(network, id) })));
  job.expectRanks("paddle", ["alpha", "beta"]);
  expectFrameworkSum(job.directory, 2);
});

test("muster's ranks form through Paddle's own store", async () => {
  await using network = await createNetwork(["alpha", "beta"]);
  const [alpha] = network.hosts;
  const serve = "from paddle.distributed.fleet.utils.http_server import KVServer as S; s = S(6767, {}); s.start()";
  const store = alpha.start([python(), "-c", serve]);
  await untilServing([store], () => alpha.shell("ss -Hlt sport = 6767"));

  const job = newJob();
  await succeed(...network.hosts.map((host, id) => host.start(job.argv, { env: trainerEnv(network, id) })));
  job.expectRanks("paddle", ["alpha", "beta"]);
  expect(await alpha.shell("cat http.log")).toContain("PUT");
});
