/**
 * How the living members of a world agree on its one successor. This is a pure state machine, for one member.
 *
 * Each member follows the lowest rank that it does not know to be lost, and reports to it once it has called. That is also
 * a promise to accept nothing from a lower rank. When all that are not lost have reported, the coordinator proposes them;
 * or, if one has accepted a proposal before, the latest of those, which may have been decided. When all that are not lost
 * have accepted, it decides. Any message may be dropped, late or repeated, and a tick sends again what is unanswered.
 *
 * Two sides cannot both decide, because each needs a quorum of the members that it does not know to have ended. A side
 * that was left out must therefore never count the others' later ends. So a member tells those that a proposal leaves out
 * before it accepts, on the links that will also carry its own end, and nobody who has been told vouches for an end.
 */

import { isQuorum, type Losses, type QuorumRule, View } from "./view.ts";

/** A member of the successor: its old rank, or NEWCOMER, and what it has said of itself. */
export type Entry<Seat> = [rank: number, seat: Seat];

export const NEWCOMER = -1;

export interface RegroupRules<Seat> {
  /** Adds any newcomers to the survivors. Undefined while one is still awaited; a tick asks again. */
  admit?(survivors: Entry<Seat>[]): Entry<Seat>[] | undefined;
  /** A test gives a wrong one, to show that it would notice. */
  quorumRule?: QuorumRule;
}

interface Proposal<Seat> {
  coordinator: number;
  round: number;
  entries: Entry<Seat>[];
}

export type RegroupMessage<Seat> =
  /** With `isStuck`, all that live have reported, and are too few. */
  | { type: "poll"; losses: Losses; isStuck: boolean }
  | { type: "report"; losses: Losses; seat: Seat; accepted?: Proposal<Seat> }
  | { type: "propose"; losses: Losses; proposal: Proposal<Seat> }
  | { type: "accept"; round: number }
  | { type: "decided"; entries: Entry<Seat>[] };

export type RegroupEvent<Seat> =
  | { type: "call"; seat: Seat }
  | { type: "lost"; rank: number; hasEnded: boolean }
  | { type: "message"; from: number; message: RegroupMessage<Seat> }
  | { type: "tick" };

export type RegroupAction<Seat> =
  | { type: "send"; to: number; message: RegroupMessage<Seat> }
  /** Tell that rank, ahead of anything later, that it is taken for lost. */
  | { type: "exclude"; rank: number }
  | { type: "decide"; entries: Entry<Seat>[] };

function isLater<Seat>(a: Proposal<Seat>, b: Proposal<Seat> | undefined): boolean {
  return !b || a.coordinator > b.coordinator || (a.coordinator === b.coordinator && a.round > b.round);
}

export class Regroup<Seat> extends View {
  decision: Entry<Seat>[] | undefined;
  #seat: Seat | undefined;
  #accepted: Proposal<Seat> | undefined;
  /** As coordinator: who has reported, the latest proposal of an earlier coordinator, and its own. */
  readonly #reports = new Map<number, Seat>();
  #inherited: Proposal<Seat> | undefined;
  #proposal: Proposal<Seat> | undefined;
  #round = 0;
  #stuckCoordinator: number | undefined;
  readonly #acceptances = new Set<number>();
  #actions: RegroupAction<Seat>[] = [];

  constructor(
    rank: number,
    size: number,
    readonly rules: RegroupRules<Seat> = {},
  ) {
    super(rank, size);
  }

  get isLeftOut(): boolean {
    return this.decision ? !this.decision.some(([rank]) => rank === this.rank) : this.losses.has(this.rank);
  }

  get hasQuorum(): boolean {
    return (this.rules.quorumRule ?? isQuorum)(this.size, this.losses);
  }

  /** Nothing but the news of more ends can bring a decision. */
  get isStuck(): boolean {
    return !this.decision && this.#stuckCoordinator === this.coordinator && !this.hasQuorum;
  }

  /** For the coordinator: those that live and have not called. */
  get missing(): number[] {
    return this.living.filter((rank) => !this.#reports.has(rank));
  }

  apply(event: RegroupEvent<Seat>): RegroupAction<Seat>[] {
    this.#actions = [];
    if (event.type === "message") this.#receive(event.from, event.message);
    else if (this.decision || this.isLeftOut) return [];
    else if (event.type === "call") this.#seat ??= event.seat;
    const isNews = event.type === "lost" ? this.#learn([[event.rank, event.hasEnded]]) : event.type !== "message";
    if (!this.decision && !this.isLeftOut) this.#advance(isNews);
    return this.#actions;
  }

  #send(to: number, message: RegroupMessage<Seat>): void {
    this.#actions.push({ type: "send", to, message });
  }

