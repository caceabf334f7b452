/**
 * How `muster run` hands the key of its store down. It lies beside the agents' sockets, in a private directory, since
 * scripts often print their variables.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isFromRun } from "../identity/launcher-mark.ts";
import type { Environment, Flags } from "../util/parse.ts";

const FILE_NAME = "store.key";

export function writeLauncherKey(directory: string, key: string): void {
  writeFileSync(join(directory, FILE_NAME), key, { mode: 0o600 });
}

/** Undefined unless this process meets where its launcher told it to, and can read a key. */
export function readLauncherKey(env: Environment, flags: Flags): string | undefined {
  const isLaunched = isFromRun(env, "MUSTER_SOCKET") && isFromRun(env, "MUSTER_RENDEZVOUS");
  if (!isLaunched || flags.rendezvous !== undefined) return undefined;
  try {
    return readFileSync(join(dirname(env.MUSTER_SOCKET as string), FILE_NAME), "utf8");
  } catch {
    return undefined;
  }
}
