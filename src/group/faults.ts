/** Words for what the C library reports in numbers. */
import { MusterError } from "../errors.ts";
import { errnoText } from "../native/errno.ts";
import { BAD_PAGE } from "../native/memory.ts";
import type { EngineCall, Fault, Loss } from "../native/world.ts";
import { nameRank, type Table, Unreached, unreachedError } from "../rendezvous/formation/protocol.ts";
import { formatSeconds } from "../wording.ts";
import type { Station } from "./station.ts";

export function lossError(
  rank: number,
  loss: Loss | undefined,
  { cards, terms }: Table,
  station: Station,
): MusterError {
  const card = cards[rank];
  const who = nameRank(rank, card);
  if (loss?.kind === "silent") {
    const limit = `${formatSeconds(terms.liveness)} (MUSTER_LIVENESS)`;
    return new MusterError("peer_lost", `${who} has gone silent: no heartbeat within ${limit}`, [rank]);
  }
  if (!card || !loss || loss.kind === "closed") return new MusterError("peer_lost", `${who} has died or left`, [rank]);
  const witness = cards[loss.witness];
  const isOwn = witness?.instance === station.card.instance;
  const attempt = station.describeAttempt(
    card,
    loss.errno,
    isOwn || card.addresses.length === 0 ? undefined : card.addresses,
  );
  const from = witness && !isOwn ? `from ${witness.host}, ` : "";
  return unreachedError(rank, card, new Unreached(loss.kind === "refused" ? "refused" : "unreachable", from + attempt));
}

export function mismatchError({ ranks, labels }: Fault, number: number, { cards }: Table): MusterError {
  const [first, second] = ranks[0] < ranks[1] ? ([0, 1] as const) : ([1, 0] as const);
  const side = (index: 0 | 1): string => `${nameRank(ranks[index], cards[ranks[index]])} called ${labels[index]}`;
  const unseen = labels[0] === labels[1] ? ", which differ further on" : "";
  const message = `mismatch in call ${number}: ${side(first)}, but ${side(second)}${unseen}`;
  return new MusterError("mismatch", message, [ranks[first], ranks[second]]);
}

export function badPageError(rank: number, call: EngineCall | undefined, { cards }: Table): MusterError {
  const paths = new Set([call?.input?.backing?.path, call?.output?.backing?.path].filter(Boolean));
  const file = paths.size > 0 ? `the file ${[...paths].join(" or ")}` : "the mapped file";
  return new MusterError("system", `${file} of ${nameRank(rank, cards[rank])} ${BAD_PAGE}`, [rank]);
}

export function engineError(rank: number, errno: number, { cards }: Table): MusterError {
  return new MusterError("system", `${nameRank(rank, cards[rank])} cannot go on: ${errnoText(errno)}`, [rank]);
}
