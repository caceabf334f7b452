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

/** A member of the successor: its old rank, and the serial that it gives to the new communicator. */
export type Entry = [rank: number, serial: number];

/** Whether each lost rank is known to have ended. One that is not may be alive, and going on elsewhere. */
type Losses = [rank: number, hasEnded: boolean][];

interface Proposal {
  coordinator: number;
  round: number;
  entries: Entry[];
}

export type RegroupMessage =
  | { type: "poll"; losses: Losses }
  | { type: "report"; losses: Losses; serial: number; accepted?: Proposal }
  | { type: "propose"; losses: Losses; proposal: Proposal }
  | { type: "accept"; round: number }
  | { type: "decided"; entries: Entry[] };

export type RegroupEvent =
  | { type: "call"; serial: number }
  | { type: "lost"; rank: number; hasEnded: boolean }
  | { type: "message"; from: number; message: RegroupMessage }
  | { type: "tick" };

export type RegroupAction =
  | { type: "send"; to: number; message: RegroupMessage }
  /** Tell that rank, ahead of anything later, that it is taken for lost. */
  | { type: "exclude"; rank: number }
  /** The successor may exist on other members from now on. */
  | { type: "expect" }
  | { type: "decide"; entries: Entry[] };

/** A majority of the ranks that have not ended; on a tie, the side with the lowest of them. */
export function isQuorum(size: number, losses: ReadonlyMap<number, boolean>): boolean {
  let [living, silent, lowestLives] = [0, 0, undefined as boolean | undefined];
  for (let rank = 0; rank < size; rank++) {
    const hasEnded = losses.get(rank);
    if (hasEnded) continue;
    lowestLives ??= hasEnded === undefined;
    if (hasEnded === undefined) living++;
    else silent++;
  }
  return living > silent || (living === silent && lowestLives === true);
}

function isLater(a: Proposal, b: Proposal | undefined): boolean {
  return !b || a.coordinator > b.coordinator || (a.coordinator === b.coordinator && a.round > b.round);
}

export class Regroup {
  decision: Entry[] | undefined;
  readonly losses = new Map<number, boolean>();
  #serial: number | undefined;
  #accepted: Proposal | undefined;
  /** As coordinator: who has reported, the latest proposal of an earlier coordinator, and its own. */
  readonly #reports = new Map<number, number>();
  #inherited: Proposal | undefined;
  #proposal: Proposal | undefined;
  #round = 0;
  readonly #acceptances = new Set<number>();
  #actions: RegroupAction[] = [];

  constructor(
    readonly rank: number,
    readonly size: number,
    /** A test gives a wrong one, to show that it would notice. */
    readonly quorumRule = isQuorum,
  ) {}

  get isLeftOut(): boolean {
    return this.decision ? !this.decision.some(([rank]) => rank === this.rank) : this.losses.has(this.rank);
  }

  get hasQuorum(): boolean {
    return this.quorumRule(this.size, this.losses);
  }

  get living(): number[] {
    return Array.from({ length: this.size }, (_, rank) => rank).filter((rank) => !this.losses.has(rank));
  }

  get coordinator(): number {
    let rank = 0;
    while (this.losses.has(rank)) rank++;
    return rank;
  }

  apply(event: RegroupEvent): RegroupAction[] {
    this.#actions = [];
    if (event.type === "message") this.#receive(event.from, event.message);
    else if (this.decision || this.isLeftOut) return [];
    else if (event.type === "call") this.#serial ??= event.serial;
    const isNews = event.type === "lost" ? this.#learn([[event.rank, event.hasEnded]]) : event.type !== "message";
    if (!this.decision && !this.isLeftOut) this.#advance(isNews);
    return this.#actions;
  }

  #send(to: number, message: RegroupMessage): void {
    this.#actions.push({ type: "send", to, message });
  }

  /** Returns whether any of it was new. A proposal that was made without it is then given up. */
  #learn(losses: Losses): boolean {
    let isNews = false;
    for (const [rank, hasEnded] of losses) {
      const known = this.losses.get(rank);
      if (known === true || known === hasEnded) continue;
      this.losses.set(rank, hasEnded);
      if (!hasEnded && rank !== this.rank) this.#actions.push({ type: "exclude", rank });
      this.#proposal = undefined;
      isNews = true;
    }
    return isNews;
  }

  #receive(from: number, message: RegroupMessage): void {
    if (this.decision) {
      if (message.type !== "decided") this.#send(from, { type: "decided", entries: this.decision });
    } else if (message.type === "decided") {
      this.#decide(message.entries);
    } else if (message.type === "accept") {
      if (message.round === this.#proposal?.round) this.#acceptances.add(from);
    } else if (!this.losses.has(from) && !this.isLeftOut) {
      this.#learn(message.losses);
      if (this.isLeftOut) return;
      if (message.type === "report") this.#takeReport(from, message.serial, message.accepted);
      else if (from === this.coordinator && message.type === "poll") this.#report();
      else if (from === this.coordinator && message.type === "propose") this.#takeProposal(message.proposal);
    }
  }

  #takeReport(from: number, serial: number, accepted: Proposal | undefined): void {
    this.#reports.set(from, serial);
    if (accepted && accepted.coordinator !== this.rank && isLater(accepted, this.#inherited))
      this.#inherited = accepted;
  }

  #accept(proposal: Proposal): void {
    if (!this.#accepted) this.#actions.push({ type: "expect" });
    if (isLater(proposal, this.#accepted)) this.#accepted = proposal;
  }

  #takeProposal(proposal: Proposal): void {
    this.#accept(proposal);
    this.#send(proposal.coordinator, { type: "accept", round: proposal.round });
  }

  #report(): void {
    if (this.#serial === undefined) return;
    const losses = [...this.losses];
    this.#send(this.coordinator, { type: "report", losses, serial: this.#serial, accepted: this.#accepted });
  }

  #decide(entries: Entry[]): void {
    this.decision = entries;
    this.#actions.push({ type: "decide", entries });
  }

  #propose(living: number[]): Proposal {
    const entries = this.#inherited?.entries ?? living.map((rank): Entry => [rank, this.#reports.get(rank) as number]);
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
    if (this.#serial !== undefined) this.#takeReport(this.rank, this.#serial, this.#accepted);
    const { living } = this;
    const sendTo = (ranks: number[], message: RegroupMessage): void => {
      for (const rank of ranks) if (rank !== this.rank) this.#send(rank, message);
    };
    const missing = living.filter((rank) => !this.#reports.has(rank));
    if (missing.length > 0 || !this.hasQuorum) {
      if (resends) sendTo(missing.length > 0 ? missing : living, { type: "poll", losses: [...this.losses] });
      return;
    }
    const isFresh = !this.#proposal;
    const proposal = this.#proposal ?? this.#propose(living);
    const silent = living.filter((rank) => !this.#acceptances.has(rank));
    if (silent.length > 0) {
      if (resends || isFresh) sendTo(silent, { type: "propose", losses: [...this.losses], proposal });
      return;
    }
    this.#decide(proposal.entries);
    sendTo(living, { type: "decided", entries: proposal.entries });
  }
}
