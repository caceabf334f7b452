/** A client's side of getting into a store: which secret its requests prove, and the MUNGE handshake that gets one. */
import type { Munge } from "../../auth/munge.ts";
import { formatEndpoint } from "../../util/addresses.ts";
import { type Explanation, quote, systemReason, usageError } from "../../util/errors.ts";
import { randomHex } from "../../util/random.ts";
import type { StoreOptions } from "../store.ts";
import { PATIENCE_SECONDS } from "./endpoint.ts";
import { type Answer, exchange, type Peer } from "./exchange.ts";
import { HEADERS, keyAnswer, keyRequest, type Secret } from "./protocol.ts";

const WAYS_OUT = "give every rank the same MUSTER_TOKEN, or set MUSTER_AUTH=none on all to turn the check off";

/** The store and this process could not show each other that they are one user's. */
export class UserCheckError extends Error {
  readonly explanation: Explanation;

  constructor(peer: Peer, why: string) {
    const reason = `the MUNGE check with the store at ${formatEndpoint(peer.address, peer.port)} failed: ${why}`;
    super(`${reason}; ${WAYS_OUT}`);
    this.explanation = { reason, advice: WAYS_OUT };
  }
}

async function fetchKey(peer: Peer, greeting: Answer, munge: Munge, signal: AbortSignal): Promise<string> {
  const challenge = greeting.headers.get(HEADERS.munge);
  if (challenge === undefined) {
    const hasToken = greeting.headers.has(HEADERS.challenge);
    throw new UserCheckError(peer, hasToken ? "it demands a token" : "it does not use MUNGE, as this rank does");
  }
  const nonces = `${challenge} ${randomHex(16)}`;
  const headers = { [HEADERS.credential]: `${nonces} ${munge.encode(keyRequest(nonces))}` };
  const answer = await exchange(peer, { method: "GET", target: "/_/key", headers, patience: PATIENCE_SECONDS }, signal);
  const [refusal, text] = [answer.headers.get(HEADERS.refusal), answer.body.toString().trim()];
  if (refusal === "stale") throw new Error("its challenge has expired");
  const foreign = `it belongs to another user than this one (uid ${munge.uid})`;
  if (refusal === "user") throw new UserCheckError(peer, foreign);
  if (answer.status !== 200) throw new UserCheckError(peer, `of this rank's credential it says ${quote(text)}`);
  let payload: string | undefined;
  try {
    payload = munge.decode(text);
  } catch (cause) {
    throw new UserCheckError(peer, `of its credential MUNGE says ${quote(systemReason(cause))}`);
  }
  if (payload === undefined) throw new UserCheckError(peer, foreign);
  const start = keyAnswer(nonces, "");
  if (!payload.startsWith(start)) throw new UserCheckError(peer, "its credential is for another handshake");
  return payload.slice(start.length);
}

/** `greeting` is the store's answer to a request without proof. Undefined if neither side asks for any. */
export async function obtainSecret(
  peer: Peer,
  greeting: Answer,
  { token, userCheck }: StoreOptions,
  signal: AbortSignal,
): Promise<Secret | undefined> {
  const name = `the store at ${formatEndpoint(peer.address, peer.port)}`;
  const [demandsProof, offersMunge] = [greeting.headers.has(HEADERS.challenge), greeting.headers.has(HEADERS.munge)];
  if (token !== undefined) {
    if (demandsProof && !offersMunge) return { kind: "token", text: token };
    throw usageError({
      reason: `MUSTER_TOKEN is set here, but ${name} was started without a token`,
      advice: "give both the same",
    });
  }
  if (userCheck?.kind === "launcher") return { kind: "key", text: userCheck.key };
  if (userCheck?.kind === "munge")
    return { kind: "key", text: await fetchKey(peer, greeting, userCheck.munge, signal) };
  if (!demandsProof) return undefined;
  if (!offersMunge) {
    throw usageError({
      reason: `${name} demands a token, but MUSTER_TOKEN is not set here`,
      advice: "set it or MUSTER_TOKEN_FILE",
    });
  }
  const munge = (await userCheck?.onDemand?.()) ?? userCheck?.reason ?? "this rank does not use it";
  if (typeof munge === "string") throw new UserCheckError(peer, `it demands MUNGE, but here ${munge}`);
  return { kind: "key", text: await fetchKey(peer, greeting, munge, signal) };
}
