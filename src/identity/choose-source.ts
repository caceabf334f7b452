import { badValue } from "../util/errors.ts";
import { type Environment, type Flags, parseChoice, readSetting, readVariable } from "../util/parse.ts";
import { applies, DETECTION_ORDER } from "./detect.ts";
import { effectiveEnvironment, isFromRun, MARK, nestedSource, withoutRunVariables } from "./launcher-mark.ts";
import { BY_HAND, LAUNCHED, SINGLE } from "./sources/own.ts";
import { PADDLE_COLLECTIVE } from "./sources/paddle-collective.ts";
import { PADDLE_PS } from "./sources/paddle-ps.ts";
import { SLURM_ARRAY } from "./sources/slurm.ts";
import { readMode, USER, USER_FLAGS } from "./sources/user.ts";
import { SOURCE_NAMES, type Source, type SourceName } from "./types.ts";

export interface Choice {
  source: Source;
  /** The environment that goes with it. */
  env: Environment;
  /** The flag or variable that forced it. */
  forcedBy?: string;
  /** It is a launcher inside `muster run`. */
  nested?: boolean;
}

/** The source that describes a child of `muster run`. */
export function runSource(env: Environment): Source | undefined {
  if (!readVariable(env, MARK) || !readVariable(env, "MUSTER_RANK")) return undefined;
  if (applies(PADDLE_PS, env)) return PADDLE_PS;
  return isFromRun(env, "MUSTER_RANK") && isFromRun(env, "MUSTER_SIZE") ? LAUNCHED : BY_HAND;
}

function sourceNamed(name: SourceName, env: Environment, flags: Flags): Source {
  const mode = readMode(flags);
  if (name === "paddle" && mode) return mode === "ps" ? PADDLE_PS : PADDLE_COLLECTIVE;
  if (name === "paddle") return applies(PADDLE_PS, env) ? PADDLE_PS : PADDLE_COLLECTIVE;
  if (name === "muster") return runSource(env) === LAUNCHED ? LAUNCHED : BY_HAND;
  const candidates = [...DETECTION_ORDER, USER, SLURM_ARRAY].filter((source) => source.name === name);
  // If none applies, reading the first gives an error that names the variable it lacks.
  return candidates.find((source) => applies(source, env)) ?? candidates[0] ?? SINGLE;
}

/** Flags outrank MUSTER_SOURCE, and may not contradict each other. */
function forcedName(env: Environment, flags: Flags): { name: SourceName; by: string } | undefined {
  const userFlag = USER_FLAGS.find((flag) => flags[flag] !== undefined);
  const implied = userFlag
    ? ({ name: "user", by: `--${userFlag}` } as const)
    : readMode(flags) && ({ name: "paddle", by: "--mode" } as const);
  const setting = readSetting(flags, "source", implied ? {} : env, "MUSTER_SOURCE");
  if (!setting) return implied;
  const name = parseChoice({ ...setting, text: setting.text.replaceAll("_", "-") }, SOURCE_NAMES);
  if (implied && name !== implied.name)
    throw badValue(setting.name, setting.text, `${implied.name}, given ${implied.by}`);
  return { name, by: setting.name };
}

export function chooseSource(original: Environment, flags: Flags): Choice {
  const env = effectiveEnvironment(original);
  const nested = nestedSource(original);
  const forced = forcedName(env, flags);
  if (forced) {
    const seen = forced.name === "muster" ? original : withoutRunVariables(env);
    const source = sourceNamed(forced.name, seen, flags);
    return { source, env: seen, forcedBy: forced.by, nested: source === nested };
  }
  if (nested) return { source: nested, env, nested: true };
  const source = runSource(env) ?? DETECTION_ORDER.find((candidate) => applies(candidate, env));
  const byHand = readSetting(flags, "rank", env, "MUSTER_RANK") ?? readSetting(flags, "size", env, "MUSTER_SIZE");
  return { source: source ?? (byHand ? BY_HAND : SINGLE), env };
}
