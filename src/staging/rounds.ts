/**
 * Channels from every rank to the root, within one collective. A round is a gather and a scatter, and carries one call
 * of each channel that is open. The root opens only a few at a time, so its memory does not grow with the world.
 */
import type { Call } from "../comm/calls.ts";
import { gatherValues, scatterValues, type Value } from "../comm/values.ts";
import { type Arena, Span } from "../native/memory.ts";
import type { Channel } from "./channel.ts";

const OPEN_CHANNELS = 8;
const BATCH_BYTES = 2 ** 22;

/** What the root tells a rank whose channel is not open. Nothing means to wait. */
const [OPEN, END] = [1, 2];

const binary = (data: Span): Value => ({ form: "binary", data });
const inMemory = (bytes: number): Span => Span.of(Buffer.allocUnsafe(bytes));

/** On a rank other than the root. `send` makes the calls of its one channel. */
export async function sendInRounds(
  call: Call,
  root: number,
  arena: Arena,
  send: (channel: Channel) => Promise<unknown>,
): Promise<void> {
  const round = async (data: Span): Promise<Span> => {
    await gatherValues(call, binary(data), () => Span.empty, root);
    return (await scatterValues(call, root, [], inMemory, arena)).data;
  };
  const channel: Channel = {
    capacity: BATCH_BYTES,
    share: round,
    shareJson: <Item>(item: Item | undefined) => round(Span.of(JSON.stringify(item))).then(() => item as Item),
    vote: async (votes) => votes.fill(await round(Span.empty)),
    barrier: async () => {},
  };
  for (let order: number | undefined; order !== END; ) {
    [order] = (await round(Span.empty)).bytes();
    if (order === OPEN) await send(channel);
  }
}

/** One call of a channel, which waits for the next round. */
interface Posted {
  reply: Span;
  /** What the rank sent is valid only during this call. */
  take(data: Span): void;
  reject(cause: unknown): void;
}

/** The root's side. */
export class Collector {
  /** The open channels by rank, each with its call if it has made one. */
  readonly #open = new Map<number, Posted | undefined>();
  readonly #running = new Set<Promise<void>>();
  #failure: { cause: unknown } | undefined;
  #wake = (): void => {};
  #room = Span.empty;
  #roomArena: Arena | undefined;

  constructor(
    readonly call: Call,
    readonly arena: Arena,
  ) {}

  /** For work between two calls of a channel: it throws once any channel has failed. */
  check(): void {
    if (this.#failure) throw this.#failure.cause;
  }

  #post<Result>(rank: number, reply: Span, read: (data: Span) => Result): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.check();
      this.#open.set(rank, { reply, take: (data) => resolve(read(data)), reject });
      this.#wake();
    });
  }

  #channelFrom(rank: number): Channel {
    return {
      capacity: BATCH_BYTES,
      share: (room) => this.#post(rank, Span.empty, (data) => room.fill(data)),
      shareJson: () => this.#post(rank, Span.empty, (data) => JSON.parse(data.bytes().toString())),
      vote: (votes) => this.#post(rank, votes, () => {}),
      barrier: async () => {},
    };
  }

  #start(rank: number, receive: (rank: number, channel: Channel) => Promise<unknown>): void {
    this.#open.set(rank, undefined);
    const running = receive(rank, this.#channelFrom(rank))
      .then(
        () => {},
        (cause) => {
          this.#failure ??= { cause };
        },
      )
      .then(() => {
        this.#open.delete(rank);
        this.#running.delete(running);
        this.#wake();
      });
    this.#running.add(running);
  }

  #roomFor(bytes: number): Span {
    if (bytes > this.#room.length) {
      this.#roomArena?.release();
      this.#roomArena = this.arena.inner();
      this.#room = this.#roomArena.allocate(2 * bytes);
    }
    return this.#room.slice(0, bytes);
  }

  async #round(orders: (rank: number) => number | undefined): Promise<void> {
    const { call, arena } = this;
    const values = await gatherValues(call, binary(Span.empty), (bytes) => this.#roomFor(bytes), call.rank);
    const replies = Array.from({ length: call.size }, (_, rank) => {
      const order = orders(rank);
      return binary(order === undefined ? (this.#open.get(rank)?.reply ?? Span.empty) : Span.of(Uint8Array.of(order)));
    });
    await scatterValues(call, call.rank, replies, inMemory, arena);
    for (const [rank, posted] of this.#open) {
      posted?.take(values?.[rank]?.data ?? Span.empty);
      this.#open.set(rank, undefined);
    }
  }

  /** Calls `receive` for each other rank. When this rejects, none of them is at work any more. */
  async run(receive: (rank: number, channel: Channel) => Promise<unknown>): Promise<void> {
    const waiting = [...Array(this.call.size).keys()].filter((rank) => rank !== this.call.rank);
    try {
      for (;;) {
        while (!this.#failure && [...this.#open.values()].includes(undefined)) {
          await new Promise<void>((resolve) => {
            this.#wake = resolve;
          });
        }
        this.check();
        if (this.#open.size + waiting.length === 0) return await this.#round(() => END);
        const opened = waiting.splice(0, OPEN_CHANNELS - this.#open.size);
        await this.#round((rank) => (opened.includes(rank) ? OPEN : undefined));
        for (const rank of opened) this.#start(rank, receive);
      }
    } catch (cause) {
      this.#failure ??= { cause };
      for (const posted of this.#open.values()) posted?.reject(cause);
      await Promise.all(this.#running);
      throw this.#failure.cause;
    }
  }
}
