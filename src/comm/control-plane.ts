/** A rank's part in one rendezvous: it forms the root world, and carries the news and questions of all worlds in it. */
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
import { PeerEndpoint } from "./endpoint.ts";
import { explain, lossError } from "./faults.ts";
import { type Entrant, Layout } from "./layout.ts";
import type { Settings } from "./settings.ts";
import { Survey, type SurveyQuestion } from "./survey.ts";
import { type Plane, runRequest, World } from "./world.ts";

export interface WorldPlan extends Omit<FormationPlan, "world" | "noun" | "terms" | "rpc"> {
  settings: Settings;
  oneHost: boolean;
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
  prepare(): Promise<WorldPlan>;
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

function startFormation(plan: FormationPlan, ending: MusterError | undefined): Formation {
  const { store, rank } = plan;
  if (store && ending) return new StandIn({ ...plan, store }, ending);
  return rank === 0 || !store ? new Leader(plan) : new Member({ ...plan, store });
}

export class ControlPlane implements Plane {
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

  async #meet(): Promise<Layout> {
    const { settings, oneHost, store, ending, ...seat } = await this.#options.prepare();
    try {
      if (this.failure) throw this.failure;
      this.#endpoint = new PeerEndpoint(seat.size, settings, oneHost, {
        answer: (question) => this.#answer(question),
        onEvent: (event) => this.#onEvent(event),
      });
    } catch (cause) {
      await store?.close(AbortSignal.abort());
      throw cause;
    }
    const terms = { algorithm: settings.algorithm, liveness: settings.liveness };
    const plan = { ...seat, world: this.root.name, noun: this.noun, terms, rpc: this.#endpoint };
    const formation = startFormation({ ...plan, store }, ending);
    if (formation instanceof Member) formation.onLateFailure = (error) => this.hasTable && this.root.failAll(error);
    this.#formation = formation;
    this.membership.member = seat.rank;
    const { table, rank } = await formation.outcome;
    this.membership.member = rank;
    return new Layout(table, rank);
  }

  async #form(): Promise<void> {
    const layout = await this.#meet();
    const { endpoint, root } = this;
    const { peers, terms } = layout.table;
    this.#layout = layout;
    if (this.failure) throw this.failure;
    root.seat({ id: C.ROOT_COMM, rank: layout.member, members: [...peers.keys()] });
    endpoint.native.start(
      layout.member,
      peers.map((peer) => endpoint.routeTo(peer)),
      layout.segmentOwner,
      terms.liveness,
    );
    endpoint.native.drain();
    const hasSegment = await this.#linked.promise;
    if (this.failure ?? root.failure) throw this.failure ?? root.failure;
    if (!hasSegment) throw root.fail(lossError(root, layout.segmentOwner), "collectives");

    const entrants = (members: number[], serial: number): Entrant[] => members.map((member) => ({ member, serial }));
    root.open(layout.plan(entrants([...peers.keys()], SERIALS.root)));
    if (this.#options.splitsByHost) {
      const { node, leaders } = layout.hostWorlds();
      this.node.open(layout.plan(entrants(node, SERIALS.node)));
      if (node[0] === layout.member) this.leaders.open(layout.plan(entrants(leaders, SERIALS.leaders)));
    }
    // Once this is through, every rank has these worlds, and needs no other for its table, memory or first links.
    const join = { ...procedure("join"), operation: C.OP_BARRIER, traits: C.TRAIT_TITLED | C.TRAIT_UNCOUNTED };
    const fault = await runRequest(root, join);
    if (fault) throw await explain(root, fault);
    this.isFormed = true;
    for (const world of this.worlds.values()) world.onFormed();
  }

  /** Throws for a rank that does not belong to the world. */
  requireMember(world: World): void {
    if (world.isSeated || world !== this.leaders) return;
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
    // Serials start again after a leave, and a name that is left over from before it must not mean another world.
    const generation = (this.table.peers[member] as PeerInfo).instance.slice(0, 8);
    const world = new World(`${this.root.name}-${member}-${serial}-${generation}`, this);
    world.open((this.#layout as Layout).plan(entrants));
    return world;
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
      const { comm, member, witness, errno } = event;
      const loss: Loss = { member, witness, errno, kind: LOSS_KINDS[event.kind] ?? "closed", at: performance.now() };
      this.dispatch({ type: "lost", world: comm, loss });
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

  async #answer(question: Question | SurveyQuestion | AddressQuestion): Promise<object> {
    if (question.type === "survey" || question.type === "laggards" || question.type === "blocked") {
      if (!this.hasTable) throw new Error("not formed yet");
      return this.survey.answer(question);
    }
    if (question.type === "links" && this.hasTable) return this.survey.answer(question);
    if (question.type !== "address") return (this.#formation as Formation).answer(question as Question);
    await this.form();
    return probeAddresses(this, question);
  }

  /** Whom forming waits for. */
  async waitReason(isUrgent = false): Promise<WaitReason> {
    const { first } = this.#options;
    if (this.hasTable) return this.survey.absentFromForming(isUrgent);
    if (first && !first.isFormed) return first.waitReason(isUrgent);
    return this.#formation?.waitReason() ?? { ranks: [], text: "the rendezvous to open" };
  }

  /** Fails the forming on every rank that can be told, and resolves to the first cause. */
  async failForming(error: MusterError): Promise<MusterError> {
    const { first } = this.#options;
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

  /** Leaves every world. Peers see this as a loss, which fails only the calls that still need this rank. */
  async close(): Promise<void> {
    const reason = this.root.blameSelf("has left");
    if (!this.hasTable && this.#forming) await this.failForming(reason);
    this.failure ??= this.root.failure ?? reason;
    this.#linked.reject(this.failure);
    await Promise.all([...this.worlds.values()].map((world) => world.leave()));
    this.#endpoint?.close();
  }
}
