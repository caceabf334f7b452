/** Runs src/coordination for one world, over its control links. It starts when any rank first uses it. */
import { ABANDONED } from "../coordination/locks.ts";
import { type Batch, type LogEvent, type LogMessage, ReplicatedLog } from "../coordination/log.ts";
import { type Effect, type Operation, type Result, SharedState, type Snapshot } from "../coordination/state.ts";
import type { WaitReason } from "../membership/protocol.ts";
import { MusterError } from "../util/errors.ts";
import {
  exclude,
  leftOutError,
  newLosses,
  noMajorityError,
  RESEND_MILLISECONDS,
  STUCK_MILLISECONDS,
  watch,
} from "./agreement.ts";
import { lossError } from "./faults.ts";
import type { World } from "./world.ts";

/**
 * Ranks end in any order, and the last needs to know that of all the others, which takes a link to each. In a larger world
 * only the next few coordinators have those, and enter the ends in the log.
 */
const LARGEST_MESH = 64;
const WATCHED_COORDINATORS = 4;
/** Of the time between resends, which so grows to about a minute. */
const MOST_DOUBLINGS = 7;
/**
 * In units of the liveness limit. A holder notices silence within 1, and lets go unless it is confirmed within this much
 * more. The others wait for longer than both before its lock passes on.
 */
const PATIENCE_OF_HOLDER = 1 / 4;
const DELAY_OF_RELEASE = 11 / 8;

/** What a member knows of the log when it calls `regroup`. */
export interface LogPosition {
  index: number;
  /** If some member may lack it. */
  last?: Batch<Operation>;
}

/** A lock that this rank holds. */
interface Hold {
  /** This rank has lost touch, and the lock will pass on. */
  onLost(error: MusterError): void;
}

export class Replica {
  readonly state: SharedState;
  /** They hear each effect once every living member has it. */
  readonly listeners = new Set<(effect: Effect) => void>();
  /** These hear it sooner, as this member applies it. It is never undone here, but may be lost with this member. */
  readonly earlyListeners = new Set<(effect: Effect) => void>();
  /** Called when what waits must fail: after an abort or `regroup`, or without a majority. */
  readonly onFailure = new Set<(error: MusterError) => void>();
  /** By their tokens. A successor has the same. */
  holds = new Map<string, Hold>();
  successor: Replica | undefined;
  readonly #log: ReplicatedLog<Operation>;
  readonly #results = new Map<number, (result: Result) => void>();
  readonly #events: LogEvent<Operation>[] = [];
  #isApplying = false;
  readonly #unconfirmed: Effect[] = [];
  /** Of this member's last operation, and of its last that is confirmed. */
  #serial = 0;
  #confirmedSerial = 0;
  #ticking: Timer | undefined;
  /** How many ticks in a row have found the log at this index. */
  #stall = { index: -1, ticks: 0 };
  #stuck: Timer | undefined;
  /** From this rank's call of `regroup` on, so that nothing is committed that the successor lacks. */
  #isStopped = false;
  /** The holders that a predecessor has lost, and that are known to have ended. */
  readonly #ended = new Set<string>();
  /** The rank of each lost holder, by its token, until its lock is released. */
  readonly #abandoned = new Map<string, number>();

  constructor(
    readonly world: World,
    { rank, size }: { rank: number; size: number },
    snapshot?: Snapshot,
  ) {
    this.state = new SharedState(size, snapshot);
    this.#log = new ReplicatedLog(rank, size);
    replicas.set(world, this);
  }

