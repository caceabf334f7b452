/** The numbers of one key, combined as far as they are known, by the rules for numbers of no given type. */
import { badValue } from "../util/errors.ts";
import { isBitwise, type Operator } from "./dtypes.ts";
import { fitsInt64, type Result } from "./encodings.ts";
import { type Numeral, writeFloat } from "./numerals.ts";

export interface Tally {
  /** The exact result, or why there is none. */
  exact: bigint | "fractional" | "overflowed";
  float: number;
  /** The sum scaled down, for when `float` overflows on the way. */
  scaled: number;
  count: number;
  isBoolean: boolean;
}

const SCALE = 2 ** 64;
/** No integer but zero brings a product back from beyond this. */
const LARGEST_PRODUCT = 2n ** 63n;

interface Arithmetic {
  exact(a: bigint, b: bigint): bigint;
  float(a: number, b: number): number;
}

const isLess = (a: bigint, b: bigint): boolean => a < b;

const SUM: Arithmetic = { exact: (a, b) => a + b, float: (a, b) => a + b };
const MIN: Arithmetic = { exact: (a, b) => (isLess(a, b) ? a : b), float: Math.min };
const MAX: Arithmetic = { exact: (a, b) => (isLess(a, b) ? b : a), float: Math.max };

const ARITHMETIC: Record<Operator, Arithmetic> = {
  sum: SUM,
  mean: SUM,
  min: MIN,
  all: MIN,
  max: MAX,
  any: MAX,
  product: { exact: (a, b) => a * b, float: (a, b) => a * b },
  band: { exact: (a, b) => a & b, float: () => 0 },
  bor: { exact: (a, b) => a | b, float: () => 0 },
  bxor: { exact: (a, b) => a ^ b, float: () => 0 },
};

/** `name` gives what an error calls the number. */
export function tallyOf({ text, float, integer, isBoolean = false }: Numeral, op: Operator, name: () => string): Tally {
  let exact = op === "all" || op === "any" ? BigInt(float !== 0) : integer;
  if (isBitwise(op)) {
    exact ??= Number.isSafeInteger(float) ? BigInt(float) : undefined;
    if (exact === undefined || !fitsInt64(exact)) throw badValue(name(), text, `a 64-bit integer, for ${op}`);
  }
  const kept = exact === undefined ? "fractional" : fitsInt64(exact) ? exact : "overflowed";
  return { exact: kept, float, scaled: float / SCALE, count: 1, isBoolean };
}

function combineExactly(a: Tally["exact"], b: Tally["exact"], op: Operator): Tally["exact"] {
  if (typeof a === "string" || typeof b === "string") {
    if (a === "fractional" || b === "fractional") return "fractional";
    return op === "product" && (a === 0n || b === 0n) ? 0n : "overflowed";
  }
  const result = ARITHMETIC[op].exact(a, b);
  return op === "product" && (result > LARGEST_PRODUCT || result < -LARGEST_PRODUCT) ? "overflowed" : result;
}

export function addTally(tallies: Map<string, Tally>, key: string, added: Tally, op: Operator): void {
  const tally = tallies.get(key);
  if (!tally) return void tallies.set(key, added);
  tally.exact = combineExactly(tally.exact, added.exact, op);
  tally.float = ARITHMETIC[op].float(tally.float, added.float);
  tally.scaled += added.scaled;
  tally.count += added.count;
  tally.isBoolean &&= added.isBoolean;
}

/** Undefined for an integer that overflows. */
export function resultOf({ exact, float, scaled, count, isBoolean }: Tally, op: Operator): Result | undefined {
  const divisor = op === "mean" ? count : 1;
  if (op === "mean" || exact === "fractional") {
    const isRescued = ARITHMETIC[op] === SUM && !Number.isFinite(float);
    const sum = typeof exact === "bigint" ? Number(exact) : float;
    return { text: writeFloat(isRescued ? (scaled / divisor) * SCALE : sum / divisor), isFloat: true };
  }
  if (exact === "overflowed" || !fitsInt64(exact)) return undefined;
  return { text: String(isBoolean && op !== "sum" && op !== "product" ? exact !== 0n : exact) };
}

const FLOATS = 4;

/** The length of some JSON, that JSON, and then the floats, which JSON would not keep to the bit. */
export function packTallies(keys: readonly string[], tallies: Map<string, Tally>): Buffer {
  const floats = new Float64Array(FLOATS * keys.length);
  const exacts = keys.map((key, index) => {
    const { exact, float, scaled, count, isBoolean } = tallies.get(key) as Tally;
    floats.set([float, scaled, count, Number(isBoolean)], FLOATS * index);
    return String(exact);
  });
  const text = Buffer.from(JSON.stringify([keys, exacts]), "latin1");
  return Buffer.concat([new Uint8Array(Uint32Array.of(text.length).buffer), text, new Uint8Array(floats.buffer)]);
}

export function* unpackTallies(bytes: Buffer): Generator<[string, Tally]> {
  let offset = 4 + bytes.readUInt32LE(0);
  const [keys, exacts] = JSON.parse(bytes.toString("latin1", 4, offset)) as [string[], string[]];
  const next = (): number => {
    offset += 8;
    return bytes.readDoubleLE(offset - 8);
  };
  for (const [index, key] of keys.entries()) {
    const text = exacts[index] as string;
    const exact = text === "fractional" || text === "overflowed" ? text : BigInt(text);
    yield [key, { exact, float: next(), scaled: next(), count: next(), isBoolean: next() === 1 }];
  }
}
