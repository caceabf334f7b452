/**
 * Which launcher has a c10d endpoint. One with the endpoint's address knows that. One that prefers rank 0 serves the
 * port too, in case the address is forwarded to it, but every node may prefer that, so it waits for a sign.
 */
import { digest } from "../identity/values.ts";
import type { HttpStore } from "../store/http/http-store.ts";
import { isThisMachine, literalAddresses, lookUp } from "../store/http/location-host.ts";
import { hostName, networkStack } from "../util/machine.ts";
import { backOff } from "../util/pacing.ts";
import type { Placement } from "./placement.ts";

const VISITORS = "launchers/visitors";
const SHORTEST_PAUSE = 10;
const LONGEST_PAUSE = 500;

export function hostingWithoutRank({ backend, preferredRank }: Placement): "yes" | "no" | "if-local" {
  if (backend.serves === false) return "no";
  return preferredRank === 0 ? "yes" : "if-local";
}

async function isHere(host: string): Promise<boolean> {
  return isThisMachine(host, literalAddresses(host) ?? (await lookUp(host).catch(() => [])));
}

/** Call once the store is up. A visitor from another network stack can only have come by the endpoint's address. */
export async function hasEndpoint(store: HttpStore, host: string, signal: AbortSignal): Promise<boolean> {
  const own = digest(networkStack() ?? hostName());
  for (const pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE); store.hosted; await pause(signal)) {
    const reached = (await store.list(VISITORS)).some((visitor) => visitor !== own) || (await isHere(host));
    if (reached && store.hosted) return true;
  }
  await store.put(`${VISITORS}/${own}`, own, signal);
  return false;
}