  /** Once the world has formed. */
  start(): void {
    this.world.watchers.add(this.#onChanged);
    this.#watch();
    this.#onChanged();
    for (const name of this.state.locks.byName.keys()) {
      for (const { token, rank } of this.state.locks.holders(name)) {
        if (rank === ABANDONED) this.#releaseLater(name, token, this.#ended.has(token));
        else if (rank === this.#log.rank)
          void this.#append(this.holds.has(token) ? { type: "confirm" } : { type: "release", name, token });
      }
    }
  }

  /** Of the operation that is submitted next, by which listeners know its result. */
  get nextSerial(): number {
    return this.#serial + 1;
  }

  get latest(): Replica {
    return this.successor ? this.successor.latest : this;
  }

  get #livenessMilliseconds(): number {
    return 1000 * this.world.plane.table.terms.liveness;
  }

  /** Why no call can succeed any more. A lost rank is no such reason. */
  get failure(): MusterError | undefined {
    const { world } = this;
    if (this.#log.isLeftOut) return leftOutError(world);
    if (world.hasLeft) return world.failure;
    // A world of one keeps the record of a failure from which it has recovered.
    const failure = (world.failure || world.isRevoked) && world.plane.membership.messageFailureOf(world.id);
    return failure ? MusterError.from(failure) : undefined;
  }

  #watch(): void {
    const { living, rank } = this.#log;
    const next = living.slice(0, WATCHED_COORDINATORS);
    watch(this.world, living.length <= LARGEST_MESH || next.includes(rank) ? living : next);
  }

  readonly #onChanged = (): void => {
    const { world } = this;
    const losses = world.hasLeft ? [] : [...newLosses(world, this.#log)];
    for (const loss of losses) this.#apply(loss);
    if (losses.length > 0) this.#watch();
    const silent = losses.find(({ hasEnded }) => !hasEnded);
    if (silent) this.#doubtHolds(silent.rank);
    // A log that `regroup` has stopped takes in no losses, not even this rank's own.
    if (!world.hasLeft && !this.successor && world.lossOf(world.rank)) this.#loseHolds(leftOutError(world));
    const { failure } = this;
    if (failure) this.#fail(failure, this.#log.isLeftOut || world.hasLeft);
    if (world.hasLeft) this.stop();
  };

  #fail(error: MusterError, isOutOfTouch: boolean): void {
    for (const fail of [...this.onFailure]) fail(error);
    if (isOutOfTouch && !this.successor) this.#loseHolds(error);
  }

  #loseHolds(error: MusterError, tokens = [...this.holds.keys()]): void {
    for (const token of tokens) this.holds.get(token)?.onLost(error);
  }

