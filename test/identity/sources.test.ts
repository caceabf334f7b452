import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { resolveRole } from "../../src/identity/role.ts";
import { parseResourceFile, podDomain } from "../../src/identity/sources/containers.ts";
import { muster, scratch } from "../support/muster.ts";
import { BATCH, HYDRA, OPEN_MPI, PS_SERVER, refusal, report, STEP, TORCHRUN, vars } from "./support.ts";

function file(text) {
  const path = join(scratch(), "hosts");
  writeFileSync(path, text);
  return path;
}

const CLUSTER = { chief: ["c:1"], worker: ["w0:1", "w1:1"], ps: ["p0:1", "p1:1"] };
const tf = (type, index, members = { cluster: CLUSTER }) => ({
  TF_CONFIG: JSON.stringify({ ...members, task: { type, index } }),
});
const SPARSE = tf("worker", 4, { sparseCluster: { worker: { 4: "w4:1" }, ps: ["p0:1"] } });
const HOROVOD = vars("HOROVOD_RANK=1 HOROVOD_SIZE=3 HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=2");
const DMLC = vars("DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=2 DMLC_PS_ROOT_URI=root DMLC_PS_ROOT_PORT=9091");
const LWS = vars("LWS_LEADER_ADDRESS=set-0.set.ns LWS_WORKER_INDEX=2 LWS_GROUP_SIZE=3");
const SAGEMAKER = vars('SM_HOSTS=["algo-1","algo-10","algo-2"] SM_CURRENT_HOST=algo-2 TRAINING_JOB_NAME=fit');
const AWS = vars("AWS_BATCH_JOB_NUM_NODES=3 AWS_BATCH_JOB_NODE_INDEX=2 AWS_BATCH_JOB_ID=abc#2");
const INDEXED = vars("JOB_COMPLETION_INDEX=1 HOSTNAME=my-job-1.workers");
const LSF = { ...vars("LSB_JOBID=9 LSB_JOBINDEX=0 LSB_DJOB_NUMPROC=6"), LSB_MCPU_HOSTS: "b 4 a 2 " };
const JSRUN = vars("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=3 JSM_NAMESPACE_LOCAL_RANK=1");
const PBS = { PBS_JOBID: "5.head", PBS_NODEFILE: file("b\r\nb\r\na\r\n\r\n") };
const ARRAY = vars(`SLURM_JOB_ID=52 SLURM_ARRAY_JOB_ID=50 SLURM_ARRAY_TASK_ID=3 SLURM_ARRAY_TASK_MIN=1
  SLURM_ARRAY_TASK_MAX=4 SLURM_ARRAY_TASK_COUNT=4 MUSTER_SOURCE=slurm-array`);
const LIGHTNING = vars("WORLD_SIZE=4 NODE_RANK=0 LOCAL_RANK=1 MASTER_ADDR=head MASTER_PORT=1");
const POD = vars("PET_NODE_RANK=1 PET_NNODES=2 RANK=1 NODE_RANK=1");
const FLUX = vars(`FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_NNODES=2 FLUX_JOB_ID=ƒ3E
  PMI_RANK=2 PMI_SIZE=4`);
const PALS = vars("PALS_RANKID=3 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_NODEID=1 PALS_APID=5c1e");
const MVAPICH = vars("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_RANK=0 MPIRUN_ID=7 PMI_ID=1");
const SKYPILOT = { SKYPILOT_NODE_RANK: "1", SKYPILOT_NODE_IPS: "10.0.0.2\n10.0.0.1\n", SKYPILOT_TASK_ID: "sky-1" };
const GOOGLE = vars("BATCH_TASK_INDEX=2 BATCH_TASK_COUNT=3 BATCH_JOB_UID=u");
const VOLCANO = vars("VC_TASK_INDEX=1 VC_WORKER_HOSTS=j-worker-0.j,j-worker-1.j VC_WORKER_NUM=2");
const TPU = vars("TPU_WORKER_ID=1 TPU_WORKER_HOSTNAMES=t0,t1");
const SLICES = vars("MEGASCALE_NUM_SLICES=3 MEGASCALE_SLICE_ID=2 MEGASCALE_COORDINATOR_ADDRESS=c:8080");
const OPENPBS = vars("PBS_JOBID=5.head PBS_NODENUM=0 PBS_TASKNUM=0000000A");
const RANKFILE = { LSB_DJOB_RANKFILE: file("launch\nc\nc\nd\n") };
const SUBMITTED = { ...STEP, ...vars("SLURM_PROCID=0 SLURM_NODEID=0 SLURM_GTIDS=0") };

