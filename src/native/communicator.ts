/** One communicator of the C library, and the agent's requests on it. */
import type { Pointer } from "bun:ffi";
import * as C from "./bindings.ts";
import { bytesAt, type NativeControl } from "./control.ts";
import { checked, SystemCallError } from "./errno.ts";
import { bind } from "./load.ts";
import { Span } from "./memory.ts";
import { type Descriptor, type Fault, readDescriptor, readFault, readNumber, writeNumber } from "./records.ts";
import type { NativeRequest } from "./request.ts";

const native = bind(
  "muster_segment_bytes",
  "muster_comm_create",
  "muster_comm_leave",
  "muster_comm_free",
  "muster_comm_take_ticket",
);

function bindRarelyUsed() {
  return bind(
    "muster_comm_calls",
    "muster_comm_fault",
    "muster_comm_meet_failure",
    "muster_comm_activity",
    "muster_comm_add_client",
  );
}

let rarelyUsed: ReturnType<typeof bindRarelyUsed> | undefined;

function rare(): ReturnType<typeof bindRarelyUsed> {
  rarelyUsed ??= bindRarelyUsed();
  return rarelyUsed;
}

/** As `muster_comm_plan`. */
export interface CommPlan {
  id: number;
  rank: number;
  members: readonly number[];
  hosts: readonly number[];
  segmentOffset: number;
  crowded: boolean;
  tuning: readonly number[];
}

export interface ClientCall {
  call: Descriptor;
  seconds: number;
}

export function segmentBytes(members: number): number {
  return Number(native.muster_segment_bytes(members));
}

export class NativeCommunicator {
  #handle: Pointer | undefined;
  /** The requests that have begun and not ended, each with what to call when it next settles. */
  readonly #requests = new Map<number, { request: NativeRequest; wake?: (status: number) => void }>();
  #onChange: (() => void) | undefined;

  constructor(control: NativeControl, plan: CommPlan) {
    const at = C.muster_comm_plan;
    const bytes = Buffer.alloc(at.sizeof);
    const lists = Span.of(new Uint8Array(Int32Array.from([...plan.members, ...plan.hosts]).buffer));
    writeNumber(bytes, at.id, plan.id);
    bytes.writeInt32LE(plan.rank, at.rank);
    bytes.writeInt32LE(plan.members.length, at.size);
    writeNumber(bytes, at.members, lists.address);
    writeNumber(bytes, at.hosts, lists.address + lists.length / 2);
    writeNumber(bytes, at.segment_offset, plan.segmentOffset);
    bytes.writeInt32LE(Number(plan.crowded), at.crowded);
    for (const [index, value] of plan.tuning.entries()) writeNumber(bytes, at.tuning + 8 * index, value);
    const error = new Int32Array(1);
    this.#handle = (native.muster_comm_create(control.handle, bytes, error) as Pointer | null) ?? undefined;
    if (!this.#handle) throw new SystemCallError(`cannot make a world of ${lists.length / 8} ranks`, error[0] ?? 0);
  }

  /** Undefined once it has been freed. */
  takeTicket(): number | undefined {
    return this.#handle && native.muster_comm_take_ticket(this.#handle);
  }

  #follow(request: NativeRequest, status: number): Promise<number> | number {
    if (status === C.DONE || status === C.FAULTED) {
      this.#requests.delete(request.id);
      return status;
    }
    if (status === C.DETACHED) return new Promise((wake) => this.#requests.set(request.id, { request, wake }));
    this.#requests.set(request.id, { request });
    return status;
  }

  /** These give the status with which the request next ends or pauses. A paused one must be resumed or cancelled. */
  start(request: NativeRequest, repeats?: number): Promise<number> | number {
    return this.#follow(request, request.start(this.#handle as Pointer, repeats));
  }

  resume(request: NativeRequest): Promise<number> | number {
    return this.#requests.has(request.id) ? this.#follow(request, request.resume()) : request.status;
  }

  /** A paused request has ended when this returns. Another settles soon, and may have paused by then. */
  cancel(request: NativeRequest): void {
    const known = this.#requests.get(request.id);
    if (known?.wake) request.interrupt();
    else if (known) void this.#follow(request, request.cancel());
  }

  /** With no id, any may have. */
  onSettled(id?: number): void {
    for (const known of id === undefined ? [...this.#requests.values()] : [this.#requests.get(id)]) {
      if (!known?.wake || known.request.status === C.DETACHED) continue;
      known.wake(this.#follow(known.request, known.request.status) as number);
      this.#onChange?.();
    }
  }

  get calls(): number {
    return this.#handle ? Number(rare().muster_comm_calls(this.#handle)) : 0;
  }

  get fault(): Fault | undefined {
    const address = this.#handle && (rare().muster_comm_fault(this.#handle) as Pointer | null);
    return address ? readFault(bytesAt(address, C.muster_fault.sizeof), 0) : undefined;
  }

  meetFailure(): void {
    if (this.#handle) rare().muster_comm_meet_failure(this.#handle);
  }

  activity(): { doing?: ClientCall; last?: ClientCall } {
    if (!this.#handle) return {};
    const at = C.muster_activity;
    const [doing, last] = [Buffer.alloc(at.sizeof), Buffer.alloc(at.sizeof)];
    rare().muster_comm_activity(this.#handle, doing, last);
    const read = (bytes: Buffer, offset: number): ClientCall | undefined => {
      const age = readNumber(bytes, offset);
      return age < 0 ? undefined : { call: readDescriptor(bytes, at.call), seconds: age / 1e9 };
    };
    return { doing: read(doing, at.began), last: read(last, at.ended) };
  }

  /** The caller must close the channel, once it has passed it on. */
  addClient(): { id: number; channel: number } {
    const channel = new Int32Array(1);
    const id = checked(
      "cannot take in another process",
      rare().muster_comm_add_client(this.#handle as Pointer, channel),
    );
    return { id, channel: channel[0] ?? -1 };
  }

  /** No request may start after this has been called. Once it resolves, no buffer is in use. */
  async free(): Promise<void> {
    const handle = this.#handle as Pointer;
    native.muster_comm_leave(handle);
    while (this.#requests.size > 0) {
      for (const { request } of [...this.#requests.values()]) this.cancel(request);
      if (this.#requests.size > 0)
        await new Promise<void>((resolve) => {
          this.#onChange = resolve;
        });
    }
    this.#handle = undefined;
    native.muster_comm_free(handle);
  }
}
