/**
 * The state of a job that outlives its ranks. It is pure, and every launcher applies the same events in the same order,
 * so all agree on who is replaced, when the job is over and with what status. An event may come twice.
 */
import type { RankEnd } from "../util/rank-ends.ts";
import type { RankNotice } from "../util/rank-notices.ts";
import { type Fault, firstCause } from "./blame.ts";
import type { Child } from "./child.ts";

export type Seat = Child["seat"];

export interface JobRank {
  seat: Seat;
  launcher: number;
  /** When a node's awaited ranks have ended, its others are stopped. */
  awaited: boolean;
}

/** Why a rank failed. The event has the time. */
export type Cause = Omit<Fault, "at">;

export type JobEvent = { at: number } & (
  | {
      type: "ended";
      seat: Seat;
      start: number;
      outcome: "succeeded" | "dismissed" | Cause;
      excluded?: string[];
      knowsWorld?: boolean;
    }
  | { type: "notice"; notice: RankNotice }
  | { type: "joined"; seat: Seat; start: number }
  | { type: "frozen"; seat: Seat; start: number; account: string }
  | { type: "woken"; seat: Seat; start: number }
  /** It is stopping its ranks, and will then be lost. */
  | { type: "signalled"; launcher: number; cause: Cause }
  /** With `isCutOff`, this launcher can no longer agree with that one, which may be going on with the others. */
  | { type: "lost"; launcher: number; cause: Cause; hasEnded: boolean; isCutOff?: boolean }
);

export type JobAction =
  | { type: "publish"; end: RankEnd }
  | { type: "name"; cause: Cause }
  | { type: "warn"; account: string }
  /** It is frozen, and nothing else is left to wait for. This is repeated until it has ended or woken. */
  | { type: "kill"; seat: Seat }
  | { type: "replace"; seat: Seat; start: number; count: number }
  /** `isReplacement` if it is one that has nobody left to join. */
  | { type: "dismiss"; seat: Seat; isReplacement: boolean };

interface RankState extends JobRank {
  start: number;
  isRunning: boolean;
  /** A replacement that is no member of a world yet. */
  isJoining: boolean;
  isDismissed: boolean;
  isFrozen: boolean;
}

export function seatKey({ role, rank }: Seat): string {
  return `${role} ${rank}`;
}

export class Ledger {
  readonly #ranks: Map<string, RankState>;
  readonly #signalled = new Set<number>();
  readonly #failures: Fault[] = [];
  #limit: number;
  #replaced = 0;
  #lastSuccess = Number.NEGATIVE_INFINITY;

  constructor(ranks: readonly JobRank[], replacements: number) {
    const fresh = { start: 0, isRunning: true, isJoining: false, isDismissed: false, isFrozen: false };
    this.#ranks = new Map(ranks.map((rank) => [seatKey(rank.seat), { ...rank, ...fresh }]));
    this.#limit = replacements;
  }

  get isOver(): boolean {
    return !this.#ranks.values().some(({ isRunning }) => isRunning);
  }

  /** The first failure, unless a rank has succeeded since the last. */
  get verdict(): Fault | undefined {
    return this.#failures.some(({ at }) => at >= this.#lastSuccess) ? firstCause(this.#failures) : undefined;
  }

