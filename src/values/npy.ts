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

/** Elements that muster can move but not reduce. `descr` is as the header has it, in Python's spelling. */
export interface ForeignType {
  descr: string;
  bytes: number;
}

export interface ArrayFormat {
  dtype: Dtype | ForeignType;
  shape: number[];
  fortranOrder: boolean;
}

export function elementBytes(dtype: ArrayFormat["dtype"]): number {
  return typeof dtype === "string" ? DTYPE_BYTES[dtype] : dtype.bytes;
}

export function typeName(dtype: ArrayFormat["dtype"]): string {
  return typeof dtype === "string" ? dtype : dtype.descr;
}

/** A type's code, or a record's fields, each a name, a type and perhaps a shape. NaN for objects and the unknown. */
function bytesOfType(type: unknown): number {
  if (!Array.isArray(type)) {
    const [, kind, count] = /^[<>|=]?([biufcSUVMm])(\d+)(\[\w+\])?$/.exec(String(type)) ?? [];
    return Number(count) * (kind === "U" ? 4 : 1);
  }
  return type.reduce(
    (sum: number, [, inner, shape = []]) => sum + bytesOfType(inner) * elementCount([shape].flat()),
    0,
  );
}

/** Undefined unless its elements have a fixed size. */
export function readType(descr: string): ArrayFormat["dtype"] | undefined {
  const code = /^['"]([<>|=]?)(\w+)['"]$/.exec(descr);
  const dtype = (Object.keys(CODES) as Dtype[]).find((name) => CODES[name] === code?.[2]);
  if (dtype && (code?.[1] !== ">" || DTYPE_BYTES[dtype] === 1)) return dtype;
  const json = descr
    .replace(/'((?:[^'\\]|\\.)*)'|"(?:[^"\\]|\\.)*"|[()]/g, (token, text) =>
      token.length === 1 ? (token === "(" ? "[" : "]") : JSON.stringify(text ?? token.slice(1, -1)),
    )
    .replace(/,\s*\]/g, "]");
  try {
    const bytes = bytesOfType(JSON.parse(json));
    return bytes > 0 ? { descr, bytes } : undefined;
  } catch {
    return undefined;
  }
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

  const descr = /['"]descr['"]\s*:\s*('[^']*'|"[^"]*"|\[.*\])/s.exec(text)?.[1] ?? "";
  // Version 3 is in UTF-8, which a header of version 1 for the result could not hold.
  const dtype = start[6] === 3 && /[^\0-\x7f]/.test(descr) ? undefined : readType(descr);
  if (!dtype) throw usageError(`${path} holds elements of type ${descr.slice(0, 200)}; expected a type of fixed size`);
  const shape = (lengths.match(/\d+/g) ?? []).map(Number);
  return {
    dtype,
    shape,
    fortranOrder: order === "True" && shape.filter((length) => length > 1).length > 1,
    dataOffset,
  };
}

export function checkNpyType(dtype: ArrayFormat["dtype"], path: string): void {
  if (typeof dtype === "string" && !CODES[dtype])
    throw usageError(`${path} cannot hold ${dtype}, which the .npy format lacks; use another name`);
}

export function writeNpyHeader({ dtype, shape, fortranOrder }: ArrayFormat): Buffer {
  const descr = typeof dtype === "string" ? `'${DTYPE_BYTES[dtype] === 1 ? "|" : "<"}${CODES[dtype]}'` : dtype.descr;
  const lengths = shape.length === 1 ? `${shape[0]},` : shape.join(", ");
  const text = `{'descr': ${descr}, 'fortran_order': ${fortranOrder ? "True" : "False"}, 'shape': (${lengths}), }`;
  const total = Math.ceil((10 + text.length + 1) / ALIGNMENT) * ALIGNMENT;
  const header = Buffer.from(`${MAGIC}\x01\0\0\0${text.padEnd(total - 11)}\n`, "latin1");
  header.writeUInt16LE(total - 10, 8);
  return header;
}
