/** Words for what the C library reports in numbers. */

import { nameRank, type Table, Unreached, unreachedError } from "../membership/protocol.ts";
import { errnoText } from "../native/errno.ts";
import { BAD_PAGE } from "../native/memory.ts";
import type { EngineCall, Fault, Loss } from "../native/world.ts";
import { MusterError } from "../util/errors.ts";
import { formatSeconds } from "../util/wording.ts";
import type { PeerEndpoint } from "./station.ts";

export function lossError(
  rank: number,
  loss: Loss | undefined,
  { peers, terms }: Table,
  station: PeerEndpoint,
): MusterError {
  const peer = peers[rank];
  const who = nameRank(rank, peer);
  if (loss?.kind === "silent") {
    const limit = `${formatSeconds(terms.liveness)} (MUSTER_LIVENESS)`;
    return new MusterError("peer_lost", `${who} has gone silent: no heartbeat within ${limit}`, [rank]);
  }
  if (!peer || !loss || loss.kind === "closed") return new MusterError("peer_lost", `${who} has died or left`, [rank]);
  const witness = peers[loss.witness];
  const isOwn = witness?.instance === station.peer.instance;
  const attempt = station.describeAttempt(
    peer,
    loss.errno,
    isOwn || peer.addresses.length === 0 ? undefined : peer.addresses,
  );
  const from = witness && !isOwn ? `from ${witness.host}, ` : "";
  return unreachedError(rank, peer, new Unreached(loss.kind === "refused" ? "refused" : "unreachable", from + attempt));
}

export function mismatchError({ ranks, labels }: Fault, number: number, { peers }: Table): MusterError {
  const [first, second] = ranks[0] < ranks[1] ? ([0, 1] as const) : ([1, 0] as const);
  const side = (index: 0 | 1): string => `${nameRank(ranks[index], peers[ranks[index]])} called ${labels[index]}`;
  const unseen = labels[0] === labels[1] ? ", which differ further on" : "";
  const message = `mismatch in call ${number}: ${side(first)}, but ${side(second)}${unseen}`;
  return new MusterError("mismatch", message, [ranks[first], ranks[second]]);
}

export function badPageError(rank: number, call: EngineCall | undefined, { peers }: Table): MusterError {
  const paths = new Set([call?.input?.backing?.path, call?.output?.backing?.path].filter(Boolean));
  const file = paths.size > 0 ? `the file ${[...paths].join(" or ")}` : "the mapped file";
  return new MusterError("system", `${file} of ${nameRank(rank, peers[rank])} ${BAD_PAGE}`, [rank]);
}

export function engineError(rank: number, errno: number, { peers }: Table): MusterError {
  return new MusterError("system", `${nameRank(rank, peers[rank])} cannot go on: ${errnoText(errno)}`, [rank]);
}
