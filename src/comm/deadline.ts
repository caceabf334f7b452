/** Watches over one waiting call of the agent's: its timeout, its caller, and the notes that say whom it waits for. */
import type { WaitReason } from "../membership/protocol.ts";
import { MusterError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import { Stopwatch } from "../util/stopwatch.ts";
import { formatSeconds } from "../util/wording.ts";

/** The limit on forming where nothing shows that the other ranks have been started. */
export const FORMING_SECONDS = 30 * 60;
const FIRST_NOTE_SECONDS = 10;
const NOTE_GROWTH = 3;
/** A call ends within a second of its timeout. It may spend this much of that on finding out whom it waited for. */
const ASKING_MILLISECONDS = 750;
const ENDING_MILLISECONDS = 900;
/** To find a link that a firewall blocks takes longer, so while a world forms the search starts this far ahead. */
const FORMING_LEAD_SECONDS = 2;

const UNKNOWN: WaitReason = { ranks: [], text: "ranks that cannot be asked" };

export interface Caller {
  /** Seconds. Without it, forming may have a limit and nothing else does. */
  timeout?: number;
  /** Aborts when the caller has gone. */
  signal?: AbortSignal;
  /** Looks now, for a going that the signal has yet to report. */
  hasGone?(): boolean;
  note?(message: string): void;
}

export interface Subject {
  /** The call, as a message names it. */
  describe(): string;
  isForming(): boolean;
  formingSeconds: number;
  waitReason(isUrgent: boolean): Promise<WaitReason>;
  /** Acts on a timeout, or with none on the caller's going, and resolves to the error that the call ends with. */
  giveUp(timeout?: MusterError): Promise<MusterError>;
}

export function describeWait({ text, advice }: WaitReason): string {
  return advice ? `${text}; ${advice}` : text;
}

export function noteOfWait(call: string, seconds: number, reason: WaitReason): string {
  return `after ${formatSeconds(seconds)}, ${call} is still waiting for ${describeWait(reason)}`;
}

export function timeoutError(call: string, seconds: number, { text, ranks, advice }: WaitReason): MusterError {
  const reason = `${call} timed out after ${formatSeconds(seconds)} waiting for ${text}`;
  return new MusterError("timeout", advice ? { reason, advice } : reason, ranks);
}

/** The reason, if it comes in time for a timeout's message. */
export async function reasonInTime(
  reason: Promise<WaitReason>,
  fallback = (): WaitReason => UNKNOWN,
): Promise<WaitReason> {
  let found: WaitReason | undefined;
  await within(
    ASKING_MILLISECONDS,
    reason.then(
      (given) => {
        found = given;
      },
      () => {},
    ),
  );
  return found ?? fallback();
}

export class CallDeadline {
  readonly #clock = new Stopwatch();
  #interruption: PromiseWithResolvers<never> | undefined;
  #noteAt = FIRST_NOTE_SECONDS;
  /** Undefined until it has been asked for. */
  #earlyReason: WaitReason | undefined;
  #ended = false;

  constructor(
    readonly caller: Caller,
    readonly subject: Subject,
  ) {}

  /** Starts the watch, and rejects when the call is given up. A call that never has to wait is spared the cost. */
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
    this.#clock.stop();
    this.caller.signal?.removeEventListener("abort", this.#abandon);
  }

  readonly #abandon = (): void => {
    if (this.#ended) return;
    this.end();
    void this.subject.giveUp().then(this.#interruption?.reject);
  };

  get #limit(): number {
    return this.caller.timeout ?? (this.subject.isForming() ? this.subject.formingSeconds : Number.POSITIVE_INFINITY);
  }

  #schedule(): void {
    const lead = this.subject.isForming() && !this.#earlyReason ? Math.min(FORMING_LEAD_SECONDS, this.#limit / 2) : 0;
    const due = Math.min(this.#limit - (lead || 0), this.caller.note ? this.#noteAt : Number.POSITIVE_INFINITY);
    if (!this.#ended && due !== Number.POSITIVE_INFINITY) this.#clock.at(due, () => this.#check());
  }

  #check(): void {
    const { seconds } = this.#clock;
    if (seconds >= this.#limit) return void this.#timeOut(this.#limit);
    const noteAt = this.caller.note && seconds >= this.#noteAt ? this.#noteAt : undefined;
    if (noteAt) this.#noteAt *= NOTE_GROWTH;
    else this.#earlyReason = UNKNOWN;
    this.#schedule();
    if (!noteAt && !this.subject.isForming()) return;
    void this.subject
      .waitReason(false)
      .catch(() => UNKNOWN)
      .then((reason) => {
        if (!noteAt) this.#earlyReason = reason;
        else if (!this.#ended) this.caller.note?.(noteOfWait(this.subject.describe(), noteAt, reason));
      });
  }

  async #timeOut(limit: number): Promise<void> {
    const began = performance.now();
    const reason = await reasonInTime(this.subject.waitReason(true), () => this.#earlyReason ?? UNKNOWN);
    if (this.#ended) return;
    this.end();
    let error = timeoutError(this.subject.describe(), limit, reason);
    const givingUp = this.subject.giveUp(error).then((first) => {
      error = first;
    });
    await within(ENDING_MILLISECONDS - (performance.now() - began), givingUp);
    this.#interruption?.reject(error);
  }
}
