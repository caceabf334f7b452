/** A launcher's private directory: its agents' sockets, a one-host job's rendezvous, and a link named `muster`. */
import { mkdirSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { systemError } from "../util/errors.ts";
import type { Environment } from "../util/parse.ts";
import { nameProcess, processTag } from "../util/processes.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";

const DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin";

/** The name tells a later run whether the launcher is still alive, or the directory is to be swept. */
export function runDirectoryOf(pid: number, env: Environment): string {
  return join(runtimeDirectory(env), `run-${processTag(nameProcess(pid))}`);
}

export function createRunDirectory(directory: string): void {
  try {
    mkdirSync(join(directory, "bin"), { recursive: true, mode: 0o700 });
    symlinkSync(process.execPath, join(directory, "bin", "muster"));
  } catch (cause) {
    throw systemError(`cannot make ${directory}`, cause);
  }
}

export function removeRunDirectory(directory: string): void {
  rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
}

function isSameFile(first: string, second: string): boolean {
  const [one, other] = [first, second].map((path) => statSync(path, { bigint: true, throwIfNoEntry: false }));
  return one?.dev === other?.dev && one?.ino === other?.ino;
}

/** The PATH under which `muster` is this very binary, or undefined if the present one will do. */
export function pathWithMuster(directory: string, env: Environment): string | undefined {
  const entries = (env.PATH ?? "").split(":").filter((entry) => entry.startsWith("/"));
  const found = Bun.which("muster", { PATH: entries.join(":") });
  if (found && isSameFile(found, process.execPath)) return undefined;
  return `${join(directory, "bin")}:${env.PATH ?? DEFAULT_PATH}`;
}
