/** The sending side of staging: it lists a file or a tree, and reads it into batches. */
import { constants, type FileHandle, open, stat } from "node:fs/promises";
import { type FileStatus, nextData } from "../native/files.ts";
import { MusterError } from "../util/errors.ts";
import { isScratchName } from "../util/scratch-files.ts";
import { type Batch, bytesOf, seal } from "./batches.ts";
import { digestFile, type Pulse } from "./digest.ts";
import { type Entry, type Extent, totalBytes } from "./entry.ts";
import { type Exclusion, exclusionOf } from "./exclusion.ts";
import { attempt, inParallel, raw, readFully, show } from "./files.ts";
import { Inspector, kindOf, modeOf, toStatus } from "./inspector.ts";

/** The list travels a page at a time, so that a tree of any size needs the same memory. */
const PAGE_ENTRIES = 8192;
const PAGE_PATH_BYTES = 2 ** 21;
const LOOKAHEAD_ENTRIES = 256;
const EXTENTS_BETWEEN_PAUSES = 256;

export interface SourceOptions {
  /** For messages. */
  command: "broadcast" | "gather";
  archive?: boolean;
  exclude?: readonly string[];
  note?(message: string): void;
  /** Told of each of muster's own files that the listing passes over. It may throw. */
  onScratch?(directory: string, name: string): void;
}

/** The first path of each file that has several names, by its identity. */
type FirstNames = Map<string, string>;

export class Source {
  readonly #inspector: Inspector;
  readonly #exclusion: Exclusion | undefined;
  /** Looked at once, since a marker may come and go in it afterwards. */
  #topEntry: Promise<Entry> | undefined;
  #hasNoted = false;

  constructor(
    readonly top: string,
    readonly options: SourceOptions,
  ) {
    this.#inspector = new Inspector(top, "read");
    this.#exclusion = exclusionOf(options.exclude);
  }

