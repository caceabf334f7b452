/** How one source's side of a transfer meets its receivers'. All sides make the same calls, one at a time. */
import type { Call } from "../comm/calls.ts";
import { allreduceStep, BARRIER_STEP, broadcastJson, broadcastStep } from "../comm/values.ts";
import { MAX, UINT8 } from "../native/bindings.ts";
import type { Span } from "../native/memory.ts";

const MIB = 2 ** 20;

export interface Channel {
  /** The most bytes of files in one batch. */
  readonly capacity: number;
  /** Fills every other side's span with the source's. */
  share(data: Span): Promise<unknown>;
  /** Resolves to the source's item. */
  shareJson<Item>(item: Item | undefined): Promise<Item>;
  /** Sets each byte, on every side, that any receiver has set. */
  vote(votes: Span): Promise<unknown>;
  /** Waits for all receivers, where there are several. */
  barrier(): Promise<unknown>;
}

/**
 * A batch goes down a chain of hosts, each of which delays it by one segment of the engine (512 KiB). With eight
 * segments for each host, the chain's length costs an eighth of the time, until the limit on memory sets in.
 */
function batchBytes(hosts: number): number {
  return Math.min(Math.max(hosts * 4 * MIB, 8 * MIB), 128 * MIB);
}

export function broadcastChannel(call: Call, root: number): Channel {
  return {
    capacity: batchBytes(new Set(call.world.peers.map((peer) => peer.hostId)).size),
    share: (data) => call.step(broadcastStep(data, root)),
    shareJson: (item) => broadcastJson(call, root, item),
    vote: (votes) => call.step(allreduceStep(votes, votes.length, UINT8, MAX)),
    barrier: () => call.step(BARRIER_STEP),
  };
}

/** For a rank that is both the source and the only receiver. */
export const LOCAL_CHANNEL: Channel = {
  capacity: batchBytes(1),
  share: async () => {},
  shareJson: async <Item>(item: Item | undefined) => item as Item,
  vote: async () => {},
  barrier: async () => {},
};
