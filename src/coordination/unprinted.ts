/** For --keep-order: the items that have been handed out, and whose output the reporter has yet to print. */

/** Each costs every rank some memory. */
const MOST_OUTPUTS = 100_000;
/** Tasks run no further ahead of a slow reader. */
const MOST_BYTES = 64 * 2 ** 20;

/** What an attempt printed. Its own rank has it, and so does the rank that was the reporter when it ended. */
export interface KeptOutput {
  bytes: number;
  keeper: number;
}

interface Source {
  rank: number;
  output?: KeptOutput;
}

export interface Turn<Attempt> {
  /** The item may still run. */
  isOpen: boolean;
  /** Those that have output. */
  attempts: Attempt[];
}

export class Unprinted<Attempt extends Source> {
  /** By the items' indexes, and in their order. */
  readonly turns = new Map<number, Turn<Attempt>>();
  /** What `drop` last took away. */
  lastDropped: Attempt[] = [];
  #outputs = 0;
  #bytes = 0;

  /** Output that waits for an earlier item's task has no bound in bytes, since that would leave ranks idle. */
  get isFull(): boolean {
    if (this.#outputs >= MOST_OUTPUTS) return true;
    return this.#bytes >= MOST_BYTES && this.turns.values().next().value?.isOpen === false;
  }

  /** An item that is opened again keeps its place. */
  open(index: number): void {
    this.turns.set(index, { isOpen: true, attempts: this.turns.get(index)?.attempts ?? [] });
  }

  /** Returns whether the attempt has output that now waits here. */
  add(index: number, attempt: Attempt, isOpen: boolean): boolean {
    const turn = this.turns.get(index);
    if (!turn) return false;
    turn.isOpen = isOpen;
    if (attempt.output) {
      turn.attempts.push(attempt);
      this.#count(attempt, 1);
    } else if (!isOpen && turn.attempts.length === 0) this.turns.delete(index);
    return attempt.output !== undefined;
  }

  drop(indexes: number[]): Attempt[] {
    this.lastDropped = indexes.flatMap((index) => this.turns.get(index)?.attempts ?? []);
    for (const attempt of this.lastDropped) this.#count(attempt, -1);
    for (const index of indexes) this.turns.delete(index);
    return this.lastDropped;
  }

  /** Takes away the attempts whose output none of these ranks is sure to have. */
  takeLost(present: ReadonlySet<number>): Attempt[] {
    const isLost = ({ rank, output }: Attempt): boolean => !present.has(rank) && !present.has(output?.keeper ?? rank);
    const lost: Attempt[] = [];
    for (const turn of this.turns.values()) {
      if (!turn.attempts.some(isLost)) continue;
      lost.push(...turn.attempts.filter(isLost));
      turn.attempts = turn.attempts.filter((attempt) => !isLost(attempt));
    }
    for (const attempt of lost) this.#count(attempt, -1);
    return lost;
  }

  #count({ output }: Attempt, sign: 1 | -1): void {
    this.#outputs += sign;
    this.#bytes += sign * (output?.bytes ?? 0);
  }
}
