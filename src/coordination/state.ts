/** What the log's operations mean. Every member applies the same batches, and so has the same state and effects. */
import { type KeyEffect, type KeyOperation, type KeyResult, Keys } from "./keys.ts";
import { type Lock, type LockEffect, type LockOperation, Locks } from "./locks.ts";
import type { Batch } from "./log.ts";
import { type QueueEffect, type QueueOperation, Queues } from "./queue.ts";

/** `confirm` changes nothing, and shows that this member is in touch with all others. */
export type Operation = KeyOperation | LockOperation | QueueOperation | { type: "confirm" };
/** `isLost` is about the rank that a `get` counts on. */
export type Result = KeyResult & { isLost?: boolean };
export type Effect =
  | KeyEffect
  | LockEffect
  | QueueEffect
  | { type: "lost"; rank: number }
  | { type: "result"; rank: number; serial: number; result: Result };

/** What a successor starts with. */
export interface Snapshot {
  keys: [string, string][];
  locks: [string, Lock][];
}

export class SharedState {
  readonly keys: Keys;
  readonly locks: Locks;
  readonly queues: Queues;
  readonly lost = new Set<number>();

  constructor(size: number, snapshot?: Snapshot) {
    this.queues = new Queues(size);
    this.keys = new Keys(snapshot?.keys);
    this.locks = new Locks(snapshot?.locks);
  }

  #perform(rank: number, operation: Operation, emit: (effect: Effect) => void): Result {
    switch (operation.type) {
      case "confirm":
        return {};
      case "acquire":
      case "release":
        return this.locks.apply(rank, operation, emit);
      case "queue":
        this.queues.apply(rank, operation, emit);
        return {};
      case "get":
        return { ...this.keys.apply(operation, emit), isLost: this.lost.has(operation.from ?? -1) };
      default:
        return this.keys.apply(operation, emit);
    }
  }

  apply({ entries, lost }: Batch<Operation>, emit: (effect: Effect) => void): void {
    for (const [rank, serial, operation] of entries) {
      emit({ type: "result", rank, serial, result: this.#perform(rank, operation, emit) });
    }
    if (lost.length > 0) this.queues.lose(lost, emit);
    for (const rank of lost) {
      this.lost.add(rank);
      this.locks.lose(rank, emit);
      emit({ type: "lost", rank });
    }
  }

  /** With the old rank of each of the successor's ranks, or a negative number for a newcomer. */
  snapshot(oldRanks: readonly number[]): Snapshot {
    return { keys: [...this.keys.values], locks: this.locks.renumbered(oldRanks) };
  }
}
