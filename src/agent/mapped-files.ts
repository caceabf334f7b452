/** The files that callers name, mapped. A training loop names the same few again and again, so mappings are kept. */

import { type BigIntStats, closeSync, constants, fstatSync, openSync, type Stats, statfsSync, statSync } from "node:fs";
import { type Arena, mapFile, type Span, unmapFile } from "../native/memory.ts";
import { errorCode, quote, systemError, systemReason, usageError } from "../util/errors.ts";
import { systemPath } from "../util/path-bytes.ts";
import { shellQuote } from "../util/wording.ts";

/** Mappings keep their files' memory in use, so they go once calls have stopped for this long. */
const KEEP_FILES_MILLISECONDS = 5000;

const KEPT_FILES = 32;
/** A mapping may be all that keeps a file that its owner has dropped. Past this, only the latest few stay. */
const KEPT_BYTES = 128 * 2 ** 20;
/** A call's input and its output, however large. */
const ALWAYS_KEPT = 2;

interface Mapping {
  span: Span;
  descriptor: number;
  writable: boolean;
  users: number;
  wasUsed: boolean;
  isKept: boolean;
}

/** A mapping pins its inode, so these numbers cannot come to mean another file. */
function identity({ dev, ino, size }: BigIntStats): string {
  return `${dev} ${ino} ${size}`;
}

/** `name` is the parameter that gave the path. */
export function fileError(name: string, path: string, cause: unknown): Error {
  if (!["ENOENT", "ENOTDIR", "EISDIR", "ENAMETOOLONG", "ELOOP"].includes(errorCode(cause) ?? "")) {
    return systemError(`cannot open ${path}`, cause);
  }
  return usageError(`${name} is ${quote(path)}, which cannot be opened: ${systemReason(cause)}`);
}

/** The magic numbers of proc, sysfs and both kinds of cgroup. */
const KERNEL_FILE_SYSTEMS = [0x9fa0, 0x62656572, 0x27e0eb, 0x63677270];

/** The kernel writes such a file as it is read, and its size, most often 0, says nothing of its content. */
export function refuseKernelFile(name: string, path: string, found: Stats | BigIntStats): void {
  if (found.blocks > 0 || !KERNEL_FILE_SYSTEMS.includes(statfsSync(systemPath(path)).type)) return;
  const advice = `a command reads it as its standard input, with - <${shellQuote(path)}`;
  throw usageError(`${name} is ${quote(path)}, which the kernel makes as it is read; ${advice}`);
}

export class MappedFiles {
  /** How many the agent has written to files. Each may have replaced or resized a file that another call has mapped. */
  results = 0;
  /** The least recently used first. */
  readonly #kept = new Map<string, Mapping>();
  #sweeper: Timer | undefined;

  /** The whole file, until the arena is released. */
  map(name: string, path: string, writable: boolean, arena: Arena): Span {
    let mapping: Mapping;
    try {
      mapping = this.#find(name, path, writable);
    } catch (cause) {
      throw errorCode(cause) ? fileError(name, path, cause) : cause;
    }
    return this.#use(mapping, arena);
  }

  #use(mapping: Mapping, arena: Arena): Span {
    mapping.users++;
    mapping.wasUsed = true;
    arena.defer(() => {
      mapping.users--;
      this.#disposeIfUnused(mapping);
    });
    this.#sweeper ??= setInterval(() => this.#sweep(), KEEP_FILES_MILLISECONDS / 2).unref();
    return mapping.span;
  }

  #find(name: string, path: string, writable: boolean): Mapping {
    const found = statSync(systemPath(path), { bigint: true });
    if (!found.isFile()) {
      const advice = found.isFIFO() ? "; a command reads a pipe as its standard input, with -" : "";
      throw usageError(`${name} is ${quote(path)}; expected a regular file${advice}`);
    }
    const key = identity(found);
    const kept = this.#kept.get(key);
    if (kept && (kept.writable || !writable) && kept.span.backing?.path === path) {
      this.#kept.delete(key);
      this.#kept.set(key, kept);
      return kept;
    }
    this.#forget(key);
    refuseKernelFile(name, path, found);

    const descriptor = openSync(
      systemPath(path),
      (writable ? constants.O_RDWR : constants.O_RDONLY) | constants.O_NONBLOCK,
    );
    try {
      const opened = fstatSync(descriptor, { bigint: true });
      const span = mapFile(path, descriptor, Number(opened.size), writable);
      const mapping = { span, descriptor, writable, users: 0, wasUsed: true, isKept: true };
      this.#forget(identity(opened));
      this.#kept.set(identity(opened), mapping);
      this.#trim();
      return mapping;
    } catch (cause) {
      closeSync(descriptor);
      throw cause;
    }
  }

  #trim(): void {
    let bytes = [...this.#kept.values()].reduce((sum, { span }) => sum + span.length, 0);
    for (const [key, { span }] of this.#kept) {
      if (this.#kept.size <= (bytes > KEPT_BYTES ? ALWAYS_KEPT : KEPT_FILES)) return;
      bytes -= span.length;
      this.#forget(key);
    }
  }

  #forget(key: string): void {
    const mapping = this.#kept.get(key);
    if (!mapping) return;
    this.#kept.delete(key);
    mapping.isKept = false;
    this.#disposeIfUnused(mapping);
  }

  #disposeIfUnused({ isKept, users, span, descriptor }: Mapping): void {
    if (isKept || users > 0) return;
    unmapFile(span);
    closeSync(descriptor);
  }

  #sweep(): void {
    for (const [key, mapping] of this.#kept) {
      if (!mapping.wasUsed) this.#forget(key);
      mapping.wasUsed = false;
    }
    if (this.#kept.size > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }

  /** For a command's files: a script may run or unmount what it has just written. */
  forgetAll(): void {
    for (const key of this.#kept.keys()) this.#forget(key);
  }
}
