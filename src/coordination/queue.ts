/**
 * The queues of `muster map`, as a deterministic machine: every member applies the same operations and losses in the
 * same order, and so knows which rank has which item. Times come only from the operations.
 *
 * One rank is the *reporter*, which writes the log, prints ordered output and closes the queue. The machine keeps the
 * attempts that it has yet to mark as written, so that its successor can make up for them.
 *
 * With ordered output, an item that has succeeded is in flight until its output is printed: only then does it get its
 * line in the log, and it runs again if the ranks that had the output are lost first.
 */
import type { Failure } from "../util/errors.ts";
import { Backlog } from "./backlog.ts";
import { type Item, ItemList } from "./item-list.ts";
import { type Retry, RetryList } from "./retry-list.ts";
import { type KeptOutput, Unprinted } from "./unprinted.ts";

/** An item that was running on so many ranks when they were lost is taken to be the cause. */
const FATAL_LOSSES = 2;
/** A queue counts the rest. */
const NAMED_FAILURES = 1000;
/** As for a process that was killed. */
const LOST_STATUS = 137;

/** What all ranks must give alike. */
export interface Terms {
  root: number;
  keepsOrder: boolean;
}

/** What the root alone decides. */
export interface Rules {
  /** Items that the log shows done, and that are not in the list. */
  skipped: number;
  retries: number;
  halts: boolean;
  log?: string;
}

export interface TaskResult {
  ticket: number;
  status: number;
  /** Seconds since 1970. */
  start: number;
  seconds: number;
  cause?: "timeout" | "lost";
  /** For the reporter to print. */
  output?: KeptOutput;
}

export interface Attempt extends TaskResult {
  item: Item;
  rank: number;
  /** Counted from 1, for each item. */
  number: number;
}

/** With the item's record so far, in case it has to run again. */
interface UnprintedAttempt extends Attempt {
  open: OpenItem;
}

export interface Task {
  /** No other attempt of the queue has it. */
  ticket: number;
  item: Item;
  /** If it fails, it fails for good. */
  isLast: boolean;
}

export type QueueStep =
  | ({ step: "join"; host: string } & Terms)
  | { step: "list"; text: string; count: number }
  | { step: "start"; at: number; rules: Rules }
  /** Asks for one more task, and may finish one. */
  | { step: "next"; at: number; result?: TaskResult }
  /** A position in `unrecorded`, and the indexes of items. */
  | { step: "mark"; recorded: number; printed: number[] }
  | { step: "fail"; failure: Failure }
  /** It has no effect if the queue has failed since the reporter looked, for that has yet to be shown. */
  | { step: "close"; hasFailure: boolean }
  | { step: "leave" };

/** A rank's queues are numbered from 0, in the order in which it joins them. */
export type QueueOperation = { type: "queue"; queue: number } & QueueStep;

/** With a task, that rank has been given it. Without, the queue has changed in some other way. */
export interface QueueEffect {
  type: "queue";
  queue: Queue;
  rank?: number;
  task?: Task;
}

type Emit = (effect: QueueEffect) => void;

/** An item that has been handed out, and is neither done nor failed for good. */
interface OpenItem extends Retry {
  item: Item;
  attempts: number;
  failures: number;
  losses: number;
}

export class Queue {
  /** Of every rank that has joined. */
  readonly hosts = new Map<number, string>();
  /** Those that have joined, and have neither left nor been lost. */
  readonly present = new Set<number>();
  /** The living ranks that have yet to join. */
  readonly awaited: Set<number>;
  readonly unrecorded = new Backlog<Attempt>();
  readonly unprinted = new Unprinted<UnprintedAttempt>();
  /** The last attempts of the first items that failed for good. */
  readonly failedAttempts: Attempt[] = [];
  terms: Terms | undefined;
  /** Known once it has started. */
  rules: Rules | undefined;
  reporter: number | undefined;
  /** What has stopped it, other than its tasks. */
  failure: Failure | undefined;
  startedAt = 0;
  /** The latest time that an operation has carried. */
  now = 0;
  total = 0;
  done = 0;
  failed = 0;
  /** It has been closed, or every rank has gone. */
  isOver = false;
  readonly #list = new ItemList();
  readonly #retries = new RetryList<OpenItem>();
  readonly #running = new Map<number, { open: OpenItem; rank: number; start: number }>();
  /** How many tasks each rank has asked for and not been given, the longest wait first. */
  readonly #wanted = new Map<number, number>();
  /** How many of the present ranks are on each host. */
  readonly #ranksOnHost = new Map<string, number>();
  #tickets = 0;

