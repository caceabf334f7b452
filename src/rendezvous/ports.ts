import { badValue } from "../errors.ts";
import { type Environment, readVariable } from "../parse.ts";

export interface PortRange {
  first: number;
  last: number;
}

export function readPortRange(env: Environment): PortRange | undefined {
  const setting = readVariable(env, "MUSTER_PORTS");
  if (!setting) return undefined;
  const [, low, high = low] = /^(\d+)(?:\s*[-:]\s*(\d+))?$/.exec(setting.text) ?? [];
  const [first, last] = [Number(low), Number(high)];
  if (first >= 1 && first <= last && last <= 65535) return { first, last };
  throw badValue(setting.name, setting.text, "a range of ports such as 40000-40100");
}
