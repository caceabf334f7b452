import { constants, open } from "node:fs/promises";
import { MusterError } from "../util/errors.ts";
import { checksum } from "./batches.ts";
import { raw, readFully } from "./files.ts";

const READ_BYTES = 2 ** 19;

/** Told of each stretch of bytes that has been read. It throws to stop the work. */
export type Pulse = (bytes: number) => void;

/** The checksum of a file of a known size, by which two ranks compare their copies. */
export async function digestFile(path: string, size: number, pulse: Pulse): Promise<bigint> {
  // Should a pipe have taken the file's place, opening it must not wait for a writer.
  const file = await open(raw(path), constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const buffer = Buffer.allocUnsafe(Math.min(size, READ_BYTES));
    let sum = 0n;
    for (let offset = 0; offset < size; offset += READ_BYTES) {
      const length = await readFully(file, buffer.subarray(0, size - offset), offset);
      sum = checksum(sum, buffer.subarray(0, length));
      pulse(length);
    }
    return sum;
  } finally {
    await file.close();
  }
}

/** A copy that cannot be read is simply replaced. */
export function digestIfReadable(path: string, size: number, pulse: Pulse): Promise<bigint | undefined> {
  return digestFile(path, size, pulse).catch((cause) =>
    cause instanceof MusterError ? Promise.reject(cause) : undefined,
  );
}
