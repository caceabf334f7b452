/** What the flags ask for when a rank fails. */
import { badValue, usageError } from "../util/errors.ts";
import { parseChoice, parseInteger } from "../util/parse.ts";
import type { Options } from "./options.ts";
import type { Shape } from "./shape.ts";

export interface Recovery {
  onFailure: "stop" | "continue" | "replace";
  /** How often the whole job may start again, and how often single ranks may. At most one of them is above 0. */
  maxRestarts: number;
  maxReplacements: number;
}

/** Where restarts are asked for, but not counted. It is Paddle's number. */
const DEFAULT_RESTARTS = 3;

function readMaxRestarts(options: Options): number | undefined {
  const restarts = options.integer(["max-restarts", "max-restart"], 0);
  const setting = options.get("elastic-level");
  if (!setting) return restarts;
  const level = parseInteger(setting, -1, 1);
  if (level === 1) return restarts ?? DEFAULT_RESTARTS;
  if (level === 0) throw badValue(setting.name, setting.text, "-1 or 1: a restart takes in every node, or none");
  if (restarts) options.warnings.add(`${setting.name} is -1, so the job is never restarted`);
  return 0;
}

export function readRecovery(options: Options, { kind }: Shape): Recovery {
  const setting = options.get("on-failure");
  const onFailure = setting ? parseChoice(setting, ["stop", "continue", "replace"]) : "stop";
  const limit = readMaxRestarts(options);
  if (onFailure === "stop") return { onFailure, maxRestarts: limit ?? 0, maxReplacements: 0 };
  if (kind === "ipu" || kind === "bare") {
    throw usageError(`--on-failure ${onFailure} does not apply to a job of one child that is no rank`);
  }
  if (onFailure === "replace") return { onFailure, maxRestarts: 0, maxReplacements: limit ?? DEFAULT_RESTARTS };
  if (limit) options.warnings.add("--on-failure continue restarts nothing, so --max-restarts has no effect");
  return { onFailure, maxRestarts: 0, maxReplacements: 0 };
}
