/** Which links hold forming up. A firewall that drops packets shows only when a dial ends, and a timeout may be sooner. */
import { listOf, type Noun } from "../util/wording.ts";
import { nameRank, type PeerInfo, type PeerRpc, Unreached, type WaitReason } from "./protocol.ts";

const PATIENCE_SECONDS = 0.5;
const LIMIT_MILLISECONDS = 2000;
const AT_ONCE = 8;
/** Each rank tries every other, so in a larger world no link is named. */
export const LARGEST_PROBED_WORLD = 64;

export interface BlockedLink {
  from: number;
  to: number;
  /** The addresses, and what the system said. */
  attempt: string;
}

/** The first few ranks on other hosts that this one cannot reach. */
export async function blockedLinks(rpc: PeerRpc, peers: readonly PeerInfo[], from: number): Promise<BlockedLink[]> {
  if (peers.length > LARGEST_PROBED_WORLD) return [];
  const options = { patience: PATIENCE_SECONDS, signal: AbortSignal.timeout(LIMIT_MILLISECONDS) };
  const remote = [...peers.entries()].filter(([, peer]) => peer.stackId !== rpc.peer.stackId);
  const blocked: BlockedLink[] = [];
  while (remote.length > 0 && blocked.length === 0) {
    const tries = remote.splice(0, AT_ONCE).map(async ([to, peer]) => {
      const cause = await rpc.ask(peer, { type: "ping" }, options).catch((cause) => cause);
      return cause instanceof Unreached ? [{ from, to, attempt: cause.message }] : [];
    });
    blocked.push(...(await Promise.all(tries)).flat());
  }
  return blocked;
}

export function stillLinking(
  noun: Noun,
  blocked: readonly BlockedLink[] = [],
  peers: readonly PeerInfo[] = [],
): WaitReason {
  const name = (rank: number): string => nameRank(rank, peers[rank], noun);
  const links = blocked.map(({ from, to, attempt }) => `from ${name(from)} to ${name(to)} (${attempt})`);
  const which = links.length > 0 ? `, ${listOf(links, 3)}` : "";
  return {
    ranks: [...new Set(blocked.map(({ to }) => to))].sort((a, b) => a - b),
    text: `links that are still being made${which}; all ${noun}s have arrived, so look for a firewall`,
  };
}