  /** Returns whether any of it was new. A proposal that was made without it is then given up. */
  #learn(losses: Losses): boolean {
    const isNews = this.learn(losses, (rank) => this.#actions.push({ type: "exclude", rank }));
    if (isNews) this.#proposal = undefined;
    return isNews;
  }

  #receive(from: number, message: RegroupMessage<Seat>): void {
    if (this.decision) {
      if (message.type !== "decided") this.#send(from, { type: "decided", entries: this.decision });
    } else if (message.type === "decided") {
      this.#decide(message.entries);
    } else if (message.type === "accept") {
      if (message.round === this.#proposal?.round) this.#acceptances.add(from);
    } else if (!this.losses.has(from) && !this.isLeftOut) {
      this.#learn(message.losses);
      if (this.isLeftOut) return;
      if (message.type === "report") this.#takeReport(from, message.seat, message.accepted);
      else if (from === this.coordinator && message.type === "poll") this.#takePoll(from, message.isStuck);
      else if (from === this.coordinator && message.type === "propose") this.#takeProposal(message.proposal);
    }
  }

  #takePoll(from: number, isStuck: boolean): void {
    if (isStuck) this.#stuckCoordinator = from;
    this.#report();
  }

  #takeReport(from: number, seat: Seat, accepted: Proposal<Seat> | undefined): void {
    this.#reports.set(from, seat);
    if (accepted && accepted.coordinator !== this.rank && isLater(accepted, this.#inherited))
      this.#inherited = accepted;
  }

  #accept(proposal: Proposal<Seat>): void {
    if (isLater(proposal, this.#accepted)) this.#accepted = proposal;
  }

  #takeProposal(proposal: Proposal<Seat>): void {
    this.#accept(proposal);
    this.#send(proposal.coordinator, { type: "accept", round: proposal.round });
  }

  #report(): void {
    if (this.#seat === undefined) return;
    const losses = [...this.losses];
    this.#send(this.coordinator, { type: "report", losses, seat: this.#seat, accepted: this.#accepted });
  }

  #decide(entries: Entry<Seat>[]): void {
    this.decision = entries;
    this.#actions.push({ type: "decide", entries });
  }

  #propose(living: readonly number[]): Proposal<Seat> | undefined {
    const survivors = living.map((rank): Entry<Seat> => [rank, this.#reports.get(rank) as Seat]);
    const entries = this.#inherited?.entries ?? (this.rules.admit ? this.rules.admit(survivors) : survivors);
    if (!entries) return undefined;
    this.#proposal = { coordinator: this.rank, round: ++this.#round, entries };
    this.#acceptances.clear();
    this.#acceptances.add(this.rank);
    this.#accept(this.#proposal);
    return this.#proposal;
  }

  /** With `resends`, it also says again what it has said before. */
  #advance(resends: boolean): void {
    if (this.coordinator !== this.rank) {
      if (resends) this.#report();
      return;
    }
    if (this.#seat !== undefined) this.#takeReport(this.rank, this.#seat, this.#accepted);
    const { living, missing } = this;
    const sendTo = (ranks: readonly number[], message: RegroupMessage<Seat>): void => {
      for (const rank of ranks) if (rank !== this.rank) this.#send(rank, message);
    };
    if (missing.length > 0 || !this.hasQuorum) {
      const isStuck = missing.length === 0;
      const isNews = isStuck && this.#stuckCoordinator !== this.rank;
      if (isStuck) this.#stuckCoordinator = this.rank;
      if (resends || isNews) sendTo(isStuck ? living : missing, { type: "poll", losses: [...this.losses], isStuck });
      return;
    }
    const isFresh = !this.#proposal;
    const proposal = this.#proposal ?? this.#propose(living);
    if (!proposal) return;
    const silent = living.filter((rank) => !this.#acceptances.has(rank));
    if (silent.length > 0) {
      if (resends || isFresh) sendTo(silent, { type: "propose", losses: [...this.losses], proposal });
      return;
    }
    this.#decide(proposal.entries);
    sendTo(living, { type: "decided", entries: proposal.entries });
  }
}
