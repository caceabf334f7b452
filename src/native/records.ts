/** The C library's call descriptors and faults, as objects. ffi/comm/call.h says what their fields mean. */
import * as C from "./bindings.ts";

export interface Descriptor {
  operation: number;
  dtype?: number;
  op?: number;
  traits?: number;
  root?: number;
  count?: number;
  name?: string;
  detail?: string;
}

export interface Fault {
  kind: number;
  rank: number;
  other: number;
  errno: number;
  given: number;
  wanted: number;
  number: number;
  call: Descriptor;
  otherCall: Descriptor;
}

export function readNumber(bytes: Buffer, offset: number): number {
  return bytes.readUInt32LE(offset) + bytes.readInt32LE(offset + 4) * 2 ** 32;
}

export function writeNumber(bytes: Buffer, offset: number, value: number): void {
  bytes.writeUInt32LE(value >>> 0, offset);
  bytes.writeInt32LE(Math.floor(value / 2 ** 32), offset + 4);
}

export function readDescriptor(bytes: Buffer, start: number): Descriptor {
  const at = C.muster_call;
  const textBytes = Math.min(bytes.readUInt32LE(start + at.text_bytes), C.CALL_TEXT_BYTES);
  const parts = bytes.toString("utf8", start + at.text, start + at.text + textBytes).split("\0");
  return {
    operation: bytes.readUInt8(start + at.operation),
    dtype: bytes.readUInt8(start + at.dtype),
    op: bytes.readUInt8(start + at.op),
    traits: bytes.readUInt8(start + at.traits),
    root: bytes.readInt32LE(start + at.root),
    count: readNumber(bytes, start + at.count),
    name: parts.slice(0, -2).join("\0"),
    detail: parts.at(-2),
  };
}

export function readFault(bytes: Buffer, start: number): Fault {
  const at = C.muster_fault;
  return {
    kind: bytes.readInt32LE(start + at.kind),
    rank: bytes.readInt32LE(start + at.rank),
    other: bytes.readInt32LE(start + at.other),
    errno: bytes.readInt32LE(start + at.error),
    given: readNumber(bytes, start + at.given),
    wanted: readNumber(bytes, start + at.wanted),
    number: readNumber(bytes, start + at.number),
    call: readDescriptor(bytes, start + at.call),
    otherCall: readDescriptor(bytes, start + at.other_call),
  };
}

export function isMessage({ operation }: Descriptor): boolean {
  return operation === C.OP_SEND || operation === C.OP_RECV;
}
