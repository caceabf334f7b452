/**
 * One order for the operations of a world's members. This is a pure state machine, for one member.
 *
 * The lowest living member coordinates. It sends a batch down a tree of all living members, and the next only when all
 * have acknowledged it; it is then *committed*. So any two that have not lost each other differ by at most one batch,
 * and whoever takes over only has to ask all for their last. A member applies a batch as it arrives, since one that stays
 * in the world never has to undo it. Any message may be dropped, late or repeated, and a tick sends again what is unanswered.
 *
 * Two sides cannot both commit, for the reasons that src/membership/regroup.ts gives. Here a loss also leaves the count
 * once a committed batch has it.
 */
import { isQuorum, type Losses, type QuorumRule, View } from "../membership/view.ts";

const FAN_OUT = 8;
const BATCH_BYTES = 4 * 2 ** 20;

/** `serial` counts each rank's operations from 1. */
export type Submission<Operation> = [rank: number, serial: number, operation: Operation];

export interface Batch<Operation> {
  index: number;
  entries: Submission<Operation>[];
  /** The ranks that are lost from after its entries on. */
  lost: number[];
}

export type LogMessage<Operation> = { losses: Losses } & (
  | { type: "submit"; entry: Submission<Operation> }
  /** From a member that waits, or that knows of more losses than the coordinator. */
  | { type: "remind" }
  | { type: "poll"; index: number; committed: number }
  | { type: "report"; last?: Batch<Operation> }
  | { type: "batch"; round: number; batch: Batch<Operation> }
  | { type: "acknowledge"; coordinator: number; round: number }
  | { type: "commit"; index: number; spreads: boolean }
);

type Body<Message> = Message extends unknown ? Omit<Message, "losses"> : never;

export type LogEvent<Operation> =
  | { type: "submit"; operation: Operation }
  | { type: "lost"; rank: number; hasEnded: boolean }
  | { type: "message"; from: number; message: LogMessage<Operation> }
  | { type: "tick" };

export type LogAction<Operation> =
  | { type: "send"; to: number; message: LogMessage<Operation> }
  | { type: "exclude"; rank: number }
  | { type: "apply"; batch: Batch<Operation> }
  /** Every living member has all that has been applied up to this batch. */
  | { type: "commit"; index: number };

/** This member's part in spreading one batch. */
interface Relay {
  coordinator: number;
  round: number;
  parent: number | undefined;
  awaited: Set<number>;
}

/** Roughly. What is large in an operation is a text at its top level. */
function bytesOf(operation: object): number {
  return Object.values(operation).reduce((sum, value) => sum + (typeof value === "string" ? value.length : 0), 256);
}

function firstFitting<Operation extends object>(entries: readonly Submission<Operation>[]): Submission<Operation>[] {
  let [count, bytes] = [0, 0];
  while (count < entries.length && bytes < BATCH_BYTES)
    bytes += bytesOf((entries[count++] as Submission<Operation>)[2]);
  return entries.slice(0, count);
}

export class ReplicatedLog<Operation extends object> extends View {
  last: Batch<Operation> | undefined;
  committed = 0;
  /** Of this member's last operation. */
  #serial = 0;
  /** Its own that it has not seen applied. */
  #unapplied: Submission<Operation>[] = [];
  /** Each rank's last serial that has been applied. */
  readonly #serials = new Map<number, number>();
  /** The batch in which each loss was entered. */
  readonly #entered = new Map<number, number>();
  #relay: Relay | undefined;
  /** As coordinator. The first has nothing to take over. */
  #hasTakenOver: boolean;
  #isPolling = false;
  readonly #reports = new Map<number, Batch<Operation> | undefined>();
  #queued: Submission<Operation>[] = [];
  #round = 0;
  #indexAtTick = -1;
  #actions: LogAction<Operation>[] = [];

