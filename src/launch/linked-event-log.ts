/**
 * The event log of several launchers. One that has news rings an alarm, and all then gather their events. If one is lost,
 * the others regroup. They may then differ by one exchange, so each brings its last along.
 */
import { lossError } from "../comm/faults.ts";
import { allgatherAs } from "../comm/join.ts";
import { originOf } from "../comm/lineage.ts";
import type { World } from "../comm/world.ts";
import { ERROR_KINDS } from "../util/errors.ts";
import { Alarm } from "./alarm.ts";
import type { EventLog, EventReader } from "./event-log.ts";
import type { JobEvent } from "./ledger.ts";
import { regroupLaunchers } from "./survivors.ts";

type LossEvent = Extract<JobEvent, { type: "lost" }>;

interface Contribution {
  launcher: number;
  /** The sender's clock, as it left the barrier that all leave together. */
  now: number;
  events: JobEvent[];
  exchanges: number;
  last?: JobEvent[];
}

export class LinkedEventLog implements EventLog {
  readonly over: Promise<void>;
  readonly #reader: EventReader;
  readonly #launcher: number;
  #world: World;
  #alarm: Alarm;
  /** Those that took part in the last exchange. */
  #launchers: number[];
  #unsent: JobEvent[] = [];
  #exchanges = 0;
  #last: JobEvent[] = [];
  #hasRegrouped = false;
  /** What to add to this launcher's clock for the job's. */
  #offset = 0;
  #next = Promise.withResolvers<void>();
  #isCalledFor = false;
  #wake: () => void = () => {};
  #isAlone = false;

  constructor(world: World, alarm: Alarm, reader: EventReader) {
    this.#world = world;
    this.#alarm = alarm;
    this.#reader = reader;
    this.#launcher = world.rank;
    this.#launchers = [...world.peers.keys()];
    this.over = this.#follow();
  }

  exchange(): Promise<void> {
    this.#isCalledFor = true;
    this.#wake();
    return this.#next.promise;
  }

  async #follow(): Promise<void> {
    for (let isOver = false; !isOver; ) {
      const called = new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      if (!this.#isCalledFor) await Promise.race([called, ...(this.#isAlone ? [] : [this.#alarm.rung])]);
      const current = this.#next;
      this.#next = Promise.withResolvers();
      this.#isCalledFor = false;
      if (!this.#isAlone) this.#alarm.raise();
      isOver = this.#apply(await this.#gatherFromSurvivors());
      current.resolve();
    }
    this.#next.resolve();
  }

  #contribute(): Contribution {
    this.#unsent.push(...this.#reader.collect());
    return {
      launcher: this.#launcher,
      now: performance.now(),
      events: this.#unsent,
      exchanges: this.#exchanges,
      last: this.#hasRegrouped ? this.#last : undefined,
    };
  }

  async #gatherFromSurvivors(): Promise<Contribution[]> {
    while (!this.#isAlone) {
      try {
        const previous = this.#alarm;
        this.#alarm = await Alarm.set(this.#world);
        previous.discard();
        const own = { ...this.#contribute(), offset: this.#offset };
        const all = await allgatherAs(this.#world, "the ends of ranks", own);
        const jobNow = (all[0]?.now ?? 0) + (all[0]?.offset ?? 0);
        this.#offset = jobNow - own.now;
        return all.map((each) => this.#inJobTime(each, jobNow));
      } catch {
        await this.#regroup();
      }
    }
    const own = this.#contribute();
    return [this.#inJobTime(own, own.now + this.#offset)];
  }

  #inJobTime(contribution: Contribution, now: number): Contribution {
    const events = contribution.events.map((event) => ({ ...event, at: event.at - contribution.now + now }));
    return { ...contribution, now, events };
  }

  /** Without a quorum of launchers the ranks here may still have theirs, so this one goes on by itself. */
  async #regroup(): Promise<void> {
    const old = this.#world;
    const survivors = await regroupLaunchers(old);
    // A launcher that is closing has nothing more to say.
    if (old.plane.failure && !survivors) await new Promise(() => {});
    for (const rank of old.members.keys()) {
      const loss = old.lossOf(rank);
      if (!loss || rank === old.rank) continue;
      const event = this.#lossEvent(originOf(old.plane.table, rank), lossError(old, rank).message);
      const silence = loss.kind === "silent" ? 1000 * old.plane.table.terms.liveness : 0;
      this.#unsent.push({ ...event, at: loss.at - silence, hasEnded: loss.hasEnded || loss.kind === "freed" });
    }
    this.#hasRegrouped = true;
    if (survivors) this.#world = survivors;
    else this.#isAlone = true;
  }

  #lossEvent(launcher: number, why: string): Omit<LossEvent, "at"> {
    const account = `lost the launcher of ${this.#reader.childrenOf(launcher)}: ${why}`;
    return { type: "lost", launcher, cause: { account, status: ERROR_KINDS.peer_lost.status }, hasEnded: false };
  }

  #apply(all: Contribution[]): boolean {
    const ahead = all.find(({ exchanges }) => exchanges > this.#exchanges);
    if (ahead?.last) this.#reader.apply(ahead.last);
    const present = new Set(all.map(({ launcher }) => launcher));
    const events = all.flatMap((each) => each.events).filter((event) => event.type !== "lost");
    const losses = all.flatMap((each) => each.events).filter((event) => event.type === "lost");
    const absent = this.#launchers.filter((launcher) => !present.has(launcher));
    const lost = absent.map((launcher): LossEvent => {
      const seen = losses.filter((event) => event.launcher === launcher);
      const unseen = { ...this.#lossEvent(launcher, `node ${launcher} is out of touch`), at: all[0]?.now ?? 0 };
      return { ...(seen.find(({ hasEnded }) => hasEnded) ?? seen[0] ?? unseen), isCutOff: this.#isAlone };
    });
    this.#launchers = [...present];
    this.#exchanges = (ahead?.exchanges ?? this.#exchanges) + 1;
    this.#last = [...events, ...lost];
    this.#unsent = [];
    this.#hasRegrouped = false;
    return this.#reader.apply(this.#last);
  }
}
