/**
 * What muster's store and its clients add to Paddle's protocol.
 *
 * With a token, each answer carries a challenge. A request proves the token by a keyed digest of a recent challenge, a
 * nonce of its own and all that it asks; the store accepts each proof once. The answer is keyed to that proof, so the
 * client knows the store too.
 */
export const HEADERS = {
  /** A random name for this run of the store. */
  instance: "muster-store",
  /** The job of the rank that hosts the store; `muster store` belongs to none. */
  job: "muster-job",
  challenge: "muster-challenge",
  /** In a request, `CHALLENGE NONCE BODY-DIGEST PROOF`; in an answer, its proof. */
  proof: "muster-proof",
  /** Why a proof was refused: `missing`, `wrong` or `stale`. */
  refusal: "muster-refusal",
} as const;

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
