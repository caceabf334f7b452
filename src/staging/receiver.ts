import { Span } from "../native/memory.ts";
import { type Batch, bytesOf } from "./batches.ts";
import { digestIfReadable, type Pulse } from "./digest.ts";
import type { Entry } from "./entry.ts";

/** What a rank has of one file. `similar` has the right size, and may be the same. */
export type Holding = "lacking" | "similar";

/** Where a rank puts what it receives. For each page, the methods are called in this order. */
export interface Receiver {
  readonly top: string;
  /** Makes everything but the page's files, and says what there is of those. */
  prepare(page: readonly Entry[]): Promise<Map<Entry, Holding>>;
  /** Of a similar file; undefined if it cannot be read. */
  digest(entry: Entry, pulse: Pulse): Promise<bigint | undefined>;
  /** A similar file has turned out to be the same. Resolves to false if it must be written after all. */
  keep(entry: Entry): Promise<boolean>;
  /** Takes only the pieces of the files that this rank lacks. */
  write(batch: Batch, buffer: Buffer): Promise<void> | void;
  /** Gives the files their further names, now that the page's are whole. */
  link?(page: readonly Entry[]): Promise<void>;
  /** No rank will write before this entry again, or with none, at all. */
  settle?(before: Entry | undefined): Promise<void>;
  /** After a failure. */
  discard?(): Promise<void>;
}

/** Fills memory that a client has mapped, where a new file would leave it with the old contents. */
export function receiveInPlace(top: string, room: Span): Receiver {
  return {
    top,
    // It may be the root's own file, which would count as changed if it were written.
    prepare: async (page) => new Map(page.map((entry) => [entry, room.backing?.offset === 0 ? "similar" : "lacking"])),
    digest: ({ size }, pulse) => digestIfReadable(top, size, pulse),
    keep: async () => true,
    write({ pieces }, buffer) {
      for (const piece of pieces) room.slice(piece.offset).fill(Span.of(bytesOf(piece, buffer)));
    },
  };
}
