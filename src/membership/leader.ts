/** Rank 0's side of forming a world. */

import type { Store } from "../store/store.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { sleep, unlessAborted } from "../util/pacing.ts";
import { randomHex } from "../util/random.ts";
import { type BlockedLink, blockedLinks, stillLinking } from "./blocked-links.ts";
import {
  ANY_RANK,
  type Formation,
  type FormationPlan,
  formatEntry,
  leaderKey,
  type PeerInfo,
  PROTOCOL_VERSION,
  parseEntry,
  type Question,
  type Reply,
  type Report,
  readQuestion,
  reportOf,
  type Table,
  type WaitReason,
} from "./protocol.ts";
import { relayFailure, relayTable } from "./relay.ts";
import { notJoined } from "./wait-reason.ts";

const PROBE_SECONDS = 2;
const BEAT_MILLISECONDS = 2000;
/** After a failure, how long ranks that could not be told have to come and ask. Longer than their polling interval. */
const LINGER_MILLISECONDS = 2500;

export class Leader implements Formation {
  readonly outcome: Promise<{ table: Table; rank: number }>;
  readonly #plan: FormationPlan;
  readonly #peers = new Map<number, PeerInfo>();
  /** Ranks that leave their number to this one; they fill the gaps at the end. */
  readonly #unnumbered: PeerInfo[] = [];
  readonly #reported = new Set<string>();
  readonly #told = new Set<string>();
  readonly #gathered = Promise.withResolvers<void>();
  readonly #publishing = new AbortController();
  readonly #failed = new AbortController();
  #state: "gathering" | "closing" | "handing out" | "over" = "gathering";
  #failure: MusterError | undefined;
  #probing: Promise<BlockedLink[]> | undefined;

  constructor(plan: FormationPlan) {
    this.#plan = plan;
    this.#peers.set(0, plan.rpc.peer);
    this.outcome = this.#form();
  }

