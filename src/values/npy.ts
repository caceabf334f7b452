/** The header of NumPy's .npy format: a magic string, a version, a length, and a Python dictionary as text. */
import { usageError } from "../util/errors.ts";
import { DTYPE_BYTES, type Dtype } from "./dtypes.ts";

const MAGIC = "\x93NUMPY";
const ALIGNMENT = 64;
export const LONGEST_HEADER_BYTES = 65_536;

const CODES: Partial<Record<Dtype, string>> = {
  int8: "i1",
  uint8: "u1",
  int16: "i2",
  uint16: "u2",
  int32: "i4",
  uint32: "u4",
  int64: "i8",
  uint64: "u8",
  float16: "f2",
  float32: "f4",
  float64: "f8",
  complex64: "c8",
  complex128: "c16",
  bool: "b1",
};

export interface ArrayFormat {
  dtype: Dtype;
  shape: number[];
  fortranOrder: boolean;
}

export function isNpyPath(path: string): boolean {
  return /\.npy$/i.test(path);
}

export function hasNpyMagic(start: Buffer): boolean {
  return start.toString("latin1", 0, MAGIC.length) === MAGIC;
}

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((count, length) => count * length, 1);
}

/** `start` is the beginning of the file. */
export function readNpyHeader(start: Buffer, path: string): ArrayFormat & { dataOffset: number } {
  if (!hasNpyMagic(start) || start.length < 12) throw usageError(`${path} does not start as a .npy file does`);
  const lengthBytes = start[6] === 1 ? 2 : 4;
  const dataOffset = 8 + lengthBytes + start.readUIntLE(8, lengthBytes);
  const text = start.toString("latin1", 8 + lengthBytes, dataOffset);
  const order = /['"]fortran_order['"]\s*:\s*(True|False)/.exec(text)?.[1];
  const lengths = /['"]shape['"]\s*:\s*\(([\d\s,L]*)\)/.exec(text)?.[1];
  if (dataOffset > start.length || !order || lengths === undefined)
    throw usageError(`${path} has a damaged .npy header`);

  const code = /['"]descr['"]\s*:\s*['"]([^'"]*)['"]/.exec(text)?.[1] ?? "a record";
  const dtype = (Object.keys(CODES) as Dtype[]).find((name) => CODES[name] === code.slice(1));
  if (!dtype || (code.startsWith(">") && DTYPE_BYTES[dtype] > 1)) {
    throw usageError(`${path} holds elements of type ${code}; expected little-endian ${Object.keys(CODES).join(", ")}`);
  }
  const shape = (lengths.match(/\d+/g) ?? []).map(Number);
  return {
    dtype,
    shape,
    fortranOrder: order === "True" && shape.filter((length) => length > 1).length > 1,
    dataOffset,
  };
}

export function checkNpyType(dtype: Dtype, path: string): void {
  if (!CODES[dtype]) throw usageError(`${path} cannot hold ${dtype}, which the .npy format lacks; use another name`);
}

export function writeNpyHeader({ dtype, shape, fortranOrder }: ArrayFormat): Buffer {
  const descr = `${DTYPE_BYTES[dtype] === 1 ? "|" : "<"}${CODES[dtype]}`;
  const lengths = shape.length === 1 ? `${shape[0]},` : shape.join(", ");
  const text = `{'descr': '${descr}', 'fortran_order': ${fortranOrder ? "True" : "False"}, 'shape': (${lengths}), }`;
  const total = Math.ceil((10 + text.length + 1) / ALIGNMENT) * ALIGNMENT;
  const header = Buffer.from(`${MAGIC}\x01\0\0\0${text.padEnd(total - 11)}\n`, "latin1");
  header.writeUInt16LE(total - 10, 8);
  return header;
}
