/** A world that has its table: it runs the engine's calls, and knows what has been lost and what has failed. */

import { nameRank, type PeerInfo, type Table } from "../membership/protocol.ts";
import type { EngineCall, Loss, Status } from "../native/world.ts";
import { type Failure, MusterError } from "../util/errors.ts";
import { badPageError, engineError, lossError, mismatchError } from "./faults.ts";
import type { PeerEndpoint } from "./station.ts";
import { tuningFor } from "./tuning.ts";

/** Numbers the sets of ranks that share memory, in order of first appearance. */
function memoryDomains(peers: readonly PeerInfo[]): number[] {
  const numbers = new Map<string, number>();
  return peers.map((peer) => {
    const domain = peer.sharesMemory ? peer.stackId : peer.instance;
    if (!numbers.has(domain)) numbers.set(domain, numbers.size);
    return numbers.get(domain) as number;
  });
}

export class Group {
  readonly size: number;
  /** The first cause that any rank has announced. Calls from before it may still succeed. */
  heardFailure: MusterError | undefined;
  /** Called when a rank is lost or a failure is heard of. */
  readonly watchers = new Set<() => void>();
  /** What to add to the report of a loss. */
  backstory: () => string = () => "";
  readonly #losses = new Map<number, Loss>();
  #finish: ((status: Status) => void) | undefined;

  constructor(
    readonly station: PeerEndpoint,
    readonly table: Table,
    readonly rank: number,
  ) {
    const { peers, terms } = table;
    const { native } = station;
    this.size = peers.length;
    native.on.finished = (status) => this.#finish?.(status);
    native.on.loss = (loss) => {
      this.#losses.set(loss.rank, loss);
      this.#alert();
    };
    native.on.failure = (text) => {
      this.heardFailure ??= MusterError.from(JSON.parse(text) as Failure);
      this.#alert();
    };
    native.replay();
    const routes = peers.map((peer) => station.routeTo(peer));
    const crowded = peers.filter((peer) => peer.hostId === station.peer.hostId).length > navigator.hardwareConcurrency;
    native.start(rank, routes, memoryDomains(peers), tuningFor(terms.algorithm), terms.liveness, crowded);
  }

  #alert(): void {
    for (const watcher of this.watchers) watcher();
  }

  name(rank: number): string {
    return nameRank(rank, this.table.peers[rank]);
  }

  /** In the order in which they were heard of. */
  get lostRanks(): number[] {
    return [...this.#losses.keys()];
  }

  isLost(rank: number): boolean {
    return this.#losses.has(rank);
  }

  lossOf(rank: number): MusterError {
    const { kind, message, ranks } = lossError(rank, this.#losses.get(rank), this.table, this.station);
    return new MusterError(kind, message + this.backstory(), ranks);
  }

  /** Tells every rank, and returns the first cause, which may be another that was on its way. */
  fail(error: MusterError): MusterError {
    this.station.native.fail(JSON.stringify(error));
    this.station.native.drain();
    this.heardFailure ??= error;
    return this.heardFailure;
  }

  /** Returns a promise only if the call did not end at once. `number` is for messages. */
  run(call: EngineCall, description: string, number: number): Promise<void> | undefined {
    if (!this.station.native.isOpen) throw this.heardFailure;
    const status = this.station.native.begin(call, description);
    if (status !== "pending") return this.#conclude(status, call, number);
    return new Promise<Status>((resolve) => {
      this.#finish = resolve;
    }).then((final) => {
      this.#finish = undefined;
      this.#conclude(final, call, number);
    });
  }

  #conclude(status: Status, call: EngineCall, number: number): undefined {
    if (status === "done") return;
    const { native } = this.station;
    native.drain();
    if (status === "failed" || !native.isOpen) throw this.heardFailure;
    const fault = native.lastFault();
    const [rank] = fault.ranks;
    if (status === "peer_lost") throw this.fail(this.lossOf(rank));
    if (status === "mismatch") throw this.fail(mismatchError(fault, number, this.table));
    if (status === "bad_page") throw this.fail(badPageError(rank, rank === this.rank ? call : undefined, this.table));
    throw this.fail(engineError(this.rank, fault.errno, this.table));
  }

  /** Peers see this as a loss, which fails only the calls that still need this rank. */
  close(reason: MusterError): void {
    this.station.close();
    this.heardFailure ??= reason;
    this.#finish?.("failed");
    this.#alert();
  }
}
