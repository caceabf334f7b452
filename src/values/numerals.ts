/** Numbers as text: reading them as people write them, and writing them so that they read back exactly. */
import { isRawNumber } from "./json.ts";

export interface Numeral {
  text: string;
  float: number;
  /** If it was written as an integer. */
  integer?: bigint;
  isBoolean?: boolean;
}

const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

export function readNumeral(text: string): Numeral | undefined {
  const float = Number(text);
  if (/^[+-]?\d+$/.test(text)) {
    // A very long one is out of every range, and slow to convert.
    return { text, float, integer: BigInt(Math.abs(float) < 1e30 ? text : Math.sign(float) * 1e30) };
  }
  if (DECIMAL.test(text)) return { text, float };
  if (/^[+-]?nan$/i.test(text)) return { text, float: Number.NaN };
  if (/^[+-]?inf(inity)?$/i.test(text)) return { text, float: text.startsWith("-") ? -Infinity : Infinity };
  if (/^(true|false)$/i.test(text)) return fromBoolean(text.toLowerCase() === "true");
  // Typeset text has a minus sign of its own.
  return /^\u2212[^\u2212]/.test(text) ? readNumeral(`-${text.slice(1)}`) : undefined;
}

/** What to write in place of text that is no numeral. */
export function expectedInPlaceOf(text: string): string {
  if (/^[+\u2212-]?[\d.]+,[\d.,+-]*$/.test(text)) {
    const why = "a comma could be a decimal point, a thousands separator or part of a list";
    return `a number without a comma (${why}): write 1.5 or 1500, or blanks between numbers`;
  }
  if (/\d[^\S ]\d/.test(text)) {
    return "a number without a no-break space, which could separate thousands or two numbers";
  }
  return "a decimal number, such as 3, -0.5 or 1e-3";
}

function fromBoolean(value: boolean): Numeral {
  return { text: String(value), float: Number(value), integer: BigInt(value), isBoolean: true };
}

/** A leaf of parsed JSON as a number, if it is one. */
export function toNumeral(leaf: unknown): Numeral | undefined {
  if (typeof leaf === "boolean") return fromBoolean(leaf);
  if (typeof leaf === "number") {
    return { text: String(leaf), float: leaf, integer: Number.isSafeInteger(leaf) ? BigInt(leaf) : wholeNumber(leaf) };
  }
  if (isRawNumber(leaf)) return readNumeral(leaf.rawJSON);
  return leaf === "NaN" || leaf === "Infinity" || leaf === "-Infinity" ? readNumeral(leaf) : undefined;
}

/** JSON text that a float64 gives back unchanged still means its digits, not the nearest float. */
function wholeNumber(value: number): bigint | undefined {
  return /^-?\d+$/.test(String(value)) ? BigInt(String(value)) : undefined;
}

/** The fewest digits that `round`, a narrower type's rounding, takes back to the value. */
export function writeFloat(value: number, round?: (value: number) => number): string {
  if (Object.is(value, -0)) return "-0";
  let shortest = value;
  for (let digits = 1; round && Number.isFinite(value) && digits <= 9; digits++) {
    shortest = Number(value.toPrecision(digits));
    if (round(shortest) === value) break;
  }
  // A whole number is better read in full than as a shorter one that merely rounds to it.
  if (Number.isInteger(value) && Math.abs(value) < 1e7) shortest = value;
  // Past this, plain digits would be read back as an exact integer that the float is not.
  return Math.abs(shortest) >= 2 ** 53 ? shortest.toExponential() : String(shortest);
}
