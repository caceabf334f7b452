import { describe, expect, test } from "bun:test";
import { muster } from "../support/muster.ts";
import { plan, planned, words } from "./support.ts";

const CLOUD = {
  PADDLE_TRAINERS: "a.example.com,b.example.com",
  POD_IP: "b.example.com",
  PADDLE_TRAINER_ID: "1",
  TRAINER_PORTS_NUM: "2",
  PADDLE_TRAINERS_NUM: "2",
  PADDLE_PORT: "35000",
};
const column = (children, name) => children.map((env) => env[name]);

describe("collective jobs", () => {
  test("children get muster's, torchrun's and Paddle's variables, with distinct ports on loopback", async () => {
    const [first, second] = await planned("-n 2 job", { SECRET: "x", POD_IP: "10.9.9.9", PORT_RANGE: "40000:50000" });
    expect(second).toMatchObject({
      MUSTER_RANK: "1",
      MUSTER_SIZE: "2",
      MUSTER_JOB: first.MUSTER_JOB,
      RANK: "1",
      WORLD_SIZE: "2",
      LOCAL_RANK: "1",
      LOCAL_WORLD_SIZE: "2",
      GROUP_RANK: "0",
      MASTER_ADDR: "127.0.0.1",
      PADDLE_TRAINER_ID: "1",
      PADDLE_TRAINERS_NUM: "2",
      PADDLE_RANK_IN_NODE: "1",
      PADDLE_TRAINER_ENDPOINTS: `${first.PADDLE_CURRENT_ENDPOINT},${second.PADDLE_CURRENT_ENDPOINT}`,
      PADDLE_DISTRI_BACKEND: "gloo",
    });
    expect(second).not.toHaveProperty("SECRET");
    const endpoints = [
      ...first.PADDLE_TRAINER_ENDPOINTS.split(","),
      first.PADDLE_MASTER,
      `127.0.0.1:${first.MASTER_PORT}`,
    ];
    expect(new Set(endpoints).size).toBe(4);
    for (const endpoint of endpoints) expect(endpoint).toMatch(/^127\.0\.0\.1:(4\d{4}|50000)$/);
  });

  test("a port in use is passed over", async () => {
    const server = Bun.listen({ hostname: "127.0.0.1", port: 0, socket: { data() {} } });
    const env = { PORT_RANGE: `${server.port}:${server.port + 2}` };
    const { status, stderr } = await muster(["run", "true"], { env }).finally(() => server.stop());
    expect(stderr).toContain("too few ports are free in PORT_RANGE");
    expect(status).toBe(1);
  });

  test.each([
    ["train.py --log -n 3", "python3 -u train.py --log -n 3"],
    ["--no-python train.py", "train.py"],
    ["-m pkg.train x", "python3 -u -m pkg.train x"],
    ["-- -odd -- x", "-odd -- x"],
  ])("run %s starts %s", async (line, argv) => {
    expect((await plan(line)).map((child) => child.argv)).toEqual([words(argv)]);
  });

  test.each([
    ["-n 3", { PADDLE_NPROC_PER_NODE: "2" }, 3],
    ["--nproc_per_node 3", { PADDLE_NPROC_PER_NODE: "2" }, 2],
    ["", { PET_NPROC_PER_NODE: "2" }, 2],
    ["", { CUDA_VISIBLE_DEVICES: "0,1" }, 1],
    ["--nproc-per-node gpu", { CUDA_VISIBLE_DEVICES: "0,1,2" }, 3],
    ["--standalone --nnodes=1 --nproc-per-node=2 --rdzv-backend=c10d --rdzv-endpoint=localhost:0", {}, 2],
  ])("run %s with %j has %d children", async (flags, env, count) => {
    expect(column(await planned(`${flags} job`, env), "WORLD_SIZE")).toEqual(Array(count).fill(`${count}`));
  });

  test.each([
    ["--gpus 6,7", { CUDA_VISIBLE_DEVICES: "4,5,6,7" }, "FLAGS_selected_gpus", ["2", "3"]],
    ["--devices 1,3 --nproc_per_node 1", {}, "FLAGS_selected_gpus", ["1,3"]],
    ["-n 3", { CUDA_VISIBLE_DEVICES: "4,5" }, "FLAGS_selected_gpus", ["0", "1", "0"]],
    ["-n 2", { XPU_VISIBLE_DEVICES: "1,2" }, "FLAGS_selected_xpus", ["0", "1"]],
    ["-n 2", { CUDA_VISIBLE_DEVICES: "" }, "PADDLE_DISTRI_BACKEND", ["gloo", "gloo"]],
    ["--devices 3", { PADDLE_XCCL_BACKEND: "npu", NPU_VISIBLE_DEVICES: "2,3" }, "FLAGS_selected_npus", ["1"]],
  ])("run %s with %j sets %s", async (flags, env, name, values) => {
    expect(column(await planned(`${flags} job`, env), name)).toEqual(values);
  });

  test("--ips fixes ranks and ports", async () => {
    const children = await planned("--ips a.example.com,b.example.com --host b.example.com -n 2 job");
    expect(column(children, "PADDLE_TRAINER_ID")).toEqual(["2", "3"]);
    expect(children[0].PADDLE_TRAINER_ENDPOINTS).toBe(
      "a.example.com:6070,a.example.com:6071,b.example.com:6070,b.example.com:6071",
    );
    expect(children[0]).not.toHaveProperty("PADDLE_MASTER");
  });

  test("PaddleCloud's layout is used", async () => {
    const children = await planned("--devices 0,1 job", CLOUD);
    expect(column(children, "MUSTER_RANK")).toEqual(["2", "3"]);
    expect(column(children, "PADDLE_CURRENT_ENDPOINT")).toEqual(["b.example.com:35000", "b.example.com:35001"]);
  });

  test("a platform's list of endpoints gives the master and the nodes", async () => {
    const env = { PADDLE_TRAINER_ENDPOINTS: "a.example.com,b.example.com", PADDLE_TRAINER_ID: "1" };
    const [child] = await planned("job", env);
    expect(child).toMatchObject({ RANK: "1", WORLD_SIZE: "2", MASTER_ADDR: "a.example.com", MASTER_PORT: "6768" });
  });

  test("Paddle's variable beats Paddle's flag, with a warning, but not torchrun's", async () => {
    const flags = "run --dry-run --json --nnodes 3 --master a.example.com:1";
    const env = { PADDLE_RANK: "2" };
    const paddle = await muster(words(`${flags} --rank 1 job`), { env });
    expect(JSON.parse(paddle.stdout).children[0].env.RANK).toBe("2");
    expect(paddle.stderr).toContain('PADDLE_RANK="2" overrides --rank');
    const torch = await muster(words(`${flags} --node-rank 1 job`), { env });
    expect([JSON.parse(torch.stdout).children[0].env.RANK, torch.stderr]).toEqual(["1", ""]);
  });

  test("the job's name, rendezvous, timeout and interface reach the ranks", async () => {
    const [child] = await planned("--job j --rendezvous meet --timeout 5m --interface lo job");
    expect(child).toMatchObject({ MUSTER_JOB: "j", MUSTER_TIMEOUT: "5m", MUSTER_INTERFACE: "lo" });
    expect(child.MUSTER_RENDEZVOUS).toBe(`${process.cwd()}/meet`);
  });
});

