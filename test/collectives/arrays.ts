/** Arrays for every rank, and what reducing them must give, worked out without any of the product's code. */
import { dlopen } from "bun:ffi";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch } from "../support/muster.ts";

const ARITHMETIC = ["sum", "min", "max", "product", "all", "any"];
const BITWISE = { band: (a, b) => a & b, bor: (a, b) => a | b, bxor: (a, b) => a ^ b };

export function operatorsOf(dtype) {
  if (TYPES[dtype].isComplex) return ["sum", "product", "mean"];
  return [...ARITHMETIC, ...(TYPES[dtype].isFloat ? ["mean"] : Object.keys(BITWISE))];
}

/** To eight significant bits, ties to even; then the upper half of the float32. */
function bfloat16Bits(value) {
  const step = value === 0 ? 1 : 2 ** (Math.floor(Math.log2(Math.abs(value))) - 7);
  const steps = Math.abs(value) / step;
  const rounded = steps % 1 === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  return new Uint32Array(Float32Array.of(Math.sign(value) * rounded * step).buffer)[0] >>> 16;
}

const integers = (Type) => ({
  bytes: Type.BYTES_PER_ELEMENT,
  wrap: (value) => (Type.name.includes("Uint") ? BigInt.asUintN : BigInt.asIntN)(8 * Type.BYTES_PER_ELEMENT, value),
  pack: (values) => Type.from(values, Type.BYTES_PER_ELEMENT === 8 ? BigInt : Number),
});
const floats = (Type) => ({ bytes: Type.BYTES_PER_ELEMENT, isFloat: true, pack: (values) => Type.from(values) });
const complexes = (Type) => ({
  bytes: 2 * Type.BYTES_PER_ELEMENT,
  isFloat: true,
  isComplex: true,
  pack: (values) => Type.from(values.flat()),
});

export const TYPES = {
  int8: integers(Int8Array),
  uint8: integers(Uint8Array),
  int16: integers(Int16Array),
  uint16: integers(Uint16Array),
  int32: integers(Int32Array),
  uint32: integers(Uint32Array),
  int64: integers(BigInt64Array),
  uint64: integers(BigUint64Array),
  float16: floats(Float16Array),
  bfloat16: { bytes: 2, isFloat: true, pack: (values) => Uint16Array.from(values, bfloat16Bits) },
  float32: floats(Float32Array),
  float64: floats(Float64Array),
  complex64: complexes(Float32Array),
  complex128: complexes(Float64Array),
  bool: { ...integers(Uint8Array), wrap: (value) => BigInt(value !== 0n) },
};

export function pack(dtype, values) {
  return Buffer.from(TYPES[dtype].pack(values).buffer);
}

/** Arrays repeat after this many elements. It is prime, so a piece that lands in the wrong place shows. */
const PERIOD = 1009;
/** Eight of these add and multiply exactly in every float type, so the order of the folding cannot matter. */
const EXACT_FLOATS = [-2, -1, -0.5, 0, 0.5, 1, 2, 4];

export function noise(...seeds) {
  return Bun.hash.xxHash64(seeds.join());
}

/** Integers span their whole range. Some places are zero on every rank, and some on none, for `all` and `any`. */
function element(dtype, rank, index) {
  const { isFloat, isComplex, wrap } = TYPES[dtype];
  const random = noise(rank, index);
  // The sign of a zero part of a product would depend on the order. Multiples of 1 + 2i have no powers with one.
  if (isComplex) return [1, 2].map((part) => part * [-1, 0.5, 1, 2][Number(random % 4n)]);
  const isZero = index % 7 === 3 || (index % 7 !== 0 && (random >> 40n) % 3n === 0n);
  if (isFloat) return isZero ? 0 : EXACT_FLOATS[Number(random % 8n)];
  return isZero ? 0n : wrap(random);
}

function foldComplex(op, values) {
  if (op === "product") return values.reduce(([a, b], [c, d]) => [a * c - b * d, a * d + b * c]);
  const sum = values.reduce(([a, b], [c, d]) => [a + c, b + d]);
  return sum.map((part) => part / (op === "mean" ? values.length : 1));
}

function fold(dtype, op, values) {
  const { isFloat, wrap = (value) => value } = TYPES[dtype];
  if (TYPES[dtype].isComplex) return foldComplex(op, values);
  if (op in BITWISE) return values.reduce(BITWISE[op]);
  if (op === "all" || op === "any")
    return (isFloat ? Number : BigInt)(values[op === "all" ? "every" : "some"](Boolean));
  if (op === "min" || op === "max") return values.toSorted((a, b) => Number(a - b)).at(op === "min" ? 0 : -1);
  if (op === "product") return wrap(values.reduce((a, b) => a * b));
  const sum = wrap(values.reduce((a, b) => a + b));
  return op === "mean" ? sum / values.length : sum;
}

const periods = new Map();

function repeated(key, dtype, count, elementAt) {
  const period = () =>
    pack(
      dtype,
      Array.from({ length: PERIOD }, (_, index) => elementAt(index)),
    );
  if (!periods.has(key)) periods.set(key, period());
  return Buffer.alloc(count * TYPES[dtype].bytes, periods.get(key));
}

export function inputOf(dtype, rank, count) {
  return repeated(`${dtype} ${rank}`, dtype, count, (index) => element(dtype, rank, index));
}

export function reducedOf(dtype, op, size, count) {
  const column = (index) => Array.from({ length: size }, (_, rank) => element(dtype, rank, index));
  return repeated(`${dtype} ${op} ${size}`, dtype, count, (index) => fold(dtype, op, column(index)));
}

/** The first ranks take the odd ones. */
export function sliceOf(count, rank, size) {
  const lengths = Array.from({ length: size }, (_, each) => Math.ceil((count - each) / size) + 0);
  const start = lengths.slice(0, rank).reduce((a, b) => a + b, 0);
  return [start, start + lengths[rank]];
}

/** Compares without printing megabytes. */
export function expectBytes(actual, expected, what) {
  if (actual.equals(expected)) return;
  const first = actual.findIndex((byte, index) => byte !== expected[index]);
  throw new Error(`${what}: ${actual.length} bytes for ${expected.length}, first differing at ${first}`);
}

/** Paths for each rank in one fresh directory. */
export function rankFiles() {
  const directory = scratch();
  const path = (name, rank) => join(directory, `${rank}.${name}`);
  const write = (name, rank, bytes) => {
    writeFileSync(path(name, rank), bytes);
    return path(name, rank);
  };
  return { directory, path, write, read: (name, rank) => readFileSync(path(name, rank)) };
}

/** A memfd of the test's process, by the path that another process opens it with. */
export function memoryFile(bytes) {
  const libc = dlopen("libc.so.6", { memfd_create: { args: ["ptr", "u32"], returns: "i32" } });
  const path = `/proc/${process.pid}/fd/${libc.symbols.memfd_create(Buffer.from("test\0"), 1)}`;
  writeFileSync(path, bytes);
  return path;
}

/** As numpy.save writes it. */
export function npy(descr, shape, data, fortranOrder = "False") {
  const text = `{'descr': '${descr}', 'fortran_order': ${fortranOrder}, 'shape': (${shape}), }`;
  return Buffer.concat([Buffer.from(`\x93NUMPY\x01\0\x76\0${text.padEnd(117)}\n`, "latin1"), data]);
}
