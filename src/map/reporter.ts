/** What the root does for all ranks, or its successor: it writes the log, prints ordered output, and closes the queue. */
import type { Attempt, Queue, QueueStep } from "../coordination/queue.ts";
import type { QueueStatus } from "../status/report.ts";
import { toMusterError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import { LogFile, logLine } from "./log-file.ts";
import type { OrderedOutput } from "./ordered-output.ts";
import { type Output, piecesOf, type Stream } from "./spool.ts";
import { errorOf } from "./summary.ts";

/** Between two looks at the progress. */
const TICK_MILLISECONDS = 200;
/** What was written since the log was last flushed to its disk is what a successor has to look for in it. */
const TICKS_PER_SYNC = 5;

/** How a rank's caller shows things. Each that returns a promise resolves once it has. */
export interface Display {
  note?(message: string): void;
  print?(stream: Stream, bytes: Buffer): Promise<unknown>;
  progress?(status: QueueStatus): void;
  /** The error that the map ends with, which only one rank shows. */
  report?(message: string): Promise<unknown>;
}

export interface ReporterContext {
  queue: Queue;
  display: Display;
  output: OrderedOutput | undefined;
  /** Aborts when the display has gone. */
  connection: AbortSignal;
  /** Resolves when every living rank has it, or this one cannot go on. */
  submit(step: QueueStep): Promise<void>;
  fail(cause: unknown): Promise<void>;
  status(): QueueStatus;
}

export class Reporter {
  readonly #context: ReporterContext;
  readonly #timer: Timer;
  #log: LogFile | undefined;
  #takingOver: Promise<void> | undefined;
  #printing: Promise<void> | undefined;
  /** Positions in the queue's `unrecorded`. */
  #written: number;
  #synced: number;
  /** The indexes of the items whose output it has printed, and which the queue has yet to mark. */
  readonly #printed = new Set<number>();
  #cannotPrint = false;
  #isMarking = false;
  #ticks = 0;
  #isSyncing = false;
  #isClosing = false;
  #isLeaving = false;
  #hasStopped = false;

  constructor(context: ReporterContext) {
    this.#context = context;
    this.#written = this.#synced = context.queue.unrecorded.start;
    this.#timer = setInterval(() => this.#tick(), TICK_MILLISECONDS);
  }

  useLog(log: LogFile): void {
    if (this.#hasStopped) log.close();
    else this.#log = log;
  }

  /** The tasks matter more than their log, whose directory this host may not have. */
  takeOverLog(path: string, files: FileContext | undefined): void {
    const { queue, display } = this.#context;
    this.#written = queue.unrecorded.end;
    this.#takingOver = LogFile.takeOver(path, files, this.#linesOf(queue.unrecorded.entries))
      .then(
        (log) => this.useLog(log),
        (cause) => display.note?.(`the map goes on without its root, and no log: ${toMusterError(cause).message}`),
      )
      .then(() => {
        this.#takingOver = undefined;
        this.onChanged();
      });
  }

  onChanged(): void {
    const { queue } = this.#context;
    if (this.#hasStopped || this.#takingOver) return;
    if (this.#written < queue.unrecorded.end) {
      this.#write(queue.unrecorded.from(this.#written));
      this.#written = queue.unrecorded.end;
    }
    const hasOutput = queue.unprinted.turns.size > 0;
    if (hasOutput && !this.#cannotPrint) this.#printing ??= this.#print(false);
    const isThrough = !hasOutput || (this.#cannotPrint && queue.failure !== undefined && this.#printed.size === 0);
    if (this.#isClosing || !queue.isDrained || queue.awaited.size > 0 || !isThrough) return;
    this.#isClosing = true;
    void this.#close();
  }

  #linesOf(attempts: Attempt[]): string[] {
    return attempts.map((attempt) => logLine(attempt, this.#context.queue.hosts.get(attempt.rank) as string));
  }

  #write(attempts: Attempt[]): void {
    try {
      this.#log?.append(this.#linesOf(attempts));
    } catch (cause) {
      void this.#failLog(cause);
    }
  }

  #failLog(cause: unknown): Promise<void> {
    this.#closeLog();
    return this.#context.fail(cause);
  }

  #closeLog(): void {
    this.#log?.close();
    this.#log = undefined;
  }

  /** Returns whether all of it was printed. If not, its item stays out of the log, so that a rerun does it again. */
  async #show(outputs: Output[]): Promise<boolean> {
    const { display, fail } = this.#context;
    try {
      for (const [stream, bytes] of outputs.values().flatMap(piecesOf)) {
        await display.print?.(stream, bytes);
        // The output has been released.
        if (this.#hasStopped) return false;
      }
      return true;
    } catch (cause) {
      await fail(cause);
      return false;
    }
  }

  /** Goes on until it meets an item that is still open, or whose output has yet to arrive, unless it `skips` those. */
  async #print(skips: boolean): Promise<void> {
    const { queue, output, connection } = this.#context;
    await Promise.resolve();
    for (const [index, { isOpen, attempts }] of queue.unprinted.turns) {
      if (this.#hasStopped || this.#cannotPrint || connection.aborted) break;
      if (this.#printed.has(index)) continue;
      const isDue = !isOpen || queue.isDrained;
      const outputs = isDue
        ? attempts.map(({ ticket }) => output?.get(ticket)).filter((each) => each !== undefined)
        : [];
      if (!isDue || outputs.length < attempts.length) {
        if (skips) continue;
        // The failure may be that this output could not be sent, or kept.
        this.#cannotPrint = isDue && queue.failure !== undefined;
        break;
      }
      this.#cannotPrint = !(await this.#show(outputs));
      if (this.#cannotPrint) break;
      this.#printed.add(index);
      void this.#markSoon();
    }
    this.#printing = undefined;
    if (this.#cannotPrint) this.onChanged();
  }

  async #sync(): Promise<void> {
    const written = this.#written;
    this.#isSyncing = true;
    await this.#log?.sync().catch((cause) => this.#failLog(cause));
    this.#synced = Math.max(this.#synced, written);
    this.#isSyncing = false;
  }

  get #hasNews(): boolean {
    return this.#synced > this.#context.queue.unrecorded.start || this.#printed.size > 0;
  }

  async #mark(): Promise<void> {
    const { queue, submit } = this.#context;
    await submit({ step: "mark", recorded: this.#synced, printed: [...this.#printed] });
    for (const index of this.#printed) if (!queue.unprinted.turns.has(index)) this.#printed.delete(index);
    this.onChanged();
  }

  /** One at a time, so that they come in batches when there is much to print. */
  async #markSoon(): Promise<void> {
    if (this.#isMarking) return;
    this.#isMarking = true;
    while (this.#hasNews && !this.#isLeaving) await this.#mark();
    this.#isMarking = false;
  }

  #tick(): void {
    const { queue, display, status } = this.#context;
    const isDue = ++this.#ticks % TICKS_PER_SYNC === 0 && !this.#isSyncing && !this.#takingOver;
    if (isDue && this.#synced < this.#written) void this.#sync().then(() => this.#markSoon());
    if (queue.rules && !this.#isClosing) display.progress?.(status());
  }

  /** A launcher may stop all ranks as soon as one has returned, so all is written and said before any does. */
  async #close(): Promise<void> {
    const { queue, display, submit } = this.#context;
    await this.#sync();
    this.#closeLog();
    while (!this.#isLeaving) {
      const [error, hasFailure] = [errorOf(queue), queue.failure !== undefined];
      if (error) await display.report?.(error.message).catch(() => {});
      if (!this.#hasStopped) await submit({ step: "close", hasFailure });
      if (hasFailure === (queue.failure !== undefined)) return;
    }
  }

  /** Before this rank leaves. It prints what waits for earlier items, so that a rerun need not do that work again. */
  async flush(): Promise<void> {
    this.#isLeaving = true;
    await this.#takingOver;
    // This also brings in the attempts that are on their way.
    await this.#mark();
    while (this.#printing) await this.#printing;
    this.#printing = this.#print(true);
    await this.#printing;
    await this.#mark();
    await this.#sync();
  }

  stop(): void {
    if (this.#hasStopped) return;
    this.#hasStopped = this.#isLeaving = true;
    clearInterval(this.#timer);
    // After an abort, or without a majority, nothing can be marked.
    const { turns } = this.#context.queue.unprinted;
    const unmarked = [...this.#printed].flatMap((index) => turns.get(index)?.attempts ?? []);
    this.#write(unmarked.filter(({ status }) => status === 0));
    this.#closeLog();
  }
}
