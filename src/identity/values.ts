/** Readers shared by the sources. Each result carries its origin, and each error names it. */
import { readFileSync } from "node:fs";
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { type Environment, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import type { Fact, Reading } from "./types.ts";

export function fact<Value>(value: Value, origin: string): Fact<Value> {
  return { value, origin };
}

export function unset(name: string, expected: string): never {
  throw usageError(`${name} is not set; expected ${expected}`);
}

export function requireVariable(env: Environment, name: string, expected: string): Setting {
  return readVariable(env, name) ?? unset(name, expected);
}

export function readText(env: Environment, ...names: string[]): Fact<string> | undefined {
  const setting = readVariable(env, ...names);
  return setting && fact(setting.text, setting.name);
}

export function parseRank(setting: Setting): Fact<number> {
  return fact(parseInteger(setting, 0, LIMITS.ranks - 1), setting.name);
}

export function parseSize(setting: Setting, min = 1): Fact<number> {
  return fact(parseInteger(setting, min, LIMITS.ranks), setting.name);
}

export function readRank(env: Environment, ...names: string[]): Fact<number> | undefined {
  const setting = readVariable(env, ...names);
  return setting && parseRank(setting);
}

export function readSize(env: Environment, ...names: string[]): Fact<number> | undefined {
  const setting = readVariable(env, ...names);
  return setting && parseSize(setting);
}

export function checkRank(rank: Fact<number>, size: Fact<number>): void {
  if (rank.value >= 0 && rank.value < size.value) return;
  throw usageError(
    `${rank.origin} gives rank ${rank.value}; expected a rank below ${size.value}, the size from ${size.origin}`,
  );
}

/** Comma-separated items, in order. Blanks around them and a comma at either end are dropped. */
export function parseList({ name, text }: Setting): string[] {
  const items = text.split(",", LIMITS.ranks + 3).map((item) => item.trim());
  if (items[0] === "") items.shift();
  if (items.at(-1) === "") items.pop();
  if (items.includes("")) throw badValue(name, text, "a comma-separated list with no empty item");
  if (items.length > LIMITS.ranks) throw badValue(name, text, `a list of at most ${LIMITS.ranks} items`);
  return items;
}

/** A list with no items counts as unset. */
export function listOf(setting: Setting | undefined): Fact<string[]> | undefined {
  const items = setting ? parseList(setting) : [];
  return setting && items.length > 0 ? fact(items, setting.name) : undefined;
}

export function lengthOf(list: Fact<string[]>): Fact<number> {
  return fact(list.value.length, list.origin);
}

export function parseJson({ name, text }: Setting, expected: string): unknown {
  try {
    return JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch {
    throw badValue(name, text, expected);
  }
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isTextList(value: unknown): value is string[] {
  return Array.isArray(value) && value.length <= LIMITS.ranks && value.every((item) => typeof item === "string");
}

/** For files that exist on some hosts only. */
export function readFileIfPossible(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return undefined;
  }
}

/** The distinct hosts, in order, and the first of them. */
export function hostFacts(names: readonly string[], origin: string): Pick<Reading, "hosts" | "firstHost"> {
  const [first] = names;
  return first === undefined ? {} : { hosts: fact([...new Set(names)], origin), firstHost: fact(first, origin) };
}

/** A short name for some texts. It tells things apart and keeps no secret. */
export function digest(...parts: (string | undefined)[]): string {
  return Bun.hash(JSON.stringify(parts)).toString(36);
}
