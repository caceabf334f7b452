import { LAST_PORT } from "../util/addresses.ts";
import { badValue } from "../util/errors.ts";
import { parseInteger, type Setting } from "../util/parse.ts";

export interface Address {
  /** Without the brackets of an IPv6 address. */
  host: string;
  port?: number;
}

/** `host`, `host:port`, `[::1]:port` or a bare IPv6 address. */
export function parseAddress({ name, text }: Setting, lowestPort = 1): Address {
  const item = text.trim();
  const match = /^\[([^\]\s]+)\](?::(.*))?$/.exec(item) ?? /^([^:\s/]+)(?::([^:]*))?$/.exec(item);
  const host = match?.[1] ?? (/^[\da-f.]*:[\da-f.]*:[\da-f:.]*$/i.test(item) ? item : undefined);
  if (host === undefined) throw badValue(name, text, "a host or host:port");
  if (match?.[2] === undefined) return { host };
  return { host, port: parseInteger({ name: `the port in ${name}`, text: match[2] }, lowestPort, LAST_PORT) };
}

export function consecutivePorts(base: Setting, count: number): number[] {
  const first = parseInteger(base, 1, LAST_PORT);
  if (first + count - 1 > LAST_PORT) {
    throw badValue(base.name, base.text, `at most ${LAST_PORT + 1 - count}, to leave room for ${count} ports`);
  }
  return Array.from({ length: count }, (_, index) => first + index);
}
