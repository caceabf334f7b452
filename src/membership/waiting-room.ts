/**
 * Rank 0 knows who has arrived. While rank 0 itself is missing, the others leave their names in the store, so that a
 * timeout can still name every rank that is missing and no rank that is not.
 */

import type { Store } from "../store/store.ts";
import { sleep, within } from "../util/pacing.ts";
import { type FormationPlan, parseEntry, Unreached } from "./protocol.ts";

const ENTER_MILLISECONDS = 300;
const LOOK_MILLISECONDS = 250;
/** Each rank reads and tries every name, so a larger world names only rank 0. */
const LARGEST_WORLD = 64;

export class WaitingRoom {
  readonly #plan: FormationPlan;
  readonly #store: Store;
  readonly #seen = new Set<number>();
  #visit: { stop: AbortController; done: Promise<void> } | undefined;
  #hasEntered = false;

  constructor(plan: FormationPlan, store: Store) {
    this.#plan = plan;
    this.#store = store;
  }

  get #prefix(): string {
    return `${this.#plan.world}/waiting`;
  }

  enterSoon(): void {
    const { rank, size } = this.#plan;
    if (rank < 0 || size <= 2 || size > LARGEST_WORLD) return;
    const stop = new AbortController();
    this.#visit = { stop, done: this.#stay(stop.signal).catch(() => undefined) };
  }

  async #stay(signal: AbortSignal): Promise<void> {
    const { rank, rpc } = this.#plan;
    await sleep(this.#store.isSlow ? 60_000 : ENTER_MILLISECONDS, signal);
    await this.#store.put(`${this.#prefix}/${rank}`, JSON.stringify({ peer: rpc.peer, secret: "", rank }), signal);
    this.#hasEntered = true;
    // Ranks with the same timeout leave at about the same time, so the last look could find the room empty.
    for (let pause = LOOK_MILLISECONDS; !this.#store.isSlow; pause *= 2) {
      await sleep(pause, signal);
      await this.#look();
    }
  }

  async #look(): Promise<void> {
    for (const text of await this.#store.list(this.#prefix)) {
      const peer = parseEntry(text)?.peer;
      const rank = peer && (JSON.parse(text) as { rank: number }).rank;
      if (!peer || rank === undefined || this.#seen.has(rank) || rank === this.#plan.rank) continue;
      // They share no secret yet, but only the listener that the peer names gets as far as refusing the proof.
      const cause = await this.#plan.rpc.ask(peer, { type: "ping" }, { patience: 0.5 }).catch((cause) => cause);
      if (!(cause instanceof Unreached) || cause.why === "secret") this.#seen.add(rank);
    }
  }

  async absentees(): Promise<number[]> {
    if (!this.#hasEntered) return [0];
    await within(this.#store.isSlow ? 10_000 : 2000, this.#look());
    const { rank, size } = this.#plan;
    return Array.from({ length: size }, (_, other) => other).filter(
      (other) => other !== rank && !this.#seen.has(other),
    );
  }

  async leave(): Promise<void> {
    const visit = this.#visit;
    this.#visit = undefined;
    visit?.stop.abort();
    await visit?.done;
    if (!this.#hasEntered) return;
    this.#hasEntered = false;
    await this.#store.remove(`${this.#prefix}/${this.#plan.rank}`);
  }
}
