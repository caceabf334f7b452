/** Lines written for torchrun or Paddle. test/system/launchers.test.ts holds muster against the real ones. */
import { describe, expect, test } from "bun:test";
import { availableParallelism, hostname } from "node:os";
import { muster } from "../support/muster.ts";
import { planned, words } from "./support.ts";

const POD = { PET_NNODES: "2", PET_NODE_RANK: "1", PET_MASTER_ADDR: "a.test", PET_MASTER_PORT: "23456" };
const ETCD_POD = { PET_NNODES: "2:2", PET_RDZV_BACKEND: "etcd", PET_RDZV_ENDPOINT: "etcd.test:2379" };
const SHARE = `${Math.max(1, availableParallelism() >> 1)}`;

describe.concurrent("the first child's variables", () => {
  test.each([
    ["--nnode=1 --nproc_per 2 --use_env", {}, { WORLD_SIZE: "2" }],
    ["--selected_gpus 3,4 --legacy false", {}, { WORLD_SIZE: "2", FLAGS_selected_gpus: "3" }],
    ["--master_addr h --master_port 6000 --rdzv_endpoint h:6000", {}, { MASTER_ADDR: "h", MASTER_PORT: "6000" }],
    ["--master_addr h --master_port 1 --rdzv_endpoint e:2", {}, { MASTER_ADDR: "e", MASTER_PORT: "2" }],
    ["--nproc_per_node 2", { CUDA_VISIBLE_DEVICES: "0" }, { WORLD_SIZE: "2" }],
    ["--nproc_per_node auto", { ROCR_VISIBLE_DEVICES: "0,1,2,3,4" }, { WORLD_SIZE: "5" }],
    ["--nproc_per_node gpu", { ROCR_VISIBLE_DEVICES: "0,1,2,3", HIP_VISIBLE_DEVICES: "1,2,3" }, { WORLD_SIZE: "3" }],
    ["--nproc_per_node xpu", { ZE_AFFINITY_MASK: "0.0,0.1,1.0" }, { WORLD_SIZE: "3" }],
    ["--nproc_per_node 2", {}, { OMP_NUM_THREADS: SHARE }],
    ["--nproc_per_node 2", { OMP_NUM_THREADS: "7" }, { OMP_NUM_THREADS: undefined }],
    ["-n 2", {}, { OMP_NUM_THREADS: undefined, no_proxy: undefined }],
    ["--torch -n 2", {}, { OMP_NUM_THREADS: SHARE, MUSTER_TORCH: "1" }],
    ["-n 2", { MUSTER_TORCH: "1", PYTHONPATH: "/mine" }, { PYTHONPATH: expect.stringMatching(/\/python:\/mine$/) }],
    ["-n 2", { MUSTER_TORCH: "0" }, { OMP_NUM_THREADS: undefined, PYTHONPATH: undefined }],
    ["", POD, { RANK: "1", WORLD_SIZE: "2", MASTER_ADDR: "a.test", MASTER_PORT: "23456" }],
    ["--nnodes 1", POD, { RANK: "0", WORLD_SIZE: "1", MASTER_ADDR: "127.0.0.1" }],
    ["--standalone", POD, { RANK: "0", WORLD_SIZE: "1", MASTER_ADDR: "127.0.0.1" }],
    ["--master b.test:1", { PET_NNODES: "2" }, { WORLD_SIZE: "2", MASTER_ADDR: "b.test" }],
    ["--node-rank 1 --master b.test:1", ETCD_POD, { RANK: "1", WORLD_SIZE: "2", MASTER_ADDR: "b.test" }],
    ["--node-rank 1 --master-addr b.test", ETCD_POD, { RANK: "1", MASTER_ADDR: "b.test", MASTER_PORT: "29500" }],
    [
      "--nnodes 2 --node-rank 1 --master a.test:1",
      { https_proxy: "p", NO_PROXY: "corp" },
      { no_proxy: `corp,localhost,127.0.0.1,a.test,${hostname()}` },
    ],
    ["", { https_proxy: "p", no_proxy: "*" }, { no_proxy: "*", NO_PROXY: "*" }],
  ])("run %s with %j", async (flags, env, expected) => {
    const [child] = await planned(`${flags} job`, env);
    expect(Object.fromEntries(Object.keys(expected).map((name) => [name, child[name]]))).toEqual(expected);
  });
});

test("one rank on a node with several GPUs gets a note, unless that is the count given", async () => {
  const env = { CUDA_VISIBLE_DEVICES: "0,1" };
  const notes = ["", "-n 1"].map(async (flags) => (await muster(words(`run --dry-run ${flags} job`), { env })).stderr);
  expect(await Promise.all(notes)).toEqual([expect.stringContaining("this node has 2 devices"), ""]);
});

test("pods that are told only their number are refused, not run alone", async () => {
  const { status, stdout, stderr } = await muster(["run", "echo", "ran"], { env: { PET_NNODES: "2" } });
  expect(stderr).toContain("PET_NNODES");
  expect([status, stdout]).toEqual([2, ""]);
});
