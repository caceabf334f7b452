/** A rank's part in one root world: it forms that world, and carries the news and questions of all worlds in it. */
import { Leader } from "../membership/leader.ts";
import { Member } from "../membership/member.ts";
import type { Formation, FormationPlan, PeerInfo, Question, Table, WaitReason } from "../membership/protocol.ts";
import { StandIn } from "../membership/stand-in.ts";
import { type Loss, Membership, type MembershipEvent, type Scope } from "../membership/state.ts";
import * as C from "../native/bindings.ts";
import type { ControlEvent } from "../native/control.ts";
import { type Failure, MusterError, toMusterError, usageError } from "../util/errors.ts";
import type { Noun } from "../util/wording.ts";
import type { Activity } from "./activity.ts";
import { type AddressQuestion, probeAddresses } from "./address.ts";
import { Clients } from "./clients.ts";
import { procedure } from "./describe.ts";
import { PeerEndpoint, type Site } from "./endpoint.ts";
import { explain, lossError } from "./faults.ts";
import { forgetWorlds, noteWorld } from "./known-worlds.ts";
import { askLauncher } from "./launcher-news.ts";
import { type Entrant, Layout } from "./layout.ts";
import { type Admission, type Entrance, Lineage, type Supervision } from "./lineage.ts";
import { deliverMail } from "./mail.ts";
import { type RegroupQuestion, regroupingOf } from "./regroup.ts";
import { answerReplacement, type ReplaceQuestion } from "./replacement.ts";
import { existingSharedState, Replica } from "./shared-state.ts";
import { Survey, type SurveyQuestion } from "./survey.ts";
import { type Plane, runRequest, World } from "./world.ts";

export interface WorldPlan extends Omit<FormationPlan, "world" | "noun" | "terms" | "rpc">, Site {
  /** Given where this process only stands in for a rank that has ended. */
  ending?: MusterError;
}

export interface PlaneOptions {
  /** The root world's. */
  name: string;
  noun: Noun;
  activity: Activity;
  /** How long a call without a timeout waits for it to form. */
  formingSeconds: number;
  /** Called on first use. It may wait for `first` to form. */
  prepare?(): Promise<WorldPlan>;
  /** It is tried before any rendezvous. */
  entrance?: Entrance;
  /** The world that `regroup` makes this one of. */
  predecessor?: World;
  supervision?: Supervision;
  first?: Plane;
  /** Whether it has the worlds `node` and `leaders`. */
  splitsByHost?: boolean;
}

const SCOPES: Record<Scope, number> = { collectives: C.FAILS_COLLECTIVES, member: C.FAILS_MEMBER, all: C.FAILS_ALL };
const LOSS_KINDS: Record<number, Loss["kind"]> = {
  [C.LOSS_REFUSED]: "refused",
  [C.LOSS_FREED]: "freed",
  [C.LOSS_SILENT]: "silent",
  [C.LOSS_UNREACHABLE]: "unreachable",
};
/** The serials that every member gives to these worlds. Splits take the later ones. */
const SERIALS = { root: 0, node: 1, leaders: 2, split: 3 } as const;

function readCause(text: string): Failure {
  return text ? JSON.parse(text) : { kind: "system", message: "a rank has run out of memory", ranks: [] };
}

function entrantsOf(members: readonly number[], serial: number): Entrant[] {
  return members.map((member) => ({ member, serial }));
}

function startFormation(plan: FormationPlan, ending: MusterError | undefined): Formation {
  const { store, rank } = plan;
  if (store && ending) return new StandIn({ ...plan, store }, ending);
  return rank === 0 || !store ? new Leader(plan) : new Member({ ...plan, store });
}

export class ControlPlane implements Plane {
  readonly lineage: Lineage<Plane>;
  readonly predecessor: World | undefined;
  /** Given once the members of another world have agreed on this one. */
  admission: Admission | undefined;
  readonly root: World;
  readonly node: World;
  readonly leaders: World;
  /** Those that are open, by their ids. */
  readonly worlds = new Map<number, World>();
  readonly membership = new Membership();
  readonly clients: Clients = new Clients(this);
  readonly survey: Survey = new Survey(this);
  readonly activity: Activity;
  readonly noun: Noun;
  readonly formingSeconds: number;
  /** True once every rank has its links. */
  isFormed = false;
  /** Why it could not form, or has been left. */
  failure: MusterError | undefined;
  readonly #options: PlaneOptions;
  readonly #linked = Promise.withResolvers<boolean>();
  readonly #closing = new AbortController();
  #isEntering = false;
  #forming: Promise<void> | undefined;
  #endpoint: PeerEndpoint | undefined;
  #formation: Formation | undefined;
  #layout: Layout | undefined;
  #serial: number = SERIALS.split;

