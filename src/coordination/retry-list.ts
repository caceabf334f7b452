/** The items that wait to run again, each on a host where it has not failed, so that one bad host cannot use up retries. */

export interface Retry {
  /** The hosts to avoid. */
  failedOn: string[];
}

/** The hosts that have a rank in the queue. */
type Hosts = ReadonlyMap<string, unknown>;

function coversAll(avoided: string[], hosts: Hosts): boolean {
  return hosts.size <= avoided.length && hosts.keys().every((host) => avoided.includes(host));
}

export class RetryList<Entry extends Retry> {
  /** Entries that avoid the same hosts are together, so that a host that fails everything passes over them at once. */
  readonly #groups = new Map<string, { avoided: string[]; entries: Set<Entry> }>();

  get isEmpty(): boolean {
    return this.#groups.size === 0;
  }

  /** One that has failed on every host avoids only the last. */
  add(entry: Entry, failedOn: string | undefined, hosts: Hosts): void {
    if (failedOn !== undefined) {
      const all = [...new Set([...entry.failedOn, failedOn])].sort();
      entry.failedOn = coversAll(all, hosts) ? [failedOn] : all;
    }
    const key = entry.failedOn.join("\n");
    const group = this.#groups.get(key) ?? { avoided: entry.failedOn, entries: new Set() };
    group.entries.add(entry);
    this.#groups.set(key, group);
  }

  /** With `mayGrow`, ranks have yet to join, perhaps on other hosts. */
  take(host: string, hosts: Hosts, mayGrow: boolean): Entry | undefined {
    for (const [key, { avoided, entries }] of this.#groups) {
      if (avoided.includes(host) && (mayGrow || !coversAll(avoided, hosts))) continue;
      const [entry] = entries;
      entries.delete(entry as Entry);
      if (entries.size === 0) this.#groups.delete(key);
      return entry;
    }
    return undefined;
  }
}
