import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { isLoopback, LOOPBACK } from "../util/addresses.ts";
import { usageError } from "../util/errors.ts";
import type { Environment, Flags } from "../util/parse.ts";

/** A script may export these for the very ranks that it has `run` start. */
const RANK_COUNTS = ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_NUM"];

/** Who this launcher is to the scheduler that started it. The launchers of one role make one job. */
export function launcherRole(env: Environment, flags: Flags, nodeCount: number | undefined): Role {
  // The other flags of identity, such as --rank and --role, mean something else to `run`.
  const identity = { source: flags.source, job: flags.job ?? flags["job-id"] ?? flags["rdzv-id"] };
  try {
    return resolveRole(env, identity);
  } catch (cause) {
    if (nodeCount === undefined) throw cause;
    // Some schedulers give a rank but no size.
    return resolveRole(env, { ...identity, size: `${nodeCount}` });
  }
}

/**
 * For a launcher that is about to run `workers` ranks as a whole job only because nothing gives it a number of nodes.
 * Throws if its variables speak of other nodes all the same. Returns a warning in a task of a job array.
 */
export function requireWholeLaunch(env: Environment, flags: Flags, workers: number): string | undefined {
  const countsNodes = env.NODE_RANK !== undefined && !isLoopback(env.MASTER_ADDR ?? LOOPBACK);
  const explained = countsNodes ? [] : RANK_COUNTS.filter((name) => Number(env[name]) === workers);
  const rest: Environment = {
    ...env,
    ...Object.fromEntries(explained.map((name) => [name, "1"])),
    // Shells often hold this for running a script alone, and it says nothing of other nodes.
    ...(env.LOCAL_RANK === "0" && { LOCAL_RANK: undefined }),
  };
  const { source, undescribedPeers, isArrayTask, notice } = launcherRole(rest, flags, 1);
  // Other commands refuse a task of a Slurm array, but launching a job in each task is what arrays are for.
  if (isArrayTask && (source === "slurm" || !undescribedPeers)) return notice;
  if (!undescribedPeers) return undefined;
  const advice = "give --nnodes, --node-rank and --master HOST:PORT, or --standalone for a job of one node";
  throw usageError({ reason: undescribedPeers.reason, advice });
}
