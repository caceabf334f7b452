/** The engine's commonest calls, in which every rank works on one span in place. */
import type { Span } from "../native/memory.ts";
import type { EngineCall } from "../native/world.ts";

export function broadcastStep(data: Span, root: number): EngineCall {
  return { collective: "broadcast", root, input: data, output: data, bytes: data.length };
}

/** `type` and `op` are the C library's numbers. */
export function allreduceStep(data: Span, type: number, op: number): EngineCall {
  return { collective: "allreduce", type, op, input: data, output: data, bytes: data.length };
}