  async #form(): Promise<{ table: Table; rank: number }> {
    const { rpc, store, world, size, terms } = this.#plan;
    const secret = randomHex(32);
    rpc.useSecret(secret);
    const published = store && this.#publish(store, secret);
    if (!store) this.#checkGathered();
    const clear = async (): Promise<void> => {
      this.#publishing.abort();
      if (published) await published.then(() => store?.remove(leaderKey(world)));
      await store?.close(this.#failed.signal).catch((cause) => this.#reject(toMusterError(cause)));
    };

    await this.#gathered.promise;
    if (this.#failure) return this.#giveUp(this.#failure, clear);
    await clear();
    if (this.#failure) return this.#giveUp(this.#failure);
    this.#state = "handing out";
    const peers = Array.from(
      { length: size },
      (_, rank) => this.#peers.get(rank) ?? (this.#unnumbered.shift() as PeerInfo),
    );
    for (const [rank, peer] of peers.entries()) this.#peers.set(rank, peer);
    const table = { peers, terms };
    // A timeout need not wait for the end of a dial that a firewall drops.
    const handingOut = relayTable(this.#plan, table, [...peers.keys()].slice(1));
    const [unreached] = await unlessAborted(handingOut, this.#failed.signal).catch((cause) => {
      if (!this.#failure) throw cause;
      return [];
    });
    if (unreached) this.#reject(MusterError.from(unreached));
    if (this.#failure) return this.#giveUp(this.#failure);
    this.#state = "over";
    return { table, rank: 0 };
  }

  /**
   * Keeps the entry in the store, which may restart, or have it written over by another rank 0. It changes now and then,
   * so that a rank that cannot get through can tell a firewall from a dead run's entry.
   */
  async #publish(store: Store, secret: string): Promise<void> {
    const { signal } = this.#publishing;
    const key = leaderKey(this.#plan.world);
    try {
      for (let beat = 0; ; beat++) {
        const entry = formatEntry(this.#plan.rpc.peer, secret, beat);
        await store.put(key, entry, signal);
        // A world of one needs a store only to tell its host that it has formed.
        if (this.#plan.size === 1) return this.#checkGathered();
        const untilBeat = store.isSlow ? signal : AbortSignal.any([signal, AbortSignal.timeout(BEAT_MILLISECONDS)]);
        const changed = await store.watch(key, entry, untilBeat).catch((cause) => {
          if (signal.aborted || !untilBeat.aborted) throw cause;
          return undefined;
        });
        const rival = parseEntry(changed);
        if (rival && rival.secret !== secret) await this.#challenge(rival.peer, rival.secret, signal);
      }
    } catch (cause) {
      if (!signal.aborted) this.#reject(toMusterError(cause));
    }
  }

  async #challenge(rival: PeerInfo, secret: string, signal: AbortSignal): Promise<void> {
    const { rpc } = this.#plan;
    const report = { ...reportOf(this.#plan), rank: 0 };
    const reply = await rpc.ask(rival, report, { secret, signal, patience: PROBE_SECONDS }).catch(() => undefined);
    if (reply?.failure) throw MusterError.from(reply.failure);
    // Two jobs with different tokens would otherwise write over each other as fast as they can.
    await sleep(100, signal);
  }

  #checkGathered(): void {
    if (this.#peers.size + this.#unnumbered.length < this.#plan.size) return;
    this.#state = "closing";
    this.#gathered.resolve();
  }

  #reject(error: MusterError): void {
    this.#failure ??= error;
    this.#failed.abort();
    // The next generation's rank 0 may be starting already, and is no rival.
    if (this.#failure.kind !== "mismatch") this.#publishing.abort();
    this.#gathered.resolve();
  }

  async #giveUp(failure: MusterError, clear?: () => Promise<void>): Promise<never> {
    const others = [...this.#peers.values(), ...this.#unnumbered].slice(1);
    const reachable = failure.kind === "mismatch" ? others : others.filter((peer) => !this.#isBlamed(peer, failure));
    for (const instance of await relayFailure(this.#plan.rpc, failure.toJSON(), reachable)) this.#told.add(instance);
    // Ranks that start together should all hear of a mismatch, also those that were a moment later.
    const expected = failure.kind === "mismatch" ? this.#plan.size - 1 : 0;
    const untold = failure.kind === "peer_lost" ? reachable : others;
    const deadline = performance.now() + LINGER_MILLISECONDS;
    while (this.#told.size < expected || untold.some((peer) => !this.#told.has(peer.instance))) {
      if (performance.now() > deadline) break;
      await Bun.sleep(10);
    }
    this.#state = "over";
    await clear?.();
    throw failure;
  }

  #isBlamed(peer: PeerInfo, failure: MusterError): boolean {
    return this.#state === "handing out" && failure.ranks.some((rank) => this.#peers.get(rank) === peer);
  }

  #disagreement({ version, rank, size, peer }: Report): MusterError | undefined {
    const { noun } = this.#plan;
    const sides = (ours: string, theirs: string): MusterError => {
      const other = rank === ANY_RANK ? "a process" : `${noun} ${rank}`;
      const message = `${noun} 0 on ${this.#plan.rpc.peer.host} ${ours}, but ${other} on ${peer.host} ${theirs}`;
      return new MusterError("mismatch", message, rank > 0 ? [0, rank] : [0]);
    };
    if (version !== PROTOCOL_VERSION) {
      return sides(`speaks muster's protocol version ${PROTOCOL_VERSION}`, `speaks version ${version}`);
    }
    if (size !== this.#plan.size) return sides(`has a world size of ${this.#plan.size}`, `has a size of ${size}`);
    return undefined;
  }

  async #isAlive(peer: PeerInfo): Promise<boolean> {
    const options = { patience: PROBE_SECONDS, signal: AbortSignal.timeout(2000 * PROBE_SECONDS) };
    const reply = await this.#plan.rpc.ask(peer, { type: "ping" }, options).catch(() => undefined);
    return reply !== undefined && !reply.over;
  }

  /** A claim to a rank replaces an earlier one only if that one's process is gone. */
  async #admit(report: Report): Promise<void> {
    const { rank, peer } = report;
    const disagreement = this.#disagreement(report);
    if (disagreement) return this.#reject(disagreement);
    for (let earlier = this.#peers.get(rank); earlier; earlier = this.#peers.get(rank)) {
      if (rank === 0 || (await this.#isAlive(earlier))) {
        const where =
          earlier.host === peer.host ? `both on ${peer.host}` : `one on ${earlier.host} and one on ${peer.host}`;
        return this.#reject(
          new MusterError("mismatch", `two processes claim ${this.#plan.noun} ${rank}: ${where}`, [rank]),
        );
      }
      if (this.#state !== "gathering") return;
      if (this.#peers.get(rank) === earlier) this.#peers.delete(rank);
    }
    if (rank === ANY_RANK) this.#unnumbered.push(peer);
    else this.#peers.set(rank, peer);
    this.#reported.add(peer.instance);
    this.#checkGathered();
  }

  #missing(): number[] {
    const gaps = Array.from({ length: this.#plan.size }, (_, rank) => rank).filter((rank) => !this.#peers.has(rank));
    return gaps.slice(this.#unnumbered.length);
  }

  async answer(asked: Question): Promise<Reply> {
    const question = readQuestion(asked);
    if (question.type === "ended" && question.size === this.#plan.size && this.#state === "gathering") {
      this.#reject(MusterError.from(question.failure));
    }
    if (this.#state === "over" || !("peer" in question || "instance" in question)) return { over: true };
    const instance = question.type === "report" ? question.peer.instance : question.instance;
    if (question.type === "give-up") this.#reject(MusterError.from(question.failure));
    if (question.type === "report" && this.#state === "gathering" && !this.#failure && !this.#reported.has(instance)) {
      await this.#admit(question);
    }
    // A newcomer may belong to the next generation, and only a mismatch is likely to be about it.
    if (this.#failure && (this.#failure.kind === "mismatch" || this.#reported.has(instance))) {
      if (question.type !== "report" || question.rank !== 0) this.#told.add(instance);
      return { failure: this.#failure.toJSON() };
    }
    if (!this.#reported.has(instance)) return { over: true };
    if (question.type === "links") return { waitReason: await this.waitReason() };
    return question.type === "progress" ? { missing: this.#missing() } : {};
  }

  async #linking(): Promise<WaitReason> {
    const peers = Array.from({ length: this.#plan.size }, (_, rank) => this.#peers.get(rank) as PeerInfo);
    this.#probing ??= blockedLinks(this.#plan.rpc, peers, 0).finally(() => {
      this.#probing = undefined;
    });
    return stillLinking(this.#plan.noun, await this.#probing, peers);
  }

  async waitReason(): Promise<WaitReason> {
    if (this.#state === "handing out") return this.#linking();
    if (this.#state !== "closing") return notJoined(this.#plan, this.#missing());
    return { ranks: [], text: `the workers or another world to form through ${this.#plan.store?.describe()}` };
  }

  async fail(error: MusterError): Promise<void> {
    this.#reject(error);
    await this.outcome.catch(() => undefined);
  }
}
