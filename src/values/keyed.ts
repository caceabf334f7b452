/** Numbers by key: one JSON object, or lines of a key, a tab and a number. Keys are Latin-1 text, a character a byte. */
import { ALREADY_MADE, badValue, quote, usageError } from "../util/errors.ts";
import { escapeBytes, systemPath } from "../util/path-bytes.ts";
import { isObject, parseJson } from "./json.ts";
import { expectedInPlaceOf, type Numeral, readNumeral, toNumeral } from "./numerals.ts";
import { tooMuchJson } from "./operands.ts";
import { withoutByteOrderMark } from "./text.ts";

export interface Keyed {
  /** `empty` is text with nothing in it, which could be either. */
  form: "json" | "lines" | "empty";
  /** A key may come more than once. Reading throws at the first bad entry. */
  entries: Iterable<[key: string, numeral: Numeral]>;
}

const ASCII = /^[\0-\x7f]*$/;
const EXPECTED_LINE = "a key, a tab and a number";

/** A byte that is not UTF-8 becomes the lone surrogate that Python's surrogateescape gives it. */
export function keyAsText(key: string): string {
  return ASCII.test(key) ? key : escapeBytes(key);
}

function keyAsBytes(text: string, name: string): string {
  if (ASCII.test(text)) return text;
  const key = Buffer.from(systemPath(text)).toString("latin1");
  if (text.isWellFormed() || escapeBytes(key) === text) return key;
  throw usageError(`${name} has the key ${quote(text)}, with half of a surrogate pair`);
}

function* jsonEntries(object: Record<string, unknown>, name: string): Generator<[string, Numeral]> {
  for (const [key, leaf] of Object.entries(object)) {
    const numeral = toNumeral(leaf);
    if (!numeral)
      throw usageError(`${name}[${quote(key)}] is ${JSON.stringify(leaf).slice(0, 200)}; expected a number`);
    yield [keyAsBytes(key, name), numeral];
  }
}

export function keyedFromJson(value: unknown, name: string): Keyed {
  if (!isObject(value)) throw usageError(`${name} is no object; expected one that has a number for each key`);
  return { form: "json", entries: jsonEntries(value, name) };
}

function readLine(line: string, place: () => string): [string, Numeral] {
  const tab = line.indexOf("\t");
  if (tab < 0) throw badValue(place(), keyAsText(line), `${EXPECTED_LINE}, but there is no tab`);
  const word = keyAsText(line.slice(tab + 1)).trim();
  const numeral = readNumeral(word);
  if (numeral && !/^\s*\t/.test(line.slice(tab + 1))) return [line.slice(0, tab), numeral];
  if (numeral || word.includes("\t")) throw badValue(place(), keyAsText(line), `${EXPECTED_LINE}, and no more columns`);
  throw badValue(`${place()} the number of ${quote(keyAsText(line.slice(0, tab)))}`, word, expectedInPlaceOf(word));
}

function* lineEntries(text: string, name: string): Generator<[string, Numeral]> {
  const lineEnd = text.includes("\n") ? "\n" : "\r";
  let number = 0;
  const place = (): string => `${name}, line ${number},`;
  for (let start = 0; start < text.length; ) {
    const found = text.indexOf(lineEnd, start);
    const end = found < 0 ? text.length : found;
    // Files that were joined with cat each bring their byte-order mark.
    const line = text.slice(text.startsWith("\xef\xbb\xbf", start) ? start + 3 : start, end);
    number++;
    if (/[^ \t\r]/.test(line)) yield readLine(line, place);
    start = end + 1;
  }
}

export function keyedFromText(given: Buffer, name: string): Keyed {
  const bytes = withoutByteOrderMark(given);
  const text = bytes.toString("latin1");
  const trimmed = text.trim();
  if (!/[^ \t-\r]/.test(text)) return { form: "empty", entries: [] };
  // A key may start with a brace, but a line ends in a number.
  if (!(/^[{[]/.test(trimmed) && /[}\]]/.test(trimmed.slice(-1))))
    return { form: "lines", entries: lineEntries(text, name) };
  let parsed: unknown;
  try {
    parsed = parseJson(keyAsText(text));
  } catch (cause) {
    if (cause instanceof RangeError) throw tooMuchJson(name, cause);
    const expected = `one JSON object (${(cause as Error).message}), or lines of ${EXPECTED_LINE}`;
    throw badValue(name, keyAsText(trimmed.slice(0, 1000)), expected);
  }
  return keyedFromJson(parsed, name);
}

export function keyedLine(key: string, number: string): string {
  if (!/[\t\n]/.test(key)) return `${key}\t${number}\n`;
  throw usageError(
    `another rank gave the key ${quote(keyAsText(key))}, which a line cannot hold; use --json${ALREADY_MADE}`,
  );
}
