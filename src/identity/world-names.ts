import { badValue } from "../util/errors.ts";
import { type Environment, type Flags, parseChoice, type Setting } from "../util/parse.ts";
import { type SplitName, WORLD_NAMES, type WorldName } from "./types.ts";

export const SPLIT_NAME = /^(worker|server|all)-\d+-\d+-[0-9a-f]{8}$/;

export function isSplitName(name: string | undefined): name is SplitName {
  return name !== undefined && SPLIT_NAME.test(name);
}

export function parseWorld({ name, text }: Setting): WorldName | SplitName {
  const plain = text.trim();
  // `export MUSTER_WORLD=$(muster split …)` hides a failure, and the whole job is not what was meant.
  if (plain === "") throw badValue(name, text, "the name of a world; did the command that was to print it fail?");
  return isSplitName(plain) ? plain : parseChoice({ name, text }, WORLD_NAMES);
}

/** The world that a command names, if any. */
export function readWorld(flags: Flags, env: Environment): WorldName | SplitName | undefined {
  if (flags.world !== undefined) return parseWorld({ name: "--world", text: flags.world });
  return env.MUSTER_WORLD === undefined ? undefined : parseWorld({ name: "MUSTER_WORLD", text: env.MUSTER_WORLD });
}
