/**
 * A copy of a staged file or tree. Nothing is written except into a directory that has been seen to be one, from the top
 * down, so no name and no symbolic link leads outside.
 */
import { chmod, mkdir } from "node:fs/promises";
import { checked, ERRNO } from "../native/errno.ts";
import { type FileStatus, setModified, type Time } from "../native/files.ts";
import { errorCode, MusterError } from "../util/errors.ts";
import { type FileContext, requireFileSize } from "../util/file-context.ts";
import { type Batch, bytesOf } from "./batches.ts";
import { digestIfReadable, type Pulse } from "./digest.ts";
import { Draft } from "./draft.ts";
import type { Entry } from "./entry.ts";
import { attempt, inParallel, parentOf, raw, show } from "./files.ts";
import { hasTime, Inspector, kindOf, lookAt, modeOf } from "./inspector.ts";
import type { Holding, Receiver } from "./receiver.ts";

const OWNER_ACCESS = 0o700;
const FOUND_WORDS = { directory: "a directory", link: "a symbolic link", file: "a file", special: "a file" };

export interface DestinationOptions {
  /** For messages, as is `sender`: "the root", "rank 3". */
  command: "broadcast" | "gather";
  sender: string;
  archive?: boolean;
  files?: FileContext;
}

interface Directory {
  entry: Entry;
  mode: number;
  /** This rank made it, so there is no need to ask what is in it. */
  isNew: boolean;
  /** It has the source's time, and nothing has been written in it. */
  hasTime: boolean;
  opening?: Promise<void>;
}

export class Destination implements Receiver {
  /** Those whose modes are yet to be set, parents first. */
  readonly #directories = new Map<string, Directory>();
  readonly #drafts = new Map<Entry, Draft>();
  /** The files that a hardlink may name. */
  readonly #linked = new Set<string>();
  readonly #inspector: Inspector;

  /** `top` has no symbolic link before its last name, and its parent exists. */
  constructor(
    readonly top: string,
    readonly options: DestinationOptions,
  ) {
    this.#inspector = new Inspector(top, "write");
  }

