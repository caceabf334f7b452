/** What an inline reduction works on: some numbers, and the shape to put the results back in. */
import { badValue, quote, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { countOf } from "../util/wording.ts";
import { findBlankLine, findGaps } from "./cells.ts";
import { isObject, parseJson } from "./json.ts";
import { expectedInPlaceOf, type Numeral, readNumeral, toNumeral } from "./numerals.ts";

/** A leaf is the position of its number. An object's entries are in the caller's order, its numbers in the keys'. */
export type Shape = number | Shape[] | { entries: [string, Shape][] };

export interface Operands {
  numerals: Numeral[];
  shape: Shape;
  /** The same on all ranks whose values match. A number and a list of one do. */
  outline: string;
  /** It is one number or one list of them, and so its outline is only a count. */
  isFlat: boolean;
  /** Plain numbers from a command line, which print as such. */
  isPlain: boolean;
  /** What the caller should hear of how its text was read. */
  remark?: string;
}

export function tooManyNumbers(name: string): Error {
  return usageError(`${name} has more than ${LIMITS.inlineValues} numbers; pass large data with --file`);
}

export function tooMuchJson(name: string, cause: RangeError): Error {
  return usageError(`${name} is too much for JSON: ${cause.message}`);
}

export function fromJson(value: unknown, name: string): Operands {
  const numerals: Numeral[] = [];
  const path: (string | number)[] = [];
  const visit = (node: unknown, step?: string | number): [Shape, string] => {
    if (step !== undefined) path.push(step);
    const result = Array.isArray(node) ? visitArray(node) : isObject(node) ? visitObject(node) : visitLeaf(node);
    if (step !== undefined) path.pop();
    return result;
  };
  const visitLeaf = (node: unknown): [Shape, string] => {
    const numeral = toNumeral(node);
    if (numeral) return [numerals.push(numeral) - 1, ""];
    const place = path.map((step) => (typeof step === "number" ? `[${step}]` : `[${quote(step)}]`)).join("");
    throw usageError(`${name}${place} is ${typeof node === "string" ? quote(node) : "null"}; expected a number`);
  };
  const visitArray = (node: unknown[]): [Shape, string] => {
    const parts = node.map(visit);
    const outline = parts[0]?.[1] ?? "";
    const inner = parts.every((part) => part[1] === outline)
      ? `${parts.length}${outline && ` of ${outline}`}`
      : parts.map((part) => part[1] || "number").join(", ");
    return [parts.map((part) => part[0]), `[${inner}]`];
  };
  const visitObject = (node: Record<string, unknown>): [Shape, string] => {
    const keys = Object.keys(node);
    const parts = new Map(keys.toSorted().map((key) => [key, visit(node[key], key)]));
    const inner = [...parts].map(([key, part]) => JSON.stringify(key) + (part[1] && `: ${part[1]}`)).join(", ");
    return [{ entries: keys.map((key) => [key, parts.get(key)?.[0] ?? 0]) }, `{${inner}}`];
  };
  const [shape, outline] = visit(value);
  const isFlat = /^(\[\d+\])?$/.test(outline);
  return { numerals, shape, outline: isFlat ? countOf(numerals.length, "number") : outline, isFlat, isPlain: false };
}

function readWords(text: string, name: string): Numeral[] {
  const numerals: Numeral[] = [];
  for (const { 0: spaced, index } of text.matchAll(/[^ \t-\r]+/g)) {
    const word = spaced.trim();
    if (word === "") continue;
    const numeral = readNumeral(word);
    if (!numeral) throw badValue(placeOf(text, index, name), word, expectedInPlaceOf(word));
    if (numerals.push(numeral) > LIMITS.inlineValues) throw tooManyNumbers(name);
  }
  return numerals;
}

function placeOf(text: string, index: number, name: string): string {
  if (!/[\r\n]/.test(text.trim())) return name;
  let line = 1;
  for (let at = 0; at < index; at++) if (text[at] === "\n" || (text[at] === "\r" && text[at + 1] !== "\n")) line++;
  return `${name}, line ${line},`;
}

/** Arguments, or standard input: numbers between blanks and line ends, or one JSON array or object. */
export function fromText(texts: readonly string[], name: string): Operands {
  const text = texts.join(" ").trim();
  if (text.startsWith("[") || text.startsWith("{")) {
    let parsed: unknown;
    try {
      parsed = parseJson(text);
    } catch (cause) {
      if (cause instanceof RangeError) throw tooMuchJson(name, cause);
      throw badValue(name, text, `numbers, or one JSON array or object (${(cause as Error).message})`);
    }
    return fromJson(parsed, name);
  }
  // An empty argument is most often a variable that was never set.
  if (texts.some((each) => each.trim() === "")) throw badValue(name, "", "a number");
  const numerals = readWords(texts.join(" "), name);
  const { gaps, hasColumns } = findGaps(texts.join(" "));
  const shape = numerals.length === 1 ? 0 : [...numerals.keys()];
  const outline = countOf(numerals.length, "number");
  if (gaps.length === 0) {
    const blank = findBlankLine(texts.join(" "), numerals.length);
    const remark = blank ? `line ${blank} of ${name} is blank; it is left out, so later numbers move up` : undefined;
    return { numerals, shape, outline, isFlat: true, isPlain: true, remark };
  }
  const remark = hasColumns
    ? `${name} has ${gaps[0]}; the result leaves empty cells out, so later columns move left`
    : undefined;
  return { numerals, shape, outline: `${outline} with ${gaps.join(", ")}`, isFlat: false, isPlain: true, remark };
}

export function render(shape: Shape, leaf: (index: number) => string): string {
  if (typeof shape === "number") return leaf(shape);
  if (Array.isArray(shape)) return `[${shape.map((item) => render(item, leaf)).join(",")}]`;
  return `{${shape.entries.map(([key, item]) => `${JSON.stringify(key)}:${render(item, leaf)}`).join(",")}}`;
}