  constructor(
    readonly number: number,
    living: number[],
  ) {
    this.awaited = new Set(living);
  }

  get running(): number {
    return this.#running.size;
  }

  /** The task that has been running for longest. */
  get oldest(): { item: Item; rank: number; start: number } | undefined {
    const [first] = this.#running.values();
    return first && { item: first.open.item, rank: first.rank, start: first.start };
  }

  get #isStopped(): boolean {
    return this.failure !== undefined || (this.rules?.halts === true && this.failed > 0);
  }

  /** No task runs, and none will. */
  get isDrained(): boolean {
    if (this.#running.size > 0) return false;
    return this.#isStopped || (this.rules !== undefined && this.done + this.failed === this.total);
  }

  apply(rank: number, operation: QueueStep, emit: Emit): void {
    if (operation.step === "join") this.#join(rank, operation);
    else if (!this.present.has(rank)) return;
    else if (operation.step === "list") {
      if (!this.failure) this.#list.add(operation.text);
      this.total += operation.count;
    } else if (operation.step === "start") {
      this.rules = operation.rules;
      this.startedAt = this.now = operation.at;
    } else if (operation.step === "next") {
      this.now = Math.max(this.now, operation.at);
      if (operation.result) this.#finish(rank, operation.result);
      this.#wanted.set(rank, (this.#wanted.get(rank) ?? 0) + 1);
    } else if (operation.step === "mark") {
      this.unrecorded.dropUpTo(operation.recorded);
      for (const attempt of this.unprinted.drop(operation.printed)) if (attempt.status === 0) this.#record(attempt);
    } else if (operation.step === "fail") this.failure ??= operation.failure;
    else if (operation.step === "close") this.isOver = operation.hasFailure === (this.failure !== undefined);
    else this.#remove(rank);
    this.#advance(emit);
  }

  /** All at once, so that none of them is handed the task of another. */
  lose(ranks: readonly number[], emit: Emit): void {
    for (const rank of ranks) {
      this.awaited.delete(rank);
      this.#remove(rank);
    }
    this.#advance(emit);
  }

  #join(rank: number, { host, root, keepsOrder }: Terms & { host: string }): void {
    const [first = rank] = this.hosts.keys();
    this.terms ??= { root, keepsOrder };
    this.awaited.delete(rank);
    this.present.add(rank);
    this.hosts.set(rank, host);
    this.#ranksOnHost.set(host, (this.#ranksOnHost.get(host) ?? 0) + 1);
    if (root === this.terms.root && keepsOrder === this.terms.keepsOrder) return;
    const describe = (who: number, terms: Terms): string =>
      `rank ${who} on ${this.hosts.get(who)} called map with root ${terms.root}${terms.keepsOrder ? " and --keep-order" : ""}`;
    const message = `mismatch: ${describe(first, this.terms)}, but ${describe(rank, { root, keepsOrder })}`;
    this.failure ??= { kind: "mismatch", message, ranks: [first, rank] };
  }

  #remove(rank: number): void {
    if (!this.present.delete(rank)) return;
    const host = this.hosts.get(rank) as string;
    const others = (this.#ranksOnHost.get(host) ?? 0) - 1;
    if (others > 0) this.#ranksOnHost.set(host, others);
    else this.#ranksOnHost.delete(host);
    this.#wanted.delete(rank);
    for (const [ticket, { rank: owner, start }] of this.#running) {
      if (owner !== rank) continue;
      this.#finish(rank, { ticket, status: LOST_STATUS, start, seconds: this.now - start, cause: "lost" });
    }
    for (const { open, output, ...attempt } of this.unprinted.takeLost(this.present)) {
      if (attempt.status !== 0) continue;
      this.done--;
      this.#record({ ...attempt, status: LOST_STATUS, cause: "lost" });
      this.unprinted.open(open.item.index);
      this.#retries.add(open, undefined, this.#ranksOnHost);
    }
  }

  #record(attempt: Attempt): void {
    if (this.rules?.log !== undefined) this.unrecorded.entries.push(attempt);
  }

  #finish(rank: number, result: TaskResult): void {
    const { ticket, status, start, seconds, cause, output } = result;
    const running = this.#running.get(ticket);
    if (running?.rank !== rank) return;
    this.#running.delete(ticket);
    const { open } = running;
    const { item } = open;
    const attempt = { ticket, status, start, seconds, cause, output, item, rank, number: ++open.attempts, open };
    let runsAgain = false;
    if (status === 0) this.done++;
    else if (cause === "lost" ? ++open.losses < FATAL_LOSSES : ++open.failures <= (this.rules?.retries ?? 0)) {
      runsAgain = true;
      const host = this.hosts.get(rank) as string;
      // A lost rank's neighbours may have died with it, so its item goes to another host if there is one now.
      const avoids = cause !== "lost" || this.#ranksOnHost.size > Number(this.#ranksOnHost.has(host));
      this.#retries.add(open, avoids ? host : undefined, this.#ranksOnHost);
    } else if (++this.failed <= NAMED_FAILURES) this.failedAttempts.push(attempt);
    const isUnprinted = this.unprinted.add(item.index, attempt, runsAgain);
    if (status !== 0 || !isUnprinted) this.#record(attempt);
  }

  #advance(emit: Emit): void {
    const root = this.terms?.root ?? 0;
    const hasRoot = this.present.has(root) || this.awaited.has(root);
    if (!hasRoot && !this.rules) {
      const message = `rank ${root}, the root of the map, was lost or left before it had given the items`;
      this.failure ??= { kind: "peer_lost", message, ranks: [root] };
    }
    if (this.reporter === undefined || !this.present.has(this.reporter)) {
      if (hasRoot) this.reporter = this.present.has(root) ? root : undefined;
      else this.reporter = this.present.size > 0 ? Math.min(...this.present) : undefined;
    }
    if (this.present.size + this.awaited.size === 0) this.isOver = true;
    if (this.rules && !this.#isStopped) this.#handOut(this.rules, emit);
    emit({ type: "queue", queue: this });
  }

  /** One task at a time to each rank in turn. A rank that wants more goes to the back, where this loop meets it again. */
  #handOut({ retries }: Rules, emit: Emit): void {
    for (const [rank, wanted] of this.#wanted) {
      if (this.#list.isEmpty && this.#retries.isEmpty) return;
      const host = this.hosts.get(rank) as string;
      const open = this.#retries.take(host, this.#ranksOnHost, this.awaited.size > 0) ?? this.#takeFresh();
      if (!open) continue;
      this.#wanted.delete(rank);
      if (wanted > 1) this.#wanted.set(rank, wanted - 1);
      const ticket = this.#tickets++;
      this.#running.set(ticket, { open, rank, start: this.now });
      emit({ type: "queue", queue: this, rank, task: { ticket, item: open.item, isLast: open.failures >= retries } });
    }
  }

  #takeFresh(): OpenItem | undefined {
    const item = this.unprinted.isFull ? undefined : this.#list.take();
    if (item && this.terms?.keepsOrder) this.unprinted.open(item.index);
    return item && { item, attempts: 0, failures: 0, losses: 0, failedOn: [] };
  }
}

export class Queues {
  readonly #open = new Map<number, Queue>();
  readonly #lost = new Set<number>();
  #begun = 0;

  constructor(readonly size: number) {}

  apply(rank: number, operation: QueueOperation, emit: Emit): void {
    if (this.#lost.has(rank)) return;
    if (operation.queue === this.#begun) {
      const living = Array.from({ length: this.size }, (_, each) => each).filter((each) => !this.#lost.has(each));
      this.#open.set(this.#begun, new Queue(this.#begun++, living));
    }
    const queue = this.#open.get(operation.queue);
    queue?.apply(rank, operation, emit);
    if (queue?.isOver) this.#open.delete(queue.number);
  }

  lose(ranks: readonly number[], emit: Emit): void {
    for (const rank of ranks) this.#lost.add(rank);
    for (const queue of this.#open.values()) {
      queue.lose(ranks, emit);
      if (queue.isOver) this.#open.delete(queue.number);
    }
  }
}
