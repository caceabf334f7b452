/** Which of a rank's addresses its peers can reach. Only a peer can tell. */

import { LOOPBACK } from "../addresses.ts";
import { within } from "../pacing.ts";
import type { Card } from "../rendezvous/formation/protocol.ts";
import type { Group } from "./group.ts";

/** Once one address has answered, how long those that the rank prefers to it still have. */
const GRACE_MILLISECONDS = 200;
/** A peer that cannot tell may just have finished, so a few are asked. */
const WITNESSES = 3;

export interface AddressQuestion {
  type: "address";
  rank: number;
}

export async function addressForPeers(group: Group): Promise<string> {
  const { station, table, rank } = group;
  const own = station.card;
  const remote = [...table.cards.entries()].filter(([, card]) => card.stackId !== own.stackId);
  if (remote.length === 0) return station.restrictedTo?.[0] ?? LOOPBACK;
  const question: AddressQuestion = { type: "address", rank };
  const witnesses = own.addresses.length > 1 ? remote.filter(([other]) => !group.isLost(other)) : [];
  for (const [, card] of witnesses.slice(0, WITNESSES)) {
    const options = { signal: AbortSignal.timeout(10_000) };
    const reply = await station.ask<{ address?: string }>(card, question, options).catch(() => undefined);
    if (reply?.address) return reply.address;
  }
  const isUnique = (address: string): boolean => !remote.some(([, card]) => card.addresses.includes(address));
  return station.provenAddress ?? own.addresses.find(isUnique) ?? own.addresses[0] ?? LOOPBACK;
}

/** The first of that rank's addresses at which it answers this one. */
export async function probeAddresses(
  { station, table }: Group,
  { rank }: AddressQuestion,
): Promise<{ address?: string }> {
  const card = table.cards[rank] as Card;
  const probing = new AbortController();
  const answered = new Set<string>();
  const tries = card.addresses.map(async (address) => {
    await station.ask({ ...card, addresses: [address] }, { type: "ping" }, { signal: probing.signal });
    answered.add(address);
  });
  await Promise.any(tries).catch(() => undefined);
  const best = (): string | undefined => card.addresses.find((address) => answered.has(address));
  const preferred = tries.slice(0, card.addresses.indexOf(best() ?? "") + 1);
  await within(GRACE_MILLISECONDS, Promise.allSettled(preferred));
  probing.abort();
  return { address: best() };
}