describe("parameter-server jobs", () => {
  test("a node starts the entries with its whole host, and a trainer's id is its place in the list", async () => {
    const children = await planned(
      "--servers h1.test:1,h10.test:1 --trainers h1.test:2,h10.test:2,h1.test:3 --host h1.test job",
    );
    expect(column(children, "TRAINING_ROLE")).toEqual(["PSERVER", "TRAINER", "TRAINER"]);
    expect(column(children, "PADDLE_TRAINER_ID")).toEqual([undefined, "0", "2"]);
    expect(column(children, "MUSTER_SIZE")).toEqual(["2", "3", "3"]);
    expect(children[2]).toMatchObject({
      POD_IP: "h1.test",
      PADDLE_PORT: "3",
      PADDLE_TRAINER_ENDPOINTS: "h1.test:2,h10.test:2,h1.test:3",
      PADDLE_WITH_GLOO: "1",
      PADDLE_GLOO_HTTP_ENDPOINT: "h1.test:6767",
    });
  });

  test("counts are for each node", async () => {
    const children = await planned("--server_num 1 --trainer_num 2 --nnodes 2 --rank 1 --master a.example.com:1 job");
    expect(column(children, "MUSTER_RANK")).toEqual(["1", "2", "3"]);
    expect(children[0]).toMatchObject({ PADDLE_TRAINERS_NUM: "4", PADDLE_NNODES: "2" });
  });

  test("heter stages and coordinators get distinct ports from FLAGS_START_PORT", async () => {
    const flags = "--server_num 1 --worker_num 2 --coordinator_num 1 --heter_worker_num 2;1 --heter_devices GPU;cpu";
    const children = await planned(`${flags} job`, { FLAGS_START_PORT: "7000", CUDA_VISIBLE_DEVICES: "4,5" });
    expect(column(children, "PADDLE_PORT")).toEqual(["7000", "7001", "7002", "7007", "7003", "7004", "7005"]);
    expect(column(children, "CUDA_VISIBLE_DEVICES")).toEqual([undefined, "4", "5", "0", "4", "5", "4"]);
    expect(children[4]).toMatchObject({
      TRAINING_ROLE: "HETER_TRAINER",
      STAGE_ID: "2",
      STAGE_NUM: "3",
      PADDLE_STAGE_TRAINERS_NUM: "[2, 2, 1]",
      HETER_DEVICE_TYPE: "gpu",
      PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST: "127.0.0.1:7001,127.0.0.1:7002",
      PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST: "127.0.0.1:7005",
      PADDLE_GLOO_HTTP_ENDPOINT: "127.0.0.1:7006",
      PADDLE_WITH_GLOO: "0",
    });
    expect(children[4]).not.toHaveProperty("PADDLE_TRAINER_ID");
  });

  test("workers without ports follow the servers from 6170", async () => {
    const [server] = await planned("--servers h.test:1,h.test:2 --workers h.test,h.test job");
    expect(server.PADDLE_TRAINER_ENDPOINTS).toBe("h.test:6172,h.test:6173");
  });

  test("a node that a heter job does not list starts nothing", async () => {
    expect(
      await plan(
        "--servers a.test:1 --workers b.test:1 --heter_workers b.test:2 --heter_devices cpu --host c.test job",
      ),
    ).toEqual([]);
  });

  test("on PaddleCloud the command runs once, as it is", async () => {
    expect(await plan("--server_num 2 --worker_num 2 job", CLOUD)).toEqual([{ argv: ["job"], env: {} }]);
  });
});

