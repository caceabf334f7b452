/** Whether a step's variables describe this process. They also reach processes that are no rank of that step. */
import { type Environment, readVariable } from "../../util/parse.ts";
import { lineage, startedWith } from "../../util/processes.ts";
import { findSlurmTask, isInteractive } from "../ancestors.ts";
import { expandHostList, expandTaskCounts } from "../slurm-lists.ts";

export const JOB_ID = ["SLURM_JOB_ID", "SLURM_JOBID"];
export const STEP_ID = ["SLURM_STEP_ID", "SLURM_STEPID"];

/** Ids from here up name the batch script, an interactive shell and the like. Some versions print them as negative. */
const FIRST_SPECIAL_STEP = 0xfffffff0;

function hasSpecialId(env: Environment): boolean {
  const id = Number(readVariable(env, ...STEP_ID)?.text);
  return id < 0 || id >= FIRST_SPECIAL_STEP;
}

/** `sbatch` makes its script task 0, alone on its node, and names the new job's hosts; it leaves the rest as it was. */
function contradictsJob(env: Environment): boolean {
  if (env.SLURM_PROCID !== "0" || env.SLURM_GTIDS !== "0" || env.SLURM_HET_SIZE) return false;
  const perNode = readVariable(env, "SLURM_STEP_TASKS_PER_NODE");
  if (perNode && (expandTaskCounts(perNode)[Number(env.SLURM_NODEID)] ?? 1) > 1) return true;
  const [step, job] = [readVariable(env, "SLURM_STEP_NODELIST"), readVariable(env, "SLURM_JOB_NODELIST")];
  if (!step || !job) return false;
  const allocated = new Set(expandHostList(job));
  return expandHostList(step).some((host) => !allocated.has(host));
}

/** The step is the one from which `sbatch` or `salloc` made the present job. */
function isInherited(env: Environment): boolean {
  const found = findSlurmTask();
  if (!found) return contradictsJob(env);
  // The components of a heterogeneous job have ids of their own, and all are told the first one's.
  const isOtherJob = found.job !== readVariable(env, ...JOB_ID)?.text && !env.SLURM_HET_SIZE;
  return isOtherJob || !/^\d+$/.test(found.step);
}

/**
 * Under `srun --pty` only task 0 has the terminal, and a shell on the others ends at once. But a script runs on all of
 * them, and a step that is started from the shell inherits SLURM_PTY_PORT, so that variable alone does not tell.
 */
function isAtPrompt(env: Environment): boolean {
  if (!env.SLURM_PTY_PORT || env.SLURM_PROCID !== "0") return false;
  // With no task named, nothing shows that the other tasks run what this one does.
  if (!env.SLURM_TASK_PID) return true;
  const ownTask = [`SLURM_TASK_PID=${env.SLURM_TASK_PID}`];
  return lineage().some((info) => isInteractive(info) && startedWith(info, ownTask));
}

export function isSpreadStep(env: Environment): boolean {
  return !hasSpecialId(env) && !isInherited(env) && !isAtPrompt(env);
}
