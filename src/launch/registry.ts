/**
 * The launchers that are at a rendezvous. Each keeps one entry in the store, and renews it. No clock is shared, so a reader
 * takes an entry to be alive once it has seen it change, and removes one that it has long seen unchanged.
 */
import * as v from "valibot";
import type { Store } from "../store/store.ts";
import { backOff, within } from "../util/pacing.ts";
import { randomHex } from "../util/random.ts";

const PREFIX = "nodes";
/** Renewals that an entry may miss before its launcher is not counted on, and before it is removed. */
const LATE_BEATS = 2.5;
const DEAD_BEATS = 5;

const Invitation = v.object({ world: v.pipe(v.string(), v.regex(/^[a-z0-9-]+$/)), ids: v.array(v.string()) });

const Node = v.object({
  id: v.pipe(v.string(), v.hexadecimal()),
  host: v.string(),
  /** What launchers must have in common, and a digest of the command if that is all that tells the job. */
  terms: v.string(),
  command: v.optional(v.string()),
  /** `claiming` is about to invite the others, unless it finds that another is. */
  state: v.picklist(["waiting", "claiming", "running", "over"]),
  /** Its last place in the job, if it has had one. */
  formerRank: v.optional(v.number()),
  preferredRank: v.optional(v.number()),
  servesStore: v.boolean(),
  /** The job may be going on without it and out of its sight, so it must start none. */
  isLeftOut: v.optional(v.boolean()),
  /** Where it listens while it waits. */
  contact: v.optional(v.string()),
  invitation: v.optional(Invitation),
  /** Once the job is over: its status, for the launchers that waited in vain. */
  ending: v.optional(v.object({ status: v.number(), ids: v.array(v.string()) })),
});

export type Invitation = v.InferOutput<typeof Invitation>;
export type Node = v.InferOutput<typeof Node>;

/** One that is not known to be alive may be a dead run's, or one that has yet to be renewed. */
export interface Sighting extends Node {
  isAlive: boolean;
}

interface Seen {
  node: Node;
  text: string;
  hasChanged: boolean;
  /** By `Registry.time`. */
  changedAt: number;
}

function parseNode(text: string): Node | undefined {
  try {
    return v.parse(Node, JSON.parse(text));
  } catch {
    return undefined;
  }
}

export class Registry {
  /** The milliseconds between renewals, at the most. Every waiting launcher reads all entries, so it grows with them. */
  readonly beat: number;
  /** The milliseconds for which this launcher has been able to read the store. */
  time = 0;
  readonly #store: Store;
  readonly #closing = new AbortController();
  readonly #renewing: Promise<void>;
  #own: Node;
  #seen: Map<string, Seen> | undefined;
  #isReading = true;
  #readAt = 0;
  #nextRead = Promise.withResolvers<void>();
  #pausing = new AbortController();
  #pause: (signal: AbortSignal) => Promise<void>;

  constructor(store: Store, own: Omit<Node, "id" | "state">, most: number) {
    this.beat = Math.max(store.isSlow ? 10_000 : 1000, 10 * most);
    this.#store = store;
    this.#own = { ...own, id: randomHex(8), state: "waiting" };
    this.#pause = backOff(this.beat / 40, this.beat);
    this.#renewing = this.#renew().catch((cause) => {
      this.#nextRead.promise.catch(() => {});
      this.#nextRead.reject(cause);
    });
  }

  get own(): Node {
    return this.#own;
  }

  /** As of the last reading. */
  get others(): Sighting[] {
    return [...(this.#seen?.values() ?? [])].map(({ node, hasChanged, changedAt }) => ({
      ...node,
      isAlive: hasChanged && this.time - changedAt < LATE_BEATS * this.beat,
    }));
  }

  /** Changes this launcher's entry, and whether it reads the others'. */
  update(change: Partial<Node>, isReading = true): void {
    this.#own = { ...this.#own, ...change };
    if (!isReading) this.#seen = undefined;
    this.#isReading = isReading;
    this.#hurry();
  }

  /** Resolves after a reading that follows the writing of this launcher's entry as it is now. */
  nextRead(): Promise<void> {
    return this.#nextRead.promise;
  }

  /** For launchers that are known to be lost. One that lives writes its entry again. */
  async remove(ids: readonly string[]): Promise<void> {
    for (const id of ids) this.#seen?.delete(id);
    await Promise.all(ids.map((id) => this.#store.remove(`${PREFIX}/${id}`)));
  }

  #hurry(): void {
    this.#pause = backOff(this.beat / 40, this.beat);
    this.#pausing.abort();
  }

  async #renew(): Promise<void> {
    const { signal } = this.#closing;
    for (let beat = 0; ; beat++) {
      this.#pausing = new AbortController();
      const own = this.#own;
      const text = JSON.stringify({ ...own, beat });
      await this.#store.put(`${PREFIX}/${own.id}`, text, signal).catch((cause) => {
        // A job that runs can do without its store, but must show there again as soon as it can.
        if (own.state !== "running") throw cause;
      });
      const texts = this.#isReading ? await this.#store.list(PREFIX) : [];
      // A store that cannot be reached lists nothing, which must not be taken for an empty one.
      if (own === this.#own && texts.includes(text)) this.#take(texts);
      await this.#pause(this.#pausing.signal).catch(() => {});
      signal.throwIfAborted();
    }
  }

  #take(texts: readonly string[]): void {
    const [before, now] = [this.#seen, performance.now()];
    if (before) this.time += Math.min(now - this.#readAt, 1.5 * this.beat);
    this.#readAt = now;
    this.#seen = new Map();
    for (const text of texts) {
      const node = parseNode(text);
      if (!node || node.id === this.#own.id) continue;
      const last = before?.get(node.id);
      const fresh = { node, text, hasChanged: before !== undefined, changedAt: this.time };
      this.#seen.set(node.id, last?.text === text ? last : fresh);
      if (last?.node.state !== node.state) this.#pause = backOff(this.beat / 40, this.beat);
    }
    const dead = [...this.#seen.values()].filter(({ changedAt }) => this.time - changedAt > DEAD_BEATS * this.beat);
    void this.remove(dead.map(({ node }) => node.id));
    this.#nextRead.resolve();
    this.#nextRead = Promise.withResolvers();
  }

  /** Takes this launcher's entry out, and closes the store. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.#pausing.abort();
    await within(
      this.beat,
      this.#renewing.then(() => this.remove([this.#own.id])),
    );
    await this.#store.close(AbortSignal.abort());
  }
}