// biome-ignore format: one case a line
const READINGS = [
  ["nothing", {}, "single 0/1", { distributed: false, isFirstWorker: true, workerNum: 1, serverNum: 0 }],
  ["ranks by hand", vars("MUSTER_RANK=1 MUSTER_SIZE=2 MUSTER_JOB=j"), "muster 1/2", { job: "j", distributed: true }],
  ["torchrun", TORCHRUN, "torchrun 3/4", { localRank: 1, localSize: 2, nodeRank: 1, nodeNum: 2, firstHost: "head" }],
  ["torchrun in a step", { ...STEP, ...TORCHRUN }, "torchrun 3/4", { hosts: ["n2", "n3", "n4"], firstHost: "head" }],
  ["torchrun's convention", { ...TORCHRUN, TORCHELASTIC_RUN_ID: "" }, "env 3/4", { job: "head:29500" }],
  ["a step", STEP, "slurm 4/5", { localRank: 0, localSize: 1, nodeRank: 2, nodeNum: 3, firstHost: "n2", job: "77.3" }],
  ["a batch script", BATCH, "slurm 0/1", { distributed: false, localSize: 1, nodeNum: 4, firstHost: "n1", job: "77" }],
  ["an interactive shell", { ...STEP, SLURM_STEP_ID: "4294967290" }, "slurm 0/1", { distributed: false }],
  ["an array", ARRAY, "slurm-array 2/4", { job: "50.array" }],
  ["an array with a stride", { ...ARRAY, SLURM_ARRAY_TASK_MAX: "7", SLURM_ARRAY_TASK_STEP: "2" }, "slurm-array 1/4", {}],
  ["Open MPI", OPEN_MPI, "openmpi 2/6", { localRank: 0, localSize: 2, job: "prterun-a-9@1" }],
  ["Open MPI over a daemon's step", { ...STEP, ...OPEN_MPI }, "openmpi 2/6", { firstHost: "n1", localSize: 2 }],
  ["Hydra in an allocation", { ...BATCH, ...HYDRA }, "hydra 1/4", { job: "77", localRank: 1 }],
  ["Hydra over the step of its proxies", { ...STEP, ...HYDRA }, "hydra 1/4", { job: "77.3", localRank: 1 }],
  ["Hydra's port mode", vars("PMI_ID=2 PMI_PORT=a:1 MPI_LOCALRANKID=0 MUSTER_SIZE=3"), "hydra 2/3", {}],
  ["PMIx", vars("PMIX_RANK=1 PMIX_NAMESPACE=ns MUSTER_SIZE=2"), "pmix 1/2", { job: "ns" }],
  ["Horovod", HOROVOD, "horovod 1/3", { localRank: 1, localSize: 2 }],
  ["a DMLC worker", { ...DMLC, DMLC_ROLE: "worker", DMLC_TASK_ID: "1" }, "dmlc 1/2", { serverNum: 2, firstHost: "root" }],
  ["a DMLC server", { ...DMLC, DMLC_ROLE: "server", DMLC_TASK_ID: "3" }, "dmlc 1/2", { role: "server", workerNum: 2 }],
  ["the DMLC scheduler", { ...DMLC, DMLC_ROLE: "scheduler" }, "dmlc 0/1", { role: "coordinator", isFirstWorker: false }],
  ["a TFJob chief", tf("chief", 0), "tfjob 0/3", { isFirstWorker: true, firstHost: "c", serverNum: 2 }],
  ["a TFJob worker", tf("worker", 1), "tfjob 2/3", { hosts: ["c", "w0", "w1"], nodeRank: 2 }],
  ["a TFJob server", tf("ps", 1), "tfjob 1/2", { role: "server", workerNum: 3 }],
  ["a TFJob evaluator", tf("evaluator", 0), "tfjob 0/1", { role: "coordinator", isFirstWorker: false }],
  ["a dynamic TFJob worker", { ...SPARSE, MUSTER_SIZE: "8" }, "tfjob 4/8", { serverNum: 1 }],
  ["an empty TF_CONFIG", { TF_CONFIG: "{ }" }, "single 0/1", {}],
  ["a PyTorchJob", vars("PET_NODE_RANK=1 PET_NNODES=2 RANK=1 WORLD_SIZE=16"), "pytorchjob 1/2", { localSize: 1 }],
  ["an older PyTorchJob", vars("RANK=2 WORLD_SIZE=3 MASTER_ADDR=m"), "pytorchjob 2/3", { firstHost: "m" }],
  ["a LeaderWorkerSet", LWS, "lws 2/3", { hosts: ["set-0.set.ns", "set-0-1.set.ns", "set-0-2.set.ns"] }],
  ["SageMaker", SAGEMAKER, "sagemaker 2/3", { firstHost: "algo-1", job: "fit" }],
  ["a job name with no resource file", { TRAINING_JOB_NAME: "fit" }, "single 0/1", {}],
  ["AWS Batch", AWS, "aws-batch 2/3", { job: "abc", nodeRank: 2 }],
  ["an Indexed Job", { ...INDEXED, MUSTER_SIZE: "2" }, "kubernetes 1/2", { job: "my-job", firstHost: "my-job-0.workers" }],
  ["jsrun", { ...LSF, ...JSRUN, LSB_DJOB_RANKFILE: file("launch\nc\nc\nd\n") }, "lsf 1/3", { hosts: ["c", "d"] }],
  ["blaunch", { ...LSF, LSF_PM_TASKID: "6", LSB_JOBINDEX: "2" }, "lsf 5/6", { hosts: ["b", "a"], job: "9.2" }],
  ["an LSF script", LSF, "lsf 0/1", { distributed: false, job: "9", nodeNum: 2 }],
  ["LSB_HOSTS", { LSB_JOBID: "9", LSB_HOSTS: "z z y" }, "lsf 0/1", { hosts: ["z", "y"] }],
  ["an LSF host file", { LSB_JOBID: "9", LSB_DJOB_HOSTFILE: file("z\nz\ny\n") }, "lsf 0/1", { hosts: ["z", "y"] }],
  ["pbsdsh", { ...PBS, ...vars("PBS_VNODENUM=2 PBS_NP=3 PBS_TASKNUM=4 PBS_NODENUM=1") }, "pbs 2/3", { nodeRank: 1 }],
  ["a Torque script", { ...PBS, ...vars("PBS_VNODENUM=0 PBS_NP=3 PBS_TASKNUM=1") }, "pbs 0/1", { hosts: ["b", "a"] }],
  ["an OpenPBS script", { ...PBS, ...OPENPBS, PBS_TASKNUM: "1" }, "pbs 0/1", { distributed: false }],
  ["an OpenPBS task", { ...OPENPBS, ...vars("MUSTER_RANK=1 MUSTER_SIZE=2") }, "pbs 1/2", { job: "5.head" }],
  ["a batch script's negative step id", { ...STEP, SLURM_STEP_ID: "-5" }, "slurm 0/1", { distributed: false }],
  ["a shell's negative step id", { ...STEP, SLURM_STEP_ID: "-6" }, "slurm 0/1", { distributed: false }],
  ["a step with more tasks here than the job has", SUBMITTED, "slurm 0/1", { job: "77" }],
  ["a step on hosts outside the job", { ...SUBMITTED, ...vars("SLURM_STEP_TASKS_PER_NODE=1,4 SLURM_STEP_NODELIST=n[4-5]") }, "slurm 0/1", {}],
  ["a step's first task, alone on its node", { ...SUBMITTED, SLURM_STEP_TASKS_PER_NODE: "1,2(x2)" }, "slurm 0/5", {}],
  ["a terminal's task", { ...STEP, ...vars("SLURM_PROCID=0 SLURM_PTY_PORT=1") }, "slurm 0/1", {}],
  ["a script on a terminal", { ...STEP, ...vars("SLURM_PROCID=0 SLURM_PTY_PORT=1 SLURM_TASK_PID=9") }, "slurm 0/5", {}],
  ["jsrun with Open MPI's variables", { ...LSF, ...JSRUN, ...RANKFILE, OMPI_COMM_WORLD_RANK: "1" }, "lsf 1/3", { firstHost: "c" }],
  ["torchrun under jsrun", { ...LSF, ...JSRUN, ...RANKFILE, ...TORCHRUN }, "torchrun 3/4", { hosts: ["c", "d"] }],
  ["Lightning's first node", LIGHTNING, "lightning 1/4", { localRank: 1, nodeRank: 0, job: "head:1" }],
  ["Lightning on one host", { ...LIGHTNING, MASTER_ADDR: "127.0.0.1" }, "lightning 1/4", { localSize: 4 }],
  ["Lightning's second node", { ...LIGHTNING, ...vars("NODE_RANK=1 LOCAL_WORLD_SIZE=2") }, "lightning 3/4", {}],
  ["Lightning in a pod", { ...LIGHTNING, ...POD }, "lightning 3/4", {}],
  ["Lightning's first process in a pod", { ...LIGHTNING, ...POD, LOCAL_RANK: "0" }, "lightning 2/4", {}],
  ["a task that exports Lightning's variables", { ...STEP, ...LIGHTNING, ...vars("NODE_RANK=2 WORLD_SIZE=5") }, "slurm 4/5", {}],
  ["an MPI rank that exports them", { ...OPEN_MPI, ...LIGHTNING, WORLD_SIZE: "6" }, "openmpi 2/6", {}],
  ["Lightning in each node's one task", { ...STEP, ...LIGHTNING, WORLD_SIZE: "10" }, "lightning 1/10", {}],
  ["Lightning in a terminal's task", { ...STEP, ...LIGHTNING, ...vars("SLURM_PROCID=0 SLURM_PTY_PORT=1 WORLD_SIZE=5") }, "lightning 1/5", {}],
  ["a true RANK beside NODE_RANK", { ...LIGHTNING, ...vars("RANK=1 NODE_RANK=1 LOCAL_RANK=0") }, "env 1/4", {}],
  ["Flux in a Slurm step", { ...STEP, ...FLUX, ...PALS }, "flux 2/4", { job: "ƒ3E", localRank: 0, nodeNum: 2 }],
  ["PALS", { ...PBS, ...PALS, ...vars("PMI_RANK=3 PMI_SIZE=4") }, "pals 3/4", { job: "5c1e", localSize: 2, nodeRank: 1 }],
  ["PALS with Hydra's variables", { ...PBS, ...PALS, ...HYDRA }, "hydra 1/4", { job: "5c1e" }],
  ["a step with Cray's plugin", { ...STEP, ...PALS }, "slurm 4/5", {}],
  ["MVAPICH", MVAPICH, "mvapich 1/2", { localRank: 0, job: expect.stringContaining("mpirun-7") }],
  ["SkyPilot", SKYPILOT, "skypilot 1/2", { hosts: ["10.0.0.2", "10.0.0.1"], job: "sky-1" }],
  ["Google Batch", { ...GOOGLE, BATCH_HOSTS_FILE: file("g0\ng1\n") }, "google-batch 2/3", { firstHost: "g0", job: "u" }],
  ["Volcano", VOLCANO, "volcano 1/2", { firstHost: "j-worker-0.j" }],
  ["a JAXJob", vars("PROCESS_ID=1 NUM_PROCESSES=2 COORDINATOR_ADDRESS=j-0"), "jaxjob 1/2", { firstHost: "j-0" }],
  ["a TPU slice", TPU, "tpu 1/2", { hosts: ["t0", "t1"] }],
  ["several TPU slices", { ...TPU, ...SLICES }, "tpu 5/6", { firstHost: "c" }],
  ["a lone TPU", vars("TPU_WORKER_ID=0 TPU_WORKER_HOSTNAMES=localhost"), "single 0/1", {}],
];

