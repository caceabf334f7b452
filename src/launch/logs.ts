/** The files of --log-dir. They hold only what the launcher sets, never an inherited variable, which may be a secret. */
import { mkdirSync, openSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { systemError } from "../util/errors.ts";
import { type Environment, parseInteger, readVariable } from "../util/parse.ts";
import type { Child } from "./child.ts";
import type { Plan } from "./plan.ts";

const DEFAULT_LIST_LIMIT = 48_000;

function write(path: string, text: string): void {
  try {
    writeFileSync(path, text);
  } catch (cause) {
    throw systemError(`cannot write ${path}`, cause);
  }
}

/**
 * Points each trainer at a backup of its variables, and leaves out a trainer list that is too long for an environment.
 * Returns the files to write, by path. Without a log directory, only such a list is worth a file.
 */
export function planBackups(
  children: readonly Child[],
  env: Environment,
  logDirectory: string | undefined,
  privateDirectory: string,
): Map<string, string> {
  const setting = readVariable(env, "PADDLE_ENV_LIMIT_LEN");
  const limit = setting ? parseInteger(setting) : DEFAULT_LIST_LIMIT;
  const files = new Map<string, string>();
  for (const { env: variables, logName } of children) {
    const tooLong =
      variables.PADDLE_TRAINER_ENDPOINTS !== undefined && variables.PADDLE_TRAINER_ENDPOINTS.length >= limit;
    const id = logName.startsWith("workerlog") ? variables.PADDLE_TRAINER_ID : undefined;
    if (!tooLong && !(logDirectory && id)) continue;
    const path = join(logDirectory ?? privateDirectory, `backup_env.${id ?? logName}.json`);
    variables.PADDLE_BACKUP_ENV_PATH = path;
    files.set(path, `${JSON.stringify(variables)}\n`);
    if (tooLong) delete variables.PADDLE_TRAINER_ENDPOINTS;
  }
  return files;
}

export function writeBackups(files: ReadonlyMap<string, string>): void {
  for (const [path, text] of files) write(path, text);
}

export class Logs {
  readonly #directory: string;
  readonly #overwrite: boolean;
  readonly #opened = new Set<string>();

  /** Output may hold secrets, so a directory that other users could come upon is private. */
  constructor(directory: string, overwrite: boolean, isPrivate: boolean) {
    this.#directory = directory;
    this.#overwrite = overwrite;
    try {
      mkdirSync(directory, { recursive: true, mode: isPrivate ? 0o700 : 0o777 });
    } catch (cause) {
      throw systemError(`cannot make the log directory ${directory}`, cause);
    }
  }

  pathOf(child: Child): string {
    return join(this.#directory, child.logName);
  }

  /** A restart appends even under --log-overwrite: the failure that caused it is what one looks for. */
  open(child: Child): number {
    const path = this.pathOf(child);
    if (this.#overwrite && !this.#opened.has(path)) write(path, "");
    this.#opened.add(path);
    try {
      return openSync(path, "a");
    } catch (cause) {
      throw systemError(`cannot write ${path}`, cause);
    }
  }

  record({ job, nodeName, children, peers }: Plan): void {
    for (const [index, { env }] of children.entries()) {
      const lines = Object.keys(env)
        .sort()
        .map((name) => `${name}=${env[name]}\n`);
      write(join(this.#directory, `envlog.${index}`), lines.join(""));
    }
    const name = `${job.replace(/[^\w.-]/g, "_").slice(0, 128)}.${nodeName}.log`;
    write(join(this.#directory, name), peers.map((peer) => `${peer}\n`).join(""));
  }
}
