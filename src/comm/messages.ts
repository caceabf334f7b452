/** The agent's own sends and receives. They are no collectives: they wait for one rank, and hold up nothing. */
import * as C from "../native/bindings.ts";
import type { NativeCommunicator } from "../native/communicator.ts";
import type { Span } from "../native/memory.ts";
import type { Descriptor } from "../native/records.ts";
import { NativeRequest } from "../native/request.ts";
import { pathsOf, whenFormed } from "./calls.ts";
import type { Caller } from "./deadline.ts";
import { explain, interruption } from "./faults.ts";
import type { Turn } from "./queue.ts";
import { type Destination, FORMS, formOf, type Value } from "./values.ts";
import type { World } from "./world.ts";

export interface Envelope {
  rank: number;
  tag: number;
  dtype?: number;
}

function hasMetMessageFailure(world: World): boolean {
  return world.hasMetFailure && world.plane.membership.messageFailureOf(world.id) !== undefined;
}

function describe(operation: number, { rank, tag, dtype }: Envelope): Descriptor {
  return { operation, root: rank, count: tag, dtype };
}

/** Settles only once the C library has let go of the data. */
export function send(
  world: World,
  turn: Turn,
  envelope: Envelope,
  { form, data }: Value,
  caller: Caller,
): Promise<void> {
  const call = describe(C.OP_SEND, envelope);
  const wasMet = hasMetMessageFailure(world);
  return whenFormed(world, call, caller, {}, async (deadline) => {
    if (turn.ready) await deadline.wait(turn.ready);
    if (world.hasLeft) throw world.failure;
    const request = NativeRequest.of({ ...call, input: data, form: FORMS[form] });
    try {
      const status = (world.native as NativeCommunicator).start(request);
      turn.release();
      // An interruption fails the world, which ends the send.
      if (typeof status !== "number") void deadline.arm();
      if ((await status) === C.FAULTED) throw await explain(world, request.fault, { paths: pathsOf(data), wasMet });
    } finally {
      request.release();
    }
  });
}

/** The message is consumed only if `accept` returns, and the caller is still there then. */
export function receive<Result>(
  world: World,
  turn: Turn,
  envelope: Envelope,
  destination: Destination,
  accept: (value: Value, from: number, dtype: number) => Result,
  caller: Caller,
): Promise<Result> {
  const call = describe(C.OP_RECV, envelope);
  const wasMet = hasMetMessageFailure(world);
  return whenFormed(world, call, caller, { harmless: true }, async (deadline) => {
    if (turn.ready) await deadline.wait(turn.ready);
    if (world.hasLeft) throw world.failure;
    const native = world.native as NativeCommunicator;
    const request = NativeRequest.of({ ...call, flags: C.FLAG_ASKS_ROOM | C.FLAG_HOLDS });
    let status = native.start(request);
    turn.release();
    let data: Span | undefined;
    try {
      for (;;) {
        if (typeof status !== "number") status = await deadline.wait(status);
        if (status !== C.NEEDS_ROOM) break;
        data = destination(request.result.bytes);
        request.setOutput(data);
        status = native.resume(request);
      }
      if (status === C.FAULTED) throw await explain(world, request.fault, { paths: pathsOf(data), wasMet });
      if (caller.signal?.aborted || caller.hasGone?.()) throw interruption(world, call);
      const { form, source, dtype } = request.result;
      const result = accept({ form: formOf(form), data: data as Span }, source, dtype);
      deadline.end();
      status = native.resume(request);
      if ((await status) === C.FAULTED) throw await explain(world, request.fault);
      return result;
    } finally {
      native.cancel(request);
      await status;
      // It may have paused in the meantime.
      native.cancel(request);
      request.release();
    }
  });
}
