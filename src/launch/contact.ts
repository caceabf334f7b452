/**
 * A launcher that waits may see the store and still be cut off from the job. So it listens, and the job's first launcher
 * reaches it there before any rank is stopped for it.
 */
import { PeerEndpoint } from "../comm/endpoint.ts";
import type { Settings } from "../comm/settings.ts";
import { formatEntry, parseEntry } from "../membership/protocol.ts";
import { randomHex } from "../util/random.ts";

const PING_SECONDS = 1;

/** `text` is for the launcher's entry. */
export function openContact(settings: Settings): { text: string; close(): void } {
  const endpoint = new PeerEndpoint({ size: 2, settings, oneHost: false }, { answer: async () => ({}), onEvent() {} });
  const secret = randomHex(32);
  endpoint.useSecret(secret);
  return { text: formatEntry(endpoint.peer, secret, 0), close: () => endpoint.close() };
}

/** Resolves to why it could not be reached, if it could not. */
export async function tryContact(own: PeerEndpoint, text: string | undefined): Promise<string | undefined> {
  const entry = parseEntry(text);
  if (!entry) return "it gives no address";
  const options = { secret: entry.secret, patience: PING_SECONDS, signal: AbortSignal.timeout(2000 * PING_SECONDS) };
  return own.ask(entry.peer, { type: "ping" }, options).then(
    () => undefined,
    (cause: Error) => cause.message,
  );
}
