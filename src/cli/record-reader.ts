/** Walks through a file or a pipe from one record to the next, in constant memory however long a record is. */
import { readSync } from "node:fs";
import { errorCode, quote, systemError } from "../util/errors.ts";

const CHUNK_BYTES = 2 ** 20;

/** Takes a stretch of the buffer, which is valid only during the call. */
export type Sink = (buffer: Buffer, start: number, end: number) => void;

export class RecordReader {
  readonly #descriptor: number;
  readonly #name: string;
  readonly #isSeekable: boolean;
  readonly #space = Buffer.allocUnsafe(CHUNK_BYTES);
  /** The part of the space that has been read, where it starts in the file, and how much of it has been passed. */
  #window = this.#space.subarray(0, 0);
  #base = 0;
  #cursor = 0;
  #hasEnded = false;

  constructor(descriptor: number, name: string, isSeekable: boolean) {
    [this.#descriptor, this.#name, this.#isSeekable] = [descriptor, name, isSeekable];
    this.#refill();
  }

  get position(): number {
    return this.#base + this.#cursor;
  }

  /** What has been read and not passed. At first that is a whole chunk, or all of a shorter input. */
  get ahead(): Buffer {
    return this.#window.subarray(this.#cursor);
  }

  /** The input's length, once its end has been read. */
  get length(): number | undefined {
    return this.#hasEnded ? this.#base + this.#window.length : undefined;
  }

  hasMore(): boolean {
    if (this.#cursor === this.#window.length && !this.#hasEnded) this.#refill();
    return this.#cursor < this.#window.length;
  }

  seek(position: number): void {
    if (position < this.#base || position > this.#base + this.#window.length) {
      [this.#base, this.#window, this.#hasEnded] = [position, this.#space.subarray(0, 0), false];
    }
    this.#cursor = position - this.#base;
  }

  /** Passes all up to the next `boundary` and its first byte, which is a line's end; or else all that is left. */
  passBoundary(boundary: Buffer, sink?: Sink): void {
    const needle = boundary.length === 1 ? (boundary[0] as number) : boundary;
    for (;;) {
      const found = this.#window.indexOf(needle, this.#cursor);
      if (found >= 0 || this.#hasEnded) return void this.#pass(found >= 0 ? found + 1 : this.#window.length, sink);
      // The boundary may start in the last few bytes.
      this.#pass(Math.max(this.#cursor, this.#window.length - boundary.length + 1), sink);
      this.#refill();
    }
  }

  /** Passes all up to that position, or to the end if that comes first. */
  passTo(position: number, sink: Sink): void {
    while (this.position < position && this.hasMore()) {
      this.#pass(Math.min(this.#window.length, position - this.#base), sink);
    }
  }

  #pass(end: number, sink: Sink | undefined): void {
    sink?.(this.#window, this.#cursor, end);
    this.#cursor = end;
  }

  #refill(): void {
    let length = this.#window.length - this.#cursor;
    this.#space.copyWithin(0, this.#cursor, this.#window.length);
    [this.#base, this.#cursor] = [this.position, 0];
    while (length < CHUNK_BYTES && !this.#hasEnded) {
      try {
        const position = this.#isSeekable ? this.#base + length : null;
        const count = readSync(this.#descriptor, this.#space, length, CHUNK_BYTES - length, position);
        this.#hasEnded = count === 0;
        length += count;
      } catch (cause) {
        if (errorCode(cause) !== "EAGAIN") throw systemError(`cannot read ${quote(this.#name)}`, cause);
        Bun.sleepSync(1);
      }
    }
    this.#window = this.#space.subarray(0, length);
  }
}