  constructor(options: PlaneOptions) {
    this.#options = options;
    this.activity = options.activity;
    this.noun = options.noun;
    this.formingSeconds = options.formingSeconds;
    this.predecessor = options.predecessor;
    this.lineage = options.predecessor?.plane.lineage ?? new Lineage(options.name, options.supervision);
    this.lineage.planes.add(this);
    this.root = new World(options.name, this);
    this.node = new World("node", this);
    this.leaders = new World("leaders", this);
    this.#linked.promise.catch(() => {});
  }

  get isStarted(): boolean {
    return this.#forming !== undefined;
  }

  /** True once the table of addresses has arrived; links may still be opening. */
  get hasTable(): boolean {
    return this.#layout !== undefined;
  }

  get generation(): number | undefined {
    return this.admission ? this.admission.generation : 0;
  }

  /** These two need the table. */
  get table(): Table {
    return (this.#layout as Layout).table;
  }

  get endpoint(): PeerEndpoint {
    return this.#endpoint as PeerEndpoint;
  }

  /** This rank's number in the root world, and its host, as far as they are known. */
  get own(): { member?: number; peer?: PeerInfo } {
    return { member: this.#endpoint && this.membership.member, peer: this.#endpoint?.peer };
  }

  /** Starts forming, if nothing has yet. It goes on whether or not any call waits for it. */
  form(): Promise<void> {
    this.#forming ??= this.#form().catch((cause) => {
      const error = toMusterError(cause);
      // That this rank is no member is its own affair, and no failure of the world.
      if (error.kind === "usage" && !this.#endpoint) this.#forming = undefined;
      else this.failure ??= error;
      // Ranks that have the table would find this one alive, and wait for it. Their links now tell them why not to.
      if (this.#endpoint) this.root.failAll(this.failure as MusterError);
      throw this.failure ?? error;
    });
    return this.#forming;
  }

  #listen(site: Site, earlier?: PeerEndpoint): PeerEndpoint {
    if (this.failure) throw this.failure;
    const listener = { answer: this.#answer.bind(this), onEvent: this.#onEvent.bind(this) };
    this.#endpoint ??= new PeerEndpoint(site, listener, earlier);
    return this.#endpoint;
  }

  async #enter(entrance: Entrance): Promise<Layout | undefined> {
    this.#isEntering = true;
    try {
      this.admission = await entrance.enter(this.#listen(entrance.site), this.#closing.signal);
    } finally {
      this.#isEntering = false;
    }
    if (!this.admission) return undefined;
    const { table, rank, state } = this.admission;
    if (state) new Replica(this.root, { rank, size: table.peers.length }, state);
    this.membership.member = rank;
    if (this.predecessor) this.#succeed(this.predecessor, table);
    return new Layout(table, rank);
  }

  #succeed(predecessor: World, { peers }: Table): void {
    this.root.name = this.lineage.nameFor(peers[0] as PeerInfo, 0, SERIALS.root);
    predecessor.successor = this.root.name;
    this.activity.forgetFailure(predecessor.name);
    // Programs seldom free a world that has failed, and each holds a port. The last stays, for the messages in it.
    const older = predecessor.plane.predecessor;
    if (!predecessor.isSplit && older?.isMade && !older.isSplit) void older.leave();
  }

  async #meet(prepare: () => Promise<WorldPlan>): Promise<Layout> {
    const { settings, oneHost, start, store, ending, ...seat } = await prepare();
    try {
      forgetWorlds(this.lineage.supervision);
      this.#listen({ size: seat.size, settings, oneHost, start });
    } catch (cause) {
      await store?.close(AbortSignal.abort());
      throw cause;
    }
    const terms = { algorithm: settings.algorithm, liveness: settings.liveness };
    const plan = { ...seat, world: this.root.name, noun: this.noun, terms, rpc: this.endpoint };
    const formation = startFormation({ ...plan, store }, ending);
    if (formation instanceof Member) formation.onLateFailure = (error) => this.hasTable && this.root.failAll(error);
    this.#formation = formation;
    this.membership.member = seat.rank;
    const { table, rank } = await formation.outcome;
    this.membership.member = rank;
    return new Layout(table, rank);
  }

