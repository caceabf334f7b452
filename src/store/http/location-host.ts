/** What a store's host name means on this machine. */
import { networkInterfaces } from "node:os";
import { isLoopback, LOOPBACK, withoutBrackets } from "../../util/addresses.ts";
import { canListenOn, hostName } from "../../util/machine.ts";

const IPV4 = /^\d+\.\d+\.\d+\.\d+$/;

/** The addresses of a host that needs no look-up. */
export function literalAddresses(host: string): string[] | undefined {
  if (host.toLowerCase() === "localhost") return [LOOPBACK, "::1"];
  return IPV4.test(host) || host.includes(":") ? [withoutBrackets(host)] : undefined;
}

/** Asks the system each time, because a name may appear late or move. */
export async function lookUp(host: string): Promise<string[]> {
  const found = await Bun.dns.lookup(host, { backend: "system", socketType: "tcp" });
  return found.map(({ address }) => address);
}

export function isThisMachine(host: string, addresses: readonly string[]): boolean {
  if (addresses.length === 0) return host.toLowerCase().split(".")[0] === hostName().toLowerCase().split(".")[0];
  if (addresses.some((address) => isLoopback(address) || address === "0.0.0.0" || address === "::")) return true;
  return Object.values(networkInterfaces()).some((own) => own?.some(({ address }) => addresses.includes(address)));
}

/** Where a store for this host listens: everywhere, since its name may mean anything here, unless that is loopback. */
export function listeningAddress(host: string | undefined): string {
  const [literal] = literalAddresses(host ?? "") ?? [];
  if (literal !== undefined && isLoopback(literal)) return literal;
  return canListenOn("::") ? "::" : "0.0.0.0";
}