test.each(READINGS)("%s", (_, env, seat, rest) => {
  const found = report(env);
  expect(`${found.source} ${found.rank}/${found.size}`).toBe(seat);
  expect(found).toMatchObject(rest);
});

test.each([
  [{ ...STEP, SLURM_PROCID: "5" }, "SLURM_PROCID"],
  [{ ...STEP, SLURM_STEP_NUM_TASKS: "65537" }, "SLURM_STEP_NUM_TASKS"],
  [{ ...STEP, SLURM_STEP_NODELIST: "n[2-" }, "SLURM_STEP_NODELIST"],
  [{ ...STEP, SLURM_STEP_TASKS_PER_NODE: "5" }, "SLURM_STEP_TASKS_PER_NODE"],
  [{ ...STEP, ...TORCHRUN, RANK: "x" }, "RANK"],
  [{ ...STEP, TORCHELASTIC_RUN_ID: "a" }, "RANK"],
  [{ ...ARRAY, SLURM_ARRAY_TASK_MAX: "9" }, "no gaps"],
  [{ MUSTER_SOURCE: "slurm-array" }, "SLURM_ARRAY_TASK_ID"],
  [{ MUSTER_SOURCE: "openmpi" }, "OMPI_COMM_WORLD_RANK"],
  [{ MUSTER_SOURCE: "mesos" }, "MUSTER_SOURCE"],
  [{ MUSTER_SIZE: "2" }, "MUSTER_RANK"],
  [{ MUSTER_RANK: "0" }, "MUSTER_SIZE"],
  [INDEXED, "MUSTER_SIZE"],
  [SPARSE, "MUSTER_SIZE"],
  [vars("PET_NODE_RANK=0 PET_NNODES=1:4"), "MUSTER_SIZE"],
  [{ ...DMLC, DMLC_ROLE: "worker" }, "DMLC_TASK_ID"],
  [{ ...DMLC, DMLC_ROLE: "boss" }, "DMLC_ROLE"],
  [{ TF_CONFIG: "{" }, "TF_CONFIG"],
  [tf("worker", 2), "TF_CONFIG"],
  [tf("chief", 1), "TF_CONFIG"],
  [{ ...SAGEMAKER, SM_CURRENT_HOST: "algo-3" }, "SM_CURRENT_HOST"],
  [{ ...SAGEMAKER, SM_HOSTS: "[1]" }, "SM_HOSTS"],
  [{ ...LSF, LSF_PM_TASKID: "0" }, "LSF_PM_TASKID"],
  [{ ...LSF, LSB_MCPU_HOSTS: "a b" }, "LSB_MCPU_HOSTS"],
  [{ ...LIGHTNING, NODE_RANK: "1" }, "LOCAL_WORLD_SIZE"],
  [{ ...PALS, PMIX_RANK: "3" }, "MUSTER_SIZE"],
  [{ VC_TASK_INDEX: "0" }, "MUSTER_SIZE"],
  [{ ...OPENPBS, MUSTER_SIZE: "2" }, "MUSTER_RANK"],
  [vars("PBS_JOBID=5 PBS_VNODENUM=0 PBS_TASKNUM=2"), "MUSTER_SIZE"],
  [{ ...TPU, ...SLICES, TPU_WORKER_ID: "2" }, "TPU_WORKER_ID"],
  [{ ...TPU, ...SLICES, MEGASCALE_SLICE_ID: "" }, "MUSTER_RANK"],
])("bad input %# is an error that names its cause, and no reason to try the next source", (env, name) => {
  expect(refusal(() => report(env))).toContain(name);
});

