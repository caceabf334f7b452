import { LAST_PORT } from "../util/addresses.ts";
import { badValue, systemError } from "../util/errors.ts";
import { type Environment, readVariable } from "../util/parse.ts";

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

/** A port that nothing listens on just now. Within a range the search starts anywhere, so that ranks rarely collide. */
export function freePort(range: PortRange | undefined): number {
  const span = range ? range.last - range.first + 1 : 1;
  const start = Math.floor(Math.random() * span);
  let refusal: unknown;
  for (let tried = 0; tried < span; tried++) {
    try {
      const port = range ? range.first + ((start + tried) % span) : 0;
      const listener = Bun.listen({ hostname: "0.0.0.0", port, exclusive: true, socket: { data() {} } });
      const found = listener.port;
      listener.stop(true);
      return found;
    } catch (cause) {
      refusal = cause;
    }
  }
  throw systemError(`cannot find a free port${range ? ` in MUSTER_PORTS, ${range.first}-${range.last}` : ""}`, refusal);
}
