/** How files' contents travel: end to end in large batches, each followed by its checksum. */
import { MusterError } from "../util/errors.ts";
import { type Entry, extentsOf } from "./entry.ts";
import { show } from "./files.ts";

export const CHECKSUM_BYTES = 8;

const MIB = 2 ** 20;

/** A stretch of one file, and where it lies in its batch. */
export interface Piece {
  entry: Entry;
  offset: number;
  length: number;
  start: number;
  /** Nothing of its file follows it. */
  isLast: boolean;
}

export interface Batch {
  pieces: Piece[];
  /** Without the checksum. */
  length: number;
}

/** Every rank works the layout out for itself, so a batch needs no table of contents. */
export function* layOut(files: readonly Entry[], capacity: number): Generator<Batch, undefined> {
  let batch: Batch = { pieces: [], length: 0 };
  for (const entry of files) {
    const extents = extentsOf(entry);
    for (const [index, [first, end]] of extents.entries()) {
      let offset = first;
      do {
        const length = Math.min(end - offset, capacity - batch.length);
        const isLast = offset + length === end && index === extents.length - 1;
        batch.pieces.push({ entry, offset, length, start: batch.length, isLast });
        batch.length += length;
        offset += length;
        if (batch.length === capacity) {
          yield batch;
          batch = { pieces: [], length: 0 };
        }
      } while (offset < end);
    }
  }
  if (batch.pieces.length > 0) yield batch;
}

export function bytesOf({ start, length }: Piece, buffer: Buffer): Buffer {
  return buffer.subarray(start, start + length);
}

/** The checksum of some bytes that follow others, whose checksum is `before`. */
export function checksum(before: bigint, bytes: Uint8Array): bigint {
  return Bun.hash.xxHash3(BigUint64Array.of(before, Bun.hash.xxHash3(bytes)));
}

async function checksumOf({ length }: Batch, buffer: Buffer): Promise<bigint> {
  const stretch = 8 * MIB;
  let sum = 0n;
  for (let start = 0; start < length; start += stretch) {
    if (start > 0) await new Promise(setImmediate);
    sum = checksum(sum, buffer.subarray(start, Math.min(start + stretch, length)));
  }
  return sum;
}

export async function seal(batch: Batch, buffer: Buffer): Promise<void> {
  buffer.writeBigUInt64LE(await checksumOf(batch, buffer), batch.length);
}

/** `top` is the destination, for the message. */
export async function verify(batch: Batch, buffer: Buffer, top: string): Promise<void> {
  if ((await checksumOf(batch, buffer)) === buffer.readBigUInt64LE(batch.length)) return;
  const [first, ...others] = new Set(batch.pieces.map(({ entry }) => entry));
  const files = show(top + first?.path) + (others.length > 0 ? ` or the ${others.length} files after it` : "");
  throw new MusterError("system", `the data for ${files} was damaged on its way: its checksum is wrong`);
}
