/** Which links hold forming up. A firewall that drops packets shows only when a dial ends, and a timeout may be sooner. */
import { listOf } from "../../wording.ts";
import { type Absence, type Card, type Courier, nameRank, Unreached } from "./protocol.ts";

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
export async function blockedLinks(courier: Courier, cards: readonly Card[], from: number): Promise<BlockedLink[]> {
  if (cards.length > LARGEST_PROBED_WORLD) return [];
  const options = { patience: PATIENCE_SECONDS, signal: AbortSignal.timeout(LIMIT_MILLISECONDS) };
  const remote = [...cards.entries()].filter(([, card]) => card.stackId !== courier.card.stackId);
  const blocked: BlockedLink[] = [];
  while (remote.length > 0 && blocked.length === 0) {
    const tries = remote.splice(0, AT_ONCE).map(async ([to, card]) => {
      const cause = await courier.ask(card, { type: "ping" }, options).catch((cause) => cause);
      return cause instanceof Unreached ? [{ from, to, attempt: cause.message }] : [];
    });
    blocked.push(...(await Promise.all(tries)).flat());
  }
  return blocked;
}

export function stillLinking(blocked: readonly BlockedLink[] = [], cards: readonly Card[] = []): Absence {
  const name = (rank: number): string => nameRank(rank, cards[rank]);
  const links = blocked.map(({ from, to, attempt }) => `from ${name(from)} to ${name(to)} (${attempt})`);
  const which = links.length > 0 ? `, ${listOf(links, 3)}` : "";
  return {
    ranks: [...new Set(blocked.map(({ to }) => to))].sort((a, b) => a - b),
    text: `links that are still being made${which}; all ranks have arrived, so look for a firewall`,
  };
}
