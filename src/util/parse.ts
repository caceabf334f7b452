/** Readers for the small values in flags and variables. Each error names where the text came from. */
import { badValue } from "./errors.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

/** A command's flags by their long names, spelled with dashes. A switch that is on holds "true". */
export type Flags = Readonly<Record<string, string | undefined>>;

export interface Setting {
  /** The flag or variable, as a message should name it. */
  name: string;
  text: string;
}

/** The flag if it was given, else the first of the variables that is not blank. */
export function readSetting(flags: Flags, flag: string, env: Environment, ...variables: string[]): Setting | undefined {
  const given = flags[flag];
  return given === undefined ? readVariable(env, ...variables) : { name: `--${flag}`, text: given };
}

/** The first of the variables that is not blank. */
export function readVariable(env: Environment, ...variables: string[]): Setting | undefined {
  for (const name of variables) {
    const text = env[name]?.trim();
    if (text) return { name, text };
  }
  return undefined;
}

export function parseInteger({ name, text }: Setting, min = 0, max = Number.MAX_SAFE_INTEGER): number {
  const value = /^[+-]?\d+$/.test(text.trim()) ? Number(text) + 0 : Number.NaN;
  if (value >= min && value <= max) return value;
  if (max !== Number.MAX_SAFE_INTEGER) throw badValue(name, text, `an integer from ${min} to ${max}`);
  throw badValue(name, text, min === Number.MIN_SAFE_INTEGER ? "an integer" : `an integer of at least ${min}`);
}

/** One of a few words, in either letter case. */
export function parseChoice<Choice extends string>({ name, text }: Setting, choices: readonly Choice[]): Choice {
  const word = text.trim().toLowerCase();
  const choice = choices.find((candidate) => candidate.toLowerCase() === word);
  if (choice === undefined) throw badValue(name, text, `one of ${choices.join(", ")}`);
  return choice;
}

export function parseBoolean({ name, text }: Setting): boolean {
  if (/^(y|yes|t|true|on|1)$/i.test(text.trim())) return true;
  if (/^(n|no|f|false|off|0)$/i.test(text.trim())) return false;
  throw badValue(name, text, "true or false");
}

const SECONDS_PER_UNIT: Record<string, number> = { ms: 0.001, s: 1, sec: 1, m: 60, min: 60, h: 3600, d: 86400 };

/** Seconds; `none` is Infinity. */
export function parseDuration({ name, text }: Setting): number {
  const word = text.trim().toLowerCase();
  if (/^(none|inf|infinity)$/.test(word)) return Number.POSITIVE_INFINITY;
  const match = /^\+?((?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?) *(ms|s|sec|m|min|h|d)?$/.exec(word);
  if (!match) throw badValue(name, text, "seconds, a time such as 90s or 5m, or none");
  return Number(match[1]) * (SECONDS_PER_UNIT[match[2] ?? "s"] ?? 1);
}

/** In seconds. */
export function readTimeout(env: Environment, flags: Flags): number | undefined {
  const setting = readSetting(flags, "timeout", env, "MUSTER_TIMEOUT");
  return setting && parseDuration(setting);
}
