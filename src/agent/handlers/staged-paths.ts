/** What `broadcast` and `gather` share where they copy files. */
import { type Stats, statSync } from "node:fs";
import { resolve } from "node:path";
import { quote, usageError } from "../../util/errors.ts";
import { systemPath } from "../../util/path-bytes.ts";
import { fileError, refuseKernelFile } from "../mapped-files.ts";
import type { Request } from "../request.ts";

/** `..` is left for the kernel, which knows of links. */
export function absolute(path: string): string {
  return path.startsWith("/") ? path : `${resolve()}/${path}`;
}

export function look(request: Request, parameter: "file" | "out", mustExist: boolean): Stats | undefined {
  const [name, path = ""] = [request.spell(parameter), request.params[parameter]];
  let found: Stats | undefined;
  try {
    found = mustExist ? statSync(systemPath(path)) : statSync(systemPath(path), { throwIfNoEntry: false });
  } catch (cause) {
    throw fileError(name, path, cause);
  }
  if (found) refuseKernelFile(name, path, found);
  if (!found || found.isFile() || found.isDirectory()) return found;
  throw usageError(`${name} is ${quote(path)}; expected a regular file or a directory`);
}

/** Refuses the parameters of staging in a call that would ignore them. */
export function checkStagingParameters(request: Request): void {
  const { method, params } = request;
  const given = (["into", "archive", "exclude"] as const).find((name) => params[name]);
  if (!given) return;
  const needed = method === "gather" ? "into" : "file";
  if (params[needed] === undefined) throw usageError(`${request.spell(given)} needs ${request.spell(needed)}`);
  const stray = (["layout", "offset", "count"] as const).find((name) => params[name] !== undefined);
  if (stray)
    throw usageError(`${request.spell(given)} is for whole files, and does not go with ${request.spell(stray)}`);
}
