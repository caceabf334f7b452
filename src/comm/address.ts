/** Which of a rank's addresses its peers can reach. Only a peer can tell. */

import type { PeerInfo } from "../membership/protocol.ts";
import { LOOPBACK } from "../util/addresses.ts";
import { within } from "../util/pacing.ts";
import type { Plane, World } from "./world.ts";

/** Once one address has answered, how long those that the rank prefers to it still have. */
const GRACE_MILLISECONDS = 200;
/** A peer that cannot tell may just have finished, so a few are asked. */
const WITNESSES = 3;

export interface AddressQuestion {
  type: "address";
  member: number;
}

export async function addressForPeers(world: World): Promise<string> {
  const { endpoint, membership } = world.plane;
  const own = endpoint.peer;
  const remote = [...world.peers.entries()].filter(([, peer]) => peer.stackId !== own.stackId);
  if (remote.length === 0) return endpoint.restrictedTo?.[0] ?? LOOPBACK;
  const question: AddressQuestion = { type: "address", member: membership.member };
  const witnesses = own.addresses.length > 1 ? remote.filter(([other]) => !world.lossOf(other)) : [];
  for (const [, peer] of witnesses.slice(0, WITNESSES)) {
    const options = { signal: AbortSignal.timeout(10_000) };
    const reply = await endpoint.ask<{ address?: string }>(peer, question, options).catch(() => undefined);
    if (reply?.address) return reply.address;
  }
  const isUnique = (address: string): boolean => !remote.some(([, peer]) => peer.addresses.includes(address));
  return endpoint.provenAddress ?? own.addresses.find(isUnique) ?? own.addresses[0] ?? LOOPBACK;
}

/** The first of that rank's addresses at which it answers this one. */
export async function probeAddresses(
  { endpoint, table }: Plane,
  { member }: AddressQuestion,
): Promise<{ address?: string }> {
  const peer = table.peers[member] as PeerInfo;
  const probing = new AbortController();
  const answered = new Set<string>();
  const tries = peer.addresses.map(async (address) => {
    await endpoint.ask({ ...peer, addresses: [address] }, { type: "ping" }, { signal: probing.signal });
    answered.add(address);
  });
  await Promise.any(tries).catch(() => undefined);
  const best = (): string | undefined => peer.addresses.find((address) => answered.has(address));
  const preferred = tries.slice(0, peer.addresses.indexOf(best() ?? "") + 1);
  await within(GRACE_MILLISECONDS, Promise.allSettled(preferred));
  probing.abort();
  return { address: best() };
}
