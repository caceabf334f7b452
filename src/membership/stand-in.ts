/**
 * Takes the place of a rank that has ended, only to say so to whoever tries to form the world. It leaves no word in the
 * store, where that would outlast the job and fail a rerun.
 */
import type { Store } from "../store/store.ts";
import { type MusterError, toMusterError } from "../util/errors.ts";
import { randomHex } from "../util/random.ts";
import {
  type Formation,
  type FormationPlan,
  formatEntry,
  leaderKey,
  parseEntry,
  type Question,
  type Reply,
  type WaitReason,
} from "./protocol.ts";

/** Long enough for a short timeout, or a waiting command's first note, to name all the missing ranks first. */
export const FIRST_LOOK_MILLISECONDS = 10_500;
/** Several times a store's polling interval. The rank that stands in may end as soon as it has its own answer. */
export const GATHER_MILLISECONDS = 2000;
const ASK_SECONDS = 2;

export class StandIn implements Formation {
  readonly outcome: Promise<never>;
  readonly #plan: FormationPlan;
  readonly #ending: MusterError;
  readonly #stop = new AbortController();
  #gathered: Promise<void> | undefined;

  constructor(plan: FormationPlan & { store: Store }, ending: MusterError) {
    const { store, rank } = plan;
    this.#plan = plan;
    this.#ending = ending;
    this.outcome = (rank === 0 ? this.#lead(store) : this.#tellLeaders(store)).catch(async (cause) => {
      await store.close(AbortSignal.abort());
      throw toMusterError(cause);
    });
  }

  /** Another entry may be another stand-in's, so only a missing one is put back. */
  async #lead(store: Store): Promise<never> {
    const { rpc, world } = this.#plan;
    const { signal } = this.#stop;
    const secret = randomHex(32);
    const entry = formatEntry(rpc.peer, secret, 0);
    rpc.useSecret(secret);
    let known: string | undefined;
    try {
      for (;;) {
        if (known === undefined) await store.put(leaderKey(world), entry, signal);
        known ??= entry;
        this.#gathered ??= Bun.sleep(GATHER_MILLISECONDS);
        known = await store.watch(leaderKey(world), known, signal);
      }
    } finally {
      if (known === entry) await store.remove(leaderKey(world));
    }
  }

  async #tellLeaders(store: Store): Promise<never> {
    const { rpc, world, size } = this.#plan;
    const { signal } = this.#stop;
    const question: Question = { type: "ended", size, failure: this.#ending.toJSON() };
    for (let known: string | undefined; ; ) {
      known = await store.watch(leaderKey(world), known, signal);
      const entry = parseEntry(known);
      if (!entry) continue;
      // A rank 0 that lives renews its entry, which brings another try.
      await rpc.ask(entry.peer, question, { secret: entry.secret, patience: ASK_SECONDS, signal }).catch(() => {});
    }
  }

  async answer(question: Question): Promise<Reply> {
    if (question.type !== "report" || question.rank === 0 || question.size !== this.#plan.size) return { over: true };
    await this.#gathered;
    return { failure: this.#ending.toJSON() };
  }

  async waitReason(): Promise<WaitReason> {
    return { ranks: [], text: "ranks to tell" };
  }

  async fail(error: MusterError): Promise<void> {
    this.#stop.abort(error);
    await this.outcome.catch(() => undefined);
  }
}
