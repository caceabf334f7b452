/** A call's descriptor in words. Every message that names a call comes through here. */
import * as C from "../native/bindings.ts";
import type { Descriptor } from "../native/records.ts";
import { countOf } from "../util/wording.ts";
import { DTYPES, OPERATORS } from "../values/dtypes.ts";

/** A call of several steps, which ranks agree on if they give the same title. */
export function procedure(title: string, name?: string): Descriptor {
  return { operation: C.OP_TURN, traits: C.TRAIT_TITLED, detail: title, name };
}

function describeOperands({ traits = 0, count = 0, dtype = C.UNTYPED, detail }: Descriptor): string {
  const type = DTYPES[dtype];
  if (!(traits & C.TRAIT_INLINE)) return `${detail || count} ${type} elements`;
  return (detail || countOf(count, "number")) + (type ? ` as ${type}` : "");
}

function describeRows({ dtype = C.UNTYPED, detail = "" }: Descriptor): string {
  const [, shape, foreign] = /^\[([\d,]*)\] ?(.*)$/s.exec(detail) ?? [];
  const type = foreign || DTYPES[dtype];
  return type ? ` of ${shape ? `rows of ${shape.replaceAll(",", "x")} ` : ""}${type}` : "";
}

function describeBroadcast(call: Descriptor): string {
  const { traits = 0, count = 0, dtype = C.UNTYPED } = call;
  if (traits & C.TRAIT_SIZED) return ` of ${countOf(count, "byte")}${DTYPES[dtype] ? ` of ${DTYPES[dtype]}` : ""}`;
  return describeRows(call) || (traits & C.TRAIT_FILE ? " of a file" : "");
}

function describeMessage(action: string, { root = 0, count: tag }: Descriptor): string {
  return `${action} ${root === C.ANY_RANK ? "any rank" : `rank ${root}`}${tag ? ` with tag ${tag}` : ""}`;
}

function describeUnnamed(call: Descriptor): string {
  const { root = 0, traits = 0 } = call;
  const op = OPERATORS[call.op ?? 0];
  if (traits & C.TRAIT_TITLED) return call.detail ?? "";
  switch (call.operation) {
    case C.OP_BARRIER:
      return "barrier";
    case C.OP_ALLREDUCE:
      return `allreduce ${op} of ${describeOperands(call)}`;
    case C.OP_REDUCE:
      return `reduce ${op} to root ${root} of ${describeOperands(call)}`;
    case C.OP_REDUCE_SCATTER:
      return `reduce-scatter ${op} of ${describeOperands(call)}`;
    case C.OP_BROADCAST:
      return `broadcast${describeBroadcast(call)} from root ${root}`;
    case C.OP_ALLGATHER:
      return `allgather${describeRows(call)}`;
    case C.OP_GATHER:
      return `gather${describeRows(call)} to root ${root}`;
    case C.OP_SCATTER:
      return `scatter from root ${root}`;
    case C.OP_ALLTOALL:
      return `alltoall${describeRows(call)}`;
    case C.OP_SEND:
      return root < 0 ? "a send" : describeMessage("send to", call);
    case C.OP_RECV:
      return describeMessage("recv from", call);
    default:
      return "a collective";
  }
}

export function describeCall(call: Descriptor): string {
  const words = describeUnnamed(call);
  if (!call.name) return words;
  return `${words}${words === "barrier" ? "" : " named"} ${JSON.stringify(call.name)}`;
}
