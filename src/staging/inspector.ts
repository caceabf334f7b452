/**
 * Looks at many files. On a file server that is done in parallel and off this thread, since one call can take seconds.
 * On a local disk, handing a call to another thread costs several times the call, so it is made here, a few at a time.
 */
import { type BigIntStats, readdirSync, readlinkSync } from "node:fs";
import { lstat, readdir, readlink, statfs } from "node:fs/promises";
import { ERRNO } from "../native/errno.ts";
import { BLOCK_BYTES, FILE_TYPES, type FileStatus, statPaths, type Time } from "../native/files.ts";
import { LOCAL_FILE_SYSTEMS } from "../util/file-systems.ts";
import { attempt, inParallel, parentOf, raw, unlessMissing } from "./files.ts";

const BATCH_PATHS = 256;
/** How long the agent may go without answering, or without making its next step with the other ranks. */
const SLICE_MILLISECONDS = 2;
const BILLION = 1_000_000_000n;

export function kindOf({ mode }: FileStatus): "file" | "directory" | "link" | "special" {
  const type = mode & FILE_TYPES.mask;
  if (type === FILE_TYPES.file) return "file";
  return type === FILE_TYPES.directory ? "directory" : type === FILE_TYPES.link ? "link" : "special";
}

const OWN_USER = process.geteuid?.();

/** Copies belong to whoever makes them, so another user's file must not bring its set-id bits. */
export function modeOf(status: FileStatus): number {
  return status.mode & (kindOf(status) === "file" && status.owner !== OWN_USER ? 0o1777 : 0o7777);
}

export function hasTime(status: FileStatus, { seconds, nanoseconds }: Time): boolean {
  return (
    status.seconds === seconds && (status.nanoseconds === nanoseconds || (status.isCoarse && status.nanoseconds === 0))
  );
}

export function toStatus(stats: BigIntStats): FileStatus {
  const nanoseconds = ((stats.mtimeNs % BILLION) + BILLION) % BILLION;
  return {
    mode: Number(stats.mode),
    owner: Number(stats.uid),
    size: Number(stats.size),
    allocated: Number(stats.blocks) * BLOCK_BYTES,
    seconds: Number((stats.mtimeNs - nanoseconds) / BILLION),
    nanoseconds: Number(nanoseconds),
    identity: stats.nlink !== 1n && !stats.isDirectory() ? `${stats.dev} ${stats.ino}` : undefined,
    isCoarse: stats.ctimeNs % BILLION === 0n,
  };
}

export function lookAt(path: string): Promise<FileStatus | undefined> {
  return lstat(raw(path), { bigint: true }).then(toStatus, unlessMissing);
}

export class Inspector {
  readonly #isLocal: Promise<boolean>;
  #sliceBegan = performance.now();

  /** The file system of `top`, or else of its parent, stands for all below it. Paths follow `top`, as entries' do. `verb` is for errors. */
  constructor(
    readonly top: string,
    readonly verb: string,
  ) {
    this.#isLocal = statfs(raw(top))
      .catch(() => statfs(raw(`${parentOf(top)}/`)))
      .then(
        ({ type }) => LOCAL_FILE_SYSTEMS.has(type),
        () => false,
      );
  }

  async #mayBlock(): Promise<boolean> {
    if (!(await this.#isLocal)) return false;
    if (performance.now() - this.#sliceBegan > SLICE_MILLISECONDS) {
      await new Promise(setImmediate);
      this.#sliceBegan = performance.now();
    }
    return true;
  }

  names(directory: string): Promise<string[]> {
    const path = this.top + directory;
    return attempt("list", path, async () =>
      ((await this.#mayBlock()) ? readdirSync : readdir)(raw(path), { encoding: "latin1" }),
    );
  }

  /** What a symbolic link holds. */
  async target(link: string): Promise<string> {
    return ((await this.#mayBlock()) ? readlinkSync : readlink)(raw(this.top + link), "latin1");
  }

  /** Undefined for a path that does not exist. Links are not followed. */
  async statuses(paths: readonly string[]): Promise<(FileStatus | undefined)[]> {
    const found: (FileStatus | undefined)[] = [];
    const left: number[] = [];
    for (let start = 0; start < paths.length; start += BATCH_PATHS) {
      const batch = paths.slice(start, start + BATCH_PATHS);
      const results = (await this.#mayBlock()) ? statPaths(this.top, batch) : [];
      for (let index = 0; index < batch.length; index++) {
        const result = results[index];
        // A failure is tried again the slow way, which words it.
        if (typeof result !== "object" && result !== ERRNO.ENOENT) left.push(found.length);
        found.push(typeof result === "object" ? result : undefined);
      }
    }
    if (left.length === 0) return found;
    await inParallel(left, async (index) => {
      const path = this.top + paths[index];
      found[index] = await attempt(this.verb, path, () => lookAt(path));
    });
    return found;
  }
}
