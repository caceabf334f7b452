import { badValue, type Explanation, usageError } from "../../util/errors.ts";
import { type Environment, parseInteger, readVariable } from "../../util/parse.ts";
import { expandHostList, expandTaskCounts } from "../slurm-lists.ts";
import type { Context, Reading, Source } from "../types.ts";
import { fact, hostFacts, lengthOf, parseSize, readSize, readText, requireVariable } from "../values.ts";
import { ONE_PROCESS } from "./own.ts";
import { isSpreadStep, JOB_ID, STEP_ID } from "./slurm-step.ts";

function readHosts(env: Environment, ...names: string[]): Reading {
  const list = readVariable(env, ...names);
  return list ? hostFacts(expandHostList(list), list.name) : {};
}

export function slurmAllocation(env: Environment): Reading | undefined {
  const job = readText(env, ...JOB_ID);
  return job && { job, ...readHosts(env, "SLURM_JOB_NODELIST", "SLURM_NODELIST") };
}

function stepLayout(env: Environment): Reading {
  const job = readText(env, ...JOB_ID);
  const step = readText(env, ...STEP_ID);
  return {
    job: job && step ? fact(`${job.value}.${step.value}`, `${job.origin}, ${step.origin}`) : job,
    ...readHosts(env, "SLURM_STEP_NODELIST"),
    // With a host file, task 0 need not be on the first listed host.
    ...(env.SLURM_DISTRIBUTION?.startsWith("arbitrary") ? { storeHosts: {} } : {}),
  };
}

/** The job id and hosts of the step that this process is in, if any. */
export function enclosingStep(env: Environment): Reading | undefined {
  return readVariable(env, "SLURM_STEP_NUM_TASKS") && isSpreadStep(env) ? stepLayout(env) : undefined;
}

function readStep({ env }: Context, { nodeRank, nodeNum }: Reading): Reading {
  const layout = stepLayout(env);
  const perNode = readVariable(env, "SLURM_STEP_TASKS_PER_NODE");
  const counts = perNode && expandTaskCounts(perNode);
  const localSize = nodeRank && counts?.[nodeRank.value];
  if (perNode && nodeRank && localSize === undefined) {
    throw badValue(perNode.name, perNode.text, `a count for node ${nodeRank.value} (${nodeRank.origin})`);
  }
  return {
    ...layout,
    localSize: perNode && localSize ? fact(localSize, perNode.name) : undefined,
    nodeNum: nodeNum ?? (layout.hosts && lengthOf(layout.hosts)) ?? (counts && fact(counts.length, perNode.name)),
  };
}

export const SLURM_STEP: Source = {
  name: "slurm",
  when: [["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"]],
  confirm: isSpreadStep,
  counts: {
    rank: ["SLURM_PROCID"],
    size: ["SLURM_STEP_NUM_TASKS"],
    localRank: ["SLURM_LOCALID"],
    nodeRank: ["SLURM_NODEID"],
    nodeNum: ["SLURM_STEP_NUM_NODES"],
  },
  read: readStep,
  launch: [...JOB_ID, ...STEP_ID, "SLURM_STEP_NUM_TASKS"],
};

function allocatedTasks(env: Environment): number {
  const requested = readVariable(env, "SLURM_NTASKS");
  if (requested) return parseInteger(requested);
  const perNode = readVariable(env, "SLURM_TASKS_PER_NODE");
  return perNode ? expandTaskCounts(perNode).reduce((sum, count) => sum + count) : 1;
}

function undescribedArray(env: Environment): Explanation | undefined {
  if (!readVariable(env, "SLURM_ARRAY_TASK_ID") || Number(env.SLURM_ARRAY_TASK_COUNT) === 1) return undefined;
  return {
    reason: "SLURM_ARRAY_TASK_ID shows one task of a job array",
    advice:
      "use --source slurm-array (MUSTER_SOURCE) to make the array one job, or --source single to run this task alone",
  };
}

function readScript({ env }: Context): Reading {
  const allocation = slurmAllocation(env);
  const tasks = allocatedTasks(env);
  return {
    ...ONE_PROCESS,
    ...allocation,
    nodeNum:
      readSize(env, "SLURM_JOB_NUM_NODES") ?? (allocation?.hosts ? lengthOf(allocation.hosts) : ONE_PROCESS.size),
    undescribedPeers: undescribedArray(env),
    notice: tasks > 1 ? `running alone, though Slurm allocated ${tasks} tasks; start them with srun` : undefined,
  };
}

export const SLURM_SCRIPT: Source = { name: "slurm", when: JOB_ID.map((id) => [id]), read: readScript, launch: JOB_ID };

function readArray({ env }: Context): Reading {
  const integer = (name: string): number =>
    parseInteger(requireVariable(env, name, "a task of a job array, as sbatch --array starts it"));
  const id = integer("SLURM_ARRAY_TASK_ID");
  const size = parseSize(requireVariable(env, "SLURM_ARRAY_TASK_COUNT", "the number of tasks in the array"));
  const [min, max] = [integer("SLURM_ARRAY_TASK_MIN"), integer("SLURM_ARRAY_TASK_MAX")];
  const stride = readSize(env, "SLURM_ARRAY_TASK_STEP")?.value ?? 1;
  if (max - min !== (size.value - 1) * stride || (id - min) % stride !== 0) {
    throw usageError(
      `SLURM_ARRAY_TASK_COUNT is ${size.value} for task ids from ${min} to ${max}; ` +
        "expected an array with no gaps, such as --array=0-7",
    );
  }
  return { rank: fact((id - min) / stride, "SLURM_ARRAY_TASK_ID"), size, job: readArrayJob(env) };
}

function readArrayJob(env: Environment): Reading["job"] {
  const id = readText(env, "SLURM_ARRAY_JOB_ID");
  // The array's id is also the job id of one of its tasks.
  return id && fact(`${id.value}.array`, id.origin);
}

/** Never detected: the tasks of an array need not run at the same time. */
export const SLURM_ARRAY: Source = {
  name: "slurm-array",
  when: [],
  read: readArray,
  identity: ["SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_TASK_COUNT", "SLURM_ARRAY_TASK_MIN"],
};
