/** One world as this rank has it: its members, its communicator, the order of its collectives, and what has failed. */
import { nameRank, type PeerInfo, type WaitReason } from "../membership/protocol.ts";
import type { Loss, Membership, MembershipEvent, Origin, Scope } from "../membership/state.ts";
import * as C from "../native/bindings.ts";
import { type ClientCall, type CommPlan, NativeCommunicator } from "../native/communicator.ts";
import type { Fault } from "../native/records.ts";
import { type Arguments, NativeRequest } from "../native/request.ts";
import { MusterError } from "../util/errors.ts";
import type { PeerEndpoint } from "./endpoint.ts";
import type { Entrant } from "./layout.ts";
import type { Admission, Entrance, Lineage } from "./lineage.ts";
import { Queue, type Turn } from "./queue.ts";
import type { Survey, Surveyor } from "./survey.ts";

/** What a world, and a call in it, can ask of its control plane. control-plane.ts says what each of these does. */
export interface Plane extends Surveyor {
  readonly lineage: Lineage<Plane>;
  readonly admission: Admission | undefined;
  readonly generation: number | undefined;
  readonly predecessor: World | undefined;
  readonly root: World;
  readonly node: World;
  readonly leaders: World;
  readonly worlds: Map<number, World>;
  readonly endpoint: PeerEndpoint;
  readonly membership: Membership;
  readonly survey: Survey;
  readonly clients: { add(world: World): number };
  readonly own: { member?: number; peer?: PeerInfo };
  readonly formingSeconds: number;
  readonly isStarted: boolean;
  readonly hasTable: boolean;
  readonly isFormed: boolean;
  readonly failure: MusterError | undefined;
  form(): Promise<void>;
  waitReason(isUrgent?: boolean): Promise<WaitReason>;
  failForming(error: MusterError): Promise<MusterError>;
  requireMember(world: World): void;
  enter(): Entrant;
  openSplit(entrants: readonly Entrant[]): World;
  openSuccessor(world: World, entrance: Entrance): Plane;
  onLeft(world: World): void;
  dispatch(event: MembershipEvent): void;
  close(): Promise<void>;
}

/** A collective's place among those of all the rank's processes. */
export interface CollectiveTurn extends Turn {
  /** Known once the world has formed. */
  ticket?: number;
}

/** For a request that never pauses. Resolves to its fault, if it has one. */
export async function runRequest(world: World, given: Arguments): Promise<Fault | undefined> {
  const { native } = world;
  if (!native || world.hasLeft) return undefined;
  const request = NativeRequest.of(given);
  const started = native.start(request);
  const status = typeof started === "number" ? started : await started;
  const fault = status === C.FAULTED ? request.fault : undefined;
  request.release();
  return fault;
}

export class World {
  /** These four are known once it `isSeated`. */
  id = C.ROOT_COMM;
  rank = 0;
  members: readonly number[] = [];
  peers: readonly PeerInfo[] = [];
  native: NativeCommunicator | undefined;
  /** Whether this rank has made a call in it. */
  isUsed = false;
  /** Whether a collective, or a message that ended with a failure of all, has reported the failure on this rank. */
  hasMetFailure = false;
  /** Whether some rank has called `regroup` on it, and whether this one has. */
  isRevoked = false;
  hasCalledRegroup = false;
  /** The name of the world that came of that. */
  successor: string | undefined;
  /** The words for a fault that a driver has left in the page, once they have been asked for. */
  explaining: Promise<MusterError> | undefined;
  /** Called when a rank is lost or a failure is heard of. */
  readonly watchers = new Set<() => void>();
  /** They get the mail that carries the output of a map's tasks. */
  readonly outputListeners = new Set<(from: number, mail: object) => void>();
  /** A send or recv holds its turn only until the C library knows of it. */
  readonly messages = new Queue();
  readonly #collectives = new Queue();
  #withoutTickets: Set<CollectiveTurn> | undefined = new Set();
  #leaving: Promise<void> | undefined;
  #farewell: MusterError | undefined;

  constructor(
    /** That of a world from `regroup` is known once it `isSeated`. */
    public name: string,
    readonly plane: Plane,
  ) {}

  get size(): number {
    return this.members.length;
  }

  get isSeated(): boolean {
    return this.members.length > 0;
  }

  get isFormed(): boolean {
    return this.plane.isFormed && this.isSeated;
  }

  /** Whether `split` made it. */
  get isSplit(): boolean {
    return ![this.plane.root, this.plane.node, this.plane.leaders].includes(this);
  }

  /** Whether `split` or `regroup` made it, so that it can be freed. */
  get isMade(): boolean {
    return this.isSplit || this.plane.predecessor !== undefined;
  }

  get hasLeft(): boolean {
    return this.#farewell !== undefined;
  }

