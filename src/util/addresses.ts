/** Hosts, addresses and ports as text. Nothing here looks anything up. */

export const LOOPBACK = "127.0.0.1";
export const LAST_PORT = 65_535;

export function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d+){3}|::1|\[::1\])$/i.test(host);
}

/** An IPv6 address as sockets take it. */
export function withoutBrackets(host: string): string {
  return host.replace(/^\[(.*)\]$/, "$1");
}

export function formatEndpoint(host: string, port: number | string): string {
  return host.includes(":") ? `[${withoutBrackets(host)}]:${port}` : `${host}:${port}`;
}

/** What precedes an endpoint's last colon. */
export function hostOf(endpoint: string): string {
  const colon = endpoint.lastIndexOf(":");
  return colon < 0 || endpoint.endsWith("]") ? endpoint : endpoint.slice(0, colon);
}