test("each source yields to all that come before it", () => {
  const order = [
    ["paddle", { PADDLE_TRAINER_ENDPOINTS: "a:1,b:1" }],
    ["torchrun", { TORCHELASTIC_RUN_ID: "none" }],
    ["horovod", HOROVOD],
    ["dmlc", { ...DMLC, DMLC_ROLE: "worker", DMLC_TASK_ID: "0" }],
    ["env", { LOCAL_RANK: "0" }],
    ["openmpi", vars("OMPI_COMM_WORLD_RANK=0")],
    ["hydra", { MPI_LOCALRANKID: "0" }],
    ["lsf", JSRUN],
    ["pmix", { PRTE_LAUNCHED: "1" }],
    ["slurm", STEP],
    ["hydra", { PMI_RANK: "0" }],
    ["pmix", vars("PMIX_RANK=0 PMIX_NAMESPACE=n")],
    ["tfjob", tf("worker", 0)],
    ["pytorchjob", vars("RANK=0 WORLD_SIZE=2")],
    ["lws", LWS],
    ["sagemaker", SAGEMAKER],
    ["aws-batch", AWS],
    ["kubernetes", INDEXED],
    ["lsf", { ...LSF, LSF_PM_TASKID: "1" }],
    ["pbs", { PBS_VNODENUM: "0" }],
    ["slurm", BATCH],
  ];
  const env = {};
  for (const [source, added] of order.toReversed()) {
    expect(report(Object.assign(env, added), { size: "9" }).source).toBe(source);
  }
});

