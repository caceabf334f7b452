/** SkyPilot, Google Batch and Google's TPU slices. */
import { hostOf } from "../../util/addresses.ts";
import { type Environment, readVariable } from "../../util/parse.ts";
import type { Context, Fact, Reading, Source } from "../types.ts";
import {
  checkRank,
  digest,
  fact,
  hostFacts,
  lengthOf,
  listOf,
  readFileIfPossible,
  readRank,
  readSize,
  readText,
} from "../values.ts";
import { containerPerNode } from "./containers.ts";

function readSkyPilot({ env }: Context, { rank, size }: Reading): Reading {
  const setting = readVariable(env, "SKYPILOT_NODE_IPS");
  const nodes = setting && fact(setting.text.split(/\s+/), setting.name);
  return {
    ...containerPerNode(rank, size ?? (nodes && lengthOf(nodes))),
    ...(nodes && hostFacts(nodes.value, nodes.origin)),
    job: readText(env, "SKYPILOT_TASK_ID") ?? (nodes && fact(`job-${digest(...nodes.value)}`, nodes.origin)),
  };
}

export const SKYPILOT: Source = {
  name: "skypilot",
  when: [["SKYPILOT_NODE_RANK"]],
  counts: { rank: ["SKYPILOT_NODE_RANK"], size: ["SKYPILOT_NUM_NODES"] },
  read: readSkyPilot,
  identity: ["SKYPILOT_TASK_ID"],
};

function readGoogleBatch({ env }: Context): Reading {
  const path = readVariable(env, "BATCH_HOSTS_FILE");
  const listed = hostFacts((path && readFileIfPossible(path.text)?.match(/\S+/g)) ?? [], "BATCH_HOSTS_FILE");
  return {
    ...listed,
    firstHost: readText(env, "BATCH_MAIN_NODE_HOSTNAME") ?? listed.firstHost,
    job: readText(env, "BATCH_JOB_UID", "BATCH_JOB_ID"),
  };
}

export const GOOGLE_BATCH: Source = {
  name: "google-batch",
  when: [["BATCH_TASK_INDEX", "BATCH_TASK_COUNT"]],
  counts: { rank: ["BATCH_TASK_INDEX"], size: ["BATCH_TASK_COUNT"] },
  read: readGoogleBatch,
};

function readSliceWorkers(env: Environment): Fact<string[]> | undefined {
  return listOf(readVariable(env, "TPU_PROCESS_ADDRESSES", "TPU_WORKER_HOSTNAMES"));
}

function readTpu({ env, given }: Context): Reading {
  const rank = readRank(env, "TPU_WORKER_ID");
  const workers = readSliceWorkers(env);
  if (!workers || !rank) return {};
  const perSlice = lengthOf(workers);
  const slices = readSize(env, "MEGASCALE_NUM_SLICES")?.value ?? 1;
  if (slices === 1) {
    const job = fact(`job-${digest(...workers.value)}`, workers.origin);
    return { rank, size: perSlice, job, ...hostFacts(workers.value.map(hostOf), workers.origin) };
  }
  // Each slice lists only its own workers, and numbers them from 0.
  if (!given.rank) checkRank(rank, perSlice);
  const slice = readRank(env, "MEGASCALE_SLICE_ID");
  const coordinator = readText(env, "MEGASCALE_COORDINATOR_ADDRESS");
  return {
    rank: slice && fact(slice.value * perSlice.value + rank.value, `${slice.origin}, ${rank.origin}`),
    size: fact(slices * perSlice.value, `MEGASCALE_NUM_SLICES, ${workers.origin}`),
    firstHost: coordinator && fact(hostOf(coordinator.value), coordinator.origin),
    job: coordinator,
  };
}

export const TPU: Source = {
  name: "tpu",
  when: [
    ["TPU_WORKER_ID", "TPU_PROCESS_ADDRESSES"],
    ["TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES"],
  ],
  // A lone TPU machine has these variables too.
  confirm: (env) => (readSliceWorkers(env)?.value.length ?? 0) > 1 || Number(env.MEGASCALE_NUM_SLICES) > 1,
  read: readTpu,
  identity: ["MEGASCALE_SLICE_ID"],
};
