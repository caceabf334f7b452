/** One call of the agent's in the C library. Its buffers must stay in place until it has ended. */
import type { Pointer } from "bun:ffi";
import { MusterError } from "../util/errors.ts";
import * as C from "./bindings.ts";
import { bytesAt } from "./control.ts";
import { bind } from "./load.ts";
import { Span } from "./memory.ts";
import { type Descriptor, type Fault, readDescriptor, readFault, readNumber, writeNumber } from "./records.ts";

const native = bind(
  "muster_call_set_text",
  "muster_request_new",
  "muster_request_free",
  "muster_request_start",
  "muster_request_resume",
  "muster_request_cancel",
  "muster_request_interrupt",
);

const AT = C.muster_arguments;
const KEPT_REQUESTS = 16;

export interface Arguments extends Descriptor {
  flags?: number;
  ticket?: number;
  form?: number;
  input?: Span;
  /** In place of the input's length. */
  inputBytes?: number;
  output?: Span;
  /** One for each rank. */
  inputSizes?: readonly number[];
  inputForms?: readonly number[];
  /** The number of ranks, where the result has a part from each. */
  parts?: number;
}

const spare: NativeRequest[] = [];
let lastId = 0;

export class NativeRequest {
  id = 0;
  readonly #address: Pointer;
  readonly #bytes: Buffer;
  /** What C reads and writes, which must not be collected meanwhile. */
  #held: unknown[] = [];
  #sizes = Span.empty;
  #forms = Span.empty;

  private constructor() {
    const address = native.muster_request_new();
    if (!address) throw new MusterError("system", "cannot start a call: out of memory");
    this.#address = address as Pointer;
    this.#bytes = bytesAt(this.#address, AT.sizeof);
  }

  static of(given: Arguments): NativeRequest {
    const request = spare.pop() ?? new NativeRequest();
    lastId = (lastId % 0x7fffffff) + 1;
    request.id = lastId;
    request.#write(given);
    return request;
  }

  #point(offset: number, span: Span): void {
    this.#held.push(span);
    writeNumber(this.#bytes, offset, span.address);
  }

  #write(given: Arguments): void {
    const { input = Span.empty, inputSizes, inputForms, parts, name = "", detail = "" } = given;
    const bytes = this.#bytes.fill(0, 0, AT.call + C.muster_call.text);
    bytes.writeUInt32LE(given.flags ?? 0, AT.flags);
    bytes.writeUInt32LE(given.ticket ?? 0, AT.ticket);
    bytes.writeUInt32LE(given.form ?? C.FORM_BINARY, AT.form);
    writeNumber(bytes, AT.timeout, -1);
    this.#point(AT.input, input);
    writeNumber(bytes, AT.input_bytes, given.inputBytes ?? input.length);
    if (given.output) this.setOutput(given.output);
    if (inputSizes)
      this.#point(AT.input_sizes, Span.of(new Uint8Array(BigUint64Array.from(inputSizes, BigInt).buffer)));
    if (inputForms) this.#point(AT.input_forms, Span.of(Uint8Array.from(inputForms)));
    if (parts) {
      const both = Span.of(new Uint8Array(new ArrayBuffer(9 * parts)));
      [this.#sizes, this.#forms] = [both.slice(0, 8 * parts), both.slice(8 * parts)];
      this.#point(AT.output_sizes, this.#sizes);
      this.#point(AT.output_forms, this.#forms);
    }
    const call = C.muster_call;
    bytes[AT.call + call.operation] = given.operation;
    bytes[AT.call + call.dtype] = given.dtype ?? C.UNTYPED;
    bytes[AT.call + call.op] = given.op ?? 0;
    bytes[AT.call + call.traits] = given.traits ?? 0;
    bytes.writeInt32LE(given.root ?? 0, AT.call + call.root);
    writeNumber(bytes, AT.call + call.count, given.count ?? 0);
    if (!name && !detail) return;
    const [first, second] = [Span.of(name), Span.of(detail)];
    this.#held.push(first, second);
    const descriptor = (this.#address + AT.call) as Pointer;
    native.muster_call_set_text(descriptor, first.pointer, first.length, second.pointer, second.length);
  }

  setOutput(output: Span): void {
    this.#point(AT.output, output);
    writeNumber(this.#bytes, AT.capacity, output.length);
  }

  /** These three return the status. */
  start(comm: Pointer, repeats?: number): number {
    if (repeats === undefined) return native.muster_request_start(comm, this.#address, this.id);
    return bind("muster_request_time").muster_request_time(comm, this.#address, this.id, repeats);
  }

  resume(): number {
    return native.muster_request_resume(this.#address);
  }

  cancel(): number {
    return native.muster_request_cancel(this.#address);
  }

  /** For one that is detached, which is not to be touched until it settles. */
  interrupt(): void {
    native.muster_request_interrupt(this.#address);
  }

  get status(): number {
    return this.#bytes.readUInt32LE(AT.status);
  }

  get result(): Result {
    const bytes = this.#bytes;
    return {
      bytes: readNumber(bytes, AT.output_bytes),
      form: bytes.readUInt32LE(AT.form),
      dtype: bytes.readUInt32LE(AT.dtype),
      source: bytes.readInt32LE(AT.source),
      number: readNumber(bytes, AT.number),
      flags: bytes.readUInt32LE(AT.flags),
      nanoseconds: readNumber(bytes, AT.timeout),
    };
  }

  get parts(): { bytes: number; form: number }[] {
    const sizes = this.#sizes.bytes();
    return Array.from(this.#forms.bytes(), (form, rank) => ({ bytes: readNumber(sizes, 8 * rank), form }));
  }

  get descriptor(): Descriptor {
    return readDescriptor(this.#bytes, AT.call);
  }

  get fault(): Fault {
    return readFault(this.#bytes, AT.fault);
  }

  /** Once it has ended. */
  release(): void {
    this.#held = [];
    this.#sizes = this.#forms = Span.empty;
    if (spare.length < KEPT_REQUESTS) spare.push(this);
    else native.muster_request_free(this.#address);
  }
}

export interface Result {
  bytes: number;
  form: number;
  dtype: number;
  source: number;
  number: number;
  flags: number;
  /** Of a timed request. */
  nanoseconds: number;
}
