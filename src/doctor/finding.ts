import { toMusterError } from "../util/errors.ts";

export const CHECKS = ["identity", "rendezvous", "addresses", "memory", "limits", "peers"] as const;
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

/** Many errors end with their own advice, after a semicolon. `fix` is for those that do not. */
export function problemFrom(cause: unknown, fix: string): Verdict {
  const { message } = toMusterError(cause);
  const [, what, advice] = /^(.*?); ((?:set|give|unset|run|use|if) .*)$/s.exec(message) ?? [];
  return problem(what ?? message, advice ?? fix);
}
