/** allreduce, reduce and reduce_scatter, on inline numbers and on files. */

import { describeCall, procedure } from "../../comm/describe.ts";
import { allreduceStep } from "../../comm/values.ts";
import { shareOf } from "../../identity/shard.ts";
import type { Seat } from "../../identity/types.ts";
import * as C from "../../native/bindings.ts";
import { Span } from "../../native/memory.ts";
import type { Descriptor } from "../../native/records.ts";
import { quote, usageError } from "../../util/errors.ts";
import { shellQuote } from "../../util/wording.ts";
import { checkOperator, DTYPE_BYTES, DTYPES, OPERATORS } from "../../values/dtypes.ts";
import { encodingFor, type Result, resultToJson } from "../../values/encodings.ts";
import { type ArrayFormat, elementBytes } from "../../values/npy.ts";
import { render, type Shape } from "../../values/operands.ts";
import { isText, withoutByteOrderMark } from "../../values/text.ts";
import { type FileArray, openArray, rowFormat } from "../arrays.ts";
import { withFiles } from "../file-locks.ts";
import { agreeOnOutline, isLong } from "../outlines.ts";
import { OutputFile } from "../output-file.ts";
import type { Outcome, Request } from "../request.ts";
import { reduceByKey } from "./by-key.ts";
import { checkSources } from "./transfer.ts";

const OPERATIONS = { allreduce: C.OP_ALLREDUCE, reduce: C.OP_REDUCE, reduce_scatter: C.OP_REDUCE_SCATTER } as const;

function describe({ method, params }: Request, root: number, dtype: number, count: number): Descriptor {
  return { operation: OPERATIONS[method as "reduce"], op: OPERATORS.indexOf(params.op ?? "sum"), root, dtype, count };
}

async function reduceInline(request: Request, seat: Seat, root: number): Promise<Outcome> {
  const { op = "sum", dtype } = request.params;
  const { marksFloats, value } = request.dialect;
  const { numerals, shape, outline, isFlat, isPlain, remark } = await request.inputs.numbers();
  let kept: Shape = shape;
  if (request.method === "reduce_scatter") {
    if (typeof shape === "object" && !Array.isArray(shape))
      throw usageError("reduce-scatter cuts a list into slices, but was given an object");
    const items = [shape].flat();
    kept = items.slice(...shareOf(items.length, seat));
  }
  const asBooleans = !isPlain || numerals.every((numeral) => numeral.isBoolean);
  const encoding = encodingFor(op, dtype, value.given, asBooleans);
  const data = Span.of(Buffer.allocUnsafe(numerals.length * encoding.bytes));
  const view = new DataView(data.bytes().buffer, data.bytes().byteOffset, data.length);
  for (const [index, numeral] of numerals.entries()) encoding.write(view, index * encoding.bytes, numeral);

  // Numbers of no given type are reduced whole on every rank, so that an overflow is an error on all of them alike.
  const isUntyped = encoding.type === C.NUMBER;
  const keepsAll = request.method !== "allreduce" && (isUntyped || !isFlat);
  const detailOf = (what: string): string => (dtype && isUntyped ? `${what} as ${dtype}` : what);
  const descriptor: Descriptor = {
    ...describe(request, root, encoding.type, numerals.length),
    traits: C.TRAIT_INLINE | (keepsAll ? C.TRAIT_KEEPS_ALL : 0),
    detail: isFlat && !(dtype && isUntyped) ? undefined : detailOf(outline),
  };
  if (isLong(outline)) {
    const worded = (what: string): string => describeCall({ ...descriptor, detail: detailOf(what) });
    await request.collective(procedure(worded("a large JSON value")), async (call) => {
      await agreeOnOutline(call, outline, worded);
      await call.step(allreduceStep(data, numerals.length, encoding.type, encoding.op));
    });
  } else {
    const [first, last] =
      request.method === "reduce_scatter" && !keepsAll ? shareOf(numerals.length, seat) : [0, numerals.length];
    const output = data.slice(first * encoding.bytes, last * encoding.bytes);
    await request.collective(descriptor, (call) => call.step({ input: data, output }));
  }
  if (remark) request.caller.note?.(remark);
  const results = numerals.map((_, index) => encoding.read(view, index * encoding.bytes, seat.size));
  if (request.method === "reduce" && seat.rank !== root) return undefined;
  const json = render(kept, (index) => resultToJson(results[index] as Result, marksFloats));
  if (!isPlain) return { json, plain: `${json}\n` };
  const line = ([kept].flat() as number[]).map((index) => results[index]?.text).join(" ");
  return { json, plain: line && `${line}\n` };
}

