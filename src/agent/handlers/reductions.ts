/** allreduce, reduce and reduce_scatter, on inline numbers and on files. */

import { allreduceStep } from "../../comm/steps.ts";
import { shareOf } from "../../identity/shard.ts";
import type { Seat } from "../../identity/types.ts";
import { Span } from "../../native/memory.ts";
import { usageError } from "../../util/errors.ts";
import { checkOperator, DTYPE_BYTES, DTYPES, OPERATORS } from "../../values/dtypes.ts";
import { encodingFor, type Result } from "../../values/encodings.ts";
import type { ArrayFormat } from "../../values/npy.ts";
import { render, type Shape } from "../../values/operands.ts";
import { exclusively, openArray, rowFormat } from "../arrays.ts";
import { agreeOnOutline, isLong } from "../outlines.ts";
import { OutputFile } from "../output-file.ts";
import type { Outcome, Request } from "../request.ts";
import { inPlaceRoutine } from "../routines.ts";
import { checkSources } from "./transfer.ts";

function describe(request: Request, root: number, what: string): string {
  const { method, params } = request;
  const name = method === "reduce_scatter" ? "reduce-scatter" : method;
  return `${name} ${params.op ?? "sum"}${method === "reduce" ? ` to root ${root}` : ""} of ${what}`;
}

/** JSON has no word for what is not finite. Over the socket a float keeps its point, for languages that tell by it. */
function toJson({ text, isFloat }: Result, isShell: boolean): string {
  if (!isFloat) return text;
  if (/[NI]/.test(text)) return `"${text}"`;
  return isShell || /[.e]/.test(text) ? text : `${text}.0`;
}

/** Every rank computes the whole result, so an overflow is an error on all of them alike. */
async function reduceInline(request: Request, seat: Seat, root: number): Promise<Outcome> {
  const { op = "sum", dtype } = request.params;
  const { isShell } = request.client;
  const { numerals, shape, outline, isPlain } = await request.inputs.numbers();
  let kept: Shape = shape;
  if (request.method === "reduce_scatter") {
    if (typeof shape === "object" && !Array.isArray(shape))
      throw usageError("reduce-scatter cuts a list into slices, but was given an object");
    const items = [shape].flat();
    kept = items.slice(...shareOf(items.length, seat));
  }
  const asBooleans = !isPlain || numerals.every((numeral) => numeral.isBoolean);
  const encoding = encodingFor(op, dtype, isShell ? "a value" : "value", asBooleans);
  const data = Span.of(Buffer.allocUnsafe(numerals.length * encoding.bytes));
  const view = new DataView(data.bytes().buffer, data.bytes().byteOffset, data.length);
  for (const [index, numeral] of numerals.entries()) encoding.write(view, index * encoding.bytes, numeral);

  const worded = (what: string): string => describe(request, root, dtype ? `${what} as ${dtype}` : what);
  await request.collective(worded(isLong(outline) ? "a large JSON value" : outline), async (call) => {
    if (isLong(outline)) await agreeOnOutline(call, outline, worded);
    await call.step(allreduceStep(data, encoding.type, encoding.op));
  });
  const results = numerals.map((_, index) => encoding.read(view, index * encoding.bytes, seat.size));
  if (request.method === "reduce" && seat.rank !== root) return undefined;
  const json = render(kept, (index) => toJson(results[index] as Result, isShell));
  if (!isPlain) return { json, plain: `${json}\n` };
  const line = ([kept].flat() as number[]).map((index) => results[index]?.text).join(" ");
  return { json, plain: line && `${line}\n` };
}

async function reduceFile(request: Request, seat: Seat, root: number): Promise<Outcome> {
  const { op = "sum", out } = request.params;
  const keeps = request.method !== "reduce" || seat.rank === root;
  const array = openArray(request, { writable: keeps && out === undefined });
  const { data, dtype } = array;
  if (!dtype)
    throw usageError(`${request.spell("dtype")} is needed for a file that is not .npy: one of ${DTYPES.join(", ")}`);
  checkOperator(op, dtype, (name) => request.spell(name));
  const count = data.length / DTYPE_BYTES[dtype];
  let format: ArrayFormat = array.format ?? { dtype, shape: [count], fortranOrder: false };
  const dimensions =
    format.shape.length > 1 ? format.shape.join("x") + (format.fortranOrder ? " Fortran-order" : "") : count;
  let [start, end] = [0, keeps ? data.length : 0];
  const offsets = [0];
  if (request.method === "reduce_scatter") {
    const rows = format.shape[0] ?? 1;
    const [first, last] = shareOf(rows, seat);
    const rowBytes = rows === 0 ? 0 : data.length / rows;
    for (let rank = 0; rank < seat.size; rank++) offsets.push(shareOf(rows, { ...seat, rank })[1] * rowBytes);
    [start, end] = [first * rowBytes, last * rowBytes];
    format = { ...format, shape: [last - first, ...(rowFormat(request, array)?.shape ?? [])] };
  }

  const file = keeps && out !== undefined ? new OutputFile(request, "out").expect(format) : undefined;
  const output = file ? file.room(end - start, format) : data.slice(start, end);
  const step = {
    collective: request.method as "allreduce" | "reduce" | "reduce_scatter",
    root,
    type: DTYPES.indexOf(dtype),
    op: OPERATORS.indexOf(op),
    input: data,
    output,
    bytes: data.length,
    offsets,
  } as const;
  const description = describe(request, root, `${dimensions} ${dtype} elements`);
  await request.collective(description, (call) =>
    exclusively(request, file ? Span.empty : output, () => call.step(step)),
  );
  if (!keeps) return undefined;
  const place = request.method === "reduce_scatter" ? { offset: file ? 0 : (output.backing?.offset ?? 0) } : {};
  if (file) return file.commit(place);
  const json = JSON.stringify({ bytes: output.length, ...place });
  if (array.whole)
    request.client.remember?.({ run: inPlaceRoutine(request, array.whole, description, step), result: json });
  return { json, plain: "" };
}

export async function reduce(request: Request): Promise<Outcome> {
  checkSources(request, { needsInput: true });
  const { file, out } = request.params;
  if (file === undefined && out !== undefined)
    throw usageError(`${request.spell("out")} needs a ${request.spell("file")} to reduce`);
  const seat = await request.seat();
  return (file === undefined ? reduceInline : reduceFile)(request, seat, request.rankIn(seat, "root"));
}
