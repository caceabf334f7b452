/** Tasks' output that waits to be printed, in temporary files that have no name and so cannot be left behind. */
import { closeSync, openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type MusterError, systemError } from "../util/errors.ts";
import { randomLetters } from "../util/random.ts";

/** A file is closed, and its room freed, once it is this long and all that it holds has been released. */
const FILE_BYTES = 16 * 2 ** 20;
/** Most tasks print little, and so need no file. */
const MEMORY_BYTES = 2 ** 22;
const PIECE_BYTES = 2 ** 18;

interface SpoolFile {
  descriptor: number;
  length: number;
  extents: number;
}

interface Extent {
  file: SpoolFile;
  start: number;
  length: number;
}

/** What all the spools of a process share. */
const shared: { file?: SpoolFile; memoryBytes: number } = { memoryBytes: 0 };

function failure(cause: unknown): MusterError {
  return systemError(`cannot keep a task's output in ${tmpdir()} (TMPDIR)`, cause);
}

function openFile(): SpoolFile {
  const path = join(tmpdir(), `muster-output-${randomLetters(16)}`);
  const descriptor = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return { descriptor, length: 0, extents: 0 };
}

export class Spool {
  length = 0;
  #parts: (Buffer | Extent)[] = [];

  append(bytes: Buffer): void {
    if (shared.memoryBytes + bytes.length <= MEMORY_BYTES) {
      shared.memoryBytes += bytes.length;
      this.#parts.push(Buffer.from(bytes));
    } else this.#appendToFile(bytes);
    this.length += bytes.length;
  }

  #appendToFile(bytes: Buffer): void {
    try {
      if (!shared.file || shared.file.length >= FILE_BYTES) shared.file = openFile();
      const { file } = shared;
      for (let done = 0; done < bytes.length; )
        done += writeSync(file.descriptor, bytes, done, bytes.length - done, file.length + done);
      const last = this.#parts.at(-1);
      if (last && "file" in last && last.file === file && last.start + last.length === file.length) {
        last.length += bytes.length;
      } else {
        this.#parts.push({ file, start: file.length, length: bytes.length });
        file.extents++;
      }
      file.length += bytes.length;
    } catch (cause) {
      throw failure(cause);
    }
  }

  /** All of it, in pieces that are as long as may be, so that few writes print it. It must not be released meanwhile. */
  *pieces(): Generator<Buffer> {
    let gathered: Buffer[] = [];
    let length = 0;
    for (const part of this.#parts) {
      for (let done = 0; done < part.length; ) {
        const count = Math.min(part.length - done, PIECE_BYTES - length);
        gathered.push("file" in part ? readExtent(part, done, count) : part.subarray(done, done + count));
        done += count;
        length += count;
        if (length < PIECE_BYTES) continue;
        yield Buffer.concat(gathered);
        [gathered, length] = [[], 0];
      }
    }
    if (length > 0) yield Buffer.concat(gathered);
  }

  release(): void {
    for (const part of this.#parts.splice(0)) {
      if (!("file" in part)) shared.memoryBytes -= part.length;
      else if (--part.file.extents === 0) {
        closeSync(part.file.descriptor);
        if (shared.file === part.file) shared.file = undefined;
      }
    }
    this.length = 0;
  }
}

function readExtent({ file, start }: Extent, offset: number, length: number): Buffer {
  const buffer = Buffer.allocUnsafe(length);
  try {
    if (readSync(file.descriptor, buffer, 0, length, start + offset) < length) throw new Error("it was cut short");
  } catch (cause) {
    throw failure(cause);
  }
  return buffer;
}

/** A task's standard output, and its standard error. */
export type Output = [Spool, Spool];
export type Stream = 0 | 1;

export function emptyOutput(): Output {
  return [new Spool(), new Spool()];
}

export function* piecesOf(output: Output): Generator<[Stream, Buffer]> {
  for (const stream of [0, 1] as const) for (const piece of output[stream].pieces()) yield [stream, piece];
}

export function releaseOutput(output: Output | undefined): void {
  for (const spool of output ?? []) spool.release();
}
