/** Watches over one waiting call: its timeout, its caller, and the notes that say whom it waits for. */

import type { WaitReason } from "../membership/protocol.ts";
import { MusterError } from "../util/errors.ts";
import { LONGEST_TIMER_MILLISECONDS } from "../util/pacing.ts";
import { formatSeconds } from "../util/wording.ts";

export const FORMING_SECONDS = 30 * 60;
const FIRST_NOTE_SECONDS = 10;
const NOTE_GROWTH = 3;

export interface Caller {
  /** Seconds. Without it, forming has a limit and nothing else does. */
  timeout?: number;
  /** Aborts when the caller has gone. */
  signal?: AbortSignal;
  note?(message: string): void;
}

export interface Subject {
  /** The call, as a message names it. */
  describe(): string;
  isForming(): boolean;
  waitReason(): Promise<WaitReason>;
  /** The error for a caller that has gone. */
  abandonment(): MusterError;
  /** Acts on a timeout or an abandonment, and resolves to the error that the call ends with. */
  giveUp(error: MusterError): Promise<MusterError>;
}

export class Vigil {
  readonly #began = performance.now();
  #interruption: PromiseWithResolvers<never> | undefined;
  #timer: Timer | undefined;
  #noteAt = FIRST_NOTE_SECONDS;
  #ended = false;

  constructor(
    readonly caller: Caller,
    readonly subject: Subject,
  ) {}

  /** Starts the watch. A call that never has to wait is spared the cost. */
  arm(): Promise<never> {
    if (!this.#interruption) {
      this.#interruption = Promise.withResolvers();
      this.#interruption.promise.catch(() => {});
      this.caller.signal?.addEventListener("abort", this.#abandon);
      if (this.caller.signal?.aborted) this.#abandon();
      this.#schedule();
    }
    return this.#interruption.promise;
  }

  wait<Result>(promise: Promise<Result>): Promise<Result> {
    return Promise.race([promise, this.arm()]);
  }

  end(): void {
    this.#ended = true;
    if (!this.#interruption) return;
    clearTimeout(this.#timer);
    this.caller.signal?.removeEventListener("abort", this.#abandon);
  }

  readonly #abandon = (): void => this.#interrupt(this.subject.abandonment());

  #interrupt(error: MusterError): void {
    if (this.#ended) return;
    this.end();
    void this.subject.giveUp(error).then(this.#interruption?.reject);
  }

  get #elapsed(): number {
    return (performance.now() - this.#began) / 1000;
  }

  get #limit(): number {
    return this.caller.timeout ?? (this.subject.isForming() ? FORMING_SECONDS : Number.POSITIVE_INFINITY);
  }

  #schedule(): void {
    const due = Math.min(this.#limit, this.caller.note ? this.#noteAt : Number.POSITIVE_INFINITY) - this.#elapsed;
    if (this.#ended || due === Number.POSITIVE_INFINITY) return;
    const milliseconds = Math.min(Math.ceil(1000 * Math.max(0, due)), LONGEST_TIMER_MILLISECONDS);
    this.#timer = setTimeout(() => void this.#check(), milliseconds);
  }

  async #check(): Promise<void> {
    const limit = this.#limit;
    const isOver = this.#elapsed >= limit;
    if (isOver || (this.caller.note && this.#elapsed >= this.#noteAt)) {
      const { ranks, text } = await this.subject
        .waitReason()
        .catch(() => ({ ranks: [], text: "ranks that cannot be asked" }));
      const call = this.subject.describe();
      if (isOver) {
        return this.#interrupt(
          new MusterError("timeout", `${call} timed out after ${formatSeconds(limit)} waiting for ${text}`, ranks),
        );
      }
      if (!this.#ended)
        this.caller.note?.(`after ${formatSeconds(this.#noteAt)}, ${call} is still waiting for ${text}`);
      this.#noteAt *= NOTE_GROWTH;
    }
    this.#schedule();
  }
}
