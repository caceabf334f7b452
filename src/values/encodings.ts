/** Inline numbers as elements for the C library, and its results as text. */
import { badValue, usageError } from "../util/errors.ts";
import {
  checkOperator,
  DTYPE_BYTES,
  DTYPES,
  type Dtype,
  isBitwise,
  isComplex,
  isFloat,
  NUMBER_TYPE,
  OPERATORS,
  type Operator,
} from "./dtypes.ts";
import { type Numeral, writeFloat } from "./numerals.ts";

export interface Result {
  text: string;
  isFloat?: boolean;
}

/** JSON has no word for what is not finite. */
export function resultToJson({ text, isFloat }: Result, marksFloats: boolean): string {
  if (!isFloat) return text;
  if (/[NI]/.test(text)) return `"${text}"`;
  return !marksFloats || /[.e]/.test(text) ? text : `${text}.0`;
}

export interface Encoding {
  type: number;
  op: number;
  bytes: number;
  write(view: DataView, offset: number, numeral: Numeral): void;
  read(view: DataView, offset: number, ranks: number): Result;
}

const [FRACTIONAL, OVERFLOWED, NOT_BOOLEAN, SCALED] = [1, 2, 4, 8];

export function fitsInt64(integer: bigint): boolean {
  return BigInt.asIntN(64, integer) === integer;
}

/** As `muster_number` in ffi/collectives/types.h. `asInteger` refuses what is not one of the right range. */
function numberEncoding(op: Operator, asInteger?: (numeral: Numeral) => bigint): Encoding {
  const logical = op === "all" || op === "any";
  const folded = ({ all: "min", any: "max", mean: "sum" } as const)[op as string as "all"] ?? op;
  return {
    type: NUMBER_TYPE,
    op: OPERATORS.indexOf(op),
    bytes: 32,
    write(view, offset, numeral) {
      const checked = asInteger?.(numeral);
      const integer = logical ? BigInt(numeral.float !== 0) : isBitwise(op) ? checked : numeral.integer;
      const exact = integer !== undefined && fitsInt64(integer) ? integer : 0n;
      const flags = integer === undefined ? FRACTIONAL : exact === integer ? 0 : OVERFLOWED;
      view.setBigInt64(offset, exact, true);
      view.setBigInt64(offset + 8, exact >> 64n, true);
      view.setFloat64(offset + 16, numeral.float, true);
      view.setBigUint64(offset + 24, BigInt(flags | (numeral.isBoolean ? 0 : NOT_BOOLEAN)), true);
    },
    read(view, offset, ranks) {
      const flags = view.getUint8(offset + 24);
      const exact = (view.getBigInt64(offset + 8, true) << 64n) | view.getBigUint64(offset, true);
      const float = flags & (FRACTIONAL | OVERFLOWED) ? view.getFloat64(offset + 16, true) : Number(exact);
      const scale = flags & SCALED ? 2 ** 64 : 1;
      if (op === "mean") return { text: writeFloat((float / ranks) * scale), isFloat: true };
      if (flags & FRACTIONAL) return { text: writeFloat(float * scale), isFloat: true };
      if (flags & OVERFLOWED || !fitsInt64(exact)) {
        throw usageError(
          `the ${op} overflows a 64-bit integer; write a number as a float, or use the dtype float64 or uint64`,
        );
      }
      const isBoolean = !(flags & NOT_BOOLEAN) && (folded === "min" || folded === "max" || isBitwise(op));
      return { text: String(isBoolean ? exact !== 0n : exact) };
    },
  };
}

const scratch = new DataView(new ArrayBuffer(4));

/** To nearest, ties to even. A tie that the step through float32 made is broken toward the value. */
function toBfloat16(value: number): number {
  if (Number.isNaN(value)) return 0x7fc0;
  scratch.setFloat32(0, value);
  const bits = scratch.getUint32(0);
  const excess = Math.sign(Math.abs(value) - Math.abs(Math.fround(value))) || 0;
  return (bits + 0x7fff + (excess === 0 ? (bits >>> 16) & 1 : Number(excess > 0))) >>> 16;
}

function fromBfloat16(bits: number): number {
  scratch.setUint32(0, bits << 16);
  return scratch.getFloat32(0);
}

type Accessors = Pick<Encoding, "write" | "read">;

function floatAccessors(dtype: Dtype): Accessors {
  if (dtype === "bfloat16") {
    const round = (value: number): number => fromBfloat16(toBfloat16(value));
    return {
      write: (view, offset, { float }) => view.setUint16(offset, toBfloat16(float), true),
      read: (view, offset) => ({ text: writeFloat(fromBfloat16(view.getUint16(offset, true)), round), isFloat: true }),
    };
  }
  const bits = (8 * DTYPE_BYTES[dtype]) as 16 | 32 | 64;
  const round = { 16: Math.f16round, 32: Math.fround, 64: undefined }[bits];
  return {
    write: (view, offset, { float }) => view[`setFloat${bits}`](offset, float, true),
    read: (view, offset) => ({ text: writeFloat(view[`getFloat${bits}`](offset, true), round), isFloat: true }),
  };
}

/** `2.0` and `1e3` are integers too, once a type says so. */
function integerOf(numeral: Numeral, dtype: Dtype, name: string): bigint {
  const bits = BigInt(dtype === "bool" ? 1 : 8 * DTYPE_BYTES[dtype]);
  const least = dtype.startsWith("int") ? -(1n << (bits - 1n)) : 0n;
  const greatest = least + (1n << bits) - 1n;
  const integer = numeral.integer ?? (Number.isSafeInteger(numeral.float) ? BigInt(numeral.float) : undefined);
  if (integer !== undefined && integer >= least && integer <= greatest) return integer;
  throw badValue(name, numeral.text, `an integer from ${least} to ${greatest}, as ${dtype} holds`);
}

function integerAccessors(dtype: Dtype, name: string, asBooleans: boolean): Accessors {
  const bits = (8 * DTYPE_BYTES[dtype]) as 8 | 16 | 32 | 64;
  return {
    write(view, offset, numeral) {
      const integer = integerOf(numeral, dtype, name);
      if (bits === 64) view.setBigUint64(offset, BigInt.asUintN(64, integer), true);
      else view[`setUint${bits}`](offset, Number(integer), true);
    },
    read(view, offset) {
      const unsigned = bits === 64 ? view.getBigUint64(offset, true) : BigInt(view[`getUint${bits}`](offset, true));
      if (dtype === "bool" && asBooleans) return { text: String(unsigned !== 0n) };
      return { text: String(dtype.startsWith("int") ? BigInt.asIntN(bits, unsigned) : unsigned) };
    },
  };
}

/** `name` is what errors call a value. With `asBooleans`, the type bool reads back as true and false. */
export function encodingFor(op: Operator, dtype: Dtype | undefined, name: string, asBooleans: boolean): Encoding {
  if (dtype === undefined) {
    return numberEncoding(op, isBitwise(op) ? (numeral) => integerOf(numeral, "int64", name) : undefined);
  }
  if (isComplex(dtype)) throw usageError(`${dtype} is only for files and arrays; ${name} cannot be complex`);
  if (op === "mean" && !isFloat(dtype)) return numberEncoding(op, (numeral) => integerOf(numeral, dtype, name));
  checkOperator(op, dtype, () => "the operator");
  const accessors = isFloat(dtype) ? floatAccessors(dtype) : integerAccessors(dtype, name, asBooleans);
  return { type: DTYPES.indexOf(dtype), op: OPERATORS.indexOf(op), bytes: DTYPE_BYTES[dtype], ...accessors };
}
