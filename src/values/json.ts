/** JSON that keeps every number as it was written. */
import { LIMITS } from "../util/limits.ts";

/** A number whose text a float64 would change: `1.0`, `1e3` or 2^53 + 1. JSON.stringify writes the text back. */
interface RawNumber {
  readonly rawJSON: string;
}

const { rawJSON, isRawJSON } = JSON as unknown as {
  rawJSON(text: string): RawNumber;
  isRawJSON(value: unknown): value is RawNumber;
};

export { isRawJSON as isRawNumber };

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isRawJSON(value);
}

const [QUOTE, BACKSLASH, COMMA, MINUS, CAPITAL_I, CAPITAL_N] = [0x22, 0x5c, 0x2c, 0x2d, 0x49, 0x4e];

/** Takes a text's pieces in order, and calls `visit` with the position and code of each character outside strings. */
function outsideStrings(visit: (index: number, code: number) => void): (text: string) => void {
  const next = { index: 0, inString: false };
  return (text) => {
    let { index, inString } = next;
    for (; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (code === QUOTE) inString = !inString;
      else if (!inString) visit(index, code);
      else if (code === BACKSLASH) index++;
    }
    next.index = index - text.length;
    next.inString = inString;
  };
}

/** For a text's pieces before it is parsed, since a parsed value takes many times the memory of its text. */
export function jsonLimitCheck(): (text: string) => void {
  let depth = 0;
  let values = 0;
  return outsideStrings((_, code) => {
    // Brackets and braces differ in one bit.
    const opens = (code | 0x20) === 0x7b;
    if ((code | 0x20) === 0x7d) depth--;
    if (opens && ++depth > LIMITS.jsonDepth) throw new RangeError(`it is nested more than ${LIMITS.jsonDepth} deep`);
    if ((opens || code === COMMA) && ++values > LIMITS.inlineValues) {
      throw new RangeError(`it holds more than ${LIMITS.inlineValues} values; pass large data in a file`);
    }
  });
}

/** Python writes NaN, Infinity and -Infinity without quotes. */
function quoteBareWords(text: string): string {
  const parts: string[] = [];
  let copied = 0;
  outsideStrings((index, code) => {
    const word = code === CAPITAL_N ? "NaN" : code === CAPITAL_I ? "Infinity" : undefined;
    if (!word || index < copied || !text.startsWith(word, index)) return;
    const start = code === CAPITAL_I && text.charCodeAt(index - 1) === MINUS ? index - 1 : index;
    parts.push(text.slice(copied, start), `"${text.slice(start, index + word.length)}"`);
    copied = index + word.length;
  })(text);
  return parts.join("") + text.slice(copied);
}

function keepText(_: string, value: unknown, { source = "" }: { source?: string } = {}): unknown {
  return typeof value === "number" && String(value) !== source ? rawJSON(source) : value;
}

/** Only a fraction, an exponent, a negative zero or many digits can be lost, and a reviver is slow. */
const LOSSY_NUMBER = /[:,[\s]-?\d+[.eE]|^-?\d+[.eE]|-0|\d{16}/;

/** Throws a SyntaxError or a RangeError that says what is wrong. */
export function parseJson(text: string): unknown {
  if (text.length > LIMITS.jsonDepth) jsonLimitCheck()(text);
  const reviver = LOSSY_NUMBER.test(text) ? keepText : undefined;
  try {
    return JSON.parse(text, reviver);
  } catch {
    return JSON.parse(quoteBareWords(text), reviver);
  }
}
