/** The part of a caller's file that a call works on. */

import { fstatSync, type Stats, statSync } from "node:fs";
import type { Span } from "../native/memory.ts";
import { quote, usageError } from "../util/errors.ts";
import { systemPath } from "../util/path-bytes.ts";
import {
  type ArrayFormat,
  elementBytes,
  elementCount,
  hasNpyMagic,
  isNpyPath,
  LONGEST_HEADER_BYTES,
  readNpyHeader,
  typeName,
} from "../values/npy.ts";
import type { Request } from "./request.ts";

export interface FileArray {
  data: Span;
  dtype: ArrayFormat["dtype"] | undefined;
  /** For the elements of a .npy file. */
  format?: ArrayFormat;
}

/** The bytes that `offset` and `count` pick out of a file. */
export function selectRange(
  request: Request,
  path: string,
  whole: Span,
  dtype: FileArray["dtype"] = request.params.dtype,
  start = 0,
): Span {
  const { offset = start, count } = request.params;
  const width = dtype ? elementBytes(dtype) : 1;
  const type = dtype ? typeName(dtype) : "bytes";
  const length = count === undefined ? whole.length - offset : count * width;
  if (offset > whole.length || offset + length > whole.length) {
    const needs = count === undefined ? "" : ` and ${request.spell("count")} ${count} of ${type}`;
    const end = offset + Math.max(length, 0);
    throw usageError(
      `${quote(path)} has ${whole.length} bytes, but ${request.spell("offset")} ${offset}${needs} would need ${end}`,
    );
  }
  if (length % width !== 0) {
    throw usageError(
      `${quote(path)} has ${length} bytes${offset ? " past the offset" : ""}; expected a whole number of ${type} elements, of ${width} bytes each`,
    );
  }
  return whole.slice(offset, offset + length);
}

export function npyHeaderOf(path: string, whole: Span): ArrayFormat & { dataOffset: number } {
  return readNpyHeader(whole.slice(0, Math.min(whole.length, LONGEST_HEADER_BYTES)).bytes(), quote(path));
}

/** A range of it is flat. Its offset counts from the start of the file, as for a client that has mapped it. */
function openNpy(request: Request, path: string, whole: Span): FileArray {
  const { dataOffset, ...format } = npyHeaderOf(path, whole);
  const { dtype = format.dtype, offset, count } = request.params;
  if (dtype !== format.dtype)
    throw usageError(`${request.spell("dtype")} is ${dtype}, but ${quote(path)} holds ${typeName(format.dtype)}`);
  const end = dataOffset + elementCount(format.shape) * elementBytes(dtype);
  if (end > whole.length) throw usageError(`${quote(path)} has ${whole.length} bytes, but its header describes ${end}`);
  if (offset === undefined && count === undefined) return { data: whole.slice(dataOffset, end), dtype, format };
  if (offset !== undefined && (offset < dataOffset || (offset - dataOffset) % elementBytes(dtype) !== 0)) {
    const elements = `${quote(path)} has them from byte ${dataOffset}`;
    throw usageError(`${request.spell("offset")} is ${offset}; expected the start of an element, and ${elements}`);
  }
  const data = selectRange(request, path, whole.slice(0, end), dtype, dataOffset);
  return { data, dtype, format: { dtype, shape: [data.length / elementBytes(dtype)], fortranOrder: false } };
}

/** Its owner holds it open, and would not see a new file that took its name, if it has one at all. */
export function isDescriptorPath(path: string): boolean {
  return /^\/proc\/\d+\/fd\//.test(path);
}

/** A client of the socket may have mapped the file that it names for a result. */
export function isFilledInPlace(request: Request, path: string, { nlink, size }: Stats): boolean {
  return nlink === 0 || isDescriptorPath(path) || (request.dialect.mapsFiles && size > 0);
}

function isOverwritten(request: Request, { backing }: Span): boolean {
  const { out } = request.params;
  if (out === undefined || !backing) return false;
  try {
    const [input, output] = [fstatSync(backing.descriptor), statSync(systemPath(out))];
    return input.ino === output.ino && input.dev === output.dev && isFilledInPlace(request, out, output);
  } catch {
    return false;
  }
}

/** A call is checked as it arrives, so it cannot take up a file that an earlier call has made since. */
function refuseIfReplaced(request: Request, path: string, whole: Span): void {
  const now = statSync(systemPath(path), { throwIfNoEntry: false });
  const isOther = now && whole.backing && fstatSync(whole.backing.descriptor).ino !== now.ino;
  if (!isOther && (!now || now.size === whole.length || request.hasRange)) return;
  const advice = "wait for that call's reply first";
  throw usageError(`${request.spell("file")} is ${quote(path)}, which an earlier call has replaced; ${advice}`);
}

/** Maps the caller's `file`. With `elements`, a .npy file stands for the array in it; without, it is just bytes. */
export function openArray(request: Request, { writable = false, elements = true } = {}): FileArray {
  const { file = "", dtype } = request.params;
  const { files } = request.agent;
  const [whole, results] = [files.map(request.spell("file"), file, writable, request.arena), files.results];
  request.inTurn(() => files.results !== results && refuseIfReplaced(request, file, whole));
  const looksLikeNpy = (): boolean => hasNpyMagic(whole.slice(0, Math.min(whole.length, 8)).bytes());
  const array =
    elements && (isNpyPath(file) || (dtype === undefined && looksLikeNpy()))
      ? openNpy(request, file, whole)
      : { data: selectRange(request, file, whole), dtype };
  if (!isOverwritten(request, whole)) return array;
  // The result would land on input that has yet to be read.
  const data = request.arena.allocate(array.data.length);
  request.inTurn(() => data.fill(array.data));
  return { ...array, data };
}

/** Equal slices of whole rows, one for each rank. */
export function equalSlices(request: Request, { data, dtype, format }: FileArray, ranks: number): Span[] {
  const units = format?.shape[0] ?? data.length / (dtype ? elementBytes(dtype) : 1);
  if (units % ranks !== 0) {
    const what = format && format.shape.length > 1 ? "rows" : dtype ? "elements" : "bytes";
    throw usageError(
      `${quote(request.params.file ?? "")} has ${units} ${what}; expected a multiple of the ${ranks} ranks`,
    );
  }
  const width = data.length / ranks;
  return Array.from({ length: ranks }, (_, rank) => data.slice(rank * width, (rank + 1) * width));
}

/** Arrays are cut and joined along their first axis, so that must be the one that varies slowest. */
export function rowFormat(request: Request, { format }: FileArray): ArrayFormat | undefined {
  if (format?.fortranOrder) {
    throw usageError(`${quote(request.params.file ?? "")} is in Fortran order; ${request.method} needs C order`);
  }
  return format && { ...format, shape: format.shape.slice(1) };
}
