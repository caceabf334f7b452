import { accessSync, constants, lstatSync, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { errorCode, MusterError, systemReason } from "./errors.ts";
import type { Environment } from "./parse.ts";

/** Another user could have made the directory first, to plant a socket in it; such a one is passed over. */
function claim(directory: string, uid: number): void {
  try {
    mkdirSync(directory, 0o700);
  } catch (cause) {
    if (errorCode(cause) !== "EEXIST") throw cause;
  }
  const found = lstatSync(directory);
  if (!found.isDirectory() || found.uid !== uid || (found.mode & 0o077) !== 0) {
    throw new Error("not a private directory of this user");
  }
  accessSync(directory, constants.W_OK);
}

/**
 * This user's private directory on this host, for sockets and local rendezvous. /tmp comes before TMPDIR because a
 * script may change TMPDIR between two commands, and XDG_RUNTIME_DIR is last because it vanishes at logout.
 */
export function runtimeDirectory(env: Environment): string {
  const uid = process.geteuid?.() ?? 0;
  const parents = env.MUSTER_RUNTIME_DIR
    ? [env.MUSTER_RUNTIME_DIR]
    : ["/tmp", env.TMPDIR, "/dev/shm", "/var/tmp", env.XDG_RUNTIME_DIR];
  const refusals: string[] = [];
  for (const parent of parents) {
    if (!parent) continue;
    const directory = join(resolve(parent), `muster-${uid}`);
    try {
      claim(directory, uid);
      return directory;
    } catch (cause) {
      refusals.push(`${directory}: ${systemReason(cause)}`);
    }
  }
  throw new MusterError(
    "system",
    `cannot make a runtime directory (${refusals.join("; ")}); set MUSTER_RUNTIME_DIR to a writable directory`,
  );
}
