/**
 * Runs src/membership/regroup.ts for one world, over its control links. The successor shares nothing with that world:
 * it has a control plane of its own, for which each member starts to listen as it calls.
 */
import type { PeerInfo, WaitReason } from "../membership/protocol.ts";
import { type Entry, NEWCOMER, Regroup, type RegroupEvent, type RegroupMessage } from "../membership/regroup.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { unlessAborted } from "../util/pacing.ts";
import { countOf, nameRanks } from "../util/wording.ts";
import {
  exclude,
  leftOutError,
  newLosses,
  noMajorityError,
  RESEND_MILLISECONDS,
  STUCK_MILLISECONDS,
  watch,
} from "./agreement.ts";
import { awaitFormed, betweenAgents } from "./calls.ts";
import type { Caller } from "./deadline.ts";
import { lossError, REVOCATION } from "./faults.ts";
import { type Admission, originOf, startKeyOf, successorSecret } from "./lineage.ts";
import { AwaitedReplacements } from "./replacement.ts";
import { existingSharedState, type LogPosition, sharedStateOf } from "./shared-state.ts";
import type { Plane, World } from "./world.ts";

/** Up to this size, a member that has lost touch with one looks for all others at once, and not one after another. */
const LARGEST_WATCHED_WORLD = 256;

interface Seat {
  /** Where a survivor listens for the successor. A replacement says all of itself. */
  peer: Pick<PeerInfo, "instance" | "port" | "sharesMemory"> & Partial<PeerInfo>;
  log?: LogPosition;
}

function furthestOf(entries: readonly Entry<Seat>[]): LogPosition | undefined {
  const weigh = (log: LogPosition | undefined): number => (log ? 2 * log.index + (log.last ? 1 : 0) : -1);
  return entries.reduce<LogPosition | undefined>(
    (best, [, { log }]) => (weigh(log) > weigh(best) ? log : best),
    undefined,
  );
}

export interface RegroupQuestion {
  type: "regroup";
  world: number;
}

export class Regrouping {
  readonly #machine: Regroup<Seat>;
  readonly #replacements: AwaitedReplacements | undefined;
  readonly #admission = Promise.withResolvers<Admission>();
  /** The calls that wait, each of which can be ended. */
  readonly #callers = new Set<(error: MusterError) => void>();
  #next: Plane | undefined;
  #resending: Timer | undefined;
  #stuck: Timer | undefined;
  /** Why this rank has no place in a successor. */
  #refusal: MusterError | undefined;