const TEXT_SAMPLE_BYTES = 2 ** 16;
/** Elements wider than a byte all but never spell so much of this. */
const WRITTEN_NUMBERS = /^(?=.*\n)[-+.,\deE \t\r\n]{8,}$/s;

/** A command can read numbers from text, but not with --file, which would overwrite them with sums of their bytes. */
function refuseText(request: Request, { data, dtype, format }: FileArray): void {
  const { file = "", out } = request.params;
  if (request.dialect.mapsFiles || (dtype && (out !== undefined || request.hasRange || format))) return;
  const sample = withoutByteOrderMark(data.slice(0, Math.min(data.length, TEXT_SAMPLE_BYTES)).bytes());
  if (!sample.some((byte) => byte >= 0x30 && byte <= 0x39) || !isText(Span.of(sample))) return;
  const spellsNumbers = dtype && elementBytes(dtype) > 1 && WRITTEN_NUMBERS.test(sample.toString("latin1"));
  if (dtype && !spellsNumbers && !/\.(txt|csv|tsv|json)$/i.test(file)) return;
  const command = `muster ${request.method.replace("_", "-")} - <${shellQuote(file)}`;
  throw usageError(`${quote(file)} holds text, but --file is for binary elements; to read its numbers: ${command}`);
}

async function reduceFile(request: Request, seat: Seat, root: number): Promise<Outcome> {
  const { op = "sum", out } = request.params;
  const keeps = request.method !== "reduce" || seat.rank === root;
  const array = openArray(request, { writable: keeps && out === undefined });
  const { data, dtype } = array;
  refuseText(request, array);
  if (!dtype)
    throw usageError(`${request.spell("dtype")} is needed for a file that is not .npy: one of ${DTYPES.join(", ")}`);
  if (typeof dtype !== "string") {
    const holds = `${quote(request.params.file ?? "")} holds elements of type ${dtype.descr}`;
    throw usageError(`${holds}; expected little-endian ${DTYPES.filter((name) => name !== "bfloat16").join(", ")}`);
  }
  checkOperator(op, dtype, (name) => request.spell(name));
  const count = data.length / DTYPE_BYTES[dtype];
  let format: ArrayFormat = array.format ?? { dtype, shape: [count], fortranOrder: false };
  const detail =
    format.shape.length > 1 ? format.shape.join("x") + (format.fortranOrder ? " Fortran-order" : "") : undefined;
  let [start, end] = [0, keeps ? data.length : 0];
  let inputSizes: number[] | undefined;
  if (request.method === "reduce_scatter") {
    const rows = format.shape[0] ?? 1;
    const [first, last] = shareOf(rows, seat);
    const rowBytes = rows === 0 ? 0 : data.length / rows;
    inputSizes = Array.from({ length: seat.size }, (_, rank) => {
      const [from, to] = shareOf(rows, { rank, size: seat.size });
      return (to - from) * rowBytes;
    });
    [start, end] = [first * rowBytes, last * rowBytes];
    format = { ...format, shape: [last - first, ...(rowFormat(request, array)?.shape ?? [])] };
  }

  const file = keeps && out !== undefined ? new OutputFile(request, "out").expect(format) : undefined;
  const output = file ? file.room(end - start, format) : data.slice(start, end);
  await request.collective({ ...describe(request, root, DTYPES.indexOf(dtype), count), detail }, (call) =>
    withFiles(request, { reads: data, writes: output }, () => call.step({ input: data, output, inputSizes })),
  );
  if (!keeps) return undefined;
  const place = request.method === "reduce_scatter" ? { offset: file ? 0 : (output.backing?.offset ?? 0) } : {};
  if (file) return file.commit(place);
  return { json: JSON.stringify({ bytes: output.length, ...place }), plain: "" };
}

export async function reduce(request: Request): Promise<Outcome> {
  if (request.params.by_key) return reduceByKey(request);
  checkSources(request, { needsInput: true });
  const { file, out } = request.params;
  if (file === undefined && out !== undefined)
    throw usageError(`${request.spell("out")} needs a ${request.spell("file")} to reduce`);
  const seat = await request.seat();
  return (file === undefined ? reduceInline : reduceFile)(request, seat, request.rankIn(seat, "root"));
}
