import { MusterError } from "../../util/errors.ts";
import { backOff, sleep, unlessAborted } from "../../util/pacing.ts";
import type { EtcdLocation, Store, StoreOptions } from "../store.ts";
import { jobSegment } from "../store-names.ts";
import { Cluster } from "./cluster.ts";
import { Envelope, type Ignored } from "./envelope.ts";
import { type Answer, base64, EtcdError, fromBase64, nameOf, nextChange, STATUS } from "./gateway.ts";
import { Lease } from "./lease.ts";

const SHORTEST_PAUSE = 5;
const LONGEST_PAUSE = 1000;
/** A watch on a member that froze stays silent, so the key is read again after this long. */
const WATCH_MILLISECONDS = 5000;
/** The most that `list` and `remove` spend on their one try, which is enough to get past a silent member. */
const ONE_TRY_MILLISECONDS = 5000;
/** Two users' jobs of one name would otherwise write over each other as fast as they can. */
const RIVAL_MILLISECONDS = 100;

function ignore(): void {}

/** A job's keys lie under /muster/JOB/. Reads go through etcd's leader, so every member gives the same answer. */
export class EtcdStore implements Store {
  readonly #location: EtcdLocation;
  readonly #root: string;
  readonly #cluster: Cluster;
  readonly #envelope: Envelope;
  readonly #lease: Lease;
  readonly #closed = new AbortController();
  /** What this rank has put and not removed, by path. */
  readonly #entries = new Map<string, string>();
  /** Settles when entries are no longer being put back, which must not undo a removal. */
  #restored: Promise<unknown> = Promise.resolve();
  #ignored: string | undefined;

  constructor(location: EtcdLocation, { userCheck }: StoreOptions) {
    this.#location = location;
    this.#root = `/muster/${jobSegment(location.job)}/`;
    this.#cluster = new Cluster(location.members);
    this.#envelope = new Envelope(userCheck);
    this.#lease = new Lease(this.#cluster, this.#closed.signal, () => this.#restore());
  }

  describe(): string {
    const notes = [...this.#cluster.troubles(), ...(this.#ignored ? [this.#ignored] : [])];
    return `etcd at ${this.#location.members.map(nameOf).join(",")}${notes.length > 0 ? ` (${notes.join("; ")})` : ""}`;
  }

  async put(key: string, value: string, signal: AbortSignal): Promise<void> {
    const path = this.#root + key;
    await this.#persist(signal, async (attempt) => {
      await this.#underLease(attempt, (lease) => this.#cluster.ask("kv/put", this.#entry(path, value, lease), attempt));
      this.#entries.set(path, value);
      return true;
    });
  }

  async watch(key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const path = this.#root + key;
    let value = known;
    await this.#persist(signal, async (attempt) => {
      const answer = await this.#cluster.ask("kv/range", { key: base64(path) }, attempt);
      const [found] = await this.#unwrap(answer.kvs);
      [value, this.#ignored] = typeof found === "object" ? [undefined, found.reason] : [found, undefined];
      if (this.#ignored) await sleep(RIVAL_MILLISECONDS, attempt);
      if (value !== known) return true;
      const watching = AbortSignal.any([attempt, AbortSignal.timeout(WATCH_MILLISECONDS)]);
      await nextChange(this.#cluster.member, base64(path), answer.header.revision, watching);
      return false;
    });
    return value;
  }

  async list(prefix: string): Promise<string[]> {
    // "0" is the character after "/".
    const [start, end] = [`${this.#root}${prefix}/`, `${this.#root}${prefix}0`];
    const answer = await this.#tryOnce("kv/range", { key: base64(start), range_end: base64(end) });
    const children = answer?.kvs?.filter(({ key }) => !fromBase64(key).includes("/", start.length));
    const values = await this.#unwrap(children).catch(() => undefined);
    return values?.filter((found) => typeof found === "string") ?? [];
  }

  async remove(key: string): Promise<void> {
    this.#entries.delete(this.#root + key);
    await this.#restored;
    await this.#tryOnce("kv/deleterange", { key: base64(this.#root + key) });
  }

  /** Entries that were not removed last until the lease runs out. */
  async close(): Promise<void> {
    this.#closed.abort(new MusterError("system", `${this.describe()} was closed`));
  }

  #entry(path: string, value: string, lease: string): object {
    return { key: base64(path), value: base64(this.#envelope.wrap(path, value)), lease };
  }

  #unwrap(entries: Answer["kvs"] = []): Promise<(string | Ignored)[]> {
    return Promise.all(entries.map(({ key, value }) => this.#envelope.unwrap(fromBase64(key), fromBase64(value))));
  }

  async #underLease(signal: AbortSignal, write: (lease: string) => Promise<unknown>): Promise<void> {
    const lease = await unlessAborted(this.#lease.id(), signal);
    await write(lease).catch((cause) => {
      if (cause instanceof EtcdError && cause.status === STATUS.notFound) this.#lease.lapse(lease);
      throw cause;
    });
  }

  /** A key that exists has been written since, and stays as it is. */
  #restore(): Promise<void> {
    const signal = AbortSignal.any([this.#closed.signal, AbortSignal.timeout(ONE_TRY_MILLISECONDS)]);
    const restoring = this.#underLease(signal, async (lease) => {
      for (const [path, value] of this.#entries) {
        const compare = [{ key: base64(path), target: "CREATE", result: "EQUAL", create_revision: "0" }];
        await this.#cluster.ask(
          "kv/txn",
          { compare, success: [{ request_put: this.#entry(path, value, lease) }] },
          signal,
        );
      }
    });
    this.#restored = restoring.catch(ignore);
    return restoring;
  }

  /** Repeats `step` until it says that it is done. */
  async #persist(signal: AbortSignal, step: (attempt: AbortSignal) => Promise<boolean>): Promise<void> {
    const attempt = AbortSignal.any([signal, this.#closed.signal]);
    let pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE);
    for (;;) {
      attempt.throwIfAborted();
      const began = performance.now();
      try {
        if (await step(attempt)) return;
      } catch (cause) {
        if (cause instanceof MusterError) throw cause;
      }
      // A step that has waited needs no long pause after it; one that keeps ending at once does.
      if (performance.now() - began > LONGEST_PAUSE) pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE);
      await pause(attempt);
    }
  }

  #tryOnce(path: string, request: object): Promise<Answer | undefined> {
    return this.#cluster.ask(path, request, AbortSignal.timeout(ONE_TRY_MILLISECONDS)).catch(() => undefined);
  }
}
