/** A process never passes for a whole job in silence. */
import { describe, expect, test } from "bun:test";
import { resolveRole } from "../../src/identity/role.ts";
import { requireWholeJob } from "../../src/identity/worlds.ts";
import { results, Scripts } from "../failures/support.ts";
import { muster, scratch } from "../support/muster.ts";
import { BATCH, refusal, STEP, vars } from "./support.ts";

const check = (env, flags = {}) => requireWholeJob(resolveRole(env, flags));
const ELASTIC = "PET_NNODES=2:2 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=localhost:23456";

test.each([
  ELASTIC,
  "PET_NNODES=1:4",
  "PET_NNODES=3 PET_NPROC_PER_NODE=8",
  "PADDLE_NNODES=2 PADDLE_MASTER=a:1",
  "WORLD_SIZE=2 NODE_RANK=0 MASTER_ADDR=a",
  "LOCAL_RANK=1",
  "LOCAL_RANK=0 MASTER_PORT=1",
  "RANK=1 MASTER_ADDR=a",
  "PMI_ID=0 PMI_PORT=a:1",
  "ALPS_APP_PE=0",
  "_CONDOR_PROCNO=0 _CONDOR_NPROCS=2",
  "VC_TASK_INDEX=0 VC_PS_HOSTS=p VC_TRAINER_HOSTS=t",
  "SLURM_NTASKS=2 SLURM_PROCID=0",
  "SLURM_PROCID=1 SLURM_JOB_ID=7",
  "JAX_COORDINATOR_ADDRESS=a:1",
  "MPI_LOCALNRANKS=2",
  "XRT_SHARD_WORLD_SIZE=8",
  "TPU_WORKER_HOSTNAMES=a,b",
  'CLUSTER_SPEC={"cluster":{"workerpool0":["a:1"],"workerpool1":["b:1"]}}',
])("%s shows peers, until the user says who this is", (text) => {
  const env = vars(text);
  const message = refusal(() => check(env));
  expect(message).toStartWith(Object.keys(env)[0]);
  expect(message).toMatch(/MUSTER_RANK and MUSTER_SIZE.*MUSTER_SOURCE=single/);
  expect(check(env, { source: "single" })).toBeUndefined();
  expect(check(env, { rank: "1", size: "2" })).toBeUndefined();
});

test.each([
  "PET_NNODES=1:1",
  "WORLD_SIZE=1 LOCAL_RANK=0 MASTER_PORT=1",
  "LOCAL_RANK=-1",
  "RANK=16",
  "NUM_PROCESSES=8 PROCESS_ID=3",
  "MASTER_ADDR=localhost MASTER_PORT=29500",
  "_CONDOR_PROCNO=0 _CONDOR_NPROCS=1",
  "SLURM_JOB_ID=7 WORLD_SIZE=8",
  "SGE_TASK_ID=undefined",
  "LSB_JOBID=9 LSB_JOBINDEX=0",
  "OAR_ARRAY_INDEX=1",
  "CLOUD_RUN_TASK_INDEX=0 CLOUD_RUN_TASK_COUNT=1",
])("%s shows none", (text) => {
  expect(check(vars(text))).toBeUndefined();
});

test.each([
  "PBS_ARRAY_INDEX=0 PBS_JOBID=5[0] PBS_NODEFILE=/dev/null",
  "PBS_ARRAYID=3",
  "LSB_JOBINDEX=1 LSB_JOBID=9",
  "SGE_TASK_ID=1",
  "AWS_BATCH_JOB_ARRAY_INDEX=0",
  "FLUX_JOB_CC=0 FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1",
  "OAR_ARRAY_INDEX=2",
  "PJM_BULKNUM=0",
  "NOMAD_ALLOC_INDEX=1",
  "CLOUD_RUN_TASK_INDEX=0 CLOUD_RUN_TASK_COUNT=2",
  "SLURM_ARRAY_TASK_ID=0 SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0",
])("%s is a task of an array, which runs alone and is told so", (text) => {
  const env = vars(text);
  expect(check(env)).toContain(Object.keys(env)[0]);
  expect(check(env, { source: "single" })).toBeUndefined();
});

test("a step of several tasks in an array's task is a job of its own", () => {
  expect(check({ ...STEP, SLURM_ARRAY_TASK_ID: "1" })).toBeUndefined();
});

test("a rank's variable counts in a job script too", () => {
  expect(refusal(() => check({ ...BATCH, LOCAL_RANK: "1" }))).toContain("LOCAL_RANK");
});

test.concurrent.each(["shard", "allreduce"])("%s refuses among peers, and warns in an array", async (name) => {
  const refused = { status: 2, stdout: "", stderr: expect.stringContaining("muster run") };
  expect(await muster([name, "1"], { env: vars(ELASTIC) })).toMatchObject(refused);
  const warned = { status: 0, stdout: "1\n", stderr: expect.stringContaining("job array") };
  expect(await muster([name, "1"], { env: { SGE_TASK_ID: "2" } })).toMatchObject(warned);
});

describe.concurrent("a command that has lost its variables", () => {
  const BARE = 'env -i MUSTER_RUNTIME_DIR="$MUSTER_RUNTIME_DIR" "$(command -v muster)"';
  const refused = { status: 2, stdout: "", stderr: expect.stringContaining("MUSTER_SOURCE=single") };

  test.each(["allreduce 1", "shard a b"])("is refused in a rank's script: %s", async (call) => {
    using job = new Scripts(2);
    expect(await job.start(0, `${BARE} ${call}`).done).toMatchObject(refused);
  });

  test("is refused where it has replaced the script", async () => {
    using job = new Scripts(2);
    const scripts = [job.start(0, `muster barrier; exec ${BARE} allreduce 1`), job.start(1, "muster barrier")];
    expect((await results(scripts))[0]).toMatchObject(refused);
  });

  test("is refused under muster run, unless that has one rank", async () => {
    const script = `muster barrier; exec ${BARE} allreduce 1`;
    const run = (size) => muster(["run", "-n", size, "sh", "-c", script], { env: { MUSTER_RUNTIME_DIR: scratch() } });
    const [two, one] = await Promise.all([run("2"), run("1")]);
    expect(two).toMatchObject(refused);
    expect(one).toMatchObject({ status: 0, stdout: "1\n" });
  });

  test("is warned where the script set the ranks itself", async () => {
    using job = new Scripts(2);
    const text = `export MUSTER_RANK=0 MUSTER_SIZE=2 MUSTER_RENDEZVOUS=${job.rendezvous}; muster barrier; ${BARE} allreduce 1`;
    const [first] = await results([job.startWith({}, text), job.start(1, "muster barrier")]);
    expect(first).toMatchObject({ status: 0, stdout: "1\n", stderr: expect.stringContaining("job of 2 ranks") });
  });

  test("runs alone when told to", async () => {
    using job = new Scripts(2);
    const run = await job.start(0, `${BARE} allreduce 1 --source single`).done;
    expect(run).toMatchObject({ status: 0, stdout: "1\n", stderr: "" });
  });
});
