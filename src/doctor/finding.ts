import { toMusterError } from "../util/errors.ts";

export const CHECKS = ["identity", "rendezvous", "security", "addresses", "memory", "limits", "peers"] as const;
export type Check = (typeof CHECKS)[number];

/** A `problem` would stop a job. A `warning` may slow it or surprise its user. */
export type Verdict = { level: "ok"; message: string } | { level: "warning" | "problem"; message: string; fix: string };

export type Finding = Verdict & {
  check: Check;
  /** Those that found it, where the ranks have compared notes. */
  ranks?: number[];
};

export function ok(message: string): Verdict {
  return { level: "ok", message };
}

export function warning(message: string, fix: string): Verdict {
  return { level: "warning", message, fix };
}

export function problem(message: string, fix: string): Verdict {
  return { level: "problem", message, fix };
}

/** `fix` is for an error that has no advice of its own. */
export function problemFrom(cause: unknown, fix: string): Verdict {
  const { reason, advice = fix } = toMusterError(cause);
  return problem(reason, advice);
}
