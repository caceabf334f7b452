/**
 * Calls that come with a `layout`: their caller has encoded its values, and decodes the results, as one that calls in its
 * own process does. They move bytes, and report the sizes, forms and type of what came.
 */
import type { Step } from "../../comm/calls.ts";
import { receive, send } from "../../comm/messages.ts";
import { FORMS, formOf, type Value } from "../../comm/values.ts";
import type { Layout } from "../../methods/parameters.ts";
import * as C from "../../native/bindings.ts";
import { Span } from "../../native/memory.ts";
import type { Descriptor } from "../../native/records.ts";
import type { NativeRequest } from "../../native/request.ts";
import { MusterError, quote, usageError } from "../../util/errors.ts";
import { DTYPES } from "../../values/dtypes.ts";
import { asBase64 } from "../../values/text.ts";
import { withFiles } from "../file-locks.ts";
import { requireJsonRoom } from "../json-values.ts";
import { OutputFile } from "../output-file.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { checkSources, ownValue, typeNumber } from "./transfer.ts";

const OPERATIONS = {
  broadcast: C.OP_BROADCAST,
  allgather: C.OP_ALLGATHER,
  gather: C.OP_GATHER,
  scatter: C.OP_SCATTER,
  alltoall: C.OP_ALLTOALL,
} as const;

interface Report {
  sizes: number[];
  forms: Value["form"][];
  dtype?: string;
  row?: string;
  from?: number;
}

/** The part of `out` that the layout names; or else the reply, and `out` for what is too large for that. */
class Room {
  readonly fixed: Span | undefined;
  #inline: Span | undefined;
  #file: OutputFile | undefined;

  constructor(
    readonly request: Request,
    readonly layout: Layout,
  ) {
    const { out } = request.params;
    const { offset = 0, room } = layout;
    if (room === undefined) return;
    if (out === undefined) throw usageError("layout.room is about an out, but none was given");
    const whole = request.agent.files.map("out", out, true, request.arena);
    if (offset + room > whole.length) {
      throw usageError(`${quote(out)} has ${whole.length} bytes, but the layout would need ${offset + room}`);
    }
    this.fixed = whole.slice(offset, offset + room);
  }

  /** The C library refuses a result that does not fit. */
  take(bytes: number): Span {
    const { request } = this;
    if (this.fixed) return this.fixed;
    this.#file = this.#inline = undefined;
    if (request.params.out !== undefined && bytes > (this.layout.inline ?? -1)) {
      this.#file = new OutputFile(request, "out");
      return this.#file.room(bytes);
    }
    requireJsonRoom(bytes);
    this.#inline = request.arena.allocate(bytes);
    return this.#inline;
  }

  finish(report: Report): Outcome {
    this.#file?.commit();
    return jsonOutcome({ ...report, ...(this.#inline && asBase64(this.#inline.bytes())) }, "");
  }
}

/** `count` is how many values the input must hold. */
async function readInput(request: Request, layout: Layout, count: number): Promise<{ data: Span } & Report> {
  const { data, form } = await ownValue(request);
  const { sizes = [data.length], forms = sizes.map(() => form) } = layout;
  if (sizes.length !== count || forms.length !== count) {
    throw usageError(`the layout has ${sizes.length} sizes and ${forms.length} forms; expected ${count} of each`);
  }
  const total = sizes.reduce((sum, bytes) => sum + bytes, 0);
  if (total !== data.length)
    throw usageError(`the layout's sizes add up to ${total}, but there are ${data.length} bytes`);
  return { data, sizes, forms };
}

async function moveMessage(request: Request, layout: Layout): Promise<Outcome> {
  const { world, caller, params } = request;
  const seat = await request.seat();
  const envelope = { tag: params.tag ?? 0, dtype: typeNumber(params.dtype) };
  if (request.method === "send") {
    const rank = request.rankIn(seat, "to");
    const { data, forms } = await readInput(request, layout, 1);
    const dtype = layout.row && !params.dtype ? C.FOREIGN : envelope.dtype;
    const value = { form: forms[0] as Value["form"], data };
    await withFiles(request, { reads: data }, () =>
      send(world, request.takeTurn(), { ...envelope, rank, dtype }, value, caller),
    );
    return undefined;
  }
  const rank = params.from === "any" ? C.ANY_RANK : request.rankIn(seat, "from");
  const room = new Room(request, layout);
  const destination = (bytes: number): Span => {
    const span = room.take(bytes);
    if (bytes <= span.length) return span.slice(0, bytes);
    const sizes = `has room for ${span.length} bytes, but the message has ${bytes}`;
    throw new MusterError("mismatch", `recv ${sizes}; the message stays`);
  };
  const accept = ({ form, data }: Value, from: number, dtype: number): Outcome =>
    room.finish({ sizes: [data.length], forms: [form], dtype: dtype === C.FOREIGN ? "foreign" : DTYPES[dtype], from });
  return withFiles(request, { writes: room.fixed }, () =>
    receive(world, request.takeTurn(), { ...envelope, rank }, destination, accept, caller),
  );
}

async function moveCollectively(request: Request, layout: Layout, method: keyof typeof OPERATIONS): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.rankIn(seat, "root");
  const isRoot = seat.rank === root;
  const isFromRoot = method === "broadcast" || method === "scatter";
  const isDealt = method === "scatter" || method === "alltoall";
  const input = isRoot || !isFromRoot ? await readInput(request, layout, isDealt ? seat.size : 1) : undefined;
  const room = new Room(request, layout);
  const forms = input?.forms.map((form) => FORMS[form]);
  const step: Step = { input: input?.data ?? Span.empty, form: forms?.[0], parts: isFromRoot ? undefined : seat.size };
  if (isDealt && input) Object.assign(step, { inputSizes: input.sizes, inputForms: forms });

  const dtype = typeNumber(request.params.dtype);
  const descriptor: Descriptor = { operation: OPERATIONS[method], root, dtype, detail: layout.row };
  const shapesResult = !room.fixed && (isRoot || method !== "gather");
  const known = isRoot ? (dtype === C.UNTYPED ? undefined : input?.data) : room.fixed;
  if (method === "broadcast" && known) Object.assign(descriptor, { traits: C.TRAIT_SIZED, count: known.length });
  // Only its rows tell a foreign type from another.
  else if (layout.row && (dtype === C.UNTYPED || shapesResult)) descriptor.traits = C.TRAIT_NEEDS_ROWS;

  let report: Report = { sizes: [], forms: [] };
  step.room = (bytes: number, native: NativeRequest): Span => {
    const { form, dtype: given } = native.result;
    const parts = isFromRoot ? [{ bytes, form }] : native.parts;
    report = { sizes: parts.map((part) => part.bytes), forms: parts.map((part) => formOf(part.form)) };
    if (isFromRoot) Object.assign(report, { dtype: DTYPES[given], row: native.descriptor.detail || undefined });
    return room.take(bytes);
  };
  return request.collective(descriptor, async (call) => {
    await withFiles(request, { reads: input?.data, writes: room.fixed }, () => call.step(step));
    return room.finish(report);
  });
}

export function moveByLayout(request: Request): Promise<Outcome> {
  const { method, params } = request;
  const layout = params.layout ?? {};
  checkSources(request, { needsInput: false });
  return method in OPERATIONS
    ? moveCollectively(request, layout, method as keyof typeof OPERATIONS)
    : moveMessage(request, layout);
}
