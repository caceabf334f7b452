/** Bytes at a fixed address, which C may work on while JavaScript goes on. They can be more than any Buffer holds. */
import { type Pointer, ptr, toArrayBuffer } from "bun:ffi";
import { limitBehind, MusterError } from "../util/errors.ts";
import { LOCK_EXCLUSIVE, LOCK_SHARED, LOCK_TEST, UNLOCK } from "./bindings.ts";
import { checked, ERRNO, SystemCallError } from "./errno.ts";
import { bind } from "./load.ts";

const native = bind(
  "muster_memory_file",
  "muster_map",
  "muster_unmap",
  "muster_lock_range",
  "muster_reserve",
  "muster_resize",
  "muster_copy",
);

/** The collector does not know how large C's blocks are, so past this size they are freed by hand. */
const COLLECTED_BYTES = 2 ** 18;

export const BAD_PAGE = "was cut short while in use, or its disk is full";

/** The file that a span maps, and where in it the span starts. */
export interface Backing {
  path: string;
  descriptor: number;
  offset: number;
}

export class Span {
  static readonly empty = new Span(0, 0);

  constructor(
    readonly address: number,
    readonly length: number,
    readonly backing?: Backing,
    /** Keeps a JavaScript buffer alive for as long as its address is in use. */
    readonly holder?: Buffer,
  ) {}

  static of(data: Uint8Array | string): Span {
    const bytes = typeof data === "string" ? Buffer.from(data) : data;
    if (bytes.length === 0) return Span.empty;
    // A small typed array can move until its buffer has been asked for.
    const pinned = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    return new Span(ptr(pinned), pinned.length, undefined, pinned);
  }

  get pointer(): Pointer {
    return this.address as Pointer;
  }

  #requireWithin(start: number, end: number): void {
    if (start >= 0 && start <= end && end <= this.length) return;
    const what = this.backing?.path ?? "a buffer";
    throw new MusterError("system", `bytes ${start} to ${end} are not within the ${this.length} of ${what}`);
  }

  slice(start: number, end = this.length): Span {
    this.#requireWithin(start, end);
    const backing = this.backing && { ...this.backing, offset: this.backing.offset + start };
    return new Span(this.address + start, end - start, backing, this.holder?.subarray(start, end));
  }

  /** The bytes themselves where that is safe. JavaScript never touches a mapped file, which could vanish under it. */
  bytes(): Buffer {
    if (this.holder) return this.holder;
    if (this.length === 0) return Buffer.alloc(0);
    if (!this.backing) return Buffer.from(toArrayBuffer(this.pointer, 0, this.length));
    const copy = Span.of(Buffer.allocUnsafe(this.length));
    copy.fill(this);
    return copy.bytes();
  }

  /** Copies `source` to the start of this span. */
  fill(source: Span): void {
    this.#requireWithin(0, source.length);
    if (native.muster_copy(this.pointer, source.pointer, source.length) === 0) return;
    throw new MusterError("system", `${(this.backing ?? source.backing)?.path} ${BAD_PAGE}`);
  }
}

function resize(block: Span, length: number): Span {
  const address = native.muster_resize(block.pointer, length);
  if (length > 0 && !address)
    throw new MusterError("system", `cannot allocate ${length} bytes: out of memory${limitBehind("ENOMEM")}`);
  return new Span(Number(address ?? 0), length);
}

/** What one call has taken hold of, until its result has been delivered. */
export class Arena {
  readonly #releases: (() => void)[] = [];

  defer(release: () => void): void {
    this.#releases.push(release);
  }

  /** An arena that can be released sooner than this one. */
  inner(): Arena {
    const arena = new Arena();
    this.defer(() => arena.release());
    return arena;
  }

  /** The contents are undefined. */
  allocate(length: number): Span {
    if (length <= COLLECTED_BYTES) return Span.of(Buffer.allocUnsafe(length));
    const block = resize(Span.empty, length);
    this.defer(() => resize(block, 0));
    return block;
  }

  /** Returns a function that adds bytes to one growing block, and gives all of it so far. */
  accumulator(): (bytes: Uint8Array) => Span {
    let block = Span.empty;
    let length = 0;
    this.defer(() => resize(block, 0));
    return (bytes) => {
      if (length + bytes.length > block.length) block = resize(block, Math.ceil((length + bytes.length) * 1.25));
      block.slice(length).fill(Span.of(bytes));
      length += bytes.length;
      return block.slice(0, length);
    };
  }

  release(): void {
    for (let release = this.#releases.pop(); release; release = this.#releases.pop()) release();
  }
}

export function openMemoryFile(): number {
  return checked("cannot make a file in memory", native.muster_memory_file());
}

export function mapFile(path: string, descriptor: number, length: number, writable: boolean): Span {
  const error = new Int32Array(1);
  const address = length === 0 ? 0 : native.muster_map(descriptor, length, Number(writable), error);
  if (address === null) throw new SystemCallError(`cannot map ${path}`, error[0] ?? 0);
  return new Span(Number(address), length, { path, descriptor, offset: 0 });
}

export function unmapFile(span: Span): void {
  if (span.length > 0) native.muster_unmap(span.pointer, span.length);
}

const LOCK_ACTIONS = { unlock: UNLOCK, exclusive: LOCK_EXCLUSIVE, shared: LOCK_SHARED, test: LOCK_TEST } as const;

/** Returns false if another process's lock is in the way. No length means all of the file. */
export function lockRange(
  descriptor: number,
  offset: number,
  length: number,
  action: keyof typeof LOCK_ACTIONS,
): boolean {
  return native.muster_lock_range(descriptor, offset, length, LOCK_ACTIONS[action]) !== -ERRNO.EAGAIN;
}

export function reserve(path: string, descriptor: number, length: number): void {
  checked(`cannot make room for ${length} bytes in ${path}`, native.muster_reserve(descriptor, length));
}