  #doubtHolds(silent: number): void {
    const [tokens, before] = [[...this.holds.keys()], this.#serial];
    if (tokens.length === 0) return;
    void this.#append({ type: "confirm" });
    setTimeout(() => {
      const latest = this.latest;
      if (latest.#confirmedSerial > (latest === this ? before : 0)) return;
      const { message, ranks } = lossError(this.world, silent);
      this.#loseHolds(new MusterError("peer_lost", `no majority has confirmed it since ${message}`, ranks), tokens);
    }, PATIENCE_OF_HOLDER * this.#livenessMilliseconds);
  }

  #releaseLater(name: string, token: string, hasEnded: boolean): void {
    const release = (): void =>
      void this.#append({ type: "release", name, token }).then(() => this.#abandoned.delete(token));
    setTimeout(release, hasEnded ? 0 : Math.min(DELAY_OF_RELEASE * this.#livenessMilliseconds, 2 ** 31 - 1));
  }

  /** If the log cannot take it now, a successor will find that this rank does not hold the lock. */
  release(name: string, token: string): void {
    this.holds.delete(token);
    void this.latest.#append({ type: "release", name, token });
  }

  receive(from: number, message: LogMessage<Operation>): void {
    this.#apply({ type: "message", from, message });
  }

  #append(operation: Operation): Promise<Result> {
    const { promise, resolve } = Promise.withResolvers<Result>();
    if (this.#isStopped || !this.world.isFormed) return promise;
    this.#results.set(++this.#serial, resolve);
    this.#apply({ type: "submit", operation });
    return promise;
  }

  /** Resolves once every living member has applied it. After a failure it may or may not take effect. */
  submit(operation: Operation): Promise<Result> {
    const { failure } = this;
    if (failure) return Promise.reject(failure);
    const { promise, resolve, reject } = Promise.withResolvers<Result>();
    this.onFailure.add(reject);
    void this.#append(operation).then((result) =>
      result.failure ? reject(MusterError.from(result.failure)) : resolve(result),
    );
    return promise.finally(() => this.onFailure.delete(reject));
  }

  /** Resolves to whether the other ranks still count this one, which a world that has failed cannot show. */
  async confirm(): Promise<boolean> {
    try {
      if (!this.world.isFormed) await this.world.plane.form();
      await this.submit({ type: "confirm" });
      return true;
    } catch {
      return false;
    }
  }

  /** A listener may submit, so an event waits for the actions of the one before it. */
  #apply(event: LogEvent<Operation>): void {
    this.#events.push(event);
    if (this.#isApplying) return;
    this.#isApplying = true;
    try {
      for (let next = this.#events.shift(); next; next = this.#events.shift()) if (!this.#isStopped) this.#run(next);
    } finally {
      this.#isApplying = false;
    }
  }

  #run(event: LogEvent<Operation>): void {
    const [log, { world }] = [this.#log, this];
    for (const action of log.apply(event)) {
      if (action.type === "send") world.mail(action.to, { log: action.message });
      else if (action.type === "exclude") exclude(world, action.rank);
      else if (action.type === "apply") this.state.apply(action.batch, (effect) => this.#onApplied(effect));
      else for (const effect of this.#unconfirmed.splice(0)) this.#onConfirmed(effect);
    }
    if (log.isLeftOut) this.#fail(leftOutError(world), true);
    else this.#scheduleTick(event);
    if (log.isWaiting && !log.hasQuorum) this.#stuck ??= setTimeout(this.#giveUpStuck, STUCK_MILLISECONDS);
  }

  /** A resend starts a batch's trip afresh, so each must allow more time than the last, or a slow link never finishes. */
  #scheduleTick({ type }: LogEvent<Operation>): void {
    const { index, isWaiting } = this.#log;
    if (index !== this.#stall.index || type === "lost") {
      if (this.#stall.ticks > 1) {
        clearTimeout(this.#ticking);
        this.#ticking = undefined;
      }
      this.#stall = { index, ticks: 0 };
    } else if (type === "tick") {
      this.#stall.ticks++;
    }
    const doublings = Math.min(Math.max(this.#stall.ticks - 1, 0), MOST_DOUBLINGS);
    if (isWaiting) this.#ticking ??= setTimeout(this.#tick, (RESEND_MILLISECONDS / 2) * 2 ** doublings);
  }

  readonly #tick = (): void => {
    this.#ticking = undefined;
    this.#apply({ type: "tick" });
  };

  readonly #giveUpStuck = (): void => {
    this.#stuck = undefined;
    if (!this.#log.hasQuorum) this.#fail(noMajorityError(this.world, "shared state", this.#log), true);
  };

  #onApplied(effect: Effect): void {
    if (effect.type === "result" && effect.rank !== this.#log.rank) return;
    if (effect.type === "abandoned") this.#abandoned.set(effect.token, effect.rank);
    this.#unconfirmed.push(effect);
    for (const listener of this.earlyListeners) listener(effect);
  }

  #onConfirmed(effect: Effect): void {
    if (effect.type === "result") {
      this.#confirmedSerial = effect.serial;
      this.#results.get(effect.serial)?.(effect.result);
      this.#results.delete(effect.serial);
    } else if (effect.type === "abandoned") {
      this.#releaseLater(effect.name, effect.token, this.#log.losses.get(effect.rank) === true);
    } else if (effect.type === "lost") {
      this.#watch();
    }
    for (const listener of this.listeners) listener(effect);
  }

  /** For an operation that is not confirmed. */
  async waitReason(isUrgent: boolean): Promise<WaitReason> {
    const { world } = this;
    const silent = (await world.plane.survey.all(world, isUrgent)).filter(
      ({ rank, unreached }) => unreached && !this.#log.losses.has(rank),
    );
    const ranks = silent.map(({ rank }) => rank);
    const who =
      ranks.length > 0
        ? `${ranks
            .slice(0, 4)
            .map((rank) => world.nameOf(rank))
            .join(", ")} (does not answer)`
        : "";
    return { ranks, text: who || "the other ranks to confirm it" };
  }

  stop(): LogPosition {
    const { index, committed, last } = this.#log;
    this.#isStopped = true;
    clearTimeout(this.#ticking);
    clearTimeout(this.#stuck);
    return { index, last: index > committed ? last : undefined };
  }

  /** `furthest` is the position of the survivor that had got furthest. */
  handOn(
    next: World,
    rank: number,
    oldRanks: readonly number[],
    furthest: LogPosition,
    view: ReadonlyMap<number, boolean>,
  ): void {
    const ended: string[] = [];
    const noteEnded = ({ token, rank: holder }: { token: string; rank: number }): void => {
      if (this.#ended.has(token) || view.get(this.#abandoned.get(token) ?? holder)) ended.push(token);
    };
    if (furthest.last && furthest.index > this.#log.index) {
      this.state.apply(furthest.last, (effect) => effect.type === "abandoned" && noteEnded(effect));
    }
    for (const name of this.state.locks.byName.keys())
      for (const holder of this.state.locks.holders(name)) noteEnded(holder);
    this.successor = new Replica(next, { rank, size: oldRanks.length }, this.state.snapshot(oldRanks));
    this.successor.holds = this.holds;
    for (const token of ended) this.successor.#ended.add(token);
  }
}

const replicas = new WeakMap<World, Replica>();

/** Undefined if no rank is known to have used it. */
export function existingSharedState(world: World): Replica | undefined {
  return replicas.get(world);
}

/** For a world that has its table. */
export function sharedStateOf(world: World): Replica {
  const known = replicas.get(world);
  if (known) return known;
  const replica = new Replica(world, world);
  if (world.hasCalledRegroup) replica.stop();
  replica.start();
  return replica;
}