  /** Takes the events of one exchange among the launchers. */
  apply(events: readonly JobEvent[]): JobAction[] {
    // The others bear on whether a failure among the same events is replaced.
    const isEarly = ({ type }: JobEvent): number => Number(type !== "ended");
    const inOrder = events.toSorted((a, b) => isEarly(b) - isEarly(a) || a.at - b.at);
    return [...inOrder.flatMap((event) => this.#take(event)), ...this.#dismissals(), ...this.#kills()];
  }

  #take(event: JobEvent): JobAction[] {
    if (event.type === "signalled" || event.type === "lost") return this.#loseNode(event);
    if (event.type === "notice") return [];
    const rank = this.#ranks.get(seatKey(event.seat));
    if (!rank?.isRunning || rank.start !== event.start) return [];
    if (event.type === "joined") {
      rank.isJoining = rank.isDismissed = false;
      return [];
    }
    const wasFrozen = rank.isFrozen;
    rank.isFrozen = event.type === "frozen";
    if (event.type === "frozen") return wasFrozen ? [] : [{ type: "warn", account: event.account }];
    if (event.type === "woken") return [];
    const { outcome, at, excluded, knowsWorld } = event;
    if (outcome === "succeeded") this.#lastSuccess = Math.max(this.#lastSuccess, at);
    if (typeof outcome === "string") return [this.#end(rank, true, excluded)];
    const named = this.#fail(outcome, at);
    if (outcome.final || !this.#mayReplace(rank)) return [named, this.#end(rank, true, excluded)];
    const end: RankEnd = { ...rank.seat, start: rank.start++, hasEnded: true, isReplaced: true, excluded, knowsWorld };
    rank.isJoining = true;
    return [
      named,
      { type: "publish", end },
      { type: "replace", seat: rank.seat, start: rank.start, count: ++this.#replaced },
    ];
  }

  #loseNode(event: Extract<JobEvent, { launcher: number }>): JobAction[] {
    const { launcher, cause, at } = event;
    if (event.type === "lost" && event.isCutOff) this.#limit = 0;
    const running = [...this.#ranks.values()].filter((rank) => rank.launcher === launcher && rank.isRunning);
    const named = running.length > 0 && !this.#signalled.has(launcher) ? [this.#fail(cause, at)] : [];
    if (event.type === "lost") return [...named, ...running.map((rank) => this.#end(rank, event.hasEnded))];
    this.#signalled.add(launcher);
    return named;
  }

  #fail(cause: Cause, at: number): JobAction {
    this.#failures.push({ ...cause, at });
    return { type: "name", cause };
  }

  #end(rank: RankState, hasEnded: boolean, excluded?: string[]): JobAction {
    rank.isRunning = false;
    return { type: "publish", end: { ...rank.seat, start: rank.start, hasEnded, isReplaced: false, excluded } };
  }

  #mayReplace(rank: RankState): boolean {
    if (this.#replaced >= this.#limit || rank.isDismissed || this.#signalled.has(rank.launcher)) return false;
    return !this.#haveOthersEnded(rank);
  }

  /** Replacements alone can form a world only while no rank has ended for good. */
  #haveOthersEnded(rank: RankState): boolean {
    const others = (): IteratorObject<RankState> =>
      this.#ranks.values().filter((other) => other !== rank && other.seat.role === rank.seat.role);
    return others().every((other) => !other.isRunning || other.isJoining) && others().some((other) => !other.isRunning);
  }

  /** While any other rank of its role gets on, or none has ended, a frozen one may yet wake and be of use. */
  #kills(): JobAction[] {
    const ranks = [...this.#ranks.values()];
    const rolesWhere = (test: (rank: RankState) => boolean): Set<string> =>
      new Set(ranks.filter(test).map(({ seat }) => seat.role));
    const ending = rolesWhere(({ isRunning }) => !isRunning);
    const busy = rolesWhere(({ isRunning, isJoining, isFrozen }) => isRunning && !isJoining && !isFrozen);
    return ranks
      .filter(({ seat, isRunning, isFrozen }) => isRunning && isFrozen && ending.has(seat.role) && !busy.has(seat.role))
      .map(({ seat }) => ({ type: "kill", seat }));
  }

  #dismissals(): JobAction[] {
    const running = [...this.#ranks.values()].filter(({ isRunning }) => isRunning);
    const busy = new Set(running.filter(({ awaited }) => awaited).map(({ launcher }) => launcher));
    return running.flatMap((rank): JobAction[] => {
      if (rank.isDismissed) return [];
      const isNeedless = !busy.has(rank.launcher);
      rank.isDismissed = isNeedless || (rank.isJoining && this.#haveOthersEnded(rank));
      return rank.isDismissed ? [{ type: "dismiss", seat: rank.seat, isReplacement: !isNeedless }] : [];
    });
  }
}
