/** Clears the runtime directory of what killed agents and launchers have left. */
import { lstatSync, readdirSync, readlinkSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import type { Environment } from "../util/parse.ts";
import { isRunning, pidNamespace } from "../util/processes.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";

/** Nothing tells whether a process of another pid namespace is alive, but no job runs for this long. */
const ABANDONED_MILLISECONDS = 60 * 24 * 3600 * 1000;

function listRuntimeDirectory(env: Environment): [directory: string, names: string[]] {
  try {
    const directory = runtimeDirectory(env);
    return [directory, readdirSync(directory)];
  } catch {
    // An agent that was told where to listen can do without one.
    return ["", []];
  }
}

export function sweep(env: Environment): void {
  const [directory, names] = listRuntimeDirectory(env);
  for (const name of names) {
    const path = join(directory, name);
    try {
      // A link goes with the socket that it leads to.
      const subject = name.startsWith("via-") ? basename(readlinkSync(path)) : name;
      const [, pid, startTime = "", namespace] = /^(?:agent|run)-(\d+)-(\d+)-(\d+)/.exec(subject) ?? [];
      if (pid === undefined) continue;
      const isLeftOver =
        Number(namespace) === pidNamespace()
          ? !isRunning({ pid: Number(pid), startTime })
          : Date.now() - lstatSync(path).mtimeMs > ABANDONED_MILLISECONDS;
      if (isLeftOver) rmSync(path, { recursive: true, force: true });
    } catch {
      // Another agent's sweep was quicker.
    }
  }
}
