/**
 * The copying itself, a page of the root's list at a time. Ranks first agree on the files of which anyone has a
 * similar copy, and compare those by checksum; then on the files that anyone lacks, which go out in batches. While one
 * batch is on the network, the root reads the next and the others write the one before.
 */

import type { Call } from "../comm/calls.ts";
import { allreduceStep, BARRIER_STEP, broadcastJson, broadcastStep, broadcastValue } from "../comm/values.ts";
import { MAX, UINT8 } from "../native/bindings.ts";
import { type Arena, Span } from "../native/memory.ts";
import { type Batch, batchBytes, CHECKSUM_BYTES, layOut, verify } from "./batches.ts";
import type { Entry } from "./entry.ts";
import { inParallel, together } from "./files.ts";
import type { Holding, Receiver } from "./receiver.ts";
import type { Source } from "./source.ts";

export interface Party {
  /** Only the root has one. */
  source: Source | undefined;
  /** None for a rank that only passes the data on. */
  receiver: Receiver | undefined;
  arena: Arena;
  /** Told of the bytes that have been dealt with. It throws if the call has failed meanwhile. */
  advance(done: number): void;
}

export function totalBytes(entries: readonly Entry[]): number {
  return entries.reduce((sum, { size }) => sum + size, 0);
}

export class Transfer {
  readonly #capacity: number;
  /** One for each of reading, sending and writing that this rank does. */
  readonly #buffers: Span[] = [];
  #done = 0;

  constructor(
    readonly call: Call,
    readonly root: number,
    readonly party: Party,
  ) {
    this.#capacity = batchBytes(new Set(call.world.peers.map((peer) => peer.hostId)).size);
  }

  #advance(bytes: number): void {
    this.#done += bytes;
    this.party.advance(this.#done);
  }

  /** A collective: the files for which the test holds on any rank. */
  async #anywhere(files: readonly Entry[], test: (entry: Entry) => boolean): Promise<Entry[]> {
    if (files.length === 0) return [];
    const votes = Span.of(Uint8Array.from(files, (entry) => Number(test(entry))));
    await this.call.step(allreduceStep(votes, files.length, UINT8, MAX));
    return files.filter((_, index) => votes.bytes()[index]);
  }

  /** Takes out of `holdings` the files that this rank already has. */
  async #compare(files: readonly Entry[], holdings: Map<Entry, Holding>): Promise<void> {
    const { source, receiver } = this.party;
    const compared = await this.#anywhere(files, (entry) => holdings.get(entry) === "similar");
    if (compared.length === 0) return;
    const roots = Span.of(Buffer.alloc(compared.length * CHECKSUM_BYTES));
    const own = new Map<Entry, bigint | undefined>();
    const pulse = (bytes: number): void => this.#advance(bytes);
    await inParallel(compared, async (entry, index) => {
      if (source) roots.bytes().writeBigUInt64LE(await source.digest(entry, pulse), index * CHECKSUM_BYTES);
      if (holdings.get(entry) !== "similar") return;
      own.set(entry, await receiver?.digest(entry, source ? () => pulse(0) : pulse));
    });
    await broadcastValue(this.call, this.root, source && { form: "raw", data: roots }, () => roots);
    await inParallel(compared, async (entry, index) => {
      const isSame = own.get(entry) === roots.bytes().readBigUInt64LE(index * CHECKSUM_BYTES);
      if (isSame && (await receiver?.keep(entry))) holdings.delete(entry);
    });
  }

  #bufferFor(number: number): Span {
    const { source, receiver, arena } = this.party;
    const slot = number % (1 + Number(source !== undefined) + Number(receiver !== undefined));
    this.#buffers[slot] ??= arena.allocate(this.#capacity + CHECKSUM_BYTES);
    return this.#buffers[slot];
  }

  async #send({ length }: Batch, buffer: Span): Promise<void> {
    const data = buffer.slice(0, length + CHECKSUM_BYTES);
    await this.call.step(broadcastStep(data, this.root));
  }

  async #store(receiver: Receiver, batch: Batch, buffer: Buffer, lacking: Map<Entry, Holding>): Promise<void> {
    const pieces = batch.pieces.filter(({ entry }) => lacking.has(entry));
    if (pieces.length === 0) return;
    await verify(batch, buffer, receiver.top);
    await receiver.write({ ...batch, pieces }, buffer);
  }

  async #stream(files: readonly Entry[], lacking: Map<Entry, Holding>): Promise<void> {
    const { source, receiver } = this.party;
    const batches = layOut(files, this.#capacity);
    let [reading, sending, writing]: (Batch | undefined)[] = [batches.next().value];
    for (let number = 0; reading || sending || writing; number++) {
      await together([
        reading && source?.fill(reading, this.#bufferFor(number).bytes()),
        sending && this.#send(sending, this.#bufferFor(number - 1)),
        writing && receiver && this.#store(receiver, writing, this.#bufferFor(number - 2).bytes(), lacking),
      ]);
      this.#advance(writing?.length ?? 0);
      [reading, sending, writing] = [batches.next().value, reading, sending];
    }
  }

  async #copy(page: readonly Entry[]): Promise<void> {
    const end = this.#done + totalBytes(page);
    const files = page.filter(({ kind }) => kind === "file");
    const holdings = (await this.party.receiver?.prepare(page)) ?? new Map<Entry, Holding>();
    await this.#compare(files, holdings);
    const wanted = await this.#anywhere(files, (entry) => holdings.has(entry));
    this.#done = end - totalBytes(wanted);
    this.#advance(0);
    await this.#stream(wanted, holdings);
  }

  /** Resolves to the bytes of all the files, once every rank has them. */
  async run(pages: AsyncIterator<Entry[], undefined> | undefined): Promise<number> {
    const { call, root, party } = this;
    try {
      for (;;) {
        const page = await broadcastJson(call, root, (await pages?.next())?.value ?? []);
        if (page.length > 0) await this.#copy(page);
        // A directory's mode may shut out the ranks that share it, and an early return would expose a partial copy.
        await call.step(BARRIER_STEP);
        await party.receiver?.settle?.(page.at(-1));
        if (page.length === 0) break;
      }
      await call.step(BARRIER_STEP);
      return this.#done;
    } catch (cause) {
      await party.receiver?.discard?.();
      throw cause;
    }
  }
}
