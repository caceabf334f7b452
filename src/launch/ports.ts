import { portIsFree } from "../native/supervise.ts";
import { LAST_PORT } from "../util/addresses.ts";
import { badValue, MusterError } from "../util/errors.ts";
import { type Environment, readVariable, type Setting } from "../util/parse.ts";

const DEFAULT_RANGE: Setting = { name: "PORT_RANGE", text: "35100:64000" };

/** Returns a function that gives a different free port each time, walking up from a random point in the range. */
export function freePorts(env: Environment, taken: readonly number[] = []): () => number {
  const { name, text } = readVariable(env, DEFAULT_RANGE.name) ?? DEFAULT_RANGE;
  const [low = 0, high = 0] = /^(\d+) *[:-] *(\d+)$/.exec(text)?.slice(1).map(Number) ?? [];
  if (low < 1 || high < low || high > LAST_PORT) throw badValue(name, text, `ports such as ${DEFAULT_RANGE.text}`);
  const span = high - low + 1;
  const start = Math.floor(Math.random() * span);
  const avoided = new Set(taken);
  let tried = 0;
  return () => {
    while (tried < span) {
      const port = low + ((start + tried++) % span);
      if (!avoided.has(port) && portIsFree(port)) return port;
    }
    throw new MusterError("system", `too few ports are free in ${name}, ${text}`);
  };
}
