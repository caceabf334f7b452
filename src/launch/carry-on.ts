/** `--on-failure continue` and `replace`: reports this node's ranks to the job's ledger, and does what that decides. */
import { existsSync } from "node:fs";
import { appendJsonLines } from "../util/line-files.ts";
import { createRankEnds, joinedPath, readExclusions, worldsPath } from "../util/rank-ends.ts";
import { appendNotices, type RankNotice, readContact } from "../util/rank-notices.ts";
import type { Attempt, LocalRank, Policy } from "./attempt.ts";
import { describeFault, type Fault, signalStatus } from "./blame.ts";
import type { EventLog, EventReader } from "./event-log.ts";
import type { LauncherGroup } from "./launcher-group.ts";
import { type JobAction, type JobEvent, Ledger, seatKey } from "./ledger.ts";
import { NODE_SKEW_MILLISECONDS } from "./parent.ts";
import type { Plan } from "./plan.ts";
import type { Request } from "./request.ts";

/** Well within the time for which the other ranks wait for news of one that they have lost. */
const SLOW_END_MILLISECONDS = 1000;

export interface CarryOnSetting {
  request: Request;
  plan: Plan;
  launchers: LauncherGroup;
  launcher: number;
  report(message: string): void;
}

function noticeOf({ child, start }: LocalRank, news: Pick<RankNotice, "isEnding" | "contact">): JobEvent {
  return { type: "notice", notice: { ...child.seat, start, ...news }, at: performance.now() };
}

export class CarryOn implements Policy, EventReader {
  readonly over: Promise<void>;
  readonly #setting: CarryOnSetting;
  readonly #attempt: Attempt;
  readonly #ledger: Ledger;
  readonly #log: EventLog;
  /** The latest start of each rank on this node, until it ends. */
  readonly #running: Map<string, LocalRank>;
  /** The replacements that are in no world yet, each with the contact that was last passed on. */
  readonly #joining = new Map<LocalRank, unknown>();
  readonly #dismissed = new Set<LocalRank>();
  #events: JobEvent[] = [];

  constructor(attempt: Attempt, setting: CarryOnSetting) {
    const { request, plan, launchers } = setting;
    this.#setting = setting;
    this.#attempt = attempt;
    this.#running = new Map(attempt.ranks.map((rank) => [seatKey(rank.child.seat), rank]));
    this.#ledger = new Ledger(plan.ranks, request.maxReplacements);
    createRankEnds(plan.endsPath, request.maxReplacements > 0);
    this.#log = launchers.openEventLog(this);
    this.over = this.#log.over;
  }

  get verdict(): Fault | undefined {
    return this.#ledger.verdict;
  }

  childrenOf(launcher: number): string {
    return this.#setting.plan.childrenOf(launcher);
  }

  onFrozen({ child, start }: LocalRank, account: string): void {
    void this.#tell({ type: "frozen", seat: child.seat, start, account, at: performance.now() });
  }

  onWoken({ child, start }: LocalRank): void {
    void this.#tell({ type: "woken", seat: child.seat, start, at: performance.now() });
  }

  onEnd(rank: LocalRank): void {
    const { child, env, start } = rank;
    const at = rank.fault?.at ?? performance.now();
    const isDismissed = this.#dismissed.has(rank);
    this.#running.delete(seatKey(child.seat));
    const mayBeReplaced = rank.fault !== undefined && this.#setting.request.maxReplacements > 0;
    const tellEnding = (): void => void this.#tell(noticeOf(rank, { isEnding: true }));
    const slow = mayBeReplaced ? setTimeout(tellEnding, SLOW_END_MILLISECONDS) : undefined;
    void this.#attempt.retire(rank, isDismissed || rank.fault !== undefined).then(async () => {
      // A scheduler that ends the job signals its processes one after another, and this launcher may be next.
      if (rank.fault?.status === signalStatus("SIGTERM")) await Bun.sleep(NODE_SKEW_MILLISECONDS);
      clearTimeout(slow);
      if (this.#attempt.isStopping) return;
      // A replacement would only find the reader gone too.
      if (rank.fault && this.#attempt.isDueToReader(rank.fault)) rank.fault.final = true;
      const outcome = isDismissed ? "dismissed" : (rank.fault ?? "succeeded");
      const socket = env.MUSTER_SOCKET ?? "";
      const [excluded, knowsWorld] = [readExclusions(socket), existsSync(worldsPath(socket)) || undefined];
      return this.#tell({ type: "ended", seat: child.seat, start, outcome, excluded, knowsWorld, at });
    });
  }

  /** Resolves when the other launchers know that this one is stopping its ranks. */
  leave(cause: Fault): Promise<void> {
    return this.#tell({ type: "signalled", launcher: this.#setting.launcher, cause, at: cause.at });
  }

  #tell(event: JobEvent): Promise<void> {
    this.#events.push(event);
    return this.#log.exchange();
  }

  /** Where a replacement listens and whether it has joined matter only once another rank ends, so it is enough to look now. */
  collect(): JobEvent[] {
    for (const [rank, told] of this.#joining) {
      const socket = rank.env.MUSTER_SOCKET ?? "";
      // In this order, since the contact no longer changes once it has joined.
      const [hasJoined, contact] = [existsSync(joinedPath(socket)), readContact(socket)];
      if (contact && !Bun.deepEquals(contact, told)) {
        this.#joining.set(rank, contact);
        this.#events.push(noticeOf(rank, { contact }));
      }
      if (!hasJoined) continue;
      this.#joining.delete(rank);
      this.#events.push({ type: "joined", seat: rank.child.seat, start: rank.start, at: performance.now() });
    }
    return this.#events.splice(0);
  }

  apply(events: JobEvent[]): boolean {
    const actions = this.#ledger.apply(events);
    if (this.#attempt.isStopping) return this.#ledger.isOver;
    const notices = events.flatMap((event) => (event.type === "notice" ? [event.notice] : []));
    if (notices.length > 0) appendNotices(this.#setting.plan.endsPath, notices);
    const ends = actions.flatMap((action) => (action.type === "publish" ? [action.end] : []));
    if (ends.length > 0) appendJsonLines(this.#setting.plan.endsPath, ends);
    for (const action of actions) this.#perform(action);
    return this.#ledger.isOver;
  }

  #perform(action: JobAction): void {
    const { request, plan, report } = this.#setting;
    if (action.type === "name") {
      if (!this.#attempt.isDueToReader(action.cause)) report(describeFault(action.cause));
    } else if (action.type === "warn") {
      report(action.account);
    } else if (action.type === "kill") {
      const rank = this.#running.get(seatKey(action.seat));
      if (rank) this.#attempt.killIfFrozen(rank);
    } else if (action.type === "replace") {
      report(`starting ${plan.nameOf(action.seat)} again (${action.count} of ${request.maxReplacements})`);
      const key = seatKey(action.seat);
      const last = this.#attempt.ranks.findLast(({ child }) => seatKey(child.seat) === key);
      if (!last) return;
      this.#joining.delete(last);
      const next = this.#attempt.addReplacement(last);
      this.#running.set(key, next);
      this.#joining.set(next, undefined);
      this.#attempt.start([next]);
    } else if (action.type === "dismiss") {
      const rank = this.#running.get(seatKey(action.seat));
      if (!rank) return;
      if (action.isReplacement) report(`ending the replacement of ${rank.child.name}: the others have ended`);
      this.#dismissed.add(rank);
      this.onEnd(rank);
    }
  }
}
