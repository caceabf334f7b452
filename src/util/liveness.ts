/** How long a rank may show no sign of life, and the sign that an agent gives to the launcher that has provided it. */
import { utimesSync } from "node:fs";
import { badValue } from "./errors.ts";
import { type Environment, parseDuration, readVariable } from "./parse.ts";

const DEFAULT_LIVENESS_SECONDS = 30;
/** What `none` stands for: about the longest that C's 32-bit milliseconds hold. */
const LONGEST_LIVENESS_SECONDS = 2_000_000;

/** Within the liveness limit. */
export const PULSES = 8;

export function readLiveness(env: Environment): number {
  const setting = readVariable(env, "MUSTER_LIVENESS");
  const seconds = setting ? parseDuration(setting) : DEFAULT_LIVENESS_SECONDS;
  if (setting && seconds < 0.1) throw badValue(setting.name, setting.text, "at least 0.1 seconds");
  return Math.min(seconds, LONGEST_LIVENESS_SECONDS);
}

export function pulseMilliseconds(env: Environment): number {
  try {
    return (1000 * readLiveness(env)) / PULSES;
  } catch {
    // A bad value is an error of the rank's first call, and it may never make one.
    return (1000 * DEFAULT_LIVENESS_SECONDS) / PULSES;
  }
}

/** Keeps touching the agent's socket, which costs the launcher no descriptor. */
export function givePulse(socketPath: string, env: Environment): void {
  setInterval(() => {
    try {
      utimesSync(socketPath, new Date(), new Date());
    } catch {
      // The launcher finds no socket either, and draws no conclusion.
    }
  }, pulseMilliseconds(env));
}
