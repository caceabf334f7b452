import {
  accessSync,
  constants,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  rmSync,
  symlinkSync,
} from "node:fs";
import { dirname, join, resolve } from "node:path";
import { errorCode, MusterError, systemReason } from "./errors.ts";
import type { Environment } from "./parse.ts";
import { isPrivateDirectory } from "./private-directory.ts";

/** What a plain client can pass to connect(2). */
export const SOCKET_PATH_BYTES = 107;
/** The longest that an agent or a launcher adds to the directory, as in `/agent-PID-START-NAMESPACE-KEY.http`. */
const SOCKET_NAME_BYTES = 57;
const ALIAS_PREFIX = "alias-";

/** Throws for one that is not private, which is then passed over. */
function claim(directory: string): void {
  try {
    mkdirSync(directory, 0o700);
  } catch (cause) {
    if (errorCode(cause) !== "EEXIST") throw cause;
  }
  if (!isPrivateDirectory(lstatSync(directory))) {
    throw new Error("not a private directory of this user");
  }
  accessSync(directory, constants.R_OK | constants.W_OK | constants.X_OK);
}

function holdsSockets(directory: string): boolean {
  return Buffer.byteLength(directory) + SOCKET_NAME_BYTES <= SOCKET_PATH_BYTES;
}

function linkTo(directory: string, alias: string): void {
  try {
    symlinkSync(directory, alias);
  } catch (cause) {
    if (errorCode(cause) === "EEXIST" && readlinkSync(alias) === directory) return;
    throw cause;
  }
  for (const name of readdirSync(dirname(alias))) {
    const other = join(dirname(alias), name);
    if (name.startsWith(ALIAS_PREFIX) && !existsSync(other)) rmSync(other, { force: true });
  }
}

/** A name for the directory under which its sockets' paths fit. Without one, muster's own commands still work. */
function shorten(directory: string, others: string[]): string {
  for (const other of others) {
    const alias = join(other, ALIAS_PREFIX + Bun.hash(directory).toString(36));
    if (!holdsSockets(alias)) continue;
    try {
      claim(other);
      linkTo(directory, alias);
      return alias;
    } catch {
      // The next may do.
    }
  }
  return directory;
}

/**
 * This user's private directory on this host, for sockets and local rendezvous. /tmp comes before TMPDIR because a
 * script may change TMPDIR between two commands, and XDG_RUNTIME_DIR is last because it vanishes at logout.
 */
export function runtimeDirectory(env: Environment): string {
  const uid = process.geteuid?.() ?? 0;
  const within = (parent: string | undefined): string[] => (parent ? [join(resolve(parent), `muster-${uid}`)] : []);
  const usual = (): string[] => ["/tmp", env.TMPDIR, "/dev/shm", "/var/tmp", env.XDG_RUNTIME_DIR].flatMap(within);
  const refusals: string[] = [];
  for (const directory of env.MUSTER_RUNTIME_DIR ? within(env.MUSTER_RUNTIME_DIR) : usual()) {
    try {
      claim(directory);
      return holdsSockets(directory) ? directory : shorten(directory, usual());
    } catch (cause) {
      refusals.push(`${directory}: ${systemReason(cause)}`);
    }
  }
  throw new MusterError("system", {
    reason: `cannot make a runtime directory (${refusals.join("; ")})`,
    advice: "set MUSTER_RUNTIME_DIR to a writable directory",
  });
}

/** Refuses what another user has put at the path of a socket, or of a file beside it. */
export function refusePlanted(path: string): void {
  let owner: number | undefined;
  try {
    owner = lstatSync(path, { throwIfNoEntry: false })?.uid;
  } catch {
    // Using the path fails too, and says why.
  }
  if (owner === undefined || owner === process.geteuid?.()) return;
  throw new MusterError("system", `${path} belongs to another user (uid ${owner}), so muster will not use it`);
}
