/** What the calls that carry opaque values share: where a value comes from, and where a result goes. */

import type { Destination, Value } from "../../comm/values.ts";
import { UNTYPED } from "../../native/bindings.ts";
import type { Span } from "../../native/memory.ts";
import { MusterError, usageError } from "../../util/errors.ts";
import { DTYPES, type Dtype } from "../../values/dtypes.ts";
import type { ArrayFormat } from "../../values/npy.ts";
import { openArray } from "../arrays.ts";
import { OutputFile, stackOf } from "../output-file.ts";
import type { Outcome, Request } from "../request.ts";

export function checkSources(request: Request, { needsInput }: { needsInput: boolean }): void {
  const { params, inputs, method } = request;
  const [file, value] = [request.spell("file"), request.dialect.value.wanted];
  if (params.file !== undefined && inputs.given)
    throw usageError(`${method} takes ${value} or a ${file}, but not both`);
  if (params.file !== undefined) return;
  if (needsInput && !inputs.given) throw usageError(`${method} needs ${value} or a ${file}`);
  const stray = (["offset", "count"] as const).find((name) => params[name] !== undefined);
  if (stray) throw usageError(`${request.spell(stray)} is about a ${file}, but none was given`);
}

/** This rank's one value: its file byte for byte, or what it gave inline. */
export function ownValue(request: Request): Promise<Value> | Value {
  checkSources(request, { needsInput: true });
  if (request.params.file === undefined) return request.inputs.one();
  const { data, dtype } = openArray(request, { elements: false });
  // Elements of a type are never text, whatever they look like.
  return { form: dtype ? "binary" : "raw", data };
}

/** For a fault that shows only once a call is under way. A usage error would leave this rank out of step. */
function asMismatch<Result>(work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    throw cause instanceof MusterError && cause.kind === "usage" ? new MusterError("mismatch", cause.message) : cause;
  }
}

/** The rows of a flat array. */
function rowOfOne(dtype: Dtype | undefined): ArrayFormat | undefined {
  return dtype && { dtype, shape: [], fortranOrder: false };
}

/** The C library's number for a type that it knows. */
export function typeNumber(dtype: ArrayFormat["dtype"] | undefined): number {
  return typeof dtype === "string" ? DTYPES.indexOf(dtype) : UNTYPED;
}

export interface Sink {
  destination: Destination;
  /** Says what the rows of a .npy result are. */
  setRows(row: ArrayFormat | undefined): void;
  /** The file that is filled in place, if there is one. */
  shared?: Span;
  finish(inline: Outcome, extra?: object): Outcome;
}

/** The result goes to `out`; or, for a rank that gives nothing and so `receivesInFile`, to `file`; or to the caller. */
export function openSink(request: Request, receivesInFile: boolean): Sink {
  const { out, file, dtype } = request.params;
  const parameter = out !== undefined ? "out" : receivesInFile && file !== undefined ? "file" : undefined;
  if (!parameter) {
    return { destination: (bytes) => request.arena.allocate(bytes), setRows() {}, finish: (inline) => inline };
  }
  const output = new OutputFile(request, parameter);
  let formatFor = stackOf(undefined);
  return {
    destination: (bytes) => asMismatch(() => output.room(bytes, formatFor(bytes))),
    setRows(row = rowOfOne(dtype)) {
      output.expect(row);
      formatFor = stackOf(row);
    },
    shared: output.shared,
    finish: (_, extra) => output.commit(extra),
  };
}

/** Large arrays never pass through JSON. */
export function requireOut(request: Request): void {
  if (request.params.file === undefined || request.params.out !== undefined || !request.dialect.mapsFiles) return;
  throw usageError(`${request.method} of a file needs an out, the file for the result`);
}
