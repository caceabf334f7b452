/** Whom one member of a world takes for lost, and whether the rest may go on. Losses only ever grow. */

/** Whether each lost rank is known to have ended. One that is not may be alive, and going on elsewhere. */
export type Losses = [rank: number, hasEnded: boolean][];

export type QuorumRule = (size: number, losses: ReadonlyMap<number, boolean>) => boolean;

/** A majority of the ranks that have not ended; on a tie, the side with the lowest of them. */
export function isQuorum(size: number, losses: ReadonlyMap<number, boolean>): boolean {
  let [living, silent, lowestLives] = [0, 0, undefined as boolean | undefined];
  for (let rank = 0; rank < size; rank++) {
    const hasEnded = losses.get(rank);
    if (hasEnded) continue;
    lowestLives ??= hasEnded === undefined;
    if (hasEnded === undefined) living++;
    else silent++;
  }
  return living > silent || (living === silent && lowestLives === true);
}

export class View {
  readonly losses = new Map<number, boolean>();
  living: readonly number[];

  constructor(
    readonly rank: number,
    readonly size: number,
  ) {
    this.living = Array.from({ length: size }, (_, each) => each);
  }

  /** The lowest rank that is not lost. */
  get coordinator(): number {
    return this.living[0] ?? this.size;
  }

  /** In order. */
  get silent(): number[] {
    return [...this.losses.keys()].filter((rank) => !this.losses.get(rank)).sort((a, b) => a - b);
  }

  /** Returns whether any of it was new. `exclude` gets the others that have not ended, and must be told. */
  protected learn(losses: Losses, exclude: (rank: number) => void): boolean {
    let isNews = false;
    for (const [rank, hasEnded] of losses) {
      const known = this.losses.get(rank);
      if (known === true || known === hasEnded) continue;
      this.losses.set(rank, hasEnded);
      if (!hasEnded && rank !== this.rank) exclude(rank);
      isNews = true;
    }
    if (isNews) this.living = this.living.filter((rank) => !this.losses.has(rank));
    return isNews;
  }
}
