/** The C library's control plane: its handle, its calls and its events. */
import { type Pointer, toArrayBuffer } from "bun:ffi";
import type { Socket } from "bun";
import * as C from "./bindings.ts";
import { checked, startError } from "./errno.ts";
import { bind, cString } from "./load.ts";
import { listenForSignals } from "./signal-socket.ts";

const native = bind(
  "muster_control_open",
  "muster_control_listen",
  "muster_control_listen_locally",
  "muster_control_set_key",
  "muster_control_start",
  "muster_control_close",
  "muster_control_event_socket",
  "muster_control_next_event",
  "muster_control_ask",
  "muster_control_answer",
  "muster_control_withdraw",
  "muster_control_fail",
);

function bindMembership(): ReturnType<
  typeof bind<"muster_control_mail" | "muster_control_watch" | "muster_control_exclude" | "muster_control_note_end">
> {
  return bind("muster_control_mail", "muster_control_watch", "muster_control_exclude", "muster_control_note_end");
}

let membershipCalls: ReturnType<typeof bindMembership> | undefined;
let clientCalls: ReturnType<typeof bind<"muster_control_answer_client">> | undefined;

export type ControlEvent =
  | { type: "ready"; hasSegment: boolean }
  | { type: "settled"; id: number }
  | { type: "question"; id: number; text: string }
  | { type: "answer"; id: number; errno: number; text: string }
  | { type: "loss"; comm: number; member: number; kind: number; witness: number; errno: number; hasEnded: boolean }
  | { type: "mail"; comm: number; member: number; text: string }
  | { type: "failure"; comm: number; scope: number; member: number; cause: string }
  | { type: "client-question"; client: number; id: number; payload: Buffer }
  | { type: "client-gone"; client: number; payload: Buffer }
  | { type: "overflow" };

export function bytesAt(address: Pointer | number | null, length: number): Buffer {
  return address && length > 0 ? Buffer.from(toArrayBuffer(address as Pointer, 0, length)) : Buffer.alloc(0);
}

function decode(kind: number, id: number, code: number, payload: Buffer): ControlEvent {
  const number = (offset: number): number => payload.readInt32LE(offset);
  const comm = (offset: number): number => payload.readUIntLE(offset, 6);
  switch (kind) {
    case C.EVENT_READY:
      return { type: "ready", hasSegment: code === 0 };
    case C.EVENT_SETTLED:
      return { type: "settled", id };
    case C.EVENT_QUESTION:
      return { type: "question", id, text: payload.toString() };
    case C.EVENT_ANSWER:
      return { type: "answer", id, errno: code, text: payload.toString() };
    case C.EVENT_LOSS: {
      const at = C.muster_loss;
      const who = { member: number(at.member), witness: number(at.witness), hasEnded: number(at.is_end) !== 0 };
      return { type: "loss", comm: comm(at.comm), kind: number(at.kind), errno: number(at.error), ...who };
    }
    case C.EVENT_MAIL:
      return { type: "mail", comm: comm(0), member: id, text: payload.toString("utf8", 8) };
    case C.EVENT_FAILURE: {
      const at = C.muster_notice;
      const cause = payload.toString("utf8", at.sizeof);
      return { type: "failure", comm: comm(at.comm), scope: number(at.scope), member: number(at.member), cause };
    }
    case C.EVENT_CLIENT_QUESTION:
      return { type: "client-question", client: id, id: code, payload };
    case C.EVENT_CLIENT_GONE:
      return { type: "client-gone", client: id, payload };
    default:
      return { type: "overflow" };
  }
}

export class NativeControl {
  #open: Pointer | undefined;
  readonly #signals: Promise<Socket>;
  readonly #fields = new Int32Array(4);

  constructor(
    size: number,
    instance: string,
    livenessSeconds: number,
    mailboxBytes: number,
    readonly listener: (event: ControlEvent) => void,
  ) {
    const error = new Int32Array(1);
    const name = Buffer.from(instance, "hex");
    const handle = native.muster_control_open(size, name, livenessSeconds * 1000, mailboxBytes, error);
    if (!handle) throw startError("cannot set up this rank's links", error[0] ?? 0);
    this.#open = handle as Pointer;
    this.#signals = listenForSignals(native.muster_control_event_socket(handle), () => this.drain());
  }

