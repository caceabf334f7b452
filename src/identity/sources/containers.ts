/** Platforms that start one container on each node: Kubernetes, LeaderWorkerSet, SageMaker and AWS Batch. */
import { badValue, usageError } from "../../util/errors.ts";
import { hostName } from "../../util/machine.ts";
import { type Environment, readVariable } from "../../util/parse.ts";
import type { Context, Fact, Reading, Source } from "../types.ts";
import {
  fact,
  hostFacts,
  isRecord,
  isTextList,
  parseJson,
  readFileIfPossible,
  readRank,
  readText,
  requireVariable,
  unset,
} from "../values.ts";

const RESOURCE_FILE = "/opt/ml/input/config/resourceconfig.json";

export function containerPerNode(rank: Fact<number> | undefined, size: Fact<number> | undefined): Reading {
  return { rank, size, localRank: fact(0, "default"), localSize: fact(1, "default"), nodeRank: rank, nodeNum: size };
}

/** Kubernetes writes a pod's full name, which holds its Service's domain, into the pod's hosts file. */
export function podDomain(hostsFile: string, pod: string, firstPod: string): string | undefined {
  const names = hostsFile.replace(/#.*/g, "").split(/\s+/);
  const fullName = names.find((name) => name.startsWith(`${pod}.`));
  return fullName?.slice(pod.length) ?? (names.includes(firstPod) ? "" : undefined);
}

function readIndexedJob({ env, given }: Context, { rank }: Reading): Reading {
  const reading = containerPerNode(given.rank ?? rank, given.size);
  // With ranks set by hand, as across the Jobs of a JobSet, these pods are not the whole job.
  if (given.rank) return reading;
  const hostname = readVariable(env, "HOSTNAME")?.text ?? hostName();
  const [, job, index, ownDomain] = /^([^.]+)-(\d+)(\..+)?$/.exec(hostname) ?? [];
  if (job === undefined || Number(index) !== rank?.value) return reading;
  const domain = ownDomain ?? podDomain(readFileIfPossible("/etc/hosts") ?? "", hostname, `${job}-0`);
  const pods = Array.from({ length: given.size?.value ?? 0 }, (_, pod) => `${job}-${pod}${domain}`);
  return { ...reading, job: fact(job, "HOSTNAME"), ...hostFacts(domain === undefined ? [] : pods, "HOSTNAME") };
}

export const KUBERNETES: Source = {
  name: "kubernetes",
  when: [["JOB_COMPLETION_INDEX"]],
  counts: { rank: ["JOB_COMPLETION_INDEX"] },
  read: readIndexedJob,
};

function readLeaderWorkerSet({ env }: Context, { rank, size }: Reading): Reading {
  const { name, text: leader } = requireVariable(env, "LWS_LEADER_ADDRESS", "the leader's host name");
  const [, pod, domain = ""] = /^([a-z][^.]*)(\..*)?$/i.exec(leader) ?? [];
  const pods = Array.from({ length: size?.value ?? 0 }, (_, index) => (index ? `${pod}-${index}${domain}` : leader));
  return {
    ...containerPerNode(rank, size),
    ...hostFacts(pod === undefined ? [] : pods, name),
    firstHost: fact(leader, name),
    job: fact(leader, name),
  };
}

export const LWS: Source = {
  name: "lws",
  when: [["LWS_LEADER_ADDRESS"]],
  counts: { rank: ["LWS_WORKER_INDEX"], size: ["LWS_GROUP_SIZE"] },
  read: readLeaderWorkerSet,
};

/** SageMaker's hosts are sorted as text, so a host's position counts and the digits in its name do not. */
function placeAmong(hosts: unknown, hostsOrigin: string, current: unknown, currentOrigin: string): Reading {
  if (!isTextList(hosts)) throw usageError(`${hostsOrigin} does not hold a JSON array of host names`);
  const position = hosts.indexOf(String(current));
  if (position < 0) throw badValue(currentOrigin, String(current ?? ""), `one of the hosts in ${hostsOrigin}`);
  return {
    ...containerPerNode(fact(position, currentOrigin), fact(hosts.length, hostsOrigin)),
    ...hostFacts(hosts, hostsOrigin),
  };
}

export function parseResourceFile(text: string): Reading {
  const config = parseJson({ name: RESOURCE_FILE, text }, "a JSON object");
  const { hosts, current_host: current } = isRecord(config) ? config : {};
  return placeAmong(hosts, RESOURCE_FILE, current, `current_host in ${RESOURCE_FILE}`);
}

function readSageMakerHosts(env: Environment): Reading {
  const expected = "a JSON array of host names";
  const list = readVariable(env, "SM_HOSTS");
  if (!list) return parseResourceFile(readFileIfPossible(RESOURCE_FILE) ?? unset("SM_HOSTS", expected));
  const hosts = parseJson(list, expected);
  const current = requireVariable(env, "SM_CURRENT_HOST", "this container's host name");
  return placeAmong(hosts, list.name, current.text, current.name);
}

export const SAGEMAKER: Source = {
  name: "sagemaker",
  when: [["SM_HOSTS"], ["TRAINING_JOB_NAME"]],
  confirm: (env) => readVariable(env, "SM_HOSTS") !== undefined || readFileIfPossible(RESOURCE_FILE) !== undefined,
  read({ env }) {
    const reading = readSageMakerHosts(env);
    return { ...reading, job: readText(env, "TRAINING_JOB_NAME") ?? reading.firstHost };
  },
  identity: ["SM_CURRENT_HOST"],
};

function readBatchNode({ env }: Context, { rank, size }: Reading): Reading {
  const origin = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";
  const firstHost = readText(env, origin);
  const main = readRank(env, "AWS_BATCH_JOB_MAIN_NODE_INDEX")?.value ?? 0;
  const id = readText(env, "AWS_BATCH_JOB_ID");
  // The main node is the one that is not told the main node's address.
  const known = firstHost !== undefined || rank?.value === main;
  return {
    ...containerPerNode(rank, size),
    firstHost,
    job: id && fact(id.value.replace(/#.*/s, ""), id.origin),
    storeHosts: known ? { worker: { host: firstHost?.value, origin, rank: main || undefined } } : {},
  };
}

export const AWS_BATCH: Source = {
  name: "aws-batch",
  when: [["AWS_BATCH_JOB_NUM_NODES"]],
  counts: { rank: ["AWS_BATCH_JOB_NODE_INDEX"], size: ["AWS_BATCH_JOB_NUM_NODES"] },
  read: readBatchNode,
};
