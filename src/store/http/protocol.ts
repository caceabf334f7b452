/**
 * What muster's store and its clients add to Paddle's protocol.
 *
 * With a token, each answer carries a challenge. A request proves the token by a keyed digest of a recent challenge, a
 * nonce of its own and all that it asks; the store accepts each proof once. The answer is keyed to that proof, so the
 * client knows the store too.
 *
 * With MUNGE, a key that the store draws takes the token's place. A client sends a credential over a challenge and a
 * nonce of its own, and the store answers with one over both and the key. Each side requires that its own user made the
 * other's credential, and only that user can decode either.
 */
export const HEADERS = {
  /** A random name for this run of the store. */
  instance: "muster-store",
  /** The job of the rank that hosts the store; `muster store` belongs to none. */
  job: "muster-job",
  challenge: "muster-challenge",
  /** In a request, `CHALLENGE NONCE BODY-DIGEST PROOF`; in an answer, its proof. */
  proof: "muster-proof",
  /** A challenge, from a store that gives its key through MUNGE. */
  munge: "muster-munge",
  /** In a request for that key, `CHALLENGE NONCE CREDENTIAL`. */
  credential: "muster-credential",
  /** Why a proof or a credential was refused: `missing`, `wrong`, `stale`, or `user` for another user's. */
  refusal: "muster-refusal",
} as const;

/** What requests prove: the user's token, or the store's key. */
export interface Secret {
  kind: "token" | "key";
  text: string;
}

/** The payloads of the two credentials differ, so that neither can be sent back as the other. */
export function keyRequest(nonces: string): string {
  return `muster key request\n${nonces}`;
}

export function keyAnswer(nonces: string, key: string): string {
  return `muster key answer\n${nonces}\n${key}`;
}

export function digest(data: string | Uint8Array | Blob): string {
  return Bun.SHA256.hash(data, "hex");
}

function keyedDigest(token: string, fields: string[]): string {
  return new Bun.CryptoHasher("sha256", token).update(fields.join("\n")).digest("hex");
}

/** `claim` is the proof header less its last word. */
export function requestProof(token: string, claim: string, method: string, target: string): string {
  return keyedDigest(token, ["muster store request", claim, method, target]);
}

export function answerProof(token: string, request: string, status: number, body: Uint8Array): string {
  return keyedDigest(token, ["muster store answer", request, String(status), digest(body)]);
}

/** Comparing digests takes a time that says nothing about where the proofs differ. */
export function isSameProof(given: string, expected: string): boolean {
  return digest(given) === digest(expected);
}
