/**
 * Brings tasks' output to the reporter, for --keep-order. A task is finished only once the reporter has its output, and
 * its own rank keeps a copy until that is marked as printed. So the output outlives the loss of either one. The
 * root's own has only one copy, and src/coordination/queue.ts runs an item again if no copy is left.
 */
import type { World } from "../comm/world.ts";
import type { Attempt, Queue } from "../coordination/queue.ts";
import type { KeptOutput } from "../coordination/unprinted.ts";
import { within } from "../util/pacing.ts";
import { emptyOutput, type Output, piecesOf, releaseOutput, type Stream } from "./spool.ts";

/** Mail is lost only when a link is reset. */
const RESEND_MILLISECONDS = 2000;

/** With `data` it is a piece, which is the last if that is empty. Without, it acknowledges one. */
interface OutputMail {
  queue: number;
  ticket: number;
  piece: number;
  stream?: Stream;
  data?: string;
}

interface Kept {
  output: Output;
  isOwn: boolean;
  isWhole: boolean;
  /** How many have been received. */
  pieces: number;
  /** While it is being sent. */
  awaited?: { rank: number; piece: number; onAnswer(): void };
}

export class OrderedOutput {
  readonly #kept = new Map<number, Kept>();
  #reporter: number | undefined;
  #released: Attempt[] = [];

  constructor(
    readonly world: World,
    readonly queue: Queue,
    readonly events: { onArrival(): void; onError(cause: unknown): void },
  ) {
    world.outputListeners.add(this.#receive);
  }

  /** Takes over the output, and resolves when the reporter has it. */
  async send(ticket: number, output: Output): Promise<KeptOutput> {
    const kept = { output, isOwn: true, isWhole: true, pieces: 0 };
    this.#kept.set(ticket, kept);
    return { bytes: output[0].length + output[1].length, keeper: await this.#deliver(ticket, kept) };
  }

  /** Undefined if it has not arrived. It lasts until it is marked as printed, or until `close`. */
  get(ticket: number): Output | undefined {
    const kept = this.#kept.get(ticket);
    return kept?.isWhole ? kept.output : undefined;
  }

  onChanged(): void {
    const { unprinted, reporter } = this.queue;
    if (unprinted.lastDropped !== this.#released) for (const { ticket } of unprinted.lastDropped) this.#release(ticket);
    this.#released = unprinted.lastDropped;
    if (reporter === this.#reporter) return;
    this.#reporter = reporter;
    const own = [...this.#kept].filter(([, { isOwn, awaited }]) => isOwn && !awaited);
    for (const { awaited } of this.#kept.values()) awaited?.onAnswer();
    void (async () => {
      for (const [ticket, kept] of own) if (!kept.awaited) await this.#deliver(ticket, kept);
    })().catch(this.events.onError);
  }

  close(): void {
    this.world.outputListeners.delete(this.#receive);
    for (const ticket of this.#kept.keys()) this.#release(ticket);
  }

  #release(ticket: number): void {
    const kept = this.#kept.get(ticket);
    this.#kept.delete(ticket);
    releaseOutput(kept?.output);
    kept?.awaited?.onAnswer();
  }

  /** Returns the reporter that has it now, or else this rank. */
  async #deliver(ticket: number, kept: Kept): Promise<number> {
    const { queue, world } = this;
    try {
      for (let rank = queue.reporter; rank !== undefined && rank !== world.rank; rank = queue.reporter) {
        if (this.#kept.get(ticket) !== kept) break;
        if (await this.#deliverTo(rank, ticket, kept)) return rank;
      }
      return world.rank;
    } finally {
      kept.awaited = undefined;
    }
  }

  /** Returns false if another rank has become the reporter meanwhile, or the output is no longer needed. */
  async #deliverTo(rank: number, ticket: number, kept: Kept): Promise<boolean> {
    const isWanted = (): boolean => this.queue.reporter === rank && this.#kept.get(ticket) === kept;
    const sendPiece = async (piece: number, stream: Stream, data: string): Promise<boolean> => {
      let isAnswered = false;
      const answer = new Promise<void>((onAnswer) => {
        kept.awaited = { rank, piece, onAnswer };
      }).then(() => {
        isAnswered = true;
      });
      while (!isAnswered) {
        this.#mail(rank, { queue: this.queue.number, ticket, piece, stream, data });
        await within(RESEND_MILLISECONDS, answer);
      }
      return isWanted();
    };
    let count = 0;
    for (const [stream, bytes] of piecesOf(kept.output)) {
      if (!(await sendPiece(count++, stream, bytes.toBase64()))) return false;
    }
    return sendPiece(count, 0, "");
  }

  #mail(rank: number, output: OutputMail): void {
    this.world.mail(rank, { output });
  }

  readonly #receive = (from: number, mail: object): void => {
    const { queue, ticket, piece, stream = 0, data } = mail as OutputMail;
    if (queue !== this.queue.number) return;
    if (data === undefined) {
      const awaited = this.#kept.get(ticket)?.awaited;
      if (awaited?.rank === from && awaited.piece === piece) awaited.onAnswer();
      return;
    }
    const kept = this.#kept.get(ticket) ?? { output: emptyOutput(), isOwn: false, isWhole: false, pieces: 0 };
    this.#kept.set(ticket, kept);
    this.#mail(from, { queue, ticket, piece });
    if (piece !== kept.pieces) return;
    kept.isWhole = data === "";
    try {
      if (kept.isWhole) this.events.onArrival();
      else kept.output[stream].append(Buffer.from(data, "base64"));
      // Output that lacks a piece is never whole.
      kept.pieces++;
    } catch (cause) {
      this.events.onError(cause);
    }
  };
}
