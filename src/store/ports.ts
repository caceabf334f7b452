import { readFileSync } from "node:fs";
import { LAST_PORT } from "../util/addresses.ts";
import { badValue, systemError } from "../util/errors.ts";
import { type Environment, readVariable } from "../util/parse.ts";
import { nextTurn } from "./port-turns.ts";

export interface PortRange {
  first: number;
  last: number;
}

export function readPortRange(env: Environment): PortRange | undefined {
  const setting = readVariable(env, "MUSTER_PORTS");
  if (!setting) return undefined;
  const [, low, high = low] = /^(\d+)(?:\s*[-:]\s*(\d+))?$/.exec(setting.text) ?? [];
  const [first, last] = [Number(low), Number(high)];
  if (first >= 1 && first <= last && last <= LAST_PORT) return { first, last };
  throw badValue(setting.name, setting.text, "a range of ports such as 40000-40100");
}

/** The ranges in one of the kernel's settings, such as `32768 60999` or `8000,9000-9010`. */
function kernelRanges(setting: string): PortRange[] {
  try {
    const ranges = readFileSync(`/proc/sys/net/ipv4/${setting}`, "latin1").matchAll(/(\d+)(?:[-\t ](\d+))?/g);
    return Array.from(ranges, ([, first, last = first]) => ({ first: Number(first), last: Number(last) }));
  } catch {
    return [];
  }
}

/**
 * A port that nothing listens on just now. Its caller binds it only later, so the callers on a host take the ports of
 * the range in turn, and one comes round again only after all the others.
 */
export function freePort(range: PortRange | undefined, env: Environment = process.env): number {
  const { first, last } = range ?? kernelRanges("ip_local_port_range")[0] ?? { first: 0, last: 0 };
  const reserved = range ? [] : kernelRanges("ip_local_reserved_ports");
  const span = last - first + 1;
  const start = Math.floor(Math.random() * span);
  let refusal: unknown;
  for (let tried = 0; tried < span; tried++) {
    const port = first + ((nextTurn(`ports-${first}-${last}`, env) ?? start + tried) % span);
    if (reserved.some((kept) => port >= kept.first && port <= kept.last)) continue;
    try {
      const listener = Bun.listen({ hostname: "0.0.0.0", port, exclusive: true, socket: { data() {} } });
      const found = listener.port;
      listener.stop(true);
      return found;
    } catch (cause) {
      refusal = cause;
    }
  }
  throw systemError(`cannot find a free port${range ? ` in MUSTER_PORTS, ${first}-${last}` : ""}`, refusal);
}
