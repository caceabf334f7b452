/**
 * The copying itself, a page of the source's list at a time. Ranks first agree on the files of which anyone has a
 * similar copy, and compare those by checksum; then on the files that anyone lacks, which go out in batches. While one
 * batch is on the network, the source reads the next and the others write the one before.
 */

import { type Arena, Span } from "../native/memory.ts";
import { type Batch, CHECKSUM_BYTES, layOut, verify } from "./batches.ts";
import type { Channel } from "./channel.ts";
import { type Entry, type Extent, extentsOf, totalBytes } from "./entry.ts";
import { inParallel, together } from "./files.ts";
import type { Holding, Receiver } from "./receiver.ts";
import type { Source } from "./source.ts";

export interface Party {
  /** Only one rank has it. */
  source: Source | undefined;
  /** None for a rank that only passes the data on. */
  receiver: Receiver | undefined;
  arena: Arena;
  /** Told of the bytes that have been dealt with, and listed so far. It throws if the call has failed meanwhile. */
  advance(done: number, listed: number): void;
}

function dataBytes(files: readonly Entry[]): number {
  return files.flatMap(extentsOf).reduce((sum, [start, end]) => sum + end - start, 0);
}

export class Transfer {
  /** One for each of reading, sending and writing that this rank does. */
  readonly #buffers: Span[] = [];
  #done = 0;
  #listed = 0;

  constructor(
    readonly channel: Channel,
    readonly party: Party,
  ) {}

  #advance(bytes: number): void {
    this.#done += bytes;
    this.party.advance(this.#done, this.#listed);
  }

  /** A collective: the files for which the test holds on any rank. */
  async #anywhere(files: readonly Entry[], test: (entry: Entry) => boolean): Promise<Entry[]> {
    if (files.length === 0) return [];
    const votes = new Uint8Array(files.length);
    for (let index = 0; index < files.length; index++) if (test(files[index] as Entry)) votes[index] = 1;
    await this.channel.vote(Span.of(votes));
    return votes.includes(1) ? files.filter((_, index) => votes[index]) : [];
  }

  /** Takes out of `holdings` the files that this rank already has. */
  async #compare(files: readonly Entry[], holdings: Map<Entry, Holding>): Promise<void> {
    const { source, receiver } = this.party;
    const compared = await this.#anywhere(files, (entry) => holdings.get(entry) === "similar");
    if (compared.length === 0) return;
    const sources = Span.of(Buffer.alloc(compared.length * CHECKSUM_BYTES));
    const own = new Map<Entry, bigint | undefined>();
    const pulse = (bytes: number): void => this.#advance(bytes);
    await inParallel(compared, async (entry, index) => {
      if (source) sources.bytes().writeBigUInt64LE(await source.digest(entry, pulse), index * CHECKSUM_BYTES);
      if (holdings.get(entry) !== "similar") return;
      own.set(entry, await receiver?.digest(entry, source ? () => pulse(0) : pulse));
    });
    await this.channel.share(sources);
    await inParallel(compared, async (entry, index) => {
      const isSame = own.get(entry) === sources.bytes().readBigUInt64LE(index * CHECKSUM_BYTES);
      if (isSame && (await receiver?.keep(entry))) holdings.delete(entry);
    });
  }

  #bufferFor(number: number): Span {
    const { source, receiver, arena } = this.party;
    const slot = number % (1 + Number(source !== undefined) + Number(receiver !== undefined));
    this.#buffers[slot] ??= arena.allocate(this.channel.capacity + CHECKSUM_BYTES);
    return this.#buffers[slot];
  }

  /** A collective. Finding holes takes a file's opening, so it is left until the file has to be sent. */
  async #findExtents(files: readonly Entry[]): Promise<void> {
    const sparse = files.filter(({ isSparse }) => isSparse);
    if (sparse.length === 0) return;
    const { source } = this.party;
    const found: Extent[][] = [];
    await inParallel(source ? sparse : [], async (entry, index) => {
      found[index] = (await source?.extents(entry, (bytes) => this.#advance(bytes))) ?? [];
    });
    const shared = await this.channel.shareJson(found);
    for (const [index, entry] of sparse.entries()) entry.extents = shared[index];
  }

  async #store(receiver: Receiver, batch: Batch, buffer: Buffer, lacking: Map<Entry, Holding>): Promise<void> {
    const pieces = batch.pieces.filter(({ entry }) => lacking.has(entry));
    if (pieces.length === 0) return;
    await verify(batch, buffer, receiver.top);
    await receiver.write({ ...batch, pieces }, buffer);
  }

  async #stream(files: readonly Entry[], lacking: Map<Entry, Holding>): Promise<void> {
    const { source, receiver } = this.party;
    const batches = layOut(files, this.channel.capacity);
    let [reading, sending, writing]: (Batch | undefined)[] = [batches.next().value];
    for (let number = 0; reading || sending || writing; number++) {
      await together([
        reading && source?.fill(reading, this.#bufferFor(number).bytes()),
        sending && this.channel.share(this.#bufferFor(number - 1).slice(0, sending.length + CHECKSUM_BYTES)),
        writing && receiver && this.#store(receiver, writing, this.#bufferFor(number - 2).bytes(), lacking),
      ]);
      this.#advance(writing?.length ?? 0);
      [reading, sending, writing] = [batches.next().value, reading, sending];
    }
  }

  async #copy(page: readonly Entry[]): Promise<void> {
    this.#listed += totalBytes(page);
    const files = page.filter(({ kind }) => kind === "file");
    const holdings = (await this.party.receiver?.prepare(page)) ?? new Map<Entry, Holding>();
    await this.#compare(files, holdings);
    const wanted = await this.#anywhere(files, (entry) => holdings.has(entry));
    await this.#findExtents(wanted);
    this.#done = this.#listed - dataBytes(wanted);
    this.#advance(0);
    await this.#stream(wanted, holdings);
    await this.party.receiver?.link?.(page);
  }

  /** Resolves to the bytes of all the files, once every rank has them. */
  async run(): Promise<number> {
    const { channel, party } = this;
    const pages = party.source?.pages();
    let listing = pages?.next();
    try {
      for (;;) {
        const page = await channel.shareJson<Entry[]>((await listing)?.value ?? []);
        // The source lists the next page while the others look at this one.
        listing = pages?.next();
        listing?.catch(() => {});
        if (page.length > 0) await this.#copy(page);
        // A directory's mode may shut out the ranks that share it, and an early return would expose a partial copy.
        await channel.barrier();
        await party.receiver?.settle?.(page.at(-1));
        if (page.length === 0) break;
      }
      await channel.barrier();
      return this.#done;
    } catch (cause) {
      await party.receiver?.discard?.();
      throw cause;
    }
  }
}