  /** The first cause that any rank has announced. Calls from before it may still succeed. */
  get failure(): MusterError | undefined {
    const isKnown = this.isSeated || this === this.plane.root;
    const failure = isKnown ? this.plane.membership.failureOf(this.id) : undefined;
    return failure ? MusterError.from(failure) : this.#farewell;
  }

  seat({ id, rank, members }: Pick<CommPlan, "id" | "rank" | "members">): void {
    const { peers } = this.plane.table;
    Object.assign(this, { id, rank, members, peers: members.map((member) => peers[member]) });
    this.plane.worlds.set(id, this);
    this.plane.dispatch({ type: "joined", world: id, members });
  }

  open(plan: CommPlan): void {
    this.native = new NativeCommunicator(this.plane.endpoint.native, plan);
    this.seat(plan);
    if (this.plane.isFormed) this.onFormed();
  }

  onFormed(): void {
    for (const turn of this.#withoutTickets ?? []) turn.ticket = this.native?.takeTicket();
    this.#withoutTickets = undefined;
  }

  onChanged(): void {
    const { failure } = this;
    if (failure && !this.hasLeft && !this.successor) this.plane.activity.noteFailure(this.name, failure.message);
    if (failure || this.members.some((_, rank) => this.lossOf(rank))) for (const watcher of this.watchers) watcher();
  }

  /** The agent's own collectives also wait for each other here, so that one can hold its files from start to end. */
  takeTurn(): CollectiveTurn {
    const { ready, release } = this.#collectives.takeTurn();
    let isReleased = false;
    const turn: CollectiveTurn = {
      ready,
      ticket: this.#withoutTickets || this.hasLeft ? undefined : this.native?.takeTicket(),
      release: () => {
        if (isReleased) return;
        isReleased = true;
        this.#withoutTickets?.delete(turn);
        const { ticket } = turn;
        if (ticket !== undefined) void runRequest(this, { operation: C.OP_TURN, flags: C.FLAG_HAS_TICKET, ticket });
        release();
      },
    };
    this.#withoutTickets?.add(turn);
    return turn;
  }

  nameOf(rank: number): string {
    return nameRank(rank, this.peers[rank], this.plane.noun);
  }

  lossOf(rank: number): Loss | undefined {
    return this.plane.membership.lossOf(this.id, this.members[rank] ?? -1);
  }

  /** To the agent of one rank. It keeps its order, but a broken link loses some. */
  mail(rank: number, mail: object): void {
    this.plane.endpoint.native.mail(this.members[rank] as number, this.id, JSON.stringify(mail));
  }

  /** The rank of a member, or -1. */
  rankOf(member: number): number {
    return this.members[member] === member ? member : this.members.indexOf(member);
  }

  clientActivity(): { doing?: ClientCall; last?: ClientCall } {
    return this.native?.activity() ?? {};
  }

  #announce(error: MusterError, scope: Scope, origin: Origin): void {
    if (this.hasLeft) return;
    // An earlier cause may be waiting to be heard.
    this.plane.endpoint.native.drain();
    this.plane.dispatch({ type: "found", world: this.id, cause: { failure: error.toJSON(), scope }, origin });
  }

  /** For what has gone wrong in a collective. Tells every rank, and returns the first cause, which may be another. */
  fail(error: MusterError, scope: Scope): MusterError {
    this.#announce(error, scope, "collective");
    return this.failure ?? error;
  }

  /** Ends the messages too, whatever has failed before. Returns the first cause of that. */
  failAll(error: MusterError, scope: Scope = "all", origin: Origin = "other"): MusterError {
    this.#announce(error, scope, origin);
    const first = this.plane.membership.messageFailureOf(this.id);
    return this.#farewell ?? (first ? MusterError.from(first) : error);
  }

  /** This rank's own reason to fail the world. */
  blameSelf(reason: string): MusterError {
    const { member, peer } = this.plane.own;
    const rank = this.isSeated ? this.rank : member;
    const who = rank === undefined ? `this ${this.plane.noun}` : nameRank(rank, peer, this.plane.noun);
    return new MusterError("peer_lost", `${who} ${reason}`, rank === undefined ? [] : [rank]);
  }

  /** It waits for no other rank. Calls that still wait end with an error. */
  leave(): Promise<void> {
    this.#leaving ??= this.#leave();
    return this.#leaving;
  }

  async #leave(): Promise<void> {
    const { plane } = this;
    const reason = this.blameSelf(plane.failure ? "has left" : `has left the world ${this.name}`);
    // Only the end of a control plane tells of leaving its root world, and its splits keep this one open.
    if (this === plane.root && !plane.failure && plane.worlds.size > 1) this.failAll(reason, "member");
    this.#farewell = this.failure ?? reason;
    for (const watcher of this.watchers) watcher();
    await this.native?.free();
    plane.worlds.delete(this.id);
    plane.activity.forget(this);
    plane.onLeft(this);
  }
}
