/** Times the engine alone: each batch runs inside the C library, with every check that a real call has. */
import { closeSync } from "node:fs";
import type { Call, Step } from "../../comm/calls.ts";
import { procedure } from "../../comm/describe.ts";
import { allgatherJson, allreduceStep, BARRIER_STEP, broadcastStep } from "../../comm/values.ts";
import * as C from "../../native/bindings.ts";
import { type Arena, mapFile, openMemoryFile, reserve, Span, unmapFile } from "../../native/memory.ts";
import { MusterError } from "../../util/errors.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

const DEFAULT_SIZES = [0, 8, 2 ** 10, 2 ** 16, 2 ** 20, 2 ** 24];
const BATCHES = 9;
const BATCH_SECONDS = 0.02;
const WINDOW_BYTES = 2 ** 20;
/** A prime, so that data in the wrong place does not look right. */
const PERIOD = 251;

function allocate(bytes: number, shared: boolean, arena: Arena): Span {
  if (!shared) {
    const block = arena.allocate(bytes + 64);
    const padding = (64 - (block.address % 64)) % 64;
    return block.slice(padding, padding + bytes);
  }
  const descriptor = openMemoryFile();
  arena.defer(() => closeSync(descriptor));
  reserve("memory", descriptor, bytes);
  const span = mapFile("the benchmark's memory", descriptor, bytes, true);
  arena.defer(() => unmapFile(span));
  return span;
}

function* windows(data: Span, scale: number): Generator<[Span, Span]> {
  const pattern = Float32Array.from(
    { length: Math.min(data.length, WINDOW_BYTES) / 4 + PERIOD },
    (_, index) => scale * (1 + (index % PERIOD)),
  );
  const bytes = Span.of(new Uint8Array(pattern.buffer));
  for (let start = 0; start < data.length; start += WINDOW_BYTES) {
    const window = data.slice(start, Math.min(start + WINDOW_BYTES, data.length));
    const phase = 4 * ((start / 4) % PERIOD);
    yield [window, bytes.slice(phase, phase + window.length)];
  }
}

function fill(data: Span, scale: number): void {
  for (const [window, pattern] of windows(data, scale)) window.fill(pattern);
}

function check(data: Span, scale: number): void {
  for (const [window, pattern] of windows(data, scale)) {
    if (!window.bytes().equals(pattern.bytes()))
      throw new MusterError("system", `a result of ${data.length} bytes is wrong`);
  }
}

interface Workload {
  step: Step;
  /** Runs it once on data that shows a wrong result, and leaves data that any number of runs keeps finite. */
  verify(): Promise<void>;
}

function workload(request: Request, call: Call, bytes: number, arena: Arena): Workload {
  const { collective = "allreduce", buffers } = request.params;
  if (bytes === 0) return { step: BARRIER_STEP, verify: async () => {} };
  const whole = allocate(collective === "allgather" ? bytes * call.size : bytes, buffers === "shared", arena);
  const blockOf = (rank: number): Span =>
    collective === "allgather" ? whole.slice(rank * bytes, (rank + 1) * bytes) : whole;
  const step: Step = {
    allreduce: allreduceStep(whole, bytes / 4, C.FLOAT32, C.SUM),
    broadcast: broadcastStep(whole, 0),
    allgather: { operation: C.OP_ALLGATHER, input: blockOf(call.rank), output: whole, flags: C.FLAG_EXACT },
  }[collective];
  const scaleOf = (rank: number): number => 1 + (rank % 3);
  const scales = Array.from({ length: call.size }, (_, rank) => scaleOf(rank));
  return {
    step,
    async verify() {
      fill(whole, 0);
      fill(blockOf(call.rank), scaleOf(call.rank));
      await call.step(step);
      if (collective === "allgather") for (const [rank, scale] of scales.entries()) check(blockOf(rank), scale);
      else check(whole, collective === "broadcast" ? scaleOf(0) : scales.reduce((sum, scale) => sum + scale));
      fill(whole, 0);
    },
  };
}

/** The slowest rank's mean, in seconds. */
async function timeBatch(call: Call, step: Step, repeats: number): Promise<number> {
  // A title would be copied with every call, which no user's call has to pay for.
  const { nanoseconds } = await call.step({ ...step, detail: "", repeats });
  return Math.max(...(await allgatherJson(call, nanoseconds / 1e9))) / repeats;
}

async function measure(call: Call, { step, verify }: Workload): Promise<number> {
  await verify();
  let repeats = 1;
  while (repeats < 2 ** 22 && (await timeBatch(call, step, repeats)) * repeats < BATCH_SECONDS) repeats *= 2;
  const means: number[] = [];
  for (let batch = 0; batch < BATCHES; batch++) means.push(await timeBatch(call, step, repeats));
  await verify();
  return means.sort((a, b) => a - b)[(BATCHES - 1) / 2] ?? 0;
}

export function bench(request: Request): Promise<Outcome> {
  const { sizes = DEFAULT_SIZES, collective = "allreduce" } = request.params;
  return request.collective(procedure(`bench of ${collective} on ${sizes} bytes`), async (call) => {
    const rows: { bytes: number; microseconds: number }[] = [];
    for (const bytes of sizes) {
      const arena = request.arena.inner();
      try {
        const seconds = await measure(call, workload(request, call, bytes, arena));
        rows.push({ bytes, microseconds: Number((seconds * 1e6).toPrecision(4)) });
      } finally {
        arena.release();
      }
    }
    const lines = [["bytes", "microseconds"], ...rows.map((row) => [row.bytes, row.microseconds])];
    const table = lines.map((line) => `${line.map((cell) => String(cell).padStart(13)).join(" ")}\n`).join("");
    return call.rank === 0 ? jsonOutcome(rows, table) : undefined;
  });
}
