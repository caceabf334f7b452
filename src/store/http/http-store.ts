import { formatEndpoint } from "../../util/addresses.ts";
import { MusterError } from "../../util/errors.ts";
import { LIMITS } from "../../util/limits.ts";
import { backOff, unlessAborted } from "../../util/pacing.ts";
import type { HttpLocation, Store, StoreOptions } from "../store.ts";
import { jobSegment, keySegment } from "../store-names.ts";
import type { Endpoint } from "./endpoint.ts";
import type { Host } from "./host.ts";
import { type Findings, Search } from "./search.ts";

const SHORTEST_PAUSE = 5;
const LONGEST_PAUSE = 500;
const LONGEST_CLOSING_PAUSE = 100;
/** The most that `list` and `remove` spend on their one try. */
const ONE_TRY_MILLISECONDS = 3000;

function ignore(): void {}

/**
 * A rank's view of its job's HTTP store. The store at the location's address counts. Until that is found, one on this
 * machine stands in, which may be this process's own: the name may resolve late here, or never, or mean another
 * machine after all. Other ranks may be reading either, so writes go to both.
 */
export class HttpStore implements Store {
  readonly #location: HttpLocation;
  readonly #options: StoreOptions;
  readonly #scope: string;
  /** What this rank has put and not removed, by path. */
  readonly #entries = new Map<string, string>();
  #named: Endpoint | undefined;
  #nearby: Endpoint | undefined;
  #host: Host | undefined;
  #port: number | undefined;
  #failure: MusterError | undefined;
  #search: Search;
  #searching = new AbortController();
  /** Aborts, and is replaced, whenever another store becomes the one that counts. */
  #era = new AbortController();
  /** Settles once a newly found store has the entries that went to its stand-in. */
  #copied: Promise<unknown> = Promise.resolve();

  constructor(location: HttpLocation, options: StoreOptions) {
    this.#location = location;
    this.#options = options;
    this.#scope = jobSegment(location.job);
    this.#search = this.#startSearch();
  }

  get hosted(): boolean {
    return this.#host !== undefined && this.#current === this.#host.endpoint;
  }

