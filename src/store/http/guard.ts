import type { MiddlewareHandler } from "hono";
import { answerProof, HEADERS, isSameProof, requestProof } from "./protocol.ts";

/** A challenge is good in its own period and the next, which outlasts a client's longest waiting read. */
const PERIOD_MILLISECONDS = 60_000;

export interface StoreContext {
  Variables: {
    /** The path and query as the client wrote them. */
    target: string;
    /** With a token, what the body has to hash to. */
    bodyDigest: string | undefined;
  };
}

/** Lets through only requests that prove the token, before any of their body is kept. */
export function demandProof(token: string, instance: string): MiddlewareHandler<StoreContext> {
  /** The nonces used with each challenge that is still good. Only holders of the token can add to them. */
  const used = new Map<string, Set<string>>();

  function currentChallenge(): string {
    const period = Math.floor(performance.now() / PERIOD_MILLISECONDS);
    const [previous, current] = [`${instance}.${period - 1}`, `${instance}.${period}`];
    if (!used.has(current)) {
      for (const challenge of used.keys()) if (challenge !== previous) used.delete(challenge);
      used.set(current, new Set());
    }
    return current;
  }

  return async (context, next) => {
    context.header(HEADERS.challenge, currentChallenge());
    const refuse = (refusal: string): Response =>
      context.text("this store demands proof of MUSTER_TOKEN\n", 401, { [HEADERS.refusal]: refusal });

    const [challenge = "", nonce = "", bodyDigest, proof] = context.req.header(HEADERS.proof)?.split(" ") ?? [];
    if (proof === undefined) return refuse("missing");
    const claim = `${challenge} ${nonce} ${bodyDigest}`;
    if (!isSameProof(proof, requestProof(token, claim, context.req.raw.method, context.var.target))) {
      return refuse("wrong");
    }
    const nonces = used.get(challenge);
    if (!nonces || nonces.has(nonce)) return refuse("stale");
    nonces.add(nonce);

    context.set("bodyDigest", bodyDigest);
    await next();
    const { status, headers } = context.res;
    const body = new Uint8Array(await context.res.arrayBuffer());
    headers.set(HEADERS.proof, answerProof(token, proof, status, body));
    context.res = new Response(body, { status, headers });
  };
}
