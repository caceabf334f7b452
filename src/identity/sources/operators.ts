/** Volcano's jobs and Kubeflow's JAXJob, which start one pod for each rank. */
import { hostOf } from "../../util/addresses.ts";
import { type Environment, readVariable } from "../../util/parse.ts";
import type { Context, Reading, Source } from "../types.ts";
import { fact, hostFacts, lengthOf, listOf, readText } from "../values.ts";
import { containerPerNode } from "./containers.ts";

/** Volcano lists the pods of each of a job's tasks in a variable that has the task's name. */
function podLists(env: Environment): string[] {
  return Object.keys(env).filter((name) => /^VC_\w+_HOSTS$/.test(name) && readVariable(env, name));
}

function readVolcano({ env }: Context, { rank }: Reading): Reading {
  const pods = listOf(readVariable(env, ...podLists(env)));
  const hosts = pods && hostFacts(pods.value, pods.origin);
  return { ...containerPerNode(rank, pods && lengthOf(pods)), ...hosts, job: hosts?.firstHost };
}

export const VOLCANO: Source = {
  name: "volcano",
  when: [["VC_TASK_INDEX"], ["VK_TASK_INDEX"]],
  // The index counts within one task, and nothing says which of several tasks are peers.
  confirm: (env) => podLists(env).length <= 1,
  counts: { rank: ["VC_TASK_INDEX", "VK_TASK_INDEX"] },
  read: readVolcano,
};

function readJaxJob({ env }: Context, { rank, size }: Reading): Reading {
  const coordinator = readText(env, "COORDINATOR_ADDRESS");
  const firstHost = coordinator && fact(hostOf(coordinator.value), coordinator.origin);
  return { rank, size, firstHost, job: coordinator };
}

export const JAXJOB: Source = {
  name: "jaxjob",
  when: [["PROCESS_ID", "NUM_PROCESSES", "COORDINATOR_ADDRESS"]],
  counts: { rank: ["PROCESS_ID"], size: ["NUM_PROCESSES"] },
  read: readJaxJob,
};
