/** One world of the C library: its handle, its calls and its events. The numbers here mirror ffi/muster.h. */
import { type Pointer, toArrayBuffer } from "bun:ffi";
import type { Socket } from "bun";
import { checked, SystemCallError } from "./errno.ts";
import { bind, cString } from "./load.ts";
import { Span } from "./memory.ts";
import { listenForSignals } from "./signal-socket.ts";

const native = bind({
  muster_open: { args: ["i32", "ptr", "i32", "u64", "ptr"], returns: "ptr" },
  muster_listen: { args: ["ptr", "ptr", "i32", "i32"], returns: "i32" },
  muster_listen_locally: { args: ["ptr"], returns: "i32" },
  muster_set_key: { args: ["ptr", "ptr"] },
  muster_start: { args: ["ptr", "i32", "ptr", "ptr", "ptr", "i32", "i32"], returns: "i32" },
  muster_close: { args: ["ptr"] },
  muster_event_socket: { args: ["ptr"], returns: "i32" },
  muster_next_event: { args: ["ptr", "ptr"], returns: "ptr" },
  muster_ask: { args: ["ptr", "ptr", "ptr", "ptr", "u32", "i32"], returns: "i32" },
  muster_answer: { args: ["ptr", "i32", "ptr", "u32"] },
  muster_withdraw: { args: ["ptr", "i32"] },
  muster_fail: { args: ["ptr", "ptr", "u32"] },
  muster_send: { args: ["ptr", "i32", "u32", "u32", "ptr", "u64"], returns: "i32" },
  muster_cancel_send: { args: ["ptr", "i32", "i32"] },
  muster_peek: { args: ["ptr", "i32", "u32", "ptr", "ptr"], returns: "ptr" },
  muster_consume: { args: ["ptr", "i32", "u32"] },
  muster_begin: {
    args: ["ptr", "i32", "i32", "i32", "i32", "ptr", "ptr", "u64", "ptr", "ptr", "u32"],
    returns: "i32",
  },
  muster_last_fault: { args: ["ptr"], returns: "ptr" },
  muster_last_seconds: { args: ["ptr"], returns: "f64" },
});

const EVENTS = ["none", "finished", "question", "answer", "loss", "failure", "mail", "sent"] as const;
const STATUSES = ["done", "pending", "failed", "peer_lost", "mismatch", "bad_page", "system"] as const;
const LOSS_KINDS = ["none", "closed", "refused", "silent", "unreachable"] as const;
const COLLECTIVES = [
  "barrier",
  "allreduce",
  "reduce",
  "reduce_scatter",
  "broadcast",
  "allgather",
  "gather",
  "scatter",
  "alltoall",
] as const;
const LABEL_BYTES = 240;

export type Status = (typeof STATUSES)[number];

export interface Loss {
  rank: number;
  kind: (typeof LOSS_KINDS)[number];
  witness: number;
  errno: number;
}

export interface Fault {
  ranks: [number, number];
  errno: number;
  labels: [string, string];
}

export interface EngineCall {
  collective: (typeof COLLECTIVES)[number];
  /** Positions in the library's lists of types and operators. */
  type?: number;
  op?: number;
  root?: number;
  input?: Span;
  output?: Span;
  bytes?: number;
  offsets?: readonly number[];
  repeats?: number;
}

export interface Listeners {
  finished?(status: Status): void;
  question?(id: number, text: string): void;
  answer?(id: number, errno: number, text: string): void;
  loss?(loss: Loss): void;
  failure?(text: string): void;
  mail?(rank: number): void;
  sent?(id: number, errno: number): void;
}

function bytesAt(address: Pointer | null, length: number): Buffer {
  return address && length > 0 ? Buffer.from(toArrayBuffer(address, 0, length)) : Buffer.alloc(0);
}

export class NativeWorld {
  readonly on: Listeners = {};
  #open: Pointer | undefined;
  readonly #signals: Promise<Socket>;
  readonly #early: (() => void)[] = [];
  readonly #fields = new Int32Array(4);
  /** C reads these for as long as a call runs. */
  readonly #offsets: BigUint64Array;
  #description = { text: "", bytes: cString("") };

  constructor(size: number, instance: string, livenessSeconds: number, mailboxBytes: number) {
    const error = new Int32Array(1);
    const handle = native.muster_open(size, Buffer.from(instance, "hex"), livenessSeconds * 1000, mailboxBytes, error);
    if (!handle) throw new SystemCallError("cannot set up this rank's links", error[0] ?? 0);
    this.#open = handle as Pointer;
    this.#offsets = new BigUint64Array(new ArrayBuffer(8 * (2 * size + 2)));
    this.#signals = listenForSignals(native.muster_event_socket(handle), () => this.drain());
  }

  get #handle(): Pointer {
    if (this.#open === undefined) throw new Error("this rank has left the world");
    return this.#open;
  }

  get isOpen(): boolean {
    return this.#open !== undefined;
  }

