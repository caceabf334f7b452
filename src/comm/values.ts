/** The steps of collectives that move values, or work on one span in place. The C library exchanges the sizes. */
import * as C from "../native/bindings.ts";
import { type Arena, Span } from "../native/memory.ts";
import type { NativeRequest } from "../native/request.ts";
import type { Call, Step } from "./calls.ts";

/**
 * How a value was given, which decides how it is shown: `text` is an argument or a JSON string, `raw` is standard
 * input or a file, `json` is the text of any other JSON value, `binary` is an array or what came as `{"base64": …}`,
 * and `pickle` is a Python object.
 */
export const FORMS = {
  text: C.FORM_TEXT,
  raw: C.FORM_RAW,
  json: C.FORM_JSON,
  binary: C.FORM_BINARY,
  pickle: C.FORM_PICKLE,
} as const;

export interface Value {
  form: keyof typeof FORMS;
  data: Span;
}

/** Gives the room for a result of so many bytes: memory, or a file. */
export type Destination = (bytes: number) => Span;

export function formOf(number: number): Value["form"] {
  return (Object.keys(FORMS) as Value["form"][]).find((form) => FORMS[form] === number) ?? "binary";
}

export function jsonValue(value: unknown): Value {
  return { form: "json", data: Span.of(JSON.stringify(value)) };
}

function readJson<Result>({ data }: Value): Result {
  return JSON.parse(data.bytes().toString());
}

const inMemory: Destination = (bytes) => Span.of(Buffer.allocUnsafe(bytes));

export const BARRIER_STEP: Step = { operation: C.OP_BARRIER };

/** Every rank knows the size. */
export function broadcastStep(data: Span, root: number): Step {
  return { operation: C.OP_BROADCAST, root, input: data, output: data, flags: C.FLAG_EXACT };
}

export function allreduceStep(data: Span, count: number, dtype: number, op: number): Step {
  return { operation: C.OP_ALLREDUCE, dtype, op, count, input: data, output: data };
}

/** Slices of one file lie end to end already. */
function joined(values: readonly Value[], arena: Arena): Step {
  const inputSizes = values.map(({ data }) => data.length);
  const inputForms = values.map(({ form }) => FORMS[form]);
  const total = inputSizes.reduce((sum, bytes) => sum + bytes, 0);
  const first = values[0]?.data ?? Span.empty;
  const isJoined = values.every(({ data }, index) => {
    const before = values[index - 1]?.data;
    return data.backing && (!before || data.address === before.address + before.length);
  });
  if (isJoined) return { input: new Span(first.address, total, first.backing), inputSizes, inputForms };
  const input = arena.allocate(total);
  let filled = 0;
  for (const { data } of values) {
    input.slice(filled).fill(data);
    filled += data.length;
  }
  return { input, inputSizes, inputForms };
}

async function receiveOne(call: Call, step: Step, room: NonNullable<Step["room"]>): Promise<Value> {
  let data = Span.empty;
  const { form } = await call.step({
    ...step,
    room(bytes, request) {
      data = room(bytes, request);
      return data;
    },
  });
  return { form: formOf(form), data };
}

/** Undefined on a rank that gets no result. */
async function receiveFromEach(call: Call, step: Step, destination: Destination): Promise<Value[] | undefined> {
  let values: Value[] | undefined;
  const room = (bytes: number, request: NativeRequest): Span => {
    const whole = destination(bytes);
    let end = 0;
    values = request.parts.map((part) => {
      end += part.bytes;
      return { form: formOf(part.form), data: whole.slice(end - part.bytes, end) };
    });
    return whole;
  };
  await call.step({ ...step, parts: call.size, room });
  return values;
}

/** Only the root gives a value, and gets that same one back. */
export async function broadcastValue(
  call: Call,
  root: number,
  value: Value | undefined,
  destination: Destination,
): Promise<Value> {
  const step = { operation: C.OP_BROADCAST, root };
  if (!value) return receiveOne(call, step, destination);
  await call.step({ ...step, input: value.data, form: FORMS[value.form] });
  return value;
}

/** With a root, only that rank gets the values. */
export function gatherValues(
  call: Call,
  { form, data }: Value,
  destination: Destination,
  root?: number,
): Promise<Value[] | undefined> {
  const operation = root === undefined ? C.OP_ALLGATHER : C.OP_GATHER;
  return receiveFromEach(call, { operation, root, input: data, form: FORMS[form] }, destination);
}

/** The root gives a value for each rank, and the others none. `room` can read the root's type and rows in the request. */
export function scatterValues(
  call: Call,
  root: number,
  values: readonly Value[],
  room: NonNullable<Step["room"]>,
  arena: Arena,
): Promise<Value> {
  return receiveOne(call, { operation: C.OP_SCATTER, root, ...(call.rank === root && joined(values, arena)) }, room);
}

export async function alltoallValues(
  call: Call,
  values: readonly Value[],
  destination: Destination,
  arena: Arena,
): Promise<Value[]> {
  return (await receiveFromEach(call, { operation: C.OP_ALLTOALL, ...joined(values, arena) }, destination)) as Value[];
}

export async function allgatherJson<Item>(call: Call, item: Item): Promise<Item[]> {
  return ((await gatherValues(call, jsonValue(item), inMemory)) ?? []).map((value) => readJson<Item>(value));
}

/** Other ranks' items are ignored. */
export async function broadcastJson<Item>(call: Call, root: number, item: Item | undefined): Promise<Item> {
  return readJson<Item>(await broadcastValue(call, root, call.rank === root ? jsonValue(item) : undefined, inMemory));
}
