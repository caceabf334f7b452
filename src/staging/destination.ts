/**
 * A rank's copy of a staged file or tree. Nothing is written except into a directory that has been seen to be one,
 * from the top down, so no name and no symbolic link leads outside.
 */
import type { Stats } from "node:fs";
import { chmod, lstat, mkdir, readlink } from "node:fs/promises";
import { errorCode, MusterError } from "../util/errors.ts";
import { type FileContext, requireFileSize } from "../util/file-context.ts";
import { type Batch, bytesOf, isLast } from "./batches.ts";
import { digestIfReadable, type Pulse } from "./digest.ts";
import { Draft } from "./draft.ts";
import type { Entry } from "./entry.ts";
import { attempt, inParallel, lookAt, modeOf, parentOf, raw, show } from "./files.ts";
import type { Holding, Receiver } from "./receiver.ts";

const OWNER_ACCESS = 0o700;

interface Directory {
  wanted: number;
  mode: number;
  /** This rank made it, so there is no need to ask what is in it. */
  isNew: boolean;
  opening?: Promise<void>;
}

function inTheWay(path: string, found: Stats, { kind }: Entry): MusterError {
  const what = found.isDirectory() ? "a directory" : found.isSymbolicLink() ? "a symbolic link" : "a file";
  const message = `${show(path)} is ${what}, where the root has a ${kind}; broadcast deletes nothing, so move it away`;
  return new MusterError("system", message);
}

export class Destination implements Receiver {
  /** Those whose modes are yet to be set, parents first. */
  readonly #directories = new Map<string, Directory>();
  readonly #drafts = new Map<Entry, Draft>();

  /** `top` has no symbolic link in it, and its parent exists. */
  constructor(
    readonly top: string,
    readonly context?: FileContext,
  ) {}

  #parent({ path }: Entry): Directory | undefined {
    if (path === "") return undefined;
    const parent = this.#directories.get(parentOf(path));
    if (parent && path.startsWith("/") && !/\/\.{0,2}$/.test(path)) return parent;
    throw new MusterError("system", `the root listed ${show(path)}, which is not inside ${show(this.top)}`);
  }

  async #existing(entry: Entry): Promise<Stats | undefined> {
    return this.#parent(entry)?.isNew ? undefined : lookAt(this.top + entry.path);
  }

  /** An earlier broadcast may have left the parent read-only. If it is another user's, writing may work anyway. */
  async #openParent(entry: Entry): Promise<void> {
    const parent = this.#parent(entry);
    if (!parent || (parent.mode & OWNER_ACCESS) === OWNER_ACCESS) return;
    parent.opening ??= chmod(raw(this.top + parentOf(entry.path)), parent.mode | OWNER_ACCESS).then(
      () => {
        parent.mode |= OWNER_ACCESS;
      },
      () => {},
    );
    await parent.opening;
  }

  async #makeDirectory(entry: Entry): Promise<void> {
    const path = this.top + entry.path;
    let found = await this.#existing(entry);
    let isNew = false;
    if (!found) {
      await this.#openParent(entry);
      isNew = await mkdir(raw(path), entry.mode | OWNER_ACCESS).then(
        () => true,
        (cause) => (errorCode(cause) === "EEXIST" ? false : Promise.reject(cause)),
      );
      found = await lstat(raw(path));
    }
    if (!found.isDirectory()) throw inTheWay(path, found, entry);
    this.#directories.set(entry.path, { wanted: entry.mode, mode: modeOf(found), isNew });
  }

  async #draftOf(entry: Entry): Promise<Draft> {
    let draft = this.#drafts.get(entry);
    if (!draft) {
      requireFileSize(this.context, show(this.top + entry.path), entry.size);
      await this.#openParent(entry);
      draft = new Draft(this.top + entry.path);
      this.#drafts.set(entry, draft);
    }
    return draft;
  }

  async #makeLink(entry: Entry, found: Stats | undefined): Promise<void> {
    if (found?.isSymbolicLink() && (await readlink(raw(this.top + entry.path), "latin1")) === entry.target) return;
    await (await this.#draftOf(entry)).commitLink(entry.target ?? "");
    this.#drafts.delete(entry);
  }

  async prepare(page: readonly Entry[]): Promise<Map<Entry, Holding>> {
    for (const entry of page) {
      if (entry.kind === "directory") await attempt("make", this.top + entry.path, () => this.#makeDirectory(entry));
    }
    const holdings = new Map<Entry, Holding>();
    const leaves = page.filter(({ kind }) => kind === "file" || kind === "link");
    await inParallel(leaves, (entry) =>
      attempt("write", this.top + entry.path, async () => {
        const found = await this.#existing(entry);
        if (found?.isDirectory()) throw inTheWay(this.top + entry.path, found, entry);
        if (entry.kind === "link") return this.#makeLink(entry, found);
        holdings.set(entry, found?.isFile() && found.size === entry.size ? "similar" : "lacking");
      }),
    );
    return holdings;
  }

  digest({ path, size }: Entry, pulse: Pulse): Promise<bigint | undefined> {
    return digestIfReadable(this.top + path, size, pulse);
  }

  async keep(entry: Entry): Promise<boolean> {
    const path = this.top + entry.path;
    const found = await attempt("read", path, () => lookAt(path));
    if (!found?.isFile()) return false;
    if (modeOf(found) === entry.mode) return true;
    // A file's other names, which share its mode, may lie outside.
    if (found.nlink > 1) return false;
    return chmod(raw(path), entry.mode).then(
      () => true,
      () => false,
    );
  }

  write({ pieces }: Batch, buffer: Buffer): Promise<void> {
    return inParallel(pieces, (piece) =>
      attempt("write", this.top + piece.entry.path, async () => {
        const draft = await this.#draftOf(piece.entry);
        await draft.append(bytesOf(piece, buffer));
        if (!isLast(piece)) return;
        await draft.commitFile(piece.entry.mode);
        this.#drafts.delete(piece.entry);
      }),
    );
  }

  async settle(before: Entry | undefined): Promise<void> {
    for (const [path, { wanted, mode }] of [...this.#directories].reverse()) {
      if (before && `${before.path}/`.startsWith(`${path}/`)) continue;
      this.#directories.delete(path);
      if (mode === wanted) continue;
      await attempt("set the mode of", this.top + path, () =>
        chmod(raw(this.top + path), wanted).catch((cause) => {
          // The destination may be a directory that the administrator provides, such as /scratch.
          if (path !== "" || errorCode(cause) !== "EPERM") throw cause;
        }),
      );
    }
  }

  async discard(): Promise<void> {
    await Promise.all([...this.#drafts.values()].map((draft) => draft.discard()));
  }
}
