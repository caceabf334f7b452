/** For a process that is about to run alone: variables that speak of other processes all the same. */
import { type Explanation, quote } from "../util/errors.ts";
import { type Environment, readVariable } from "../util/parse.ts";
import { undescribedTrainers } from "./sources/paddle-values.ts";

type Test = (text: string, env: Environment) => boolean;

interface Sign {
  variables: readonly string[];
  shows: Test;
  /** What to do instead of setting the rank by hand. */
  advice?: string;
}

const always: Test = () => true;
const aboveZero: Test = (text) => Number(text) > 0;
/** The last number counts, for a range such as 1:4. */
const several: Test = (text) => Number(text.split(":").at(-1)) > 1;
const beside =
  (test: Test, ...others: string[]): Test =>
  (text, env) =>
    test(text, env) && readVariable(env, ...others) !== undefined;

/** These show a process that something has started among others. */
const RANK_SIGNS: readonly Sign[] = [
  {
    variables: ["ALPS_APP_PE", "MP_CHILD", "MPIRUN_RANK", "PMI_ID", "VC_TASK_INDEX", "VK_TASK_INDEX"],
    shows: (text) => /^\d+$/.test(text),
  },
  { variables: ["_CONDOR_PROCNO"], shows: (_, env) => several(env._CONDOR_NPROCS ?? "", env) },
  {
    variables: [
      ...["LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "PADDLE_TRAINER_ID", "PBS_NODENUM", "TPU_WORKER_ID"],
      ...["MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "LWS_WORKER_INDEX", "AWS_BATCH_JOB_NODE_INDEX"],
    ],
    shows: aboveZero,
  },
  // Lightning's ddp_spawn sets only these two.
  { variables: ["LOCAL_RANK"], shows: (text, env) => text === "0" && Boolean(env.MASTER_PORT) && !env.WORLD_SIZE },
  // On its own this name has other meanings, such as the rank of a matrix.
  { variables: ["RANK"], shows: beside(aboveZero, "MASTER_ADDR", "MASTER_PORT") },
  { variables: ["SLURM_PROCID"], shows: (text, env) => aboveZero(text, env) && !env.SLURM_STEP_NUM_TASKS },
];

/** These show that the job has several processes. A job script may set them for the tasks that it will start. */
const SIZE_SIGNS: readonly Sign[] = [
  { variables: ["PET_NNODES"], shows: several, advice: "start this command with muster run or torchrun" },
  {
    variables: ["PADDLE_NNODES", "PADDLE_TRAINER_NUM"],
    shows: several,
    advice: "start this command with muster run or Paddle's launcher",
  },
  {
    variables: [
      ...["WORLD_SIZE", "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "HOROVOD_SIZE"],
      ...["DMLC_NUM_WORKER", "FLUX_JOB_SIZE", "LWS_GROUP_SIZE", "BATCH_TASK_COUNT", "MEGASCALE_NUM_SLICES"],
      ...["MPI_LOCALNRANKS", "XRT_SHARD_WORLD_SIZE"],
    ],
    shows: several,
  },
  { variables: ["SLURM_NTASKS"], shows: beside(several, "SLURM_PROCID") },
  { variables: ["JAX_COORDINATOR_ADDRESS"], shows: always },
  { variables: ["TPU_WORKER_HOSTNAMES", "VC_WORKER_HOSTS"], shows: (text) => text.includes(",") },
  // Vertex AI lists every replica's host:port.
  { variables: ["CLUSTER_SPEC"], shows: (text) => (text.match(/:\d+"/g)?.length ?? 0) > 1 },
];

const ARRAY_SIGNS: readonly Sign[] = [
  {
    variables: ["SLURM_ARRAY_TASK_ID"],
    shows: (_, env) => Number(env.SLURM_ARRAY_TASK_COUNT) !== 1,
    advice: "set MUSTER_SOURCE=slurm-array",
  },
  {
    // Grid Engine's holds the word "undefined" outside an array.
    variables: [
      ...["PBS_ARRAY_INDEX", "PBS_ARRAYID", "SGE_TASK_ID", "MOAB_JOBARRAYINDEX", "PJM_BULKNUM", "FLUX_JOB_CC"],
      "AWS_BATCH_JOB_ARRAY_INDEX",
    ],
    shows: (text) => /^\d+$/.test(text),
  },
  // Outside an array LSF's and Nomad's index is 0, and OAR's is 1.
  { variables: ["LSB_JOBINDEX", "NOMAD_ALLOC_INDEX"], shows: aboveZero },
  { variables: ["OAR_ARRAY_INDEX"], shows: several },
  { variables: ["CLOUD_RUN_TASK_INDEX"], shows: (_, env) => several(env.CLOUD_RUN_TASK_COUNT ?? "", env) },
];

function findSign(signs: readonly Sign[], env: Environment): { seen: string; advice?: string } | undefined {
  for (const { variables, shows, advice } of signs) {
    const found = variables.map((name) => readVariable(env, name)).find((set) => set && shows(set.text, env));
    if (found) return { seen: `${found.name} is ${quote(found.text)}`, advice };
  }
  return undefined;
}

/** Why this process must not pass for the whole job, and what to set. */
export function undescribedPeers(env: Environment, isJobScript: boolean): Explanation | undefined {
  const trainers = undescribedTrainers(env);
  const sign = findSign(isJobScript ? RANK_SIGNS : [...SIZE_SIGNS, ...RANK_SIGNS], env);
  if (trainers || !sign) return trainers;
  return {
    reason: `${sign.seen}, which shows a job of several processes, but nothing gives both this one's rank and their number`,
    advice: `${sign.advice ? `${sign.advice}, or ` : ""}set MUSTER_RANK and MUSTER_SIZE, or MUSTER_SOURCE=single to run alone`,
  };
}

/** The tasks of an array need not run at the same time, and are often meant to be apart, so this is only a warning. */
export function arrayNotice(env: Environment): string | undefined {
  const sign = findSign(ARRAY_SIGNS, env);
  if (!sign) return undefined;
  return (
    `running alone, though ${sign.seen}, as in a task of a job array; to make the array one job, ` +
    `${sign.advice ?? "set MUSTER_RANK (from 0), MUSTER_SIZE and MUSTER_JOB"}; MUSTER_SOURCE=single hides this note`
  );
}