  constructor(
    rank: number,
    size: number,
    /** A test gives a wrong one, to show that it would notice. */
    readonly quorumRule: QuorumRule = isQuorum,
  ) {
    super(rank, size);
    this.#hasTakenOver = rank === 0;
  }

  get index(): number {
    return this.last?.index ?? 0;
  }

  get isLeftOut(): boolean {
    return this.losses.has(this.rank);
  }

  get hasQuorum(): boolean {
    if (this.losses.size === 0) return true;
    const isAgreed = (rank: number): boolean => (this.#entered.get(rank) ?? Number.POSITIVE_INFINITY) <= this.committed;
    return this.quorumRule(
      this.size,
      new Map([...this.losses].map(([rank, ended]) => [rank, ended || isAgreed(rank)])),
    );
  }

  /** Whether it needs ticks. */
  get isWaiting(): boolean {
    return this.#unapplied.length > 0 || this.index > this.committed || this.losses.size > this.#entered.size;
  }

  apply(event: LogEvent<Operation>): LogAction<Operation>[] {
    this.#actions = [];
    if (this.isLeftOut || (event.type === "message" && this.losses.has(event.from))) return [];
    const [coordinator, lostCount] = [this.coordinator, this.losses.size];
    const losses: Losses =
      event.type === "lost" ? [[event.rank, event.hasEnded]] : event.type === "message" ? event.message.losses : [];
    const isNews = this.learn(losses, (rank) => this.#actions.push({ type: "exclude", rank }));
    if (this.isLeftOut) return this.#actions;
    const isStalled = event.type === "tick" && this.#indexAtTick === this.index;
    if (event.type === "tick") this.#indexAtTick = this.index;
    if (this.coordinator !== coordinator) this.#offer(this.#unapplied);
    if (event.type === "message") this.#receive(event.from, event.message);
    if (event.type === "submit") {
      const entry: Submission<Operation> = [this.rank, ++this.#serial, event.operation];
      this.#unapplied.push(entry);
      this.#offer([entry]);
    }
    if (this.coordinator === this.rank) {
      // The tree has changed.
      if (isStalled || this.losses.size > lostCount) this.#relay = undefined;
      this.#coordinate(isStalled || isNews);
    } else if ((isStalled && this.isWaiting) || (event.type === "lost" && isNews)) {
      if (isStalled) this.#offer(firstFitting(this.#unapplied));
      this.#send([this.coordinator], { type: "remind" });
    }
    return this.#actions;
  }

  #send(ranks: Iterable<number>, body: Body<LogMessage<Operation>>): void {
    const message = { ...body, losses: [...this.losses] } as LogMessage<Operation>;
    for (const to of ranks) if (to !== this.rank) this.#actions.push({ type: "send", to, message });
  }

  #offer(entries: readonly Submission<Operation>[]): void {
    for (const entry of entries) {
      if (this.coordinator === this.rank) this.#queued.push(entry);
      else this.#send([this.coordinator], { type: "submit", entry });
    }
  }

  #receive(from: number, message: LogMessage<Operation>): void {
    const isCoordinator = this.coordinator === this.rank;
    // Each member works the tree out for itself, so they must agree on who lives.
    const agrees = message.losses.length === this.losses.size;
    if (message.type === "submit") {
      if (isCoordinator) this.#queued.push(message.entry);
    } else if (message.type === "remind") {
      if (isCoordinator) this.#send([from], { type: "commit", index: this.committed, spreads: false });
    } else if (message.type === "poll") {
      if (from !== this.coordinator) return;
      this.#commit(message.committed);
      this.#send([from], { type: "report", last: this.index > message.index ? this.last : undefined });
    } else if (message.type === "report") {
      this.#reports.set(from, message.last);
    } else if (message.type === "commit") {
      this.#commit(message.index);
      if (message.spreads && agrees)
        this.#send(this.#children(), { type: "commit", index: message.index, spreads: true });
    } else if (message.type === "acknowledge") {
      const relay = this.#relay;
      if (relay?.round === message.round && relay.coordinator === message.coordinator && relay.awaited.delete(from))
        this.#acknowledge(relay);
    } else if (!agrees) {
      this.#send([this.coordinator], { type: "remind" });
    } else if (this.#relay?.coordinator !== this.coordinator || this.#relay.round < message.round) {
      this.#spread(message.batch, message.round, from);
    }
  }

