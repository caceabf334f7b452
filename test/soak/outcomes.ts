/** What the faults share: when they strike, and how an error is checked. */
import assert from "node:assert/strict";

/** Resolves to muster's error, if there is one. A wrong result is never an acceptable outcome. */
export function errorOf(promise) {
  return promise.then(
    () => undefined,
    (cause) => {
      if (cause instanceof assert.AssertionError) throw cause;
      return cause;
    },
  );
}

export function ranksNamed({ message }) {
  return [...message.matchAll(/\brank (\d+)/g)].map(([, rank]) => Number(rank));
}

/** Where there is only a message, a loss must begin with a culprit, and any other error must name one. */
export function checkBlame(error, kind, culprits) {
  assert(error, `a call succeeded that should have failed as ${kind}`);
  const { message, data } = error;
  const named = ranksNamed(error);
  const ranks = data?.ranks ?? (kind === "peer_lost" ? named.slice(0, 1) : named.filter((r) => culprits.includes(r)));
  const isRight = data?.kind === kind && ranks.length > 0 && ranks.every((rank) => culprits.includes(rank));
  assert(isRight, `expected ${kind} of rank ${culprits.join(" or ")}, but got ${data?.kind} ${ranks}: ${message}`);
  assert(named.includes(ranks[0]), `the message does not name rank ${ranks[0]}: ${message}`);
}

/** Up to a few milliseconds, which is about as long as a few calls take. */
export async function moment(random) {
  if (random.chance(0.7)) await Bun.sleep(random.magnitude(8));
}
