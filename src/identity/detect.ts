import { type Environment, readVariable } from "../util/parse.ts";
import { GOOGLE_BATCH, SKYPILOT, TPU } from "./sources/clouds.ts";
import { AWS_BATCH, KUBERNETES, LWS, SAGEMAKER } from "./sources/containers.ts";
import { FLUX } from "./sources/flux.ts";
import { BLAUNCH, JSRUN, LSF_SCRIPT, OPENPBS_TASK, PBS_SCRIPT, PBSDSH } from "./sources/lsf-pbs.ts";
import { HYDRA, MVAPICH, OPEN_MPI, PALS, PMI, PMIX, PRTE } from "./sources/mpi.ts";
import { JAXJOB, VOLCANO } from "./sources/operators.ts";
import { PADDLE_COLLECTIVE } from "./sources/paddle-collective.ts";
import { PADDLE_PS } from "./sources/paddle-ps.ts";
import { SLURM_SCRIPT, SLURM_STEP } from "./sources/slurm.ts";
import { TFJOB } from "./sources/tfjob.ts";
import { LIGHTNING, PYTORCHJOB, TORCH_CONVENTION, TORCHRUN } from "./sources/torch.ts";
import { DMLC, HOROVOD } from "./sources/trackers.ts";
import type { Source } from "./types.ts";

/** These count the processes that they have started, where others count slots or nodes. */
const TASK_LAUNCHERS = [OPEN_MPI, HYDRA, FLUX, JSRUN, SLURM_STEP, PALS, PMI, MVAPICH];

/** A task may export Lightning's variables for its framework. If the tasks number WORLD_SIZE, they are the ranks. */
function isExportedByTask(env: Environment): boolean {
  const sizeOf = ({ counts }: Source): number => Number(readVariable(env, ...(counts?.size ?? []))?.text);
  return TASK_LAUNCHERS.some((source) => sizeOf(source) === Number(env.WORLD_SIZE) && applies(source, env));
}

/** Children inherit their parents' variables, so the launchers that are usually closest to a process come first. */
export const DETECTION_ORDER: readonly Source[] = [
  PADDLE_PS,
  PADDLE_COLLECTIVE,
  TORCHRUN,
  HOROVOD,
  DMLC,
  { ...LIGHTNING, confirm: (env) => applies(LIGHTNING, env) && !isExportedByTask(env) },
  TORCH_CONVENTION,
  OPEN_MPI,
  HYDRA,
  FLUX,
  JSRUN,
  PRTE,
  SLURM_STEP,
  PALS,
  PMI,
  PMIX,
  MVAPICH,
  TFJOB,
  PYTORCHJOB,
  JAXJOB,
  LWS,
  SAGEMAKER,
  AWS_BATCH,
  KUBERNETES,
  VOLCANO,
  SKYPILOT,
  GOOGLE_BATCH,
  TPU,
  BLAUNCH,
  PBSDSH,
  OPENPBS_TASK,
  SLURM_SCRIPT,
  LSF_SCRIPT,
  PBS_SCRIPT,
];

export function hasVariables(source: Source, env: Environment): boolean {
  return source.when.some((group) => group.every((name) => readVariable(env, name)));
}

export function applies(source: Source, env: Environment): boolean {
  return hasVariables(source, env) && (source.confirm?.(env) ?? true);
}
