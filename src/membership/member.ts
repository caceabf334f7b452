/** Every other rank's side of forming a world. */

import type { Store } from "../store/store.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { backOff, sleep } from "../util/pacing.ts";
import {
  type Entry,
  type Formation,
  type FormationPlan,
  leaderKey,
  PROTOCOL_VERSION,
  parseEntry,
  type Question,
  type Reply,
  reportOf,
  type Table,
  Unreached,
  unreachedError,
  type WaitReason,
} from "./protocol.ts";
import { relayFailure, relayTable } from "./relay.ts";
import { notJoined } from "./wait-reason.ts";
import { WaitingRoom } from "./waiting-room.ts";

/** A live entry is answered well within this, which spares the store a second read. */
const DOUBT_MILLISECONDS = 100;
const ASK_SECONDS = 2;
/** Rank 0 is asked for news about once a second by each rank, but never more than this often in all. */
const POLLS_PER_SECOND = 250;

/** A dead run's entry can still change once or twice here, where a file system shows writes late. */
const BEATS_OF_LIFE = 3;

/** How often an entry has been renewed while this rank was trying it. */
interface Pulse {
  beats: number;
}

export class Member implements Formation {
  readonly outcome: Promise<{ table: Table; rank: number }>;
  /** Hears of a failure that comes after the table, when some other rank could not be given it. */
  onLateFailure: (error: MusterError) => void = () => {};
  readonly #plan: FormationPlan;
  readonly #store: Store;
  readonly #room: WaitingRoom;
  readonly #result = Promise.withResolvers<{ table: Table; rank: number }>();
  readonly #stop = new AbortController();
  readonly #failed = new AbortController();
  /** The rank 0 that has accepted this rank's report. */
  #leader: Entry | undefined;
  #obstacle = "";

