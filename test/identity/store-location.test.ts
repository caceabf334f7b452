import { describe, expect, test } from "bun:test";
import { join, resolve } from "node:path";
import { resolveRole } from "../../src/identity/role.ts";
import { chooseLocation } from "../../src/store/choose-location.ts";
import { runtimeDirectory } from "../../src/util/runtime-directory.ts";
import { scratch } from "../support/muster.ts";
import { BATCH, HYDRA, OPEN_MPI, PS_SERVER, PS_WORKER, refusal, STEP, TORCHRUN, vars } from "./support.ts";

const BASE = { HOME: "/home/u", MUSTER_RUNTIME_DIR: scratch() };
const BY_HAND = vars("MUSTER_RANK=0 MUSTER_SIZE=2");
const HOME = { kind: "file", directory: "/home/u/.muster/rendezvous", local: false };

function location(variables, world = "worker", flags = {}) {
  const env = { ...BASE, ...variables };
  return chooseLocation(resolveRole(env, flags), world, env, flags);
}

const etcd = (...members) => ({ kind: "etcd", members: members.map(([host, port]) => ({ host, port })) });

describe("a configured rendezvous", () => {
  const http = (host) => ({ kind: "http", host, ports: [80], configured: true, paddle: false });
  test.each([
    ["/a/b/", { kind: "file", directory: "/a/b", local: false }],
    ["meet", { directory: resolve("meet") }],
    ["./a:1", { directory: resolve("a:1") }],
    ["~/meet", { directory: "/home/u/meet" }],
    ["file:///a%20b/c#d", { directory: "/a b/c#d" }],
    ["FILE://localhost/100%", { directory: "/100%" }],
    ["file:/a", { directory: "/a" }],
    [" head:80 ", http("head")],
    ["HTTP://10.0.0.1:80/", http("10.0.0.1")],
    ["[fd00::1]:80", http("fd00::1")],
    ["http://[::1]:80", http("::1")],
    ["hdfs://name:9000/a/", { kind: "hdfs", path: "hdfs://name:9000/a", hadoop: "hadoop" }],
    ["afs:/a", { kind: "hdfs", path: "afs:/a" }],
    ["etcd://a:1", etcd(["a", 1])],
    [" ETCD://a:1/, [fd00::1]:2,etcd://c ", etcd(["a", 1], ["fd00::1", 2], ["c", 2379])],
    ["etcd://http://a:1,http://b:2", etcd(["a", 1], ["b", 2])],
  ])("%j", (rendezvous, expected) => {
    expect(location(BY_HAND, "worker", { rendezvous })).toMatchObject({ ...expected, origin: "--rendezvous" });
  });

  test.each(["", "a:", "a:0", "a:65536", "a:x", "fd00::1:80", "http://a", "http://a:1/x", "zk://a:1", "file://a/b"])(
    "%j is refused",
    (rendezvous) => expect(refusal(() => location(BY_HAND, "worker", { rendezvous }))).toContain("--rendezvous"),
  );

  test.each([
    ["etcd://", "expected etcd://HOST:PORT"],
    ["etcd://a:1,", "expected etcd://HOST:PORT"],
    ["etcd://a:0", "expected etcd://HOST:PORT"],
    ["etcd://a:1/prefix", "expected etcd://HOST:PORT"],
    ["etcd://[:]:1", "expected etcd://HOST:PORT"],
    ["etcds://a:1", "asks for TLS"],
    ["etcd+https://a:1", "asks for TLS"],
    ["etcd://a:1,https://b:1", "asks for TLS"],
    ["etcd://a:1/job?protocol=https&cacert=/ca.pem", "asks for TLS"],
    ["etcd://root:hunter2@a:1", "a password"],
    ["etcds://a:1?password=hunter2", "a password"],
  ])("%j is refused by name", (rendezvous, words) => {
    const message = refusal(() => location(BY_HAND, "worker", { rendezvous }));
    expect(message).toContain(words);
    expect(message).not.toContain("hunter2");
  });

  test("keeps the scheduler's job, and beats Gloo's settings", () => {
    expect(location({ ...STEP, MUSTER_RENDEZVOUS: "/m" })).toMatchObject({ directory: "/m", job: "77.3" });
    const gloo = vars("PADDLE_WITH_GLOO=1 PADDLE_GLOO_RENDEZVOUS=2 PADDLE_GLOO_FS_PATH=/g MUSTER_RENDEZVOUS=/m");
    expect(location({ ...PS_WORKER, ...gloo }).directory).toBe("/m");
  });
});

