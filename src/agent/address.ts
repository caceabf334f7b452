/** Which of a rank's addresses its peers can reach. Only a peer can tell. */
import type { Group } from "../group/group.ts";
import type { Card } from "../rendezvous/formation/protocol.ts";

const PATIENCE_SECONDS = 0.5;

export interface AddressQuestion {
  type: "agent";
  topic: "address";
  rank: number;
}

export async function addressForPeers(group: Group): Promise<string> {
  const { station, table, rank } = group;
  const own = station.card;
  const remote = table.cards.find((card, other) => card.stackId !== own.stackId && !group.isLost(other));
  if (table.cards.every((card) => card.stackId === own.stackId)) return station.restrictedTo?.[0] ?? "127.0.0.1";
  const question: AddressQuestion = { type: "agent", topic: "address", rank };
  const options = { signal: AbortSignal.timeout(10_000) };
  const asked =
    remote && own.addresses.length > 1 ? station.ask<{ address?: string }>(remote, question, options) : undefined;
  return (await asked?.catch(() => undefined))?.address ?? own.addresses[0] ?? "127.0.0.1";
}

/** The first of that rank's addresses at which it answers this one. */
export async function probeAddresses(
  { station, table }: Group,
  { rank }: AddressQuestion,
): Promise<{ address?: string }> {
  const card = table.cards[rank] as Card;
  const tries = card.addresses.map((address) =>
    station.ask({ ...card, addresses: [address] }, { type: "ping" }, { patience: PATIENCE_SECONDS }).then(
      () => address,
      () => undefined,
    ),
  );
  for (const attempt of tries) {
    const address = await attempt;
    if (address) return { address };
  }
  return {};
}