describe("overrides", () => {
  test("each replaces its own field within the role, flags before variables", () => {
    expect(report({ ...STEP, MUSTER_RANK: "1" })).toMatchObject({ source: "slurm", rank: 1, size: 5, job: "77.3" });
    expect(report({ ...STEP, MUSTER_SIZE: "6" }, { size: "8" })).toMatchObject({ rank: 4, size: 8, workerNum: 8 });
    expect(report(PS_SERVER, { rank: "0" })).toMatchObject({ role: "server", index: 0, size: 2, workerNum: 3 });
  });

  test("ranks set by hand in a batch script take nothing of its layout", () => {
    const found = report({ ...BATCH, ...vars("MUSTER_RANK=1 MUSTER_SIZE=2") });
    expect(found).toMatchObject({ rank: 1, size: 2, distributed: true });
    expect(found).not.toHaveProperty("localSize");
  });

  test("a source can be forced", () => {
    expect(report({ ...STEP, ...TORCHRUN }, { source: "Slurm" })).toMatchObject({ source: "slurm", rank: 4 });
    expect(report({ ...STEP, MUSTER_RANK: "1", MUSTER_SOURCE: "single" })).toMatchObject({ rank: 0, size: 1 });
    expect(report(vars("RANK=1 WORLD_SIZE=2"), { source: "env" })).toMatchObject({ source: "env", rank: 1 });
  });
});

