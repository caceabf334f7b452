import { badValue } from "../../util/errors.ts";
import type { Setting } from "../../util/parse.ts";
import type { Context, Reading, Source } from "../types.ts";
import { checkRank, fact, isRecord, isTextList, parseJson, requireVariable } from "../values.ts";
import { readEndpoints } from "./endpoints.ts";

const NAME = "TF_CONFIG";
const TYPES = ["chief", "master", "worker", "ps", "evaluator"];

interface Config {
  type: string;
  index: number;
  chiefs: string[];
  servers: string[];
  /** Undefined with dynamic workers, where each is told only of itself. */
  workers: string[] | undefined;
}

function parseConfig(setting: Setting): Config {
  const refuse = (expected: string): never => {
    throw badValue(NAME, setting.text, expected);
  };
  const config = parseJson(setting, "a JSON object");
  const { cluster, sparseCluster, task } = isRecord(config) ? config : {};
  const members = cluster ?? sparseCluster;
  if (!isRecord(members) || !isRecord(task)) return refuse("a JSON object with a cluster and a task");
  const type = String(task.type).toLowerCase();
  if (!TYPES.includes(type)) refuse(`task.type to be one of ${TYPES.join(", ")}`);
  const index = String(task.index ?? 0);
  if (!/^\d{1,9}$/.test(index)) refuse("task.index to be an integer of at least 0");
  const list = (key: string): string[] => {
    const endpoints = members[key] ?? [];
    return isTextList(endpoints) ? endpoints : refuse(`cluster.${key} to be a list of host:port`);
  };
  return {
    type,
    index: Number(index),
    chiefs: [...list("chief"), ...list("master")],
    servers: list("ps"),
    workers: cluster ? list("worker") : undefined,
  };
}

function read({ env, given }: Context): Reading {
  const { type, index, chiefs, servers, workers } = parseConfig(requireVariable(env, NAME, "a JSON object"));
  const count = (value: number) => fact(value, NAME);
  const endpoints = (list: string[]) => (list.length > 0 ? fact(list, NAME) : undefined);
  const isChief = type === "chief" || type === "master";
  if (isChief && !given.rank) checkRank(count(index), count(chiefs.length));
  const workerRank = isChief ? index : type === "worker" ? chiefs.length + index : undefined;
  const workerNum = workers && count(chiefs.length + workers.length);
  const job: Reading = {
    ...readEndpoints(endpoints([...chiefs, ...(workers ?? [])]), endpoints(servers), workerRank),
    ...(workers ? {} : { hosts: undefined, nodeRank: undefined, nodeNum: undefined, oneHost: false }),
    workerNum,
    serverNum: count(servers.length),
    localRank: fact(0, "default"),
    localSize: fact(1, "default"),
  };
  if (workerRank !== undefined) return { ...job, role: fact("worker", NAME), rank: count(workerRank), size: workerNum };
  if (type === "ps") return { ...job, role: fact("server", NAME), rank: count(index), size: job.serverNum };
  // An evaluator stands apart from the training, as a coordinator does.
  return { ...job, role: fact("coordinator", NAME), rank: count(index), size: count(index + 1) };
}

export const TFJOB: Source = {
  name: "tfjob",
  when: [[NAME]],
  // An empty object is TensorFlow's way of saying that there is no cluster.
  confirm: (env) => !/^\s*\{\s*\}\s*$/.test(env[NAME] ?? ""),
  read,
};