  #children(): readonly number[] {
    const first = FAN_OUT * this.living.indexOf(this.rank) + 1;
    return this.living.slice(first, first + FAN_OUT);
  }

  #spread(batch: Batch<Operation>, round: number, parent?: number): void {
    const children = this.#children();
    const relay = { coordinator: this.coordinator, round, parent, awaited: new Set(children) };
    this.#relay = relay;
    this.#send(children, { type: "batch", round, batch });
    this.#acknowledge(relay);
    this.#append(batch);
  }

  #acknowledge({ coordinator, round, parent, awaited }: Relay): void {
    if (awaited.size === 0 && parent !== undefined) this.#send([parent], { type: "acknowledge", coordinator, round });
  }

  #append(batch: Batch<Operation>): void {
    if (batch.index !== this.index + 1) return;
    this.#commit(this.index);
    this.last = batch;
    for (const [rank, serial] of batch.entries) this.#serials.set(rank, serial);
    for (const rank of batch.lost) this.#entered.set(rank, batch.index);
    this.#unapplied.splice(0, this.#unapplied.length - (this.#serial - (this.#serials.get(this.rank) ?? 0)));
    this.#actions.push({ type: "apply", batch });
  }

  #commit(index: number): void {
    if (index <= this.committed) return;
    this.committed = index;
    this.#actions.push({ type: "commit", index });
  }

  /** Returns whether this member now has every batch that any living one has. */
  #takeOver(resends: boolean): boolean {
    const missing = this.living.filter((rank) => rank !== this.rank && !this.#reports.has(rank));
    if (missing.length > 0 && (resends || !this.#isPolling)) this.#poll(missing);
    if (missing.length > 0) return false;
    for (const rank of this.living) {
      const last = this.#reports.get(rank);
      if (last) this.#append(last);
    }
    this.#hasTakenOver = true;
    this.#relay = undefined;
    return true;
  }

  #poll(ranks: readonly number[]): void {
    this.#isPolling = true;
    this.#send(ranks, { type: "poll", index: this.index, committed: this.committed });
  }

  /** Of what is queued, each rank's next in order. A gap means that a message was lost, and all after it come again. */
  #nextBatch(): Batch<Operation> | undefined {
    const taken = new Map<number, number>();
    const fresh = this.#queued.filter(([rank, serial]) => {
      const isNext = !this.#entered.has(rank) && serial === (taken.get(rank) ?? this.#serials.get(rank) ?? 0) + 1;
      if (isNext) taken.set(rank, serial);
      return isNext;
    });
    const entries = firstFitting(fresh);
    const lost = [...this.losses.keys()].filter((rank) => !this.#entered.has(rank));
    this.#queued = fresh.slice(entries.length);
    return entries.length + lost.length > 0 ? { index: this.index + 1, entries, lost } : undefined;
  }

  #coordinate(resends: boolean): void {
    if (!this.#hasTakenOver && !this.#takeOver(resends)) return;
    const before = this.committed;
    while (this.hasQuorum) {
      if (this.last && this.index > this.committed) {
        if (!this.#relay) this.#spread(this.last, ++this.#round);
        if (this.#relay?.awaited.size !== 0) return;
        this.#commit(this.index);
      }
      const batch = this.#nextBatch();
      if (!batch) {
        // Otherwise the next batch tells of the commit.
        if (this.committed > before) this.#send(this.#children(), { type: "commit", index: this.index, spreads: true });
        return;
      }
      this.#spread(batch, ++this.#round);
    }
    // The others may know of more ends, and must learn that they wait in vain.
    if (resends) this.#poll(this.living);
  }
}