  async #form(): Promise<void> {
    const { entrance, prepare } = this.#options;
    const layout =
      (entrance && (await this.#enter(entrance))) ?? (await this.#meet(prepare as () => Promise<WorldPlan>));
    const { endpoint, root } = this;
    const { peers, terms } = layout.table;
    this.#layout = layout;
    if (this.failure) throw this.failure;
    root.seat({ id: C.ROOT_COMM, rank: layout.member, members: [...peers.keys()] });
    endpoint.native.start(
      layout.member,
      peers.map((peer) => endpoint.routeTo(peer)),
      peers.map((peer) => endpoint.sharesStackWith(peer)),
      layout.segmentOwner,
      terms.liveness,
    );
    if (this.generation !== undefined) this.lineage.advanceTo(this);
    noteWorld(this);
    await this.#link(layout).catch((cause) => {
      if (!this.admission || this.failure) throw cause;
      // The members have agreed on this world, so all must have it, even if only to regroup it.
      if (!root.native) root.open(layout.plan(entrantsOf([...peers.keys()], SERIALS.root), false));
      root.failAll(toMusterError(cause));
      root.hasMetFailure = false;
    });
    this.isFormed = true;
    for (const world of this.worlds.values()) world.onFormed();
    if (this.admission) existingSharedState(this.root)?.start();
  }

  async #link(layout: Layout): Promise<void> {
    const { root } = this;
    this.endpoint.native.drain();
    const hasSegment = await this.#linked.promise;
    if (this.failure ?? root.failure) throw this.failure ?? root.failure;
    if (!hasSegment) throw root.fail(lossError(root, layout.segmentOwner), "collectives");

    root.open(layout.plan(entrantsOf(root.members, SERIALS.root)));
    if (this.#options.splitsByHost && !this.admission) {
      const { node, leaders } = layout.hostWorlds();
      this.node.open(layout.plan(entrantsOf(node, SERIALS.node)));
      if (node[0] === layout.member) this.leaders.open(layout.plan(entrantsOf(leaders, SERIALS.leaders)));
    }
    // Once this is through, every rank has these worlds, and needs no other for its table, memory or first links.
    const join = { ...procedure("join"), operation: C.OP_BARRIER, traits: C.TRAIT_TITLED | C.TRAIT_UNCOUNTED };
    const fault = await runRequest(root, join);
    if (fault) throw await explain(root, fault);
  }

  /** Throws for a rank that does not belong to the world. */
  requireMember(world: World): void {
    if (world.isSeated) return;
    if (this.admission)
      throw usageError(`a replacement does not belong to the world ${world.name}; split makes another`);
    if (world !== this.leaders) return;
    throw usageError(`rank ${this.root.rank} is not the first on its host, so it does not belong to the world leaders`);
  }

  /** This rank as an entrant of a new world. */
  enter(): Entrant {
    if (this.#serial === 2 ** C.COMM_SERIAL_BITS) {
      throw new MusterError("system", `a rank can take part in ${this.#serial} splits; leave and join again`);
    }
    return { member: this.membership.member, serial: this.#serial++ };
  }

  openSplit(entrants: readonly Entrant[]): World {
    if (this.failure) throw this.failure;
    const [{ member, serial }] = entrants as [Entrant];
    const world = new World(this.lineage.nameFor(this.table.peers[member] as PeerInfo, member, serial), this);
    world.open((this.#layout as Layout).plan(entrants));
    return world;
  }

  /** It listens at once, and forms when the entrance has let it in. */
  openSuccessor(predecessor: World, entrance: Entrance): Plane {
    const { noun, activity, formingSeconds } = this;
    const next = new ControlPlane({ name: this.lineage.name, noun, activity, formingSeconds, entrance, predecessor });
    try {
      next.#listen(entrance.site, this.endpoint);
    } catch (cause) {
      this.lineage.planes.delete(next);
      throw cause;
    }
    return next;
  }

  onLeft(world: World): void {
    this.dispatch({ type: "left", world: world.id });
    if (this.predecessor && this.worlds.size === 0) void this.close();
  }

  /** Runs the state machine, and does what it says. */
  dispatch(event: MembershipEvent): void {
    for (const action of this.membership.apply(event)) {
      if (action.type === "announce") {
        this.#endpoint?.native.fail(action.world, SCOPES[action.cause.scope], JSON.stringify(action.cause.failure));
      } else {
        this.worlds.get(action.world)?.onChanged();
        if (action.world === C.ROOT_COMM && this.root.failure) this.#linked.reject(this.root.failure);
      }
    }
  }

  #onEvent(event: Exclude<ControlEvent, { type: "question" | "answer" }>): void {
    if (event.type === "ready") {
      this.#linked.resolve(event.hasSegment);
    } else if (event.type === "settled") {
      for (const world of this.worlds.values()) world.native?.onSettled(event.id);
    } else if (event.type === "loss") {
      const { comm, member, witness, errno, hasEnded } = event;
      const kind = LOSS_KINDS[event.kind] ?? "closed";
      this.dispatch({
        type: "lost",
        world: comm,
        loss: { member, witness, errno, hasEnded, kind, at: performance.now() },
      });
      if (!hasEnded) void askLauncher(this, member);
    } else if (event.type === "mail") {
      const world = this.worlds.get(event.comm);
      if (world && !world.hasLeft) deliverMail(world, world.rankOf(event.member), event.text);
    } else if (event.type === "failure") {
      const scope = (Object.keys(SCOPES) as Scope[]).find((name) => SCOPES[name] === event.scope) ?? "all";
      this.dispatch({
        type: "heard",
        world: event.comm,
        member: event.member,
        cause: { scope, failure: readCause(event.cause) },
      });
    } else if (event.type === "overflow") {
      this.#onOverflow();
    } else {
      this.clients.onEvent(event);
    }
  }

  /** Any news may be among what was lost, so nothing can be relied on. */
  #onOverflow(): void {
    for (const world of this.worlds.values()) {
      world.failAll(new MusterError("system", `${world.nameOf(world.rank)} cannot go on: out of memory`, [world.rank]));
      world.native?.onSettled();
    }
  }

  async #answer(
    question: Question | SurveyQuestion | AddressQuestion | RegroupQuestion | ReplaceQuestion,
  ): Promise<object> {
    if (question.type === "replace" && this.#isEntering) this.#options.entrance?.onDenied?.();
    if (question.type === "replace") return answerReplacement(this.lineage, question);
    if (question.type === "regroup") return regroupingOf(this.worlds.get(question.world) as World).ownWaitReason(true);
    if (question.type === "survey" || question.type === "laggards" || question.type === "blocked") {
      if (!this.hasTable) throw new Error("not formed yet");
      return this.survey.answer(question);
    }
    if (question.type === "links" && this.hasTable) return this.survey.answer(question);
    if (question.type !== "address") return this.#formation?.answer(question as Question) ?? {};
    await this.form();
    return probeAddresses(this, question);
  }

  /** Whom forming waits for. */
  async waitReason(isUrgent = false): Promise<WaitReason> {
    const { first } = this.#options;
    if (this.hasTable) return this.survey.absentFromForming(isUrgent);
    if (this.#isEntering) return (this.#options.entrance as Entrance).waitReason();
    if (first && !first.isFormed) return first.waitReason(isUrgent);
    return this.#formation?.waitReason() ?? { ranks: [], text: "the rendezvous to open" };
  }

  /** Fails the forming on every rank that can be told, and resolves to the first cause. */
  async failForming(error: MusterError): Promise<MusterError> {
    const { first } = this.#options;
    // Nobody else is in that world yet, and those that are making it count on this rank.
    if (this.#isEntering) return error;
    if (!this.hasTable && this.#formation) {
      await this.#formation.fail(error);
      // The table may have come first after all.
      const cause = await this.#formation.outcome.then(() => error, toMusterError);
      if (!this.hasTable) this.failure ??= cause;
    } else if (!this.hasTable && first?.isStarted && !first.isFormed) {
      this.failure ??= await first.failForming(error);
    }
    if (this.hasTable) this.root.failAll(error);
    if (this.isFormed) return this.root.failure ?? error;
    this.failure ??= this.root.failure ?? error;
    return this.failure;
  }

  /**
   * Leaves every world, and if this is the first control plane, those of its successors. Peers see this as a loss, which
   * fails only the calls that still need this rank.
   */
  async close(): Promise<void> {
    this.lineage.planes.delete(this);
    const successors = this.predecessor ? [] : [...this.lineage.planes].map((plane) => plane.close());
    const reason = this.root.blameSelf("has left");
    if (!this.hasTable && this.#forming) await this.failForming(reason);
    this.failure ??= this.root.failure ?? reason;
    this.#closing.abort(this.failure);
    this.#linked.reject(this.failure);
    await Promise.all([...successors, ...[...this.worlds.values()].map((world) => world.leave())]);
    this.#endpoint?.close();
  }
}
