/** The root's side of staging: it lists a file or a tree, and reads it into batches. */
import type { Stats } from "node:fs";
import { constants, lstat, open, readdir, readlink, stat } from "node:fs/promises";
import { MusterError } from "../util/errors.ts";
import { isScratchName } from "../util/scratch-files.ts";
import { type Batch, bytesOf, seal } from "./batches.ts";
import { digestFile, type Pulse } from "./digest.ts";
import type { Entry } from "./entry.ts";
import { attempt, inParallel, modeOf, raw, readFully, show } from "./files.ts";

/** The list travels a page at a time, so that a tree of any size needs the same memory. */
const PAGE_ENTRIES = 8192;
const PAGE_PATH_BYTES = 2 ** 21;
const LOOKAHEAD_ENTRIES = 256;

function toEntry(path: string, stats: Stats): Entry {
  const kind = stats.isFile()
    ? "file"
    : stats.isDirectory()
      ? "directory"
      : stats.isSymbolicLink()
        ? "link"
        : "special";
  return { path, kind, mode: modeOf(stats), size: kind === "file" ? stats.size : 0, modified: stats.mtimeMs };
}

export class Source {
  constructor(readonly top: string) {}

  #describe(path: string): Promise<Entry> {
    const whole = this.top + path;
    return attempt("read", whole, async () => {
      // The top is whatever the user's path leads to. Below it, a link is copied as a link.
      const entry = toEntry(path, await (path === "" ? stat(raw(whole)) : lstat(raw(whole))));
      return entry.kind === "link" ? { ...entry, target: await readlink(raw(whole), "latin1") } : entry;
    });
  }

  async *#below(directory: Entry): AsyncGenerator<Entry> {
    const whole = this.top + directory.path;
    const listed = await attempt("list", whole, () => readdir(raw(whole), { encoding: "latin1" }));
    const names = listed.filter((name) => !isScratchName(name));
    for (let start = 0; start < names.length; start += LOOKAHEAD_ENTRIES) {
      const entries: Entry[] = [];
      await inParallel(names.slice(start, start + LOOKAHEAD_ENTRIES), async (name, index) => {
        entries[index] = await this.#describe(`${directory.path}/${name}`);
      });
      for (const entry of entries) {
        yield entry;
        if (entry.kind === "directory") yield* this.#below(entry);
      }
    }
  }

  /** Depth first, with each directory before its contents. No page is empty. */
  async *pages(): AsyncGenerator<Entry[], undefined> {
    const top = await this.#describe("");
    let page = [top];
    let bytes = 0;
    for await (const entry of top.kind === "directory" ? this.#below(top) : []) {
      if (page.length === PAGE_ENTRIES || bytes > PAGE_PATH_BYTES) {
        yield page;
        [page, bytes] = [[], 0];
      }
      page.push(entry);
      bytes += entry.path.length + (entry.target?.length ?? 0);
    }
    yield page;
  }

  digest({ path, size }: Entry, pulse: Pulse): Promise<bigint> {
    return attempt("read", this.top + path, () => digestFile(this.top + path, size, pulse));
  }

  async fill(batch: Batch, buffer: Buffer): Promise<void> {
    await inParallel(batch.pieces, (piece) => {
      const { entry, offset, length } = piece;
      const path = this.top + entry.path;
      return attempt("read", path, async () => {
        const file = await open(raw(path), constants.O_RDONLY | constants.O_NONBLOCK);
        try {
          const read = await readFully(file, bytesOf(piece, buffer), offset);
          const { size, mtimeMs } = await file.stat();
          if (read < length || size !== entry.size || mtimeMs !== entry.modified) {
            throw new MusterError("system", `${show(path)} changed while it was being broadcast`);
          }
        } finally {
          await file.close();
        }
      });
    });
    await seal(batch, buffer);
  }
}
