/** Element types and operators, in the order of their numbers in ffi/include/muster.h. */
import { usageError } from "../util/errors.ts";

export const DTYPE_BYTES = {
  int8: 1,
  uint8: 1,
  int32: 4,
  uint32: 4,
  int64: 8,
  uint64: 8,
  float16: 2,
  bfloat16: 2,
  float32: 4,
  float64: 8,
  bool: 1,
  int16: 2,
  uint16: 2,
  complex64: 8,
  complex128: 16,
} as const;

export type Dtype = keyof typeof DTYPE_BYTES;
export const DTYPES = Object.keys(DTYPE_BYTES) as Dtype[];

/** The C library's type for numbers of no given type. */
export const NUMBER_TYPE = DTYPES.length;

export const OPERATORS = ["sum", "min", "max", "product", "all", "any", "mean", "band", "bor", "bxor"] as const;
export type Operator = (typeof OPERATORS)[number];

export function isFloat(dtype: Dtype): boolean {
  return dtype.includes("float");
}

export function isComplex(dtype: Dtype): boolean {
  return dtype.startsWith("complex");
}

export function isBitwise(op: Operator): boolean {
  return op === "band" || op === "bor" || op === "bxor";
}

/** Why the elements of an array cannot be reduced so, if they cannot. It agrees with `find_fold` in the C library. */
function objection(op: Operator, dtype: Dtype): string | undefined {
  if (isComplex(dtype)) {
    return ["sum", "product", "mean"].includes(op) ? undefined : `${dtype} does not have; use sum, product or mean`;
  }
  if (isFloat(dtype)) return isBitwise(op) ? `${dtype} does not have; use an integer type or bool` : undefined;
  return op === "mean" ? `a file of ${dtype} cannot hold; use sum, or a float type` : undefined;
}

/** `spell` gives the parameter's name as the caller wrote it. */
export function checkOperator(op: Operator, dtype: Dtype, spell: (name: "op") => string): void {
  const why = objection(op, dtype);
  if (why) throw usageError(`${spell("op")} is ${op}, which ${why}`);
}