describe("Gloo's settings", () => {
  const gloo = (kind, rest) => ({
    ...PS_WORKER,
    ...vars(`PADDLE_WITH_GLOO=2 PADDLE_GLOO_RENDEZVOUS=${kind} SYS_JOB_ID=j HADOOP_HOME=/h ${rest}`),
    ...vars("PADDLE_GLOO_FS_NAME=n PADDLE_GLOO_FS_UGI=u,p"),
  });

  test("the path picks the backend, and only HDFS's kind passes credentials", () => {
    expect(location(gloo(1, "PADDLE_GLOO_FS_PATH=g"))).toMatchObject({
      kind: "file",
      directory: resolve("g"),
      job: "j",
    });
    const hdfs = { kind: "hdfs", path: "hdfs:/g", hadoop: "/h/bin/hadoop" };
    expect(location(gloo(1, "PADDLE_GLOO_FS_PATH=hdfs:/g"))).toMatchObject({ ...hdfs, name: "n", ugi: "u,p" });
    expect(location(gloo(2, "PADDLE_GLOO_FS_PATH=hdfs:/g"))).toMatchObject({
      ...hdfs,
      name: undefined,
      ugi: undefined,
    });
  });

  test("HTTP is at the given endpoint, or in a collective job at the first worker's", () => {
    const env = gloo(3, "PADDLE_GLOO_HTTP_ENDPOINT=s0:6767");
    expect(location(env)).toMatchObject({ host: "s0", ports: [6767], configured: true, paddle: true });
    expect(location(env, "worker", { mode: "collective" })).toMatchObject({ host: "w0", ports: [1], paddle: false });
  });
});

