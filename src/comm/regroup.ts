/**
 * Runs src/membership/regroup.ts for one world, over its control links. The successor shares nothing with that world:
 * it has a control plane of its own, for which each member starts to listen as it calls.
 */
import type { PeerInfo, WaitReason } from "../membership/protocol.ts";
import { type Entry, NEWCOMER, Regroup, type RegroupEvent, type RegroupMessage } from "../membership/regroup.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { unlessAborted } from "../util/pacing.ts";
import { countOf, nameRanks } from "../util/wording.ts";
import { awaitFormed } from "./calls.ts";
import { CallDeadline, type Caller } from "./deadline.ts";
import { procedure } from "./describe.ts";
import { interruption, lossError, REVOCATION } from "./faults.ts";
import { type Admission, originOf, successorSecret } from "./lineage.ts";
import { AwaitedReplacements } from "./replacement.ts";
import type { Plane, World } from "./world.ts";

const REGROUP = procedure("regroup");
const RESEND_MILLISECONDS = 1000;
/** Too few may still hear, from a launcher or a rank on the same host, that the rest have ended. */
const STUCK_MILLISECONDS = 2000;
/** Up to this size, a member that has lost touch with one looks for all others at once, and not one after another. */
const LARGEST_WATCHED_WORLD = 256;

/** Where a survivor listens for the successor. A replacement says all of itself. */
type Seat = Pick<PeerInfo, "instance" | "port" | "sharesMemory"> & Partial<PeerInfo>;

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
    const admit = (survivors: Entry<Seat>[]): Entry<Seat>[] | undefined => {
      const newcomers = replacements?.find(survivors.map(([rank]) => rank));
      const originIn = ([rank, seat]: Entry<Seat>): number => seat.origin ?? this.#originOf(rank);
      const entries = newcomers && [...survivors, ...newcomers.map((peer): Entry<Seat> => [NEWCOMER, peer])];
      return entries?.sort((a, b) => originIn(a) - originIn(b));
    };
    this.#replacements = replacements;
    this.#machine = new Regroup(world.rank, world.size, replacements ? { admit } : {});
    this.#admission.promise.catch(() => {});
    world.watchers.add(this.#onChanged);
    world.isRevoked = true;
  }

  #originOf(rank: number): number {
    return originOf(this.world.plane.table, this.world.members[rank] as number);
  }

  readonly #onChanged = (): void => {
    const { world } = this;
    if (world.hasLeft) this.#refuse(world.failure as MusterError);
    for (let rank = 0; rank < world.size; rank++) {
      const [hasEnded, known] = [world.lossOf(rank)?.hasEnded, this.#machine.losses.get(rank)];
      if (hasEnded !== undefined && !known && known !== hasEnded) this.#apply({ type: "lost", rank, hasEnded });
    }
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
    if (this.#machine.isLeftOut) this.#refuse(this.#leftOutError());
    else if (this.#machine.isStuck) this.#stuck ??= setTimeout(this.#giveUpStuck, STUCK_MILLISECONDS);
  }

  #exclude(rank: number): void {
    const { world } = this;
    const { native } = world.plane.endpoint;
    // One that has only freed this world still has others.
    if (world.lossOf(rank)?.kind !== "freed") native.exclude(world.members[rank] as number);
    if (world.size <= LARGEST_WATCHED_WORLD) for (const member of world.members) native.watch(member);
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
    const peers = entries.map(([rank, seat]) =>
      rank === NEWCOMER ? seat : { ...world.peers[rank], origin: this.#originOf(rank), ...seat },
    ) as PeerInfo[];
    const survivors = new Set(entries.map(([rank]) => rank));
    this.#stop();
    this.#admission.resolve({
      table: { peers, terms: table.terms },
      rank: entries.findIndex(([rank]) => rank === world.rank),
      lost: [...world.members.keys()].filter((rank) => !survivors.has(rank)),
      generation: world === root && generation !== undefined ? generation + 1 : undefined,
    });
  }

  #refuse(error: MusterError): void {
    this.#refusal ??= error;
    this.#stop();
    for (const end of this.#callers) end(error);
    void this.#next?.close();
  }

  #leftOutError(): MusterError {
    const { world } = this;
    const why = world.lossOf(world.rank) ? `: ${lossError(world, world.rank).message}` : "";
    return world.blameSelf(`is left out of the world ${world.name}, whose other ranks have taken it for lost${why}`);
  }

  readonly #giveUpStuck = (): void => {
    const { world } = this;
    const { isStuck, living, losses } = this.#machine;
    this.#stuck = undefined;
    if (!isStuck) return;
    const silent = [...losses.keys()].filter((rank) => !losses.get(rank)).sort((a, b) => a - b);
    const { noun } = world.plane;
    const sides = `${nameRanks(living, noun)} cannot go on without ${nameRanks(silent, noun)}`;
    const why = `which may be going on elsewhere: ${lossError(world, silent[0] as number).message}`;
    const error = new MusterError("peer_lost", `regroup has no majority: ${sides}, ${why}`, silent);
    for (const end of this.#callers) end(error);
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
    this.#revoke();
    this.#onChanged();
    const { instance, port, sharesMemory } = next.endpoint.peer;
    this.#apply({ type: "call", seat: { instance, port, sharesMemory } });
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
  const end = plane.activity.begin(world.name, REGROUP);
  const deadline = new CallDeadline(caller, {
    describe: () => "regroup",
    isForming: () => false,
    formingSeconds: plane.formingSeconds,
    waitReason: (isUrgent) => regrouping.waitReason(isUrgent),
    giveUp: async (timeout) => timeout ?? interruption(world, REGROUP),
  });
  try {
    const next = await deadline.wait(regrouping.call());
    if (next.size >= minSize) return next;
    const { lost } = next.plane.admission as Admission;
    const without = lost.length > 0 ? `without ${nameRanks(lost, plane.noun)}, ` : "";
    const message = `${without}regroup has ${countOf(next.size, plane.noun)}, but needs at least ${minSize}`;
    throw new MusterError("peer_lost", message, lost);
  } finally {
    deadline.end();
    end();
  }
}
