/** What the root does for all ranks, or its successor: it writes the log, prints ordered output, and closes the queue. */
import type { Attempt, Queue, QueueStep } from "../coordination/queue.ts";
import type { QueueStatus } from "../status/report.ts";
import { toMusterError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import { LogFile, logLine } from "./log-file.ts";
import type { OrderedOutput } from "./ordered-output.ts";
import { type Output, piecesOf, releaseOutput, type Stream } from "./spool.ts";
import { errorOf, progressOf } from "./summary.ts";

/** What was written within this long is what a successor has to look for in the log, and may print again. */
const MARK_MILLISECONDS = 200;
/** So many marks go by for each time that the log is flushed to its disk. */
const MARKS_PER_SYNC = 5;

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
}

export class Reporter {
  readonly #context: ReporterContext;
  readonly #timer: Timer;
  #log: LogFile | undefined;
  #takingOver: Promise<void> | undefined;
  #printing: Promise<void> | undefined;
  /** Positions in the queue's backlogs. */
  #written: number;
  #synced: number;
  #printed: number;
  #ticks = 0;
  #isSyncing = false;
  #isClosing = false;
  #hasStopped = false;

  constructor(context: ReporterContext) {
    this.#context = context;
    this.#written = this.#synced = context.queue.unrecorded.start;
    this.#printed = context.queue.unprinted.start;
    this.#timer = setInterval(() => this.#tick(), MARK_MILLISECONDS);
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
    if (this.#written < queue.unrecorded.end) this.#write();
    if (this.#printed < queue.unprinted.end) this.#printing ??= this.#print();
    if (this.#isClosing || !queue.isDrained || queue.awaited.size > 0 || this.#printed < queue.unprinted.end) return;
    this.#isClosing = true;
    void this.#close();
  }

  #linesOf(attempts: Attempt[]): string[] {
    return attempts.map((attempt) => logLine(attempt, this.#context.queue.hosts.get(attempt.rank) as string));
  }

  #write(): void {
    const { unrecorded } = this.#context.queue;
    const attempts = unrecorded.from(this.#written);
    this.#written = unrecorded.end;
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

  /** Returns false if the display has gone, so that the output is left for a successor. */
  async #show(output: Output): Promise<boolean> {
    const { display, connection, fail } = this.#context;
    try {
      for (const [stream, bytes] of piecesOf(output)) await display.print?.(stream, bytes);
      return true;
    } catch (cause) {
      await fail(cause);
      return !connection.aborted;
    } finally {
      releaseOutput(output);
    }
  }

  /** Goes on until it meets output that has yet to arrive. */
  async #print(): Promise<void> {
    const { queue, display, output, connection } = this.#context;
    await Promise.resolve();
    for (let next = queue.unprinted.at(this.#printed); next; next = queue.unprinted.at(++this.#printed)) {
      if (this.#hasStopped || connection.aborted) break;
      const taken = output?.take(next.ticket);
      if (taken ? !(await this.#show(taken)) : queue.present.has(next.rank)) break;
      if (!taken) display.note?.(`the output of the item with index ${next.index} may have been lost with the root`);
    }
    this.#printing = undefined;
    if (this.#printed === queue.unprinted.end) this.onChanged();
  }

  async #sync(): Promise<void> {
    const written = this.#written;
    this.#isSyncing = true;
    await this.#log?.sync().catch((cause) => this.#failLog(cause));
    this.#synced = Math.max(this.#synced, written);
    this.#isSyncing = false;
  }

  get #markStep(): QueueStep {
    return { step: "mark", recorded: this.#synced, printed: this.#printed };
  }

  #mark(): void {
    const { queue, submit } = this.#context;
    if (this.#synced > queue.unrecorded.start || this.#printed > queue.unprinted.start) void submit(this.#markStep);
  }

  #tick(): void {
    const { queue, display } = this.#context;
    const isDue = ++this.#ticks % MARKS_PER_SYNC === 0 && !this.#isSyncing && !this.#takingOver;
    if (isDue && this.#synced < this.#written) void this.#sync();
    this.#mark();
    if (queue.rules && !this.#isClosing) display.progress?.(progressOf(queue));
  }

  /** A launcher may stop all ranks as soon as one has returned, so all is written and said before any does. */
  async #close(): Promise<void> {
    const { queue, display, submit } = this.#context;
    await this.#sync();
    this.#closeLog();
    const error = errorOf(queue);
    if (error && !this.#hasStopped) await display.report?.(error.message).catch(() => {});
    if (!this.#hasStopped) await submit({ step: "close" });
  }

  /** Before this rank leaves. A rerun skips what the log shows done, so the output of that must not stay held back. */
  async flush(canGoOn: boolean): Promise<void> {
    const { submit, output, connection } = this.#context;
    // Either step also brings in the attempts that are on their way.
    await submit(connection.aborted ? this.#markStep : { step: "flush" });
    await this.#takingOver;
    await this.#printing;
    if (!canGoOn) for (const held of output?.takeAll() ?? []) await this.#show(held);
  }

  stop(): void {
    if (this.#hasStopped) return;
    this.#hasStopped = true;
    clearInterval(this.#timer);
    this.#closeLog();
    this.#mark();
  }
}