test("a rank's variables are those that make its identity, and none that a script may well change", () => {
  const { variables } = resolveRole({ ...STEP, ...TORCHRUN, MUSTER_SIZE: "5" }, {});
  expect(variables.toSorted()).toEqual(["MUSTER_SIZE", "RANK", "TORCHELASTIC_RUN_ID", "WORLD_SIZE"]);
  expect(resolveRole(STEP, {}).variables).toContainValues(["SLURM_PROCID", "SLURM_JOB_ID", "SLURM_STEP_ID"]);
  expect(resolveRole(PS_SERVER, {}).variables).toContainValues(["TRAINING_ROLE", "POD_IP", "PADDLE_PORT"]);
});

test("SageMaker's resource file gives a position among its hosts", () => {
  const { rank, size } = parseResourceFile('{"current_host":"algo-10","hosts":["algo-1","algo-10","algo-2"]}');
  expect([rank.value, size.value]).toEqual([1, 3]);
});

test("a pod's hosts file gives its Service's domain", () => {
  const hosts = "127.0.0.1\tlocalhost\n10.1.0.7\tjob-1.svc.ns.svc.cluster.local\tjob-1\n";
  expect(podDomain(hosts, "job-1", "job-0")).toBe(".svc.ns.svc.cluster.local");
  expect(podDomain("10.1.0.6 job-0\n10.1.0.7 job-1\n", "job-1", "job-0")).toBe("");
  expect(podDomain("10.1.0.7 job-1 # job-0\n", "job-1", "job-0")).toBeUndefined();
});

test("a dynamic TFJob's only server is not the whole of the world all", async () => {
  const env = tf("ps", 0, { sparseCluster: { worker: {}, ps: ["127.0.0.1:1"] } });
  const { status, stderr } = await muster(["allreduce", "1", "--world", "all"], { env });
  expect([status, stderr]).toEqual([2, expect.stringContaining("sparseCluster")]);
});