describe("defaults", () => {
  test.each([
    [{}],
    [BATCH],
    [{ ...STEP, SLURM_STEP_NUM_NODES: "1" }],
    [{ ...BATCH, ...OPEN_MPI, OMPI_COMM_WORLD_LOCAL_SIZE: "6" }],
    [{ ...TORCHRUN, GROUP_WORLD_SIZE: "1" }],
    [vars("PADDLE_TRAINER_ENDPOINTS=127.0.0.1:1,localhost:2")],
  ])("job %# is on one host and meets in the private directory", (env) => {
    const directory = join(runtimeDirectory(BASE), "rendezvous");
    expect(location(env)).toMatchObject({ kind: "file", directory, local: true });
  });

  test("each world meets on the host of its own rank 0, on ports of its own", () => {
    expect(location(PS_WORKER)).toMatchObject({ kind: "http", host: "w0", configured: false });
    expect(location(PS_SERVER, "server").host).toBe("s0");
    expect(location(PS_SERVER, "all")).toEqual(location(PS_WORKER, "all"));
    expect(location(PS_WORKER, "all").ports).not.toEqual(location(PS_WORKER).ports);
    const noWorkers = { ...PS_SERVER, PADDLE_TRAINERS_NUM: "0", PADDLE_TRAINER_ENDPOINTS: "" };
    expect(location(noWorkers, "all").host).toBe("s0");
  });

  test("workers on one host do not make a job with servers elsewhere local", () => {
    expect(location({ ...PS_WORKER, PADDLE_TRAINER_ENDPOINTS: "w1:1,w1:2,w1:3" }, "all").kind).toBe("http");
  });

  test("ports are a few, distinct, below 30000 or inside MUSTER_PORTS", () => {
    for (let step = 0; step < 50; step++) {
      const env = { ...STEP, SLURM_STEP_ID: `${step}` };
      expect(new Set(location(env).ports.filter((port) => port > 1024 && port < 30000)).size).toBe(5);
      const { ports } = location({ ...env, MUSTER_PORTS: "40000-40006" });
      expect(new Set(ports.filter((port) => port >= 40000 && port <= 40006)).size).toBe(5);
    }
    expect(location({ ...STEP, MUSTER_PORTS: "7-8" }).ports.toSorted()).toEqual([7, 8]);
    expect(refusal(() => location({ ...STEP, MUSTER_PORTS: "9-8" }))).toContain("MUSTER_PORTS");
  });

  test("torchrun's ranks agree despite restarts, and on the master's spelling", () => {
    const master = location({ ...TORCHRUN, RANK: "0", MASTER_ADDR: "localhost", TORCHELASTIC_RESTART_COUNT: "1" });
    expect(location(TORCHRUN)).toMatchObject({ host: "head", job: master.job, ports: master.ports });
  });

  test("at a configured store they cannot, so a rank that waits there is told its job's name", () => {
    expect(location({ ...TORCHRUN, MUSTER_RENDEZVOUS: "/shared" }).advice).toMatch(/head:\d+.*set MUSTER_JOB/);
  });

  test.each([
    [STEP, { SLURM_STEP_ID: "4" }],
    [TORCHRUN, { MASTER_PORT: "29501" }],
    [TORCHRUN, { MUSTER_JOB: "other" }],
    [PS_WORKER, { PADDLE_PSERVERS_IP_PORT_LIST: "s0:2,s1:2" }],
    [{ ...OPEN_MPI, OMPI_COMM_WORLD_LOCAL_SIZE: "6", PMIX_SERVER_URI41: "a" }, { PMIX_SERVER_URI41: "b" }],
  ])("two jobs of kind %# on the same hosts have different names", (env, difference) => {
    expect(location({ ...env, ...difference }).job).not.toBe(location(env).job);
  });

  test("Open MPI's ranks on two hosts agree, though their PMIx servers differ", () => {
    expect(location({ ...OPEN_MPI, PMIX_SERVER_URI41: "a" })).toEqual(
      location({ ...OPEN_MPI, PMIX_SERVER_URI41: "b" }),
    );
  });

  test("AWS Batch meets on the main node, which does not know its own address", () => {
    const env = vars("AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_MAIN_NODE_INDEX=1");
    const main = location({ ...env, ...vars("AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_ID=j#1") });
    const other = vars(`AWS_BATCH_JOB_NODE_INDEX=0 AWS_BATCH_JOB_ID=j#0
      AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=10.0.0.1`);
    expect(main).toMatchObject({ kind: "http", host: undefined, hostRank: 1 });
    expect(location({ ...env, ...other })).toEqual({ ...main, host: "10.0.0.1" });
  });

  test.each([
    [OPEN_MPI],
    [{ ...BY_HAND, MUSTER_JOB: "j" }],
    [{ ...STEP, SLURM_DISTRIBUTION: "arbitrary" }],
    [{ ...PS_WORKER, PADDLE_TRAINER_ENDPOINTS: "" }],
  ])("job %# does not know rank 0's host and meets in the home directory", (env) => {
    expect(location(env)).toMatchObject({ ...HOME, advice: expect.stringContaining("MUSTER_RENDEZVOUS") });
    expect(refusal(() => location({ ...env, HOME: "" }))).toContain("MUSTER_RENDEZVOUS");
  });

  test.each([[BY_HAND], [{ ...BATCH, ...BY_HAND }], [HYDRA]])("nameless job %# is told what to set", (env) => {
    expect(refusal(() => location(env))).toMatch(/MUSTER_JOB.*MUSTER_RENDEZVOUS/);
  });
});
