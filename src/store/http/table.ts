import { LIMITS } from "../../util/limits.ts";
import { isChild, isJobSegment } from "../store-names.ts";

/** About what an entry costs beyond its key and value, so that empty entries are bounded too. */
const ENTRY_OVERHEAD = 512;
/** Starts the paths of proved requests in a store that serves anyone. No request can spell it. */
export const PRIVATE = "?";

interface Entry {
  /** Answers share a Blob, where each slow reader would hold its own copy of an array. */
  value: Blob;
  /** Paddle's DELETE only says that the rank has finished. */
  finished: boolean;
  usedAt: number;
}

function cost(path: string, valueBytes: number): number {
  return ENTRY_OVERHEAD + path.length + valueBytes;
}

/** Unlike `Blob.text`, this keeps a leading byte-order mark. */
export async function textOf(value: Blob): Promise<string> {
  return Buffer.from(await value.arrayBuffer()).toString();
}

/** The contents of an HTTP store, by `scope/key`. */
export class Table {
  readonly #entries = new Map<string, Entry>();
  readonly #waiters = new Map<string, Set<() => void>>();
  #bytes = 0;
  /** Told of each entry that goes or is finished. */
  onDelete: ((path: string) => void) | undefined;

  get(path: string): Blob | undefined {
    const entry = this.#entries.get(path);
    if (entry) entry.usedAt = performance.now();
    return entry?.value;
  }

  /** Whether a value of this length would leave the table within its limit. */
  hasRoom(path: string, valueBytes: number): boolean {
    return this.#bytes - this.#costOf(path) + cost(path, valueBytes) <= LIMITS.storeTotalBytes;
  }

  set(path: string, value: Blob): void {
    this.#bytes += cost(path, value.size) - this.#costOf(path);
    this.#entries.set(path, { value, finished: false, usedAt: performance.now() });
    this.#wake(path);
  }

  delete(path: string): void {
    const entry = this.#entries.get(path);
    if (!entry) return;
    if (isJobSegment(path.slice(path.startsWith(PRIVATE) ? PRIVATE.length : 0, path.indexOf("/")))) {
      this.#bytes -= this.#costOf(path);
      this.#entries.delete(path);
      this.#wake(path);
    } else {
      entry.finished = true;
    }
    this.onDelete?.(path);
  }

  children(parent: string): Blob[] {
    const values: Blob[] = [];
    for (const [path, { value }] of this.#entries) {
      if (isChild(path, parent)) values.push(value);
    }
    return values;
  }

  /** The unfinished entries that someone waits on, or has read or written within so many milliseconds. */
  *inUse(milliseconds: number): Iterable<string> {
    const since = performance.now() - milliseconds;
    for (const [path, { finished, usedAt }] of this.#entries) {
      if (!finished && (usedAt > since || this.#waiters.has(path))) yield path;
    }
  }

  /** Resolves when the entry is next written or removed, the time is up, or the signal aborts. */
  nextChange(path: string, milliseconds: number, signal: AbortSignal): Promise<void> {
    if (signal.aborted) return Promise.resolve();
    return new Promise((resolve) => {
      const waiters = this.#waiters.get(path) ?? new Set();
      const wake = (): void => {
        clearTimeout(timer);
        signal.removeEventListener("abort", wake);
        waiters.delete(wake);
        if (waiters.size === 0) this.#waiters.delete(path);
        resolve();
      };
      const timer = setTimeout(wake, milliseconds);
      signal.addEventListener("abort", wake);
      this.#waiters.set(path, waiters.add(wake));
    });
  }

  #costOf(path: string): number {
    const entry = this.#entries.get(path);
    return entry ? cost(path, entry.value.size) : 0;
  }

  #wake(path: string): void {
    for (const wake of this.#waiters.get(path) ?? []) wake();
  }
}
