/** Locks with slots, which are given in the order of asking. Each claim has a token of its own. */
import { type Failure, MusterError, quote } from "../util/errors.ts";

/** In place of the rank of a holder that is lost. It may still be at work, so its slot is released only after a while. */
export const ABANDONED = -1;

export interface Claim {
  token: string;
  rank: number;
}

/** The first `slots` claims hold it. */
export interface Lock {
  slots: number;
  claims: Claim[];
}

export type LockOperation = { name: string; token: string } & (
  | { type: "acquire"; slots: number }
  | { type: "release" }
);

export type LockEffect = { type: "granted"; token: string } | ({ type: "abandoned"; name: string } & Claim);

export class Locks {
  readonly byName: Map<string, Lock>;

  constructor(entries: Iterable<[string, Lock]> = []) {
    this.byName = new Map(entries);
  }

  holders(name: string): Claim[] {
    const lock = this.byName.get(name);
    return lock?.claims.slice(0, lock.slots) ?? [];
  }

  apply(rank: number, operation: LockOperation, emit: (effect: LockEffect) => void): { failure?: Failure } {
    const { name, token } = operation;
    const known = this.byName.get(name);
    if (operation.type === "acquire") {
      const lock = known ?? { slots: operation.slots, claims: [] };
      if (lock.slots !== operation.slots) {
        const message = `the lock ${quote(name)} is in use with ${lock.slots} slots, but rank ${rank} gave ${operation.slots}`;
        return { failure: new MusterError("mismatch", message, [rank]).toJSON() };
      }
      this.byName.set(name, lock);
      if (lock.claims.push({ token, rank }) <= lock.slots) emit({ type: "granted", token });
      return {};
    }
    const place = known?.claims.findIndex((claim) => claim.token === token) ?? -1;
    if (!known || place < 0) return {};
    known.claims.splice(place, 1);
    const next = place < known.slots ? known.claims[known.slots - 1] : undefined;
    if (next) emit({ type: "granted", token: next.token });
    if (known.claims.length === 0) this.byName.delete(name);
    return {};
  }

  lose(rank: number, emit: (effect: LockEffect) => void): void {
    for (const [name, lock] of this.byName) {
      lock.claims = lock.claims.filter((claim, place) => claim.rank !== rank || place < lock.slots);
      for (const claim of lock.claims.filter((each) => each.rank === rank)) {
        emit({ type: "abandoned", name, ...claim });
        claim.rank = ABANDONED;
      }
    }
  }

  /** For a successor, with the old rank of each of its ranks. The calls that waited have failed with the old world. */
  renumbered(oldRanks: readonly number[]): [string, Lock][] {
    const renumber = ({ token, rank }: Claim): Claim => ({
      token,
      rank: rank < 0 ? ABANDONED : oldRanks.indexOf(rank),
    });
    return [...this.byName].map(([name, { slots }]) => [name, { slots, claims: this.holders(name).map(renumber) }]);
  }
}