  get handle(): Pointer {
    if (this.#open === undefined) throw new Error("this rank has left the world");
    return this.#open;
  }

  /** Returns the port, or a negative errno. */
  listen(addresses: readonly string[], firstPort: number, lastPort: number): number {
    return native.muster_control_listen(this.handle, cString(addresses.join(" ")), firstPort, lastPort);
  }

  /** Returns whether this rank can share memory. */
  listenLocally(): boolean {
    return native.muster_control_listen_locally(this.handle) === 0;
  }

  reachedAt(): string {
    const text = Buffer.alloc(64);
    const length = bind("muster_control_reached_at").muster_control_reached_at(this.handle, text, text.length);
    return text.toString("latin1", 0, length);
  }

  setKey(key: Uint8Array): void {
    native.muster_control_set_key(this.handle, key);
  }

  start(member: number, routes: string[], sharesStack: boolean[], segmentOwner: number, livenessSeconds: number): void {
    const lines = cString(`${routes.join("\n")}\n`);
    checked(
      "cannot start the world",
      native.muster_control_start(
        this.handle,
        member,
        lines,
        Uint8Array.from(sharesStack, Number),
        segmentOwner,
        livenessSeconds * 1000,
      ),
    );
  }

  ask(route: string, key: Uint8Array, question: string, connectSeconds: number): number {
    const bytes = Buffer.from(question);
    const id = native.muster_control_ask(this.handle, cString(route), key, bytes, bytes.length, connectSeconds * 1000);
    return checked("cannot dial a peer", id);
  }

  answer(id: number, answer: string): void {
    const bytes = Buffer.from(answer);
    if (this.#open) native.muster_control_answer(this.#open, id, bytes, bytes.length);
  }

  withdraw(id: number): void {
    if (this.#open) native.muster_control_withdraw(this.#open, id);
  }

  fail(comm: number, scope: number, cause: string): void {
    const bytes = Buffer.from(cause);
    if (this.#open) native.muster_control_fail(this.#open, comm, scope, bytes, bytes.length);
  }

  get #membership(): ReturnType<typeof bindMembership> {
    membershipCalls ??= bindMembership();
    return membershipCalls;
  }

  mail(member: number, comm: number, text: string): void {
    const bytes = Buffer.from(text);
    if (this.#open) this.#membership.muster_control_mail(this.#open, member, comm, bytes, bytes.length);
  }

  watch(member: number): void {
    if (this.#open) this.#membership.muster_control_watch(this.#open, member);
  }

  exclude(member: number): void {
    if (this.#open) this.#membership.muster_control_exclude(this.#open, member);
  }

  noteEnd(member: number): void {
    if (this.#open) this.#membership.muster_control_note_end(this.#open, member);
  }

  answerClient(client: number, id: number, status: number, ranks: readonly number[], text: string): void {
    if (!this.#open) return;
    const [bytes, blamed] = [cString(text), Int32Array.from([...ranks, 0])];
    clientCalls ??= bind("muster_control_answer_client");
    clientCalls.muster_control_answer_client(
      this.#open,
      client,
      id,
      status,
      blamed,
      ranks.length,
      bytes,
      bytes.length - 1,
    );
  }

  /** Delivers the events that are waiting. */
  drain(): void {
    while (this.#open !== undefined) {
      const address = native.muster_control_next_event(this.#open, this.#fields) as Pointer | null;
      const [kind = C.EVENT_NONE, id = 0, code = 0, length = 0] = this.#fields;
      if (kind === C.EVENT_NONE) return;
      this.listener(decode(kind, id, code, Buffer.from(bytesAt(address, length))));
    }
  }

  close(): void {
    const handle = this.#open;
    if (handle === undefined) return;
    this.#open = undefined;
    native.muster_control_close(handle);
    void this.#signals.then((socket) => socket.terminate());
  }
}
