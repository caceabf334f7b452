/**
 * A child of `muster run` may hold another launcher's variables for two reasons: `run` was started by that launcher
 * (`srun muster run`), or the child started it (`muster run torchrun`). Only in the second case should they count.
 * So `run` leaves a mark: a digest of each launch that it could see, and of each of its own variables. A launch
 * that is missing from the mark came later.
 */
import { type Environment, readVariable } from "../util/parse.ts";
import { applies, DETECTION_ORDER, hasVariables } from "./detect.ts";
import type { Source } from "./types.ts";
import { digest } from "./values.ts";

export const MARK = "MUSTER_LAUNCH";

/** Holds the pid of a launcher's parent process in its supervisor, and goes no further. */
export const PARENT_VARIABLE = "MUSTER_INTERNAL_PARENT";

/** These hold for the rank that `run` started, and for no other that the process may call itself. */
const RANK_VARIABLES = ["MUSTER_SOCKET", "MUSTER_ENDS", "MUSTER_REPLACEMENT", "MUSTER_START"];
const RUN_VARIABLES = ["MUSTER_RANK", "MUSTER_SIZE", "MUSTER_JOB", "MUSTER_RENDEZVOUS", ...RANK_VARIABLES];
/** One that `run` inherited was meant for `run` itself. */
const FORCED_SOURCE = "MUSTER_SOURCE";

function launchDigests(source: Source, env: Environment): string[] {
  if (!source.launch || !hasVariables(source, env)) return [];
  const launcher = source.launcherProcess?.();
  const variables = digest(String(source.when), ...source.launch.map((name) => env[name]));
  return launcher === undefined ? [variables] : [variables, digest(launcher)];
}

/** What `muster run` adds to a child's complete environment. */
export function launcherMark(childEnv: Environment): Record<string, string> {
  const own = [...RUN_VARIABLES, FORCED_SOURCE].filter((name) => childEnv[name] !== undefined);
  const launches = DETECTION_ORDER.flatMap((source) => launchDigests(source, childEnv));
  return { [MARK]: [...own.map((name) => digest(name, childEnv[name])), ...launches].join(".") };
}

function markOf(env: Environment): string[] {
  return readVariable(env, MARK)?.text.split(".") ?? [];
}

/** Whether the variable still holds what it held when `muster run` started this process or its ancestor. */
export function isFromRun(env: Environment, name: string): boolean {
  return env[name] !== undefined && markOf(env).includes(digest(name, env[name]));
}

/** The launcher that was started inside `muster run`, if there is one. */
export function nestedSource(env: Environment): Source | undefined {
  const mark = markOf(env);
  if (mark.length === 0) return undefined;
  return DETECTION_ORDER.find(
    (source) => launchDigests(source, env).some((launch) => !mark.includes(launch)) && applies(source, env),
  );
}

function without(env: Environment, names: readonly string[]): Environment {
  const stale = names.filter((name) => isFromRun(env, name));
  return stale.length === 0 ? env : { ...env, ...Object.fromEntries(stale.map((name) => [name, undefined])) };
}

export function withoutRunVariables(env: Environment): Environment {
  return without(env, RUN_VARIABLES);
}

/** The environment less what `muster run` set for an identity that is no longer this process's. */
export function effectiveEnvironment(env: Environment): Environment {
  if (env[MARK] === undefined) return env;
  if (nestedSource(env)) return without(env, [...RUN_VARIABLES, FORCED_SOURCE]);
  const sameRank = isFromRun(env, "MUSTER_RANK") && isFromRun(env, "MUSTER_SIZE");
  return without(env, sameRank ? [FORCED_SOURCE] : [FORCED_SOURCE, ...RANK_VARIABLES]);
}
