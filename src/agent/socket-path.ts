import { openSync } from "node:fs";
import { basename, dirname } from "node:path";
import { canSeeProcesses } from "../util/processes.ts";
import { SOCKET_PATH_BYTES } from "../util/runtime-directory.ts";

const shortPaths = new Map<string, string>();

/** The path itself, or if that is too long for a plain client, one that leads there for as long as this agent lives. */
export function pathForClients(path: string): string {
  if (Buffer.byteLength(`${path}.http`) <= SOCKET_PATH_BYTES || !canSeeProcesses()) return path;
  const short = shortPaths.get(path) ?? `/proc/${process.pid}/fd/${openSync(dirname(path), "r")}/${basename(path)}`;
  shortPaths.set(path, short);
  return short;
}