test.each([
  ["-n 2", "needs a command"],
  ["-n 0 job", '-n is "0"'],
  ["-n 2 --nproc-per-node 3 job", "give one"],
  ["--size 2 job", "--size does not apply"],
  ["--gloo_port 1 job", "--gloo-port does not apply"],
  ["--server_num 1 --ips a.test job", "--ips does not apply"],
  ["--run_mode collective --server_num 1 job", "--run-mode"],
  ["--rdzv-backend etcd-v2 --rdzv-conf protocol=https job", "TLS"],
  ["--nnodes 2 --master etcd://user:secret@a.test:2379 job", "password"],
  ["--nnodes 2 --settle 5 job", "--settle needs a range"],
  ["--nnodes 2:3 --settle 5 --on-failure continue job", "--on-failure continue"],
  ["--on-failure retry job", "replace"],
  ["--legacy job", "--legacy is refused"],
  ["--auto_tuner_json a.json job", "auto-tuning"],
  ["--run_mode rpc job", "--run-mode"],
  ["--run_mode ps-heter job", "--heter-devices"],
  ["--elastic_level 0 job", "--elastic-level"],
  ["--devices 0,1 --nproc_per_node 3 job", "at most 2"],
  ["--nnodes 2 --node-rank 2 --master a.test:1 job", "from 0 to 1"],
  ["--ips a.test,b.test --host c.test job", "is not in --ips"],
  ["--ips 127.0.0.1,b.test job", "127.0.0.1"],
  ["--ips a.test --start_port 65535 -n 2 job", "--start-port"],
  ["--servers a.test:1 job", "--trainers"],
  ["--servers a.test:1 --trainers a.test:1 job", "twice"],
  ["--servers a.test:1 --server_num 2 --worker_num 1 job", "the length of --servers"],
  ["--redirects 4 job", "--redirects"],
  ["-n 2 --stdin 2 job", "a rank below 2"],
  ["--stdin first job", "a rank, or none"],
  ["--rdzv 1 job", "unknown flag"],
  ["--run_ ps job", "unknown flag"],
  ["--rdzv-conf join_timeout job", "KEY=VALUE"],
  ["--rdzv-backend c10d --rdzv-conf store_type=file job", "--rendezvous DIR"],
  ["--master a.test:1 --master-addr b.test job", "give one"],
  ["--signals-to-handle SIGKILL job", "SIGUSR1"],
  ["--grace soon job", "--grace"],
])("run %s is refused", async (line, message) => {
  const { status, stdout, stderr } = await muster(["run", "--dry-run", ...words(line)]);
  expect(stderr).toContain(message);
  expect([status, stdout]).toEqual([2, ""]);
});
