import { badValue } from "../../util/errors.ts";
import { LIMITS } from "../../util/limits.ts";
import { type Environment, parseInteger, readVariable } from "../../util/parse.ts";
import type { Reading, Source } from "../types.ts";
import { fact, hostFacts, lengthOf, readFileIfPossible, readText } from "../values.ts";
import { ONE_PROCESS } from "./own.ts";

/** The names in the file that a variable points to, one for each slot; none if the file is not on this host. */
function readSlots(env: Environment, variable: string): string[] {
  const path = readVariable(env, variable);
  return (path && readFileIfPossible(path.text)?.match(/\S+/g)) ?? [];
}

function jobScript(allocation: Reading | undefined, slots: number, launchers: string): Reading {
  return {
    ...ONE_PROCESS,
    ...allocation,
    nodeNum: allocation?.hosts ? lengthOf(allocation.hosts) : ONE_PROCESS.nodeNum,
    notice: slots > 1 ? `running alone, though ${slots} slots are allocated; start tasks with ${launchers}` : undefined,
  };
}

function readLsfHosts(env: Environment): Reading {
  const pairs = readVariable(env, "LSB_MCPU_HOSTS");
  if (pairs) {
    const words = pairs.text.split(/\s+/);
    if (words.length % 2 !== 0 || words.some((word, at) => at % 2 === 1 && !/^\d+$/.test(word))) {
      throw badValue(pairs.name, pairs.text, "host names, each with its number of slots, such as a 4 b 2");
    }
    return hostFacts(
      words.filter((_, at) => at % 2 === 0),
      pairs.name,
    );
  }
  const slots = readVariable(env, "LSB_HOSTS");
  if (slots) return hostFacts(slots.text.split(/\s+/), slots.name);
  return hostFacts(readSlots(env, "LSB_DJOB_HOSTFILE"), "LSB_DJOB_HOSTFILE");
}

function readLsfJob(env: Environment): Reading["job"] {
  const id = readText(env, "LSB_JOBID");
  const index = readText(env, "LSB_JOBINDEX");
  // The index is 0 outside an array.
  return id && index && index.value !== "0" ? fact(`${id.value}.${index.value}`, `${id.origin}, ${index.origin}`) : id;
}

/** The first line is the launch node, which runs no rank. */
function readComputeHosts(env: Environment): Reading {
  return hostFacts(readSlots(env, "LSB_DJOB_RANKFILE").slice(1), "LSB_DJOB_RANKFILE");
}

export function lsfAllocation(env: Environment): Reading | undefined {
  const job = readLsfJob(env);
  return job && { job, ...(readVariable(env, "JSM_NAMESPACE_RANK") ? readComputeHosts(env) : readLsfHosts(env)) };
}

export const JSRUN: Source = {
  name: "lsf",
  when: [["JSM_NAMESPACE_RANK"]],
  counts: {
    rank: ["JSM_NAMESPACE_RANK"],
    size: ["JSM_NAMESPACE_SIZE"],
    localRank: ["JSM_NAMESPACE_LOCAL_RANK"],
    localSize: ["JSM_NAMESPACE_LOCAL_SIZE"],
  },
  read({ env }) {
    const job = readLsfJob(env);
    const step = readText(env, "PMIX_NAMESPACE");
    return {
      job: job && step ? fact(`${job.value}.${step.value}`, `${job.origin}, ${step.origin}`) : job,
      ...readComputeHosts(env),
    };
  },
  launch: ["LSB_JOBID", "JSM_NAMESPACE_SIZE", "PMIX_NAMESPACE"],
};

export const BLAUNCH: Source = {
  name: "lsf",
  when: [["LSB_JOBID", "LSF_PM_TASKID"]],
  counts: { size: ["LSB_DJOB_NUMPROC"] },
  read({ env }) {
    const task = readVariable(env, "LSF_PM_TASKID");
    const allocation = lsfAllocation(env);
    return {
      ...allocation,
      rank: task && fact(parseInteger(task, 1, LIMITS.ranks) - 1, task.name),
      nodeNum: allocation?.hosts && lengthOf(allocation.hosts),
    };
  },
  launch: ["LSB_JOBID", "LSB_JOBINDEX"],
};

export const LSF_SCRIPT: Source = {
  name: "lsf",
  when: [["LSB_JOBID"]],
  read({ env }) {
    const slots = readVariable(env, "LSB_DJOB_NUMPROC");
    return jobScript(lsfAllocation(env), slots ? parseInteger(slots) : 1, "blaunch, jsrun or mpirun");
  },
  launch: ["LSB_JOBID", "LSB_JOBINDEX"],
};

/** The node file may exist on the first host only, so the ranks cannot agree on a store's host by it. */
export function pbsAllocation(env: Environment): Reading | undefined {
  const job = readText(env, "PBS_JOBID");
  return job && { job, ...hostFacts(readSlots(env, "PBS_NODEFILE"), "PBS_NODEFILE"), storeHosts: {} };
}

/** The job script has a task's variables too, but it is always the first task. OpenPBS pads the number with zeros. */
function isSpawnedTask(env: Environment): boolean {
  return !/^0*1$/.test(readVariable(env, "PBS_TASKNUM")?.text ?? "");
}

export const PBSDSH: Source = {
  name: "pbs",
  when: [["PBS_VNODENUM"]],
  confirm: isSpawnedTask,
  counts: {
    rank: ["PBS_VNODENUM"],
    size: ["PBS_NP"],
    localSize: ["PBS_NUM_PPN"],
    nodeRank: ["PBS_NODENUM"],
    nodeNum: ["PBS_NUM_NODES"],
  },
  read: ({ env }) => pbsAllocation(env) ?? {},
  launch: ["PBS_JOBID", "PBS_TASKNUM"],
};

/** It gives no rank: all the tasks on a host have the same PBS_NODENUM. */
export const OPENPBS_TASK: Source = {
  name: "pbs",
  when: [["PBS_JOBID", "PBS_NODENUM", "PBS_TASKNUM"]],
  confirm: (env) => isSpawnedTask(env) && !readVariable(env, "PBS_NODEFILE"),
  counts: { nodeRank: ["PBS_NODENUM"] },
  read: ({ env }) => pbsAllocation(env) ?? {},
  launch: ["PBS_JOBID", "PBS_TASKNUM"],
};

export const PBS_SCRIPT: Source = {
  name: "pbs",
  when: [["PBS_JOBID", "PBS_NODEFILE"]],
  read: ({ env }) => jobScript(pbsAllocation(env), readSlots(env, "PBS_NODEFILE").length, "pbsdsh or mpirun"),
  launch: ["PBS_JOBID"],
};