  constructor(plan: FormationPlan & { store: Store }) {
    this.#plan = plan;
    this.#store = plan.store;
    this.#room = new WaitingRoom(plan, plan.store);
    this.outcome = this.#result.promise.finally(async () => {
      this.#stop.abort();
      await this.#room.leave();
      await this.#store.close(this.#failed.signal);
    });
    this.#follow().catch((cause) => {
      if (!this.#stop.signal.aborted) this.#end(toMusterError(cause));
    });
  }

  #end(error: MusterError): void {
    this.#failed.abort(error);
    this.#result.reject(error);
  }

  async #follow(): Promise<void> {
    const { signal } = this.#stop;
    for (;;) {
      this.#room.enterSoon();
      this.#leader = await this.#findLeader(signal);
      this.#obstacle = "";
      await this.#room.leave();
      await this.#pollLeader(this.#leader, signal);
      this.#obstacle = `; it was on ${this.#leader.peer.host} but has gone`;
      this.#leader = undefined;
    }
  }

  /** Tries the entry in the store until its rank 0 accepts, or another generation's takes its place. */
  async #findLeader(signal: AbortSignal): Promise<Entry> {
    let text = await this.#store.watch(leaderKey(this.#plan.world), undefined, signal);
    for (;;) {
      const round = new AbortController();
      const within = AbortSignal.any([signal, round.signal]);
      const entry = parseEntry(text);
      const pulse = { beats: 0 };
      const tries = [this.#nextGeneration(text, pulse, within), ...(entry ? [this.#report(entry, pulse, within)] : [])];
      const first = await Promise.race(tries).finally(() => round.abort());
      if (typeof first === "object") return first;
      text = first;
    }
  }

  async #nextGeneration(text: string | undefined, pulse: Pulse, signal: AbortSignal): Promise<string> {
    const secret = parseEntry(text)?.secret;
    if (secret) await sleep(DOUBT_MILLISECONDS, signal);
    for (let known = text; ; ) {
      known = await this.#store.watch(leaderKey(this.#plan.world), known, signal);
      // Rank 0 removes its entry once the last report is in, maybe before that report's answer is.
      if (known === undefined) pulse.beats = 0;
      else if (secret && parseEntry(known)?.secret === secret) pulse.beats++;
      else return known;
    }
  }

  async #report(entry: Entry, pulse: Pulse, signal: AbortSignal): Promise<Entry> {
    const { rpc, noun } = this.#plan;
    const report = reportOf(this.#plan);
    rpc.useSecret(entry.secret);
    for (const pause = backOff(500, 10_000); ; await pause(signal)) {
      try {
        const reply = await rpc.ask(entry.peer, report, { signal });
        if (reply.failure) throw MusterError.from(reply.failure);
        if (!reply.over) return entry;
      } catch (cause) {
        if (!(cause instanceof Unreached)) throw cause;
        if (cause.why === "secret" || cause.why === "version") throw unreachedError(0, entry.peer, cause, noun);
        // The entry's version counts only now, since until now it may have been a dead run's.
        if (pulse.beats >= BEATS_OF_LIFE) {
          const why = entry.version === PROTOCOL_VERSION ? "unreachable" : "version";
          throw unreachedError(0, entry.peer, new Unreached(why, cause.message), noun);
        }
        this.#obstacle = `; an entry for ${noun} 0 names ${entry.peer.host}, where it does not answer (${cause.message})`;
      }
    }
  }

  #askLeader(leader: Entry, question: Question): Promise<Reply | undefined> {
    const options = { patience: ASK_SECONDS, signal: AbortSignal.timeout(2000 * ASK_SECONDS) };
    return this.#plan.rpc
      .ask(leader.peer, question, options)
      .catch((cause) => (cause instanceof Unreached && cause.why === "refused" ? { over: true } : undefined));
  }

  async #progress(leader: Entry): Promise<Reply | undefined> {
    const reply = await this.#askLeader(leader, { type: "progress", instance: this.#plan.rpc.peer.instance });
    if (reply?.failure) this.#end(MusterError.from(reply.failure));
    return reply;
  }

  /** Returns if rank 0 has gone; the next one may take its place. */
  async #pollLeader(leader: Entry, signal: AbortSignal): Promise<void> {
    const interval = 1000 * Math.max(1, this.#plan.size / POLLS_PER_SECOND);
    do {
      await sleep(interval * (0.75 + Math.random() / 2), signal);
    } while (!(await this.#progress(leader))?.over);
  }

  async answer(question: Question): Promise<Reply> {
    const { rpc } = this.#plan;
    if (question.type === "table" && this.#failed.signal.aborted) {
      return { unreached: [toMusterError(this.#failed.signal.reason).toJSON()] };
    }
    if (question.type === "table" && !this.#stop.signal.aborted) {
      const unreached = await relayTable(this.#plan, question.table, question.onward);
      this.#result.resolve({ table: question.table, rank: question.rank });
      return { unreached };
    }
    if (question.type === "failure") {
      const told = await relayFailure(rpc, question.failure, question.peers);
      const error = MusterError.from(question.failure);
      // After the answer has gone out, since this process may end the moment that it has failed.
      setTimeout(() => {
        this.#end(error);
        this.onLateFailure(error);
      });
      return { told };
    }
    return { over: this.#stop.signal.aborted };
  }

  async waitReason(): Promise<WaitReason> {
    const missing = this.#leader && (await this.#progress(this.#leader))?.missing;
    if (this.#leader && missing?.length === 0) {
      const reply = await this.#askLeader(this.#leader, { type: "links", instance: this.#plan.rpc.peer.instance });
      if (reply?.waitReason) return reply.waitReason;
    }
    if (missing) return notJoined(this.#plan, missing);
    if (this.#stop.signal.aborted) return { ranks: [], text: `the workers to form through ${this.#store.describe()}` };
    if (this.#leader)
      return { ranks: [0], text: `${this.#plan.noun} 0 on ${this.#leader.peer.host}, which has stopped answering` };
    return notJoined(this.#plan, await this.#room.absentees(), this.#obstacle);
  }

  async fail(error: MusterError): Promise<void> {
    const { instance } = this.#plan.rpc.peer;
    const reply =
      this.#leader && (await this.#askLeader(this.#leader, { type: "give-up", instance, failure: error.toJSON() }));
    this.#end(reply?.failure ? MusterError.from(reply.failure) : error);
    await this.outcome.catch(() => undefined);
  }
}