  get #current(): Endpoint | undefined {
    return this.#named ?? this.#nearby;
  }

  describe(): string {
    const { host = "localhost", ports } = this.#location;
    const port = this.#current ? this.#port : undefined;
    const address = `http://${formatEndpoint(host, port ?? ports.join(","))}`;
    const notes = [...(this.hosted ? ["served by this rank"] : []), ...(this.#named ? [] : this.#search.obstacles())];
    return `the store at ${address}${notes.length > 0 ? ` (${notes.join("; ")})` : ""}`;
  }

  async put(key: string, value: string, signal: AbortSignal): Promise<void> {
    const bytes = Buffer.byteLength(value);
    if (bytes > LIMITS.storeValueBytes) {
      throw new MusterError("system", `a store's value may have ${LIMITS.storeValueBytes} bytes, not ${bytes}`);
    }
    const path = this.#path(key);
    await this.#persist(signal, async (endpoint, attempt) => {
      this.#entries.set(path, value);
      await endpoint.write(path, value, attempt);
      if (this.#nearby !== endpoint) await this.#nearby?.write(path, value, attempt).catch(ignore);
      return true;
    });
  }

  async watch(key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    let value = known;
    await this.#persist(signal, async (endpoint, attempt) => {
      value = await endpoint.read(this.#path(key), known, attempt);
      return value !== known;
    });
    return value;
  }

  async list(prefix: string): Promise<string[]> {
    const signal = await this.#oneTry();
    return (await this.#current?.children(this.#path(prefix), signal).catch(() => [])) ?? [];
  }

  async remove(key: string): Promise<void> {
    const path = this.#path(key);
    this.#entries.delete(path);
    const signal = await this.#oneTry();
    const holders = new Set([this.#named, this.#nearby]);
    await Promise.allSettled([...holders].map((endpoint) => endpoint?.erase(path, signal)));
  }

  async close(signal: AbortSignal): Promise<void> {
    // The caller may have been woken by a request whose answer is not out yet. Polling leaves time for later ones.
    if (this.#host) await new Promise(setImmediate);
    const pause = backOff(SHORTEST_PAUSE, LONGEST_CLOSING_PAUSE);
    while (this.#isNeeded() && !signal.aborted) await pause(signal).catch(ignore);
    this.#fail(new MusterError("system", `${this.describe()} was closed`));
    const host = this.#host;
    this.#host = this.#named = this.#nearby = undefined;
    await host?.stop();
  }

  #path(key: string): string {
    return `${this.#scope}/${keySegment(key)}`;
  }

  #isNeeded(): boolean {
    if (this.#host?.isNeeded(this.#entries)) return true;
    const { awaitWorld, host } = this.#options;
    if (awaitWorld === undefined || this.#failure) return false;
    if (!this.#current) return host === "yes";
    return this.hosted && !this.#host?.hasFormed(awaitWorld);
  }

  /** Repeats `step` on whichever store counts, until it says that it is done. */
  async #persist(
    signal: AbortSignal,
    step: (endpoint: Endpoint, attempt: AbortSignal) => Promise<boolean>,
  ): Promise<void> {
    const pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE);
    for (;;) {
      signal.throwIfAborted();
      if (this.#failure) throw this.#failure;
      const attempt = AbortSignal.any([signal, this.#era.signal]);
      const endpoint = this.#current;
      try {
        await unlessAborted(this.#copied, attempt);
        if (endpoint && (await step(endpoint, attempt))) return;
      } catch (cause) {
        if (attempt.aborted) continue;
        if (cause instanceof MusterError) throw cause;
        this.#lose(endpoint);
        await pause(signal);
        continue;
      }
      await (endpoint ? pause(attempt) : unlessAborted(new Promise(ignore), attempt)).catch(ignore);
    }
  }

  /** Gives a search that has only just begun its chance, and returns the signal for the rest of the try. */
  async #oneTry(): Promise<AbortSignal> {
    const deadline = AbortSignal.timeout(ONE_TRY_MILLISECONDS);
    if (!this.#current && !this.#failure) {
      await unlessAborted(this.#search.triedAll, AbortSignal.any([deadline, this.#era.signal])).catch(ignore);
    }
    await unlessAborted(this.#copied, deadline).catch(ignore);
    return deadline;
  }

  #startSearch(): Search {
    this.#searching.abort();
    this.#searching = new AbortController();
    const findings: Findings = {
      named: (endpoint, { port }) => this.#adopt(endpoint, port),
      nearby: (endpoint) => this.#standIn(endpoint),
      hosted: (host) => {
        this.#host = host;
        this.#port = host.port;
        this.#standIn(host.endpoint);
      },
      failed: (error) => this.#fail(error),
    };
    return new Search(this.#location, this.#options, this.#nearby !== undefined, findings, this.#searching.signal);
  }

  #standIn(endpoint: Endpoint): void {
    this.#nearby = endpoint;
    this.#nextEra();
  }

  #adopt(endpoint: Endpoint, port: number): void {
    this.#searching.abort();
    this.#port = port;
    if (this.#nearby && this.#nearby.instance === endpoint.instance) {
      this.#named = this.#nearby;
      return;
    }
    this.#named = endpoint;
    this.#nextEra();
    if (!this.#nearby) return;
    const { signal } = this.#era;
    const writes = [...this.#entries].map(([path, value]) => endpoint.write(path, value, signal));
    this.#copied = Promise.all(writes).catch((cause) => {
      if (cause instanceof MusterError) this.#fail(cause);
      else this.#lose(endpoint);
    });
  }

  #lose(endpoint: Endpoint | undefined): void {
    if (endpoint !== this.#current || this.#failure) return;
    if (this.#nearby === endpoint) this.#nearby = undefined;
    this.#named = undefined;
    this.#search = this.#startSearch();
    this.#nextEra();
  }

  #fail(error: MusterError): void {
    this.#failure ??= error;
    this.#searching.abort();
    this.#nextEra();
  }

  #nextEra(): void {
    const ended = this.#era;
    this.#era = new AbortController();
    ended.abort();
  }
}
