/**
 * Collectives on opaque values whose sizes only their givers know. Each starts with a step that carries one fixed-size
 * frame for each value. Small values fit in their frames; otherwise a second step carries them all, end to end.
 */
import { type Arena, Span } from "../native/memory.ts";
import { broadcastStep } from "./steps.ts";
import type { Call } from "./world.ts";

/**
 * How a value was given, which decides how it is shown: `text` is an argument or a JSON string, `raw` is standard
 * input or a file, `json` is the text of any other JSON value, and `binary` is what came as `{"base64": …}`.
 */
export const FORMS = ["text", "raw", "json", "binary"] as const;

export interface Value {
  form: (typeof FORMS)[number];
  data: Span;
}

/** Gives the room for a result of so many bytes: memory, or a file. */
export type Destination = (bytes: number) => Span;

const FRAME_BYTES = 48;
const HEAD_BYTES = 8;
const INLINE_BYTES = FRAME_BYTES - HEAD_BYTES;
/** Up to this total, an all-to-all goes by way of an all-gather, which needs no link between every pair. */
const RELAYED_BYTES = 2 ** 20;

interface Frame {
  form: Value["form"];
  length: number;
  inline: Span;
}

export function jsonValue(value: unknown): Value {
  return { form: "json", data: Span.of(JSON.stringify(value)) };
}

function readJson<Result>({ data }: Value): Result {
  return JSON.parse(data.bytes().toString());
}

const inMemory: Destination = (bytes) => Span.of(Buffer.allocUnsafe(bytes));

function writeFrames(values: readonly Value[], count = values.length): Span {
  const frames = Span.of(Buffer.alloc(count * FRAME_BYTES));
  values.forEach(({ form, data }, index) => {
    const start = index * FRAME_BYTES;
    frames.bytes().writeUIntLE(data.length, start, 6);
    frames.bytes()[start + 6] = FORMS.indexOf(form);
    if (data.length <= INLINE_BYTES) frames.slice(start + HEAD_BYTES).fill(data);
  });
  return frames;
}

function readFrames(frames: Span): Frame[] {
  const bytes = frames.bytes();
  return Array.from({ length: frames.length / FRAME_BYTES }, (_, index) => {
    const start = index * FRAME_BYTES;
    const length = bytes.readUIntLE(start, 6);
    const inline = frames.slice(start + HEAD_BYTES, start + HEAD_BYTES + Math.min(length, INLINE_BYTES));
    return { form: FORMS[bytes[start + 6] ?? 0] ?? "raw", length, inline };
  });
}

function offsetsOf(items: readonly { length: number }[]): number[] {
  const offsets = [0];
  for (const { length } of items) offsets.push((offsets.at(-1) ?? 0) + length);
  return offsets;
}

export function evenOffsets(count: number, bytes: number): number[] {
  return Array.from({ length: count + 1 }, (_, index) => index * bytes);
}

function allFit(frames: readonly Frame[]): boolean {
  return frames.every((frame) => frame.length <= INLINE_BYTES);
}

/** The frames' values, laid end to end in the destination. If they `fit`, they are filled in from the frames. */
function layOut(frames: readonly Frame[], destination: Destination, fit: boolean): { whole: Span; values: Value[] } {
  const offsets = offsetsOf(frames);
  const whole = destination(offsets.at(-1) ?? 0);
  const values = frames.map(({ form, inline }, index) => {
    const data = whole.slice(offsets[index] ?? 0, offsets[index + 1]);
    if (fit) data.fill(inline);
    return { form, data };
  });
  return { whole, values };
}

/** Slices of one file lie end to end already. */
function joined(spans: readonly Span[], arena: Arena): Span {
  const offsets = offsetsOf(spans);
  const [first = Span.empty] = spans;
  const total = offsets.at(-1) ?? 0;
  if (first.backing && spans.every((span, index) => span.address === first.address + (offsets[index] ?? 0))) {
    return new Span(first.address, total, first.backing);
  }
  const whole = arena.allocate(total);
  for (const [index, span] of spans.entries()) whole.slice(offsets[index] ?? 0).fill(span);
  return whole;
}

async function broadcastFrames(call: Call, root: number, values: readonly Value[], count: number): Promise<Frame[]> {
  const frames = writeFrames(values, count);
  await call.step(broadcastStep(frames, root));
  return readFrames(frames);
}