  constructor(readonly world: World) {
    const replacements = AwaitedReplacements.of(world, () => this.#apply({ type: "tick" }));
    this.#replacements = replacements;
    this.#machine = new Regroup(world.rank, world.size, { admit: (survivors) => this.#admit(survivors) });
    this.#admission.promise.catch(() => {});
    world.watchers.add(this.#onChanged);
    world.isRevoked = true;
  }

  #originOf(rank: number): number {
    return originOf(this.world.plane.table, this.world.members[rank] as number);
  }

  #admit(survivors: Entry<Seat>[]): Entry<Seat>[] | undefined {
    // A batch may be large, so only one copy goes into the proposal.
    const furthest = furthestOf(survivors);
    const entries = survivors.map(
      ([rank, { peer, log }]): Entry<Seat> => [rank, log === furthest ? { peer, log } : { peer }],
    );
    if (!this.#replacements) return entries;
    const newcomers = this.#replacements.find(survivors.map(([rank]) => rank));
    const originIn = ([rank, { peer }]: Entry<Seat>): number => peer.origin ?? this.#originOf(rank);
    const all = newcomers && [...entries, ...newcomers.map((peer): Entry<Seat> => [NEWCOMER, { peer }])];
    return all?.sort((a, b) => originIn(a) - originIn(b));
  }

  readonly #onChanged = (): void => {
    const { world } = this;
    if (world.hasLeft) this.#refuse(world.failure as MusterError);
    else for (const loss of newLosses(world, this.#machine)) this.#apply(loss);
  };

  receive(from: number, message: RegroupMessage<Seat>): void {
    this.#onChanged();
    this.#apply({ type: "message", from, message });
  }

  #apply(event: RegroupEvent<Seat>): void {
    const { world } = this;
    if (this.#refusal) return;
    for (const action of this.#machine.apply(event)) {
      if (action.type === "send") world.mail(action.to, { regroup: action.message });
      else if (action.type === "exclude") this.#exclude(action.rank);
      else if (!this.#machine.isLeftOut) this.#decide(action.entries);
    }
    if (this.#machine.isLeftOut) this.#refuse(leftOutError(world));
    else if (this.#machine.isStuck) this.#stuck ??= setTimeout(this.#giveUpStuck, STUCK_MILLISECONDS);
  }

  #exclude(rank: number): void {
    exclude(this.world, rank);
    if (this.world.size <= LARGEST_WATCHED_WORLD) watch(this.world, this.#machine.living);
  }

  #stop(): void {
    clearInterval(this.#resending);
    clearTimeout(this.#stuck);
    this.#replacements?.stop();
    this.world.watchers.delete(this.#onChanged);
  }

  #decide(entries: Entry<Seat>[]): void {
    const { world } = this;
    const { table, generation, root } = world.plane;
    const peers = entries.map(([rank, { peer }]) =>
      rank === NEWCOMER ? peer : { ...world.peers[rank], origin: this.#originOf(rank), ...peer },
    ) as PeerInfo[];
    const [oldRanks, furthest] = [entries.map(([rank]) => rank), furthestOf(entries)];
    const [survivors, rank] = [new Set(oldRanks), oldRanks.indexOf(world.rank)];
    const lost = [...world.members.keys()].filter((old) => !survivors.has(old));
    const former = lost.flatMap((old) =>
      world.peers[old]?.start ? startKeyOf(table, world.members[old] as number) : [],
    );
    this.#stop();
    if (furthest)
      sharedStateOf(world).handOn((this.#next as Plane).root, rank, oldRanks, furthest, this.#machine.losses);
    this.#admission.resolve({
      table: { peers, terms: table.terms, former: [...(table.former ?? []), ...former] },
      rank,
      lost,
      generation: world === root && generation !== undefined ? generation + 1 : undefined,
    });
  }

  #refuse(error: MusterError): void {
    this.#refusal ??= error;
    this.#stop();
    for (const end of this.#callers) end(error);
    void this.#next?.close();
  }

  readonly #giveUpStuck = (): void => {
    this.#stuck = undefined;
    if (!this.#machine.isStuck) return;
    for (const end of this.#callers) end(noMajorityError(this.world, "regroup", this.#machine));
  };

  /** So that the others come too. */
  #revoke(): void {
    const { world } = this;
    const lost = [...world.members.keys()].find((rank) => world.lossOf(rank));
    const cause = world.failure ?? (lost === undefined ? undefined : world.fail(lossError(world, lost), "collectives"));
    const { message, ranks } = world.blameSelf(cause ? `has called regroup: ${cause.message}` : "has called regroup");
    world.failAll(new MusterError("peer_lost", message, cause?.ranks ?? ranks, REVOCATION));
  }

  #enter(): Plane {
    const { world } = this;
    const { endpoint } = world.plane;
    const next = world.plane.openSuccessor(world, {
      site: { ...endpoint.site, size: this.#replacements?.mostRanks ?? world.size },
      enter: (_, signal) => unlessAborted(this.#admission.promise, signal),
      waitReason: () => ({ ranks: [], text: "regroup" }),
    });
    next.endpoint.useSecret(successorSecret(endpoint, world.id));
    next.form().catch(() => {});
    this.#next = next;
    this.#resending = setInterval(() => this.#apply({ type: "tick" }), RESEND_MILLISECONDS);
    world.hasCalledRegroup = true;
    const log = existingSharedState(world)?.stop();
    // This also takes in the losses that the log has just announced, so those ranks are left out here too.
    this.#revoke();
    this.#onChanged();
    const { instance, port, sharesMemory } = next.endpoint.peer;
    this.#apply({ type: "call", seat: { peer: { instance, port, sharesMemory }, log } });
    return next;
  }

  /** A call cannot be taken back. One that comes after it, or after a timeout, gets the same world. */
  async call(): Promise<World> {
    if (this.#refusal) throw this.#refusal;
    const { promise, reject } = Promise.withResolvers<never>();
    this.#callers.add(reject);
    try {
      const next = this.#next ?? this.#enter();
      await Promise.race([promise, next.form()]);
      if (next.root.hasLeft) throw next.root.failure;
      return next.root;
    } finally {
      this.#callers.delete(reject);
    }
  }

  /** What the coordinator waits for. */
  async ownWaitReason(isUrgent: boolean): Promise<WaitReason> {
    const { missing, coordinator } = this.#machine;
    if (coordinator === this.world.rank && missing.length > 0)
      return this.world.plane.survey.describeRanks(this.world, missing, isUrgent);
    return this.#replacements?.waitReason() ?? { ranks: [], text: "the survivors to agree" };
  }

  async waitReason(isUrgent: boolean): Promise<WaitReason> {
    const { world } = this;
    const { coordinator } = this.#machine;
    if (this.#next?.hasTable) return this.#next.waitReason(isUrgent);
    if (coordinator === world.rank) return this.ownWaitReason(isUrgent);
    const { survey, endpoint } = world.plane;
    const own = survey.describeRanks(world, [coordinator], isUrgent);
    const question: RegroupQuestion = { type: "regroup", world: world.id };
    const options = { patience: isUrgent ? 0.45 : 1, signal: AbortSignal.timeout(isUrgent ? 700 : 6000) };
    return endpoint.ask<WaitReason>(world.peers[coordinator] as PeerInfo, question, options).catch(() => own);
  }
}

const regroupings = new WeakMap<World, Regrouping>();

export function regroupingOf(world: World): Regrouping {
  const regrouping = regroupings.get(world) ?? new Regrouping(world);
  regroupings.set(world, regrouping);
  return regrouping;
}

/** Resolves to the world of this one's living members. That may have failed already, and can be regrouped in turn. */
export async function regroup(world: World, { minSize = 1 }: { minSize?: number }, caller: Caller): Promise<World> {
  const { plane } = world;
  await awaitFormed(world, "regroup", caller).catch((cause) => {
    // It takes only the table to know the members.
    if (!world.isSeated || world.hasLeft || !(plane.isFormed || toMusterError(cause).kind === "peer_lost")) throw cause;
  });
  const regrouping = regroupingOf(world);
  const waitReason = (isUrgent: boolean): Promise<WaitReason> => regrouping.waitReason(isUrgent);
  const next = await betweenAgents(world, "regroup", caller, waitReason, (deadline) =>
    deadline.wait(regrouping.call()),
  );
  if (next.size >= minSize) return next;
  const { lost } = next.plane.admission as Admission;
  const without = lost.length > 0 ? `without ${nameRanks(lost, plane.noun)}, ` : "";
  const message = `${without}regroup has ${countOf(next.size, plane.noun)}, but needs at least ${minSize}`;
  throw new MusterError("peer_lost", message, lost);
}
