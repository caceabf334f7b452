/** Who can reach whom. A job needs links in both directions between any two ranks, though not in every call. */
import type { World } from "../comm/world.ts";
import { nameRank, type PeerInfo } from "../membership/protocol.ts";
import { problem, type Verdict } from "./finding.ts";

const PATIENCE_SECONDS = 2;
/** Up to this size, every rank tries every other. */
const ALL_PAIRS_RANKS = 64;

export const OPEN_FIREWALL =
  "let the hosts open TCP connections to each other: open a range of ports and set MUSTER_PORTS to it, " +
  "or set MUSTER_INTERFACE to a network that they share";

export function triesAllPairs(size: number): boolean {
  return size <= ALL_PAIRS_RANKS;
}

/** In a large world, those at a distance of a power of two, so that every rank is tried from near and far. */
export function peersToTry(rank: number, size: number): number[] {
  const distances = Array.from({ length: size - 1 }, (_, index) => index + 1);
  const tried = distances.filter((distance) => triesAllPairs(size) || (distance & (distance - 1)) === 0);
  return tried.map((distance) => (rank + distance) % size);
}

/** A problem for each rank that this one cannot reach, which may also be because that one has ended. */
export async function checkReach({ plane, peers, rank, size }: World): Promise<Verdict[]> {
  const tries = peersToTry(rank, size).map((other) => {
    const peer = peers[other] as PeerInfo;
    const options = { patience: PATIENCE_SECONDS, signal: AbortSignal.timeout(2000 * PATIENCE_SECONDS) };
    return plane.endpoint.ask(peer, { type: "ping" }, options).then(
      () => [],
      (cause: Error) => [
        problem(`cannot reach ${nameRank(other, peer, plane.noun)} (${cause.message})`, OPEN_FIREWALL),
      ],
    );
  });
  return (await Promise.all(tries)).flat();
}
