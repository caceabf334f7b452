/** torchrun, and those who follow its convention. */
import { isLoopback } from "../../util/addresses.ts";
import { usageError } from "../../util/errors.ts";
import { type Environment, readVariable } from "../../util/parse.ts";
import type { Context, Reading, Source } from "../types.ts";
import { fact, parseSize, readText } from "../values.ts";
import { containerPerNode } from "./containers.ts";
import { enclosingAllocation, within } from "./enclosing.ts";
import { enclosingStep } from "./slurm.ts";

/** A run id is often `none`, or copied from a tutorial, so the master's address goes into the job's name. */
function readMaster(env: Environment, runId?: string): Reading {
  const firstHost = readText(env, "MASTER_ADDR", "PET_MASTER_ADDR");
  if (!firstHost) return runId && runId !== "none" ? { job: fact(runId, "TORCHELASTIC_RUN_ID") } : {};
  const port = readText(env, "MASTER_PORT", "PET_MASTER_PORT");
  const name = (host: string): string => `${runId ? `${runId}@` : ""}${host}${port ? `:${port.value}` : ""}`;
  const origin = [runId && "TORCHELASTIC_RUN_ID", firstHost.origin, port?.origin].filter(Boolean).join(", ");
  return {
    firstHost,
    job: fact(name(firstHost.value), origin),
    storeHosts: { worker: { host: firstHost.value, origin: firstHost.origin, job: name("master") } },
  };
}

function readLauncher(env: Environment, counts: Reading, runId?: string): Reading {
  return within(enclosingStep(env) ?? enclosingAllocation(env), { ...counts, ...readMaster(env, runId) });
}

export const TORCHRUN: Source = {
  name: "torchrun",
  when: [["TORCHELASTIC_RUN_ID"]],
  counts: {
    rank: ["RANK"],
    size: ["WORLD_SIZE"],
    localRank: ["LOCAL_RANK"],
    localSize: ["LOCAL_WORLD_SIZE"],
    nodeRank: ["GROUP_RANK"],
    nodeNum: ["GROUP_WORLD_SIZE"],
  },
  read: ({ env }, counts) => readLauncher(env, counts, readVariable(env, "TORCHELASTIC_RUN_ID")?.text),
  // The error file is in a fresh temporary directory at each launch.
  launch: ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE"],
};

export const TORCH_CONVENTION: Source = {
  name: "env",
  when: [["RANK", "WORLD_SIZE", "LOCAL_RANK"]],
  counts: {
    rank: ["RANK"],
    size: ["WORLD_SIZE"],
    localRank: ["LOCAL_RANK"],
    // DeepSpeed's name comes first: where both are set, the other may be an outer launcher's.
    localSize: ["LOCAL_SIZE", "LOCAL_WORLD_SIZE"],
  },
  read: ({ env }, counts) => readLauncher(env, counts),
  // CROSS_SIZE shows DeepSpeed even where it starts as many ranks as the outer launcher did.
  launch: ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "CROSS_SIZE"],
};

function readNodeCount(env: Environment, ...names: string[]): Reading["size"] {
  const setting = readVariable(env, ...names);
  if (!setting) return undefined;
  const [, min, max] = /^(\d+):(\d+)$/.exec(setting.text) ?? [];
  // An elastic job's range says nothing of how many pods there are.
  return min === max ? parseSize({ name: setting.name, text: min ?? setting.text }) : undefined;
}

function readPod({ env }: Context, { rank }: Reading): Reading {
  return { ...containerPerNode(rank, readNodeCount(env, "PET_NNODES", "WORLD_SIZE")), ...readMaster(env) };
}

export const PYTORCHJOB: Source = {
  name: "pytorchjob",
  when: [["PET_NODE_RANK"], ["RANK", "WORLD_SIZE"]],
  counts: { rank: ["PET_NODE_RANK", "RANK"] },
  read: readPod,
  identity: ["PET_NNODES"],
};

/** Lightning leaves a RANK that it finds as it is, and in a pod that one counts the nodes. */
function lacksGlobalRank(env: Environment): boolean {
  if (!readVariable(env, "RANK")) return true;
  if (env.RANK !== env.NODE_RANK || readVariable(env, "TORCHELASTIC_RUN_ID", "LOCAL_SIZE")) return false;
  return Number(env.LOCAL_RANK) > 0 || Number(env.WORLD_SIZE) > Number(env.PET_NNODES);
}

/** Every node runs the same number of ranks, but Lightning sets no variable for it or for the number of nodes. */
function readLightning({ env, given }: Context, counts: Reading): Reading {
  const { size, localRank, nodeRank } = counts;
  if (!size || !localRank || !nodeRank) return {};
  const nodeNum = readNodeCount(env, "PET_NNODES", "SKYPILOT_NUM_NODES", "AWS_BATCH_JOB_NUM_NODES");
  const isEven = nodeNum && size.value % nodeNum.value === 0;
  const localSize = counts.localSize ?? (isEven ? fact(size.value / nodeNum.value, nodeNum.origin) : undefined);
  if (!localSize && nodeRank.value > 0 && !given.rank) {
    throw usageError({
      reason: `NODE_RANK is ${nodeRank.value} and LOCAL_RANK is ${localRank.value}, which give no rank without the number of ranks on a node`,
      advice: "set LOCAL_WORLD_SIZE to that number, or MUSTER_RANK",
    });
  }
  const rank = fact(nodeRank.value * (localSize?.value ?? 0) + localRank.value, "NODE_RANK, LOCAL_RANK");
  // Beside a RANK, some ranks may be read as the source env, and all must agree on whether they share a host.
  if (readVariable(env, "RANK")) return readLauncher(env, { ...counts, rank });
  // Lightning's default address serves one node only.
  const isLocal = isLoopback(env.MASTER_ADDR ?? "");
  return readLauncher(env, { ...counts, rank, localSize: localSize ?? (isLocal ? size : undefined) });
}

export const LIGHTNING: Source = {
  name: "lightning",
  when: [["NODE_RANK", "LOCAL_RANK", "WORLD_SIZE"]],
  confirm: lacksGlobalRank,
  counts: { size: ["WORLD_SIZE"], localRank: ["LOCAL_RANK"], localSize: ["LOCAL_WORLD_SIZE"], nodeRank: ["NODE_RANK"] },
  read: readLightning,
};
