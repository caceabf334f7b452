/** Comparing the shapes of JSON values that are too long for a call's description, so as to show where they differ. */

import type { Call } from "../comm/calls.ts";
import { allgatherJson, allreduceStep, broadcastJson } from "../comm/values.ts";
import { INT64, MAX } from "../native/bindings.ts";
import { Span } from "../native/memory.ts";
import { MusterError } from "../util/errors.ts";

/** With the rest of a description, this fits MUSTER_CALL_TEXT_BYTES. */
const DESCRIBED_BYTES = 160;
const [CHARACTERS_BEFORE, CHARACTERS_AFTER] = [50, 80];

export function isLong(outline: string): boolean {
  return Buffer.byteLength(outline) > DESCRIBED_BYTES;
}

function excerpt(outline: string, at: number): string {
  const [start, end] = [Math.max(at - CHARACTERS_BEFORE, 0), at + CHARACTERS_AFTER];
  return `${start > 0 ? "…" : ""}${outline.slice(start, end)}${end < outline.length ? "…" : ""}`;
}

/** `describe` words the call for an outline. Ranks that agree pay for one small reduction. */
export async function agreeOnOutline(
  call: Call,
  outline: string,
  describe: (outline: string) => string,
): Promise<void> {
  const digest = BigInt.asIntN(64, Bun.hash.xxHash64(outline));
  // The greatest digest, and the complement of the least.
  const extremes = BigInt64Array.of(digest, ~digest);
  const data = Span.of(new Uint8Array(extremes.buffer));
  await call.step(allreduceStep(data, 2, INT64, MAX));
  if (extremes[0] === ~(extremes[1] ?? 0n)) return;

  const digests = await allgatherJson(call, String(digest));
  const odd = digests.findIndex((each) => each !== digests[0]);
  const [first, second] = [await broadcastJson(call, 0, outline), await broadcastJson(call, odd, outline)];
  let at = 0;
  while (at < first.length && first[at] === second[at]) at++;
  const side = (rank: number, text: string): string =>
    `${call.world.nameOf(rank)} called ${describe(excerpt(text, at))}`;
  const message = `mismatch in call ${call.number()}: ${side(0, first)}, but ${side(odd, second)}`;
  throw new MusterError("mismatch", message, [0, odd]);
}
