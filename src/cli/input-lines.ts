/** The lines of standard input or a file, for a command that needs their number first. A large file is read again, not held. */
import { fstatSync, readSync } from "node:fs";
import { errorCode, MusterError, systemError, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { nonBlankLines } from "../values/text.ts";

const CHUNK_BYTES = 2 ** 16;
/** Smaller files are held, which also suits those of /proc and /sys, whose sizes mean nothing. */
const LARGE_FILE_BYTES = 2 ** 20;
/** Left alone, the collector lets garbage grow to several times the input that is held. */
const CHUNKS_BETWEEN_COLLECTIONS = 32;

export interface Input {
  descriptor: number;
  /** For messages. */
  name: string;
}

export const STANDARD_INPUT: Input = { descriptor: 0, name: "standard input" };

/** Each call starts at the beginning. A chunk is valid until the next is asked for. */
type Chunks = () => Iterable<Buffer>;

/** Fills the buffer, except at the end of the input. */
function fill(input: Input, buffer: Buffer, position: number | null): Buffer {
  let length = 0;
  while (length < buffer.length) {
    try {
      const count = readSync(
        input.descriptor,
        buffer,
        length,
        buffer.length - length,
        position === null ? null : position + length,
      );
      if (count === 0) break;
      length += count;
    } catch (cause) {
      if (errorCode(cause) !== "EAGAIN") throw systemError(`cannot read ${input.name}`, cause);
      Bun.sleepSync(1);
    }
  }
  return buffer.subarray(0, length);
}

function holdStream(input: Input): [Chunks, length: number] {
  const chunks: Buffer[] = [];
  for (let length = 0; length <= LIMITS.shardPipeBytes; ) {
    const chunk = fill(input, Buffer.allocUnsafe(CHUNK_BYTES), null);
    chunks.push(chunk);
    length += chunk.length;
    if (chunk.length < CHUNK_BYTES) return [() => chunks, length];
  }
  throw usageError(
    `${input.name} has more than ${LIMITS.shardPipeBytes / 2 ** 30} GiB; redirect a file, which may have any size, with <FILE`,
  );
}

function measureFile(input: Input): [Chunks, length: number] {
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  let length = 0;
  for (let count = 1; count > 0; length += count) count = fill(input, buffer, null).length;
  // An earlier command may have read the first lines.
  const start = Math.max(fstatSync(input.descriptor).size - length, 0);
  function* chunks(): Generator<Buffer> {
    for (let done = 0; done < length; done += CHUNK_BYTES) {
      const wanted = buffer.subarray(0, Math.min(CHUNK_BYTES, length - done));
      if (fill(input, wanted, start + done).length < wanted.length) {
        throw new MusterError("system", `${input.name} shrank while it was read`);
      }
      yield wanted;
    }
  }
  return [chunks, length];
}

/** As `withoutByteOrderMark`, a chunk at a time. */
function* withoutMark(chunks: Iterable<Buffer>, length: number): Generator<Buffer> {
  let decoder: TextDecoder | undefined;
  let mark: string | undefined;
  for (const chunk of chunks) {
    const isFirst = mark === undefined;
    mark ??= chunk.toString("hex", 0, 3);
    if (isFirst && /^(fffe|feff)/.test(mark) && length % 2 === 0) {
      decoder = new TextDecoder((mark.startsWith("fffe") ? "utf-16le" : "utf-16be") as "utf-16");
    }
    if (decoder) yield Buffer.from(decoder.decode(chunk, { stream: true }));
    else yield isFirst && mark === "efbbbf" ? chunk.subarray(3) : chunk;
  }
  if (decoder) yield Buffer.from(decoder.decode());
}

/** Runs of whole lines. Each starts with a line end, from which `nonBlankLines` learns the whole input's kind. */
function* blocksOf(chunks: Chunks, given?: string): Generator<Buffer> {
  const lineEnd = Buffer.from(given ?? (Iterator.from(chunks()).some((chunk) => chunk.includes("\n")) ? "\n" : "\r"));
  const pieces = [lineEnd];
  let count = 0;
  for (const chunk of chunks()) {
    if (++count % CHUNKS_BETWEEN_COLLECTIONS === 0) Bun.gc(true);
    const end = chunk.lastIndexOf(lineEnd);
    if (end >= 0) yield Buffer.concat([...pieces.splice(0), chunk.subarray(0, end)]);
    pieces.push(Buffer.from(chunk.subarray(Math.max(end, 0))));
  }
  yield Buffer.concat(pieces);
}

export interface Lines {
  count: number;
  /** Those from `start` up to `end`, a batch at a time, as Latin-1 text. */
  slice(start: number, end: number): Iterable<string[]>;
}

function zeroEndedItems(block: Buffer): string[] {
  return block
    .toString("latin1")
    .split("\0")
    .filter((item) => item !== "");
}

/** Items that end in zero bytes may hold any others, so nothing in them is taken for a mark or a blank. */
export function readInputLines(areZeroEnded = false, input = STANDARD_INPUT): Lines {
  const file = fstatSync(input.descriptor);
  const [chunks, length] = file.isFile() && file.size >= LARGE_FILE_BYTES ? measureFile(input) : holdStream(input);
  const blocks = (): Generator<Buffer> =>
    areZeroEnded ? blocksOf(chunks, "\0") : blocksOf(() => withoutMark(chunks(), length));
  const itemsIn = (block: Buffer): string[] => (areZeroEnded ? zeroEndedItems(block) : nonBlankLines(block));
  const counts = Array.from(blocks(), (block) => itemsIn(block).length);
  function* slice(start: number, end: number): Generator<string[]> {
    let [index, first] = [0, 0];
    for (const block of blocks()) {
      if (first >= end) return;
      const next = first + (counts[index++] ?? 0);
      if (next > start) yield itemsIn(block).slice(Math.max(start - first, 0), end - first);
      first = next;
    }
  }
  return { count: counts.reduce((sum, count) => sum + count, 0), slice };
}