  #outside(path: string): MusterError {
    return new MusterError(
      "system",
      `${this.options.sender} listed ${show(path)}, which is not inside ${show(this.top)}`,
    );
  }

  #inTheWay({ path, kind }: Entry, found: FileStatus): MusterError {
    const { sender, command } = this.options;
    const sides = `is ${FOUND_WORDS[kindOf(found)]}, where ${sender} has a ${kind === "hardlink" ? "file" : kind}`;
    return new MusterError("system", `${show(this.top + path)} ${sides}; ${command} deletes nothing, so move it away`);
  }

  #parent({ path }: Entry): Directory | undefined {
    if (path === "") return undefined;
    const slash = path.lastIndexOf("/");
    const parent = this.#directories.get(path.slice(0, slash));
    const isName = path.length - slash > 3 || !/^\/\.{0,2}$/.test(path.slice(slash));
    if (parent && slash >= 0 && isName && !path.includes("\0")) return parent;
    throw this.#outside(path);
  }

  #timeOf(entry: Entry): Time | undefined {
    return this.options.archive ? entry : undefined;
  }

  /** An earlier copy may have left the parent read-only. If it is another user's, writing may work anyway. */
  async #openParent(entry: Entry): Promise<void> {
    const parent = this.#parent(entry);
    if (!parent) return;
    parent.hasTime = false;
    if ((parent.mode & OWNER_ACCESS) === OWNER_ACCESS) return;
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
    let [found] = this.#parent(entry)?.isNew ? [] : await this.#inspector.statuses([entry.path]);
    let isNew = false;
    if (!found) {
      await this.#openParent(entry);
      isNew = await mkdir(raw(path), entry.mode | OWNER_ACCESS).then(
        () => true,
        (cause) => (errorCode(cause) === "EEXIST" ? false : Promise.reject(cause)),
      );
      [found] = await this.#inspector.statuses([entry.path]);
    }
    if (!found) throw new Error("it was removed meanwhile");
    if (kindOf(found) !== "directory") throw this.#inTheWay(entry, found);
    this.#directories.set(entry.path, { entry, mode: modeOf(found), isNew, hasTime: hasTime(found, entry) });
  }

  async #draftOf(entry: Entry): Promise<Draft> {
    let draft = this.#drafts.get(entry);
    if (!draft) {
      requireFileSize(this.options.files, show(this.top + entry.path), entry.size);
      await this.#openParent(entry);
      draft = new Draft(this.top + entry.path);
      this.#drafts.set(entry, draft);
    }
    return draft;
  }

  async #makeLink(entry: Entry, found: FileStatus | undefined): Promise<void> {
    const isAlike = found && kindOf(found) === "link" && (!this.options.archive || hasTime(found, entry));
    if (isAlike && (await this.#inspector.target(entry.path)) === entry.target) return;
    await (await this.#draftOf(entry)).commitLink(entry.target ?? "", this.#timeOf(entry));
    this.#drafts.delete(entry);
  }

  async prepare(page: readonly Entry[]): Promise<Map<Entry, Holding>> {
    for (const entry of page) {
      if (entry.kind === "directory") await attempt("make", this.top + entry.path, () => this.#makeDirectory(entry));
    }
    const holdings = new Map<Entry, Holding>();
    const chores: [Entry, () => Promise<void>][] = [];
    const consider = (entry: Entry, found: FileStatus | undefined): void => {
      if (found && kindOf(found) === "directory") throw this.#inTheWay(entry, found);
      if (entry.isLinked) this.#linked.add(entry.path);
      if (entry.kind === "link") chores.push([entry, () => this.#makeLink(entry, found)]);
      if (entry.kind !== "file") return;
      if (!found || kindOf(found) !== "file" || found.size !== entry.size) holdings.set(entry, "lacking");
      // Comparing a sparse file would read all its holes.
      else if (!this.options.archive || !hasTime(found, entry))
        holdings.set(entry, entry.isSparse ? "lacking" : "similar");
      else if (modeOf(found) !== entry.mode) {
        chores.push([entry, async () => void ((await this.keep(entry)) || holdings.set(entry, "lacking"))]);
      }
    };
    const unknown: Entry[] = [];
    for (const entry of page) {
      if (entry.kind === "directory" || entry.kind === "special") continue;
      if (this.#parent(entry)?.isNew) consider(entry, undefined);
      else unknown.push(entry);
    }
    const statuses = await this.#inspector.statuses(unknown.map(({ path }) => path));
    unknown.forEach((entry, index) => void consider(entry, statuses[index]));
    await inParallel(chores, ([entry, chore]) => attempt("write", this.top + entry.path, chore));
    return holdings;
  }

  digest({ path, size }: Entry, pulse: Pulse): Promise<bigint | undefined> {
    return digestIfReadable(this.top + path, size, pulse);
  }

  async keep(entry: Entry): Promise<boolean> {
    const path = this.top + entry.path;
    const found = await attempt("read", path, () => lookAt(path));
    if (!found || kindOf(found) !== "file") return false;
    const needsTime = this.options.archive && !hasTime(found, entry);
    if (modeOf(found) === entry.mode && !needsTime) return true;
    // A file's other names, which share its mode and time, may lie outside.
    if (found.identity !== undefined) return false;
    return chmod(raw(path), entry.mode).then(
      () => !needsTime || setModified(raw(path), entry) === 0,
      () => false,
    );
  }

  /** A sparse file has many pieces in one batch, which share its draft and so go one after another. */
  write({ pieces }: Batch, buffer: Buffer): Promise<void> {
    return inParallel([...Map.groupBy(pieces, ({ entry }) => entry)], ([entry, own]) =>
      attempt("write", this.top + entry.path, async () => {
        const draft = await this.#draftOf(entry);
        for (const piece of own) await draft.write(bytesOf(piece, buffer), piece.offset);
        if (!own.at(-1)?.isLast) return;
        if (entry.extents) await draft.extend(entry.size);
        await draft.commitFile(entry.mode, this.#timeOf(entry));
        this.#drafts.delete(entry);
      }),
    );
  }

  async link(page: readonly Entry[]): Promise<void> {
    const hardlinks = page.filter(({ kind }) => kind === "hardlink");
    for (const { target = "" } of hardlinks) if (!this.#linked.has(target)) throw this.#outside(target);
    const names = await this.#inspector.statuses(hardlinks.map(({ path }) => path));
    const files = await this.#inspector.statuses(hardlinks.map(({ target = "" }) => target));
    const lacking = hardlinks.filter((_, at) => !names[at]?.identity || names[at].identity !== files[at]?.identity);
    await inParallel(lacking, (entry) =>
      attempt("make the hard link", this.top + entry.path, async () => {
        await (await this.#draftOf(entry)).commitHardLink(this.top + entry.target);
        this.#drafts.delete(entry);
      }),
    );
  }

  async settle(before: Entry | undefined): Promise<void> {
    for (const [path, { entry, mode, hasTime }] of [...this.#directories].reverse()) {
      if (before && `${before.path}/`.startsWith(`${path}/`)) continue;
      this.#directories.delete(path);
      // The destination may be a directory that the administrator provides, such as /scratch.
      const mayBeForeign = path === "";
      const result = this.options.archive && !hasTime ? setModified(raw(this.top + path), entry) : 0;
      if (!mayBeForeign || result !== -ERRNO.EPERM) checked(`cannot set the time of ${show(this.top + path)}`, result);
      if (mode === entry.mode) continue;
      await attempt("set the mode of", this.top + path, () =>
        chmod(raw(this.top + path), entry.mode).catch((cause) => {
          if (!mayBeForeign || errorCode(cause) !== "EPERM") throw cause;
        }),
      );
    }
  }

  async discard(): Promise<void> {
    await Promise.all([...this.#drafts.values()].map((draft) => draft.discard()));
  }
}
