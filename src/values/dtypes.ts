/** Element types and operators, in the order of their numbers in ffi/muster.h. */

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
} as const;

export type Dtype = keyof typeof DTYPE_BYTES;
export const DTYPES = Object.keys(DTYPE_BYTES) as Dtype[];

/** The C library's type for numbers of no given type. */
export const NUMBER_TYPE = 15;

export const OPERATORS = ["sum", "min", "max", "product", "all", "any", "mean"] as const;
export type Operator = (typeof OPERATORS)[number];

export function isFloat(dtype: Dtype): boolean {
  return dtype.includes("float");
}
