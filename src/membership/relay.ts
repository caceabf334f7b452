/** Getting word to many ranks while each holds only a few sockets. */
import type { Failure } from "../util/errors.ts";
import {
  type FormationPlan,
  type PeerInfo,
  type PeerRpc,
  type Reply,
  type Table,
  Unreached,
  unreachedError,
} from "./protocol.ts";

const FAN_OUT = 8;
const FAILURE_PATIENCE_SECONDS = 2;

/**
 * Cuts the targets into a few runs and asks the first of each to deal with the rest of its run. Where one cannot be
 * reached, this rank takes its run over.
 */
export async function relay<Target, Result>(
  targets: readonly Target[],
  ask: (first: Target, onward: Target[]) => Promise<Result[]>,
  unreached: (target: Target, cause: Unreached) => Result[],
): Promise<Result[]> {
  const width = Math.ceil(targets.length / FAN_OUT);
  const runs: Promise<Result[]>[] = [];
  for (let start = 0; start < targets.length; start += width) {
    const [first, onward] = [targets[start] as Target, targets.slice(start + 1, start + width)];
    const detour = async (cause: unknown): Promise<Result[]> => {
      if (!(cause instanceof Unreached)) throw cause;
      return [...unreached(first, cause), ...(await relay(onward, ask, unreached))];
    };
    runs.push(ask(first, onward).catch(detour));
  }
  return (await Promise.all(runs)).flat();
}

/** Returns a failure for each rank that did not get the table. */
export function relayTable({ rpc, noun }: FormationPlan, table: Table, ranks: readonly number[]): Promise<Failure[]> {
  const peerOf = (rank: number): PeerInfo => table.peers[rank] as PeerInfo;
  return relay(
    ranks,
    async (rank, onward) => (await rpc.ask(peerOf(rank), { type: "table", table, rank, onward })).unreached ?? [],
    (rank, cause) => [unreachedError(rank, peerOf(rank), cause, noun).toJSON()],
  );
}

/** Returns the instances that were told. */
export function relayFailure(rpc: PeerRpc, failure: Failure, peers: readonly PeerInfo[]): Promise<string[]> {
  const options = { patience: FAILURE_PATIENCE_SECONDS, signal: AbortSignal.timeout(4000 * FAILURE_PATIENCE_SECONDS) };
  return relay(
    peers,
    async (peer, onward) => {
      const reply = await rpc.ask<Reply>(peer, { type: "failure", failure, peers: onward }, options);
      return [peer.instance, ...(reply.told ?? [])];
    },
    () => [],
  ).catch(() => []);
}