  #toEntry(path: string, status: FileStatus, firstNames?: FirstNames): Entry {
    const { seconds, nanoseconds, size, identity } = status;
    const kind = kindOf(status);
    const entry: Entry = { path, kind, mode: modeOf(status), size: kind === "file" ? size : 0, seconds, nanoseconds };
    if (!this.options.archive || kind !== "file") return entry;
    if (identity !== undefined && firstNames) {
      const target = firstNames.get(identity);
      if (target !== undefined) return { ...entry, kind: "hardlink", size: 0, target };
      firstNames.set(identity, path);
      entry.isLinked = true;
    }
    if (status.allocated < size) entry.isSparse = true;
    return entry;
  }

  /** The top is whatever the user's path leads to. Below it, a link is copied as a link. */
  topEntry(): Promise<Entry> {
    this.#topEntry ??= attempt("read", this.top, async () =>
      this.#toEntry("", toStatus(await stat(raw(this.top), { bigint: true }))),
    );
    return this.#topEntry;
  }

  /** A name that is excluded whatever its kind is not even looked at, so it may come and go. */
  async #pathsIn(directory: string): Promise<string[]> {
    const paths: string[] = [];
    for (const name of await this.#inspector.names(directory)) {
      if (isScratchName(name)) this.options.onScratch?.(this.top + directory, name);
      else if (!this.#exclusion?.(`${directory}/${name}`, false)) paths.push(`${directory}/${name}`);
    }
    return paths;
  }

  async #readTarget(link: Entry): Promise<void> {
    link.target = await attempt("read", this.top + link.path, () => this.#inspector.target(link.path));
  }

  /** Runs of entries, in the order of a page. */
  async *#below(directory: string, firstNames: FirstNames): AsyncGenerator<Entry[]> {
    const paths = await this.#pathsIn(directory);
    for (let start = 0; start < paths.length; start += LOOKAHEAD_ENTRIES) {
      const some = paths.slice(start, start + LOOKAHEAD_ENTRIES);
      const statuses = await this.#inspector.statuses(some);
      const entries = some.map((path, index) => {
        const status = statuses[index];
        if (!status) throw this.#changed(path);
        return this.#toEntry(path, status, firstNames);
      });
      const links = entries.filter(({ kind }) => kind === "link");
      if (links.length > 0) await inParallel(links, (link) => this.#readTarget(link));
      // A hardlink must come after its file, and so these come before all that lies deeper.
      yield entries.filter(({ kind }) => kind !== "directory");
      for (const entry of entries) {
        if (entry.kind !== "directory" || this.#exclusion?.(entry.path, true)) continue;
        yield [entry];
        yield* this.#below(entry.path, firstNames);
      }
    }
  }

  /** Depth first, with each directory before its contents. No page is empty. */
  async *pages(): AsyncGenerator<Entry[], undefined> {
    const top = await this.topEntry();
    let page = [top];
    let [bytes, specials, special] = [0, 0, ""];
    for await (const run of top.kind === "directory" ? this.#below("", new Map()) : []) {
      for (const entry of run) {
        if (page.length === PAGE_ENTRIES || bytes > PAGE_PATH_BYTES) {
          yield page;
          [page, bytes] = [[], 0];
        }
        page.push(entry);
        bytes += entry.path.length + (entry.target?.length ?? 0);
        if (entry.kind === "special") [specials, special] = [specials + 1, entry.path];
      }
    }
    this.#noteSpecials(specials, special);
    yield page;
  }

  /**
   * Goes through the whole source, so that what cannot be listed stops the call before anything is written. Resolves to
   * the bytes of its files. `check` throws to stop it.
   */
  async measure(check: () => void): Promise<number> {
    let bytes = 0;
    for await (const page of this.pages()) {
      check();
      bytes += totalBytes(page);
    }
    return bytes;
  }

  #noteSpecials(count: number, path: string): void {
    if (count === 0 || this.#hasNoted) return;
    this.#hasNoted = true;
    const what = show(this.top + path) + (count > 1 ? ` and ${count - 1} more` : "");
    this.options.note?.(`${this.options.command} leaves out ${what}: it copies no pipe, socket or device`);
  }

  digest({ path, size }: Entry, pulse: Pulse): Promise<bigint> {
    return attempt("read", this.top + path, () => digestFile(this.top + path, size, pulse));
  }

  extents(entry: Entry, pulse: Pulse): Promise<Extent[]> {
    const action = `cannot read ${show(this.top + entry.path)}`;
    return this.#withFile(entry, async ({ fd }) => {
      const extents: Extent[] = [];
      for (let offset = 0; offset < entry.size; ) {
        const [start, end] = nextData(action, fd, offset) ?? [entry.size, entry.size];
        if (start >= entry.size) break;
        offset = Math.min(end, entry.size);
        if (extents.push([start, offset]) % EXTENTS_BETWEEN_PAUSES === 0) await new Promise(setImmediate);
        pulse(0);
      }
      return extents;
    });
  }

  async fill(batch: Batch, buffer: Buffer): Promise<void> {
    await inParallel(batch.pieces, (piece) =>
      this.#withFile(piece.entry, async (file) => {
        if ((await readFully(file, bytesOf(piece, buffer), piece.offset)) < piece.length)
          throw this.#changed(piece.entry.path);
      }),
    );
    await seal(batch, buffer);
  }

  /** Fails if the file is afterwards not as it was listed. */
  #withFile<Result>(entry: Entry, work: (file: FileHandle) => Promise<Result>): Promise<Result> {
    const path = this.top + entry.path;
    return attempt("read", path, async () => {
      const file = await open(raw(path), constants.O_RDONLY | constants.O_NONBLOCK);
      try {
        const result = await work(file);
        const { size, seconds, nanoseconds } = toStatus(await file.stat({ bigint: true }));
        if (size !== entry.size || seconds !== entry.seconds || nanoseconds !== entry.nanoseconds)
          throw this.#changed(entry.path);
        return result;
      } finally {
        await file.close();
      }
    });
  }

  #changed(path: string): MusterError {
    const done = this.options.command === "gather" ? "gathered" : "broadcast";
    return new MusterError("system", `${show(this.top + path)} changed while it was being ${done}`);
  }
}
