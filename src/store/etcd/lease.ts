/** Every entry hangs on its writer's lease, so etcd removes the entries of a process that was killed. */
import { sleep } from "../../util/pacing.ts";
import type { Cluster } from "./cluster.ts";

/** Long enough for a renewal to get past two silent members. */
export const LEASE_SECONDS = 12;
const RENEW_MILLISECONDS = 3000;

export class Lease {
  readonly #cluster: Cluster;
  readonly #closed: AbortSignal;
  readonly #onLapse: () => Promise<void>;
  #id: string | undefined;
  #granting: Promise<string> | undefined;
  #isRenewing = false;
  #hasLapsed = false;

  /** `onLapse` puts entries back after this process was suspended or cut off. It is repeated until it succeeds. */
  constructor(cluster: Cluster, closed: AbortSignal, onLapse: () => Promise<void>) {
    this.#cluster = cluster;
    this.#closed = closed;
    this.#onLapse = onLapse;
  }

  async id(): Promise<string> {
    if (this.#id !== undefined) return this.#id;
    this.#granting ??= this.#grant().finally(() => {
      this.#granting = undefined;
    });
    return this.#granting;
  }

  /** etcd does not know this lease any more. */
  lapse(id: string): void {
    if (this.#id !== id) return;
    this.#id = undefined;
    this.#hasLapsed = true;
  }

  async #grant(): Promise<string> {
    const { ID } = await this.#cluster.ask("lease/grant", { TTL: LEASE_SECONDS }, this.#closed);
    this.#id = `${ID}`;
    if (!this.#isRenewing) this.#renewUntilClosed().catch(() => {});
    return this.#id;
  }

  async #renewUntilClosed(): Promise<never> {
    this.#isRenewing = true;
    for (;;) {
      await sleep(RENEW_MILLISECONDS, this.#closed);
      await this.#renew().catch(() => {});
    }
  }

  async #renew(): Promise<void> {
    const id = this.#id;
    if (id !== undefined) {
      const { TTL } = await this.#cluster.ask("lease/keepalive", { ID: id }, this.#closed);
      if (!(Number(TTL) > 0)) this.lapse(id);
    }
    if (!this.#hasLapsed) return;
    await this.#onLapse();
    this.#hasLapsed = false;
  }
}