/** Only the root gives a value, and gets that same one back. */
export async function broadcastValue(
  call: Call,
  root: number,
  value: Value | undefined,
  destination: Destination,
): Promise<Value> {
  const frames = await broadcastFrames(call, root, value ? [value] : [], 1);
  const fit = allFit(frames);
  const result = value ?? (layOut(frames, destination, fit).values[0] as Value);
  const { data } = result;
  if (!fit) await call.step(broadcastStep(data, root));
  return result;
}

/** With a root, only that rank gets the values. */
export async function gatherValues(
  call: Call,
  value: Value,
  destination: Destination,
  root?: number,
): Promise<Value[] | undefined> {
  const all = inMemory(call.size * FRAME_BYTES);
  const frameOffsets = evenOffsets(call.size, FRAME_BYTES);
  await call.step({
    collective: "allgather",
    input: writeFrames([value]),
    output: all,
    bytes: all.length,
    offsets: frameOffsets,
  });
  const frames = readFrames(all);
  const fit = allFit(frames);
  const result = root === undefined || root === call.rank ? layOut(frames, destination, fit) : undefined;
  if (!fit) {
    const offsets = offsetsOf(frames);
    const collective = root === undefined ? "allgather" : "gather";
    await call.step({ collective, root, input: value.data, output: result?.whole, bytes: offsets.at(-1), offsets });
  }
  return result?.values;
}

/** The root gives a value for each rank, and the others none. */
export async function scatterValues(
  call: Call,
  root: number,
  values: readonly Value[],
  destination: Destination,
  arena: Arena,
): Promise<Value> {
  const frames = await broadcastFrames(call, root, values, call.size);
  const fit = allFit(frames);
  const own = layOut(frames.slice(call.rank, call.rank + 1), destination, fit);
  if (!fit) {
    const offsets = offsetsOf(frames);
    const input = joined(
      values.map((value) => value.data),
      arena,
    );
    await call.step({ collective: "scatter", root, input, output: own.whole, bytes: offsets.at(-1), offsets });
  }
  return own.values[0] as Value;
}

async function relayAlltoall(
  call: Call,
  frames: Span,
  input: Span,
  totals: number[],
  destination: Destination,
  arena: Arena,
): Promise<Value[]> {
  const offsets = offsetsOf(totals.map((total) => ({ length: frames.length + total })));
  const output = arena.allocate(offsets.at(-1) ?? 0);
  await call.step({
    collective: "allgather",
    input: joined([frames, input], arena),
    output,
    bytes: output.length,
    offsets,
  });
  const mine = totals.map((_, rank): Frame => {
    const parcel = output.slice(offsets[rank] ?? 0, offsets[rank + 1]);
    const theirs = readFrames(parcel.slice(0, (call.rank + 1) * FRAME_BYTES));
    const start = frames.length + (offsetsOf(theirs)[call.rank] ?? 0);
    const frame = theirs[call.rank] as Frame;
    return { ...frame, inline: parcel.slice(start, start + frame.length) };
  });
  return layOut(mine, destination, true).values;
}

export async function alltoallValues(
  call: Call,
  values: readonly Value[],
  destination: Destination,
  arena: Arena,
): Promise<Value[]> {
  const frames = writeFrames(values);
  const input = joined(
    values.map((value) => value.data),
    arena,
  );
  const totals = await allgatherJson(call, input.length);
  if (totals.reduce((sum, total) => sum + total) <= RELAYED_BYTES) {
    return relayAlltoall(call, frames, input, totals, destination, arena);
  }
  const received = inMemory(frames.length);
  const frameOffsets = evenOffsets(call.size, FRAME_BYTES);
  await call.step({
    collective: "alltoall",
    input: frames,
    output: received,
    offsets: [...frameOffsets, ...frameOffsets],
  });
  const incoming = readFrames(received);
  const result = layOut(incoming, destination, false);
  const offsets = [...offsetsOf(values.map((value) => value.data)), ...offsetsOf(incoming)];
  await call.step({ collective: "alltoall", input, output: result.whole, offsets });
  return result.values;
}

export async function allgatherJson<Item>(call: Call, item: Item): Promise<Item[]> {
  return ((await gatherValues(call, jsonValue(item), inMemory)) ?? []).map((value) => readJson<Item>(value));
}

/** Other ranks' items are ignored. */
export async function broadcastJson<Item>(call: Call, root: number, item: Item | undefined): Promise<Item> {
  return readJson<Item>(await broadcastValue(call, root, call.rank === root ? jsonValue(item) : undefined, inMemory));
}
