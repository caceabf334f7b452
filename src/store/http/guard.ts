import type { Context, MiddlewareHandler } from "hono";
import type { Munge } from "../../auth/munge.ts";
import { systemReason } from "../../util/errors.ts";
import { answerProof, HEADERS, isSameProof, keyAnswer, keyRequest, requestProof, type Secret } from "./protocol.ts";
import { seal } from "./sealing.ts";

/** A challenge is good in its own period and the next, which outlasts a client's longest waiting read. */
const PERIOD_MILLISECONDS = 60_000;

export interface StoreContext {
  Variables: {
    /** The path and query as the client wrote them. */
    target: string;
    /** In a request with a proof, what the body has to hash to. */
    bodyDigest: string | undefined;
  };
}

/** A store without a token that gives its key to its own user. */
export interface UserGuard {
  munge: Munge;
  key: string;
  /** It also serves requests without proof, from entries of their own. */
  servesAnyone?: boolean;
}

export class Challenges {
  readonly #instance: string;
  /** The nonces used with each challenge that is still good. Only those who have proved themselves can add to them. */
  readonly #used = new Map<string, Set<string>>();

  constructor(instance: string) {
    this.#instance = instance;
  }

  current(): string {
    const period = Math.floor(performance.now() / PERIOD_MILLISECONDS);
    const [previous, current] = [`${this.#instance}.${period - 1}`, `${this.#instance}.${period}`];
    if (!this.#used.has(current)) {
      for (const challenge of this.#used.keys()) if (challenge !== previous) this.#used.delete(challenge);
      this.#used.set(current, new Set());
    }
    return current;
  }

  /** True once for each pair, while the challenge is good. */
  spend(challenge: string, nonce: string): boolean {
    const nonces = this.#used.get(challenge);
    if (!nonces || nonces.has(nonce)) return false;
    nonces.add(nonce);
    return true;
  }
}

function refuse(context: Context<StoreContext>, refusal: string, text: string): Response {
  return context.text(`${text}\n`, 401, { [HEADERS.refusal]: refusal });
}

/** Lets through only requests that prove the secret, before any of their body is kept. */
export function demandProof(secret: Secret, challenges: Challenges): MiddlewareHandler<StoreContext> {
  const demand = `this store demands proof of ${secret.kind === "token" ? "MUSTER_TOKEN" : "its user, through MUNGE"}`;
  return async (context, next) => {
    context.header(HEADERS.challenge, challenges.current());
    const [challenge = "", nonce = "", bodyDigest, proof] = context.req.header(HEADERS.proof)?.split(" ") ?? [];
    if (proof === undefined) return refuse(context, "missing", demand);
    const claim = `${challenge} ${nonce} ${bodyDigest}`;
    if (!isSameProof(proof, requestProof(secret.text, claim, context.req.raw.method, context.var.target))) {
      return refuse(context, "wrong", demand);
    }
    if (!challenges.spend(challenge, nonce)) return refuse(context, "stale", demand);

    context.set("bodyDigest", bodyDigest);
    await next();
    const { status, headers } = context.res;
    const plain = new Uint8Array(await context.res.arrayBuffer());
    const body = secret.kind === "key" ? Buffer.from(await seal(secret.text, plain)) : plain;
    headers.set(HEADERS.proof, answerProof(secret.text, proof, status, body));
    context.res = new Response(body, { status, headers });
  };
}

/** Answers a credential of this user's with one that holds the key, and has other requests prove that key. */
export function demandUser(
  { munge, key, servesAnyone }: UserGuard,
  challenges: Challenges,
): MiddlewareHandler<StoreContext> {
  const demandKey = demandProof({ kind: "key", text: key }, challenges);

  function handOutKey(context: Context<StoreContext>, header: string): Response {
    const [challenge = "", nonce = "", credential = ""] = header.split(" ");
    const nonces = `${challenge} ${nonce}`;
    try {
      const payload = munge.decode(credential);
      if (payload === undefined) return refuse(context, "user", "this store belongs to another user");
      if (payload !== keyRequest(nonces)) return refuse(context, "wrong", "it is for another handshake");
      if (!challenges.spend(challenge, nonce)) return refuse(context, "stale", "its challenge has expired");
      return context.text(munge.encode(keyAnswer(nonces, key)));
    } catch (cause) {
      return refuse(context, "wrong", systemReason(cause));
    }
  }

  return async (context, next) => {
    context.header(HEADERS.munge, challenges.current());
    const credential = context.req.header(HEADERS.credential);
    if (credential !== undefined) return handOutKey(context, credential);
    return servesAnyone && context.req.header(HEADERS.proof) === undefined ? next() : demandKey(context, next);
  };
}