  /** Returns the port, or a negative errno. */
  listen(addresses: readonly string[], firstPort: number, lastPort: number): number {
    return native.muster_listen(this.#handle, cString(addresses.join(" ")), firstPort, lastPort);
  }

  /** Returns whether this rank can share memory. */
  listenLocally(): boolean {
    return native.muster_listen_locally(this.#handle) === 0;
  }

  reachedAt(): string {
    const { muster_reached_at } = bind({ muster_reached_at: { args: ["ptr", "ptr", "i32"], returns: "i32" } });
    const text = Buffer.alloc(64);
    return text.toString("latin1", 0, muster_reached_at(this.#handle, text, text.length));
  }

  setKey(key: Uint8Array): void {
    native.muster_set_key(this.#handle, key);
  }

  start(rank: number, routes: string[], hosts: number[], tuning: number[], liveness: number, crowded: boolean): void {
    const lines = cString(`${routes.join("\n")}\n`);
    const thresholds = BigUint64Array.from(tuning, BigInt);
    const result = native.muster_start(
      this.#handle,
      rank,
      lines,
      Int32Array.from(hosts),
      thresholds,
      liveness * 1000,
      +crowded,
    );
    checked("cannot start the world", result);
  }

  ask(route: string, key: Uint8Array, question: string, connectSeconds: number): number {
    const bytes = Buffer.from(question);
    const id = native.muster_ask(this.#handle, cString(route), key, bytes, bytes.length, connectSeconds * 1000);
    return checked("cannot dial a peer", id);
  }

  answer(id: number, answer: string): void {
    const bytes = Buffer.from(answer);
    if (this.isOpen) native.muster_answer(this.#handle, id, bytes, bytes.length);
  }

  withdraw(id: number): void {
    if (this.isOpen) native.muster_withdraw(this.#handle, id);
  }

  fail(cause: string): void {
    const bytes = Buffer.from(cause);
    if (this.isOpen) native.muster_fail(this.#handle, bytes, bytes.length);
  }

  send(rank: number, tag: number, form: number, data: Span): number {
    return checked("cannot send", native.muster_send(this.#handle, rank, tag, form, data.pointer, data.length));
  }

  cancelSend(rank: number, id: number): void {
    if (this.isOpen) native.muster_cancel_send(this.#handle, rank, id);
  }

  peek(rank: number, tag: number): { form: number; data: Span } | undefined {
    const facts = new BigUint64Array(2);
    const error = new Int32Array(1);
    const address = native.muster_peek(this.#handle, rank, tag, facts, error);
    checked(`cannot take in a message from rank ${rank}`, -(error[0] ?? 0));
    return address ? { form: Number(facts[1]), data: new Span(Number(address), Number(facts[0])) } : undefined;
  }

  consume(rank: number, tag: number): void {
    if (this.isOpen) native.muster_consume(this.#handle, rank, tag);
  }

  begin(call: EngineCall, description: string): Status {
    const { input = Span.empty, output = Span.empty, offsets = [] } = call;
    for (let index = 0; index < offsets.length; index++) this.#offsets[index] = BigInt(offsets[index] ?? 0);
    if (description !== this.#description.text) this.#description = { text: description, bytes: cString(description) };
    const status = native.muster_begin(
      this.#handle,
      COLLECTIVES.indexOf(call.collective),
      call.type ?? 0,
      call.op ?? 0,
      call.root ?? 0,
      input.pointer,
      output.pointer,
      call.bytes ?? 0,
      this.#offsets,
      this.#description.bytes,
      call.repeats ?? 0,
    );
    return STATUSES[status] ?? "system";
  }

  lastFault(): Fault {
    const fault = bytesAt(native.muster_last_fault(this.#handle) as Pointer, 12 + 2 * LABEL_BYTES);
    const label = (start: number): string => {
      const end = fault.indexOf(0, start);
      return fault.toString("utf8", start, end) + (end - start === LABEL_BYTES - 1 ? "…" : "");
    };
    const ranks: Fault["ranks"] = [fault.readInt32LE(0), fault.readInt32LE(4)];
    return { ranks, errno: fault.readInt32LE(8), labels: [label(12), label(12 + LABEL_BYTES)] };
  }

  lastSeconds(): number {
    return native.muster_last_seconds(this.#handle);
  }

  /** Delivers the events that are waiting. */
  drain(): void {
    while (this.#open !== undefined) {
      const address = native.muster_next_event(this.#open, this.#fields) as Pointer | null;
      const [kind = 0, id = 0, code = 0, length = 0] = this.#fields;
      if (kind === 0) return;
      this.#deliver(EVENTS[kind], id, code, bytesAt(address, length));
    }
  }

  /** Delivers the losses and failures that came before anyone listened for them. */
  replay(): void {
    for (const deliver of this.#early.splice(0)) deliver();
  }

  #deliver(kind: (typeof EVENTS)[number] | undefined, id: number, code: number, payload: Buffer): void {
    if ((kind === "loss" || kind === "failure") && !this.on[kind]) {
      const copy = Buffer.from(payload);
      this.#early.push(() => this.#deliver(kind, id, code, copy));
    } else if (kind === "finished") this.on.finished?.(STATUSES[code] ?? "system");
    else if (kind === "question") this.on.question?.(id, payload.toString());
    else if (kind === "answer") this.on.answer?.(id, code, payload.toString());
    else if (kind === "failure") this.on.failure?.(payload.toString());
    else if (kind === "mail") this.on.mail?.(id);
    else if (kind === "sent") this.on.sent?.(id, code);
    else if (kind === "loss") {
      const how = LOSS_KINDS[payload.readInt32LE(4)] ?? "closed";
      this.on.loss?.({ rank: id, kind: how, witness: payload.readInt32LE(8), errno: payload.readInt32LE(12) });
    }
  }

  /** Stops the library's threads, so no buffer is in use afterwards. */
  close(): void {
    const handle = this.#open;
    if (handle === undefined) return;
    this.#open = undefined;
    native.muster_close(handle);
    void this.#signals.then((socket) => socket.terminate());
  }
}
