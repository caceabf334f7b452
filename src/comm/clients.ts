/** The rank's other processes that drive its communicators: what they ask of the agent, and what their end means. */
import * as C from "../native/bindings.ts";
import type { NativeCommunicator } from "../native/communicator.ts";
import type { ControlEvent } from "../native/control.ts";
import { isMessage, readDescriptor, readFault, readNumber } from "../native/records.ts";
import { ERROR_KINDS, toMusterError } from "../util/errors.ts";
import { abortWorld } from "./abort.ts";
import { noteOfWait, reasonInTime } from "./deadline.ts";
import { explain, interruption, nameWaiting, waitReasonOf } from "./faults.ts";
import { regroup } from "./regroup.ts";
import { nextSplit } from "./split.ts";
import type { Plane, World } from "./world.ts";

type ClientEvent = Extract<ControlEvent, { type: "client-question" | "client-gone" }>;

interface Client {
  world: World;
  gone: AbortController;
}

/** Resolves to a result, and rejects with the error that the client is to report. */
async function answer({ world, gone }: Client, payload: Buffer): Promise<string | [text: string, ranks: number[]]> {
  const at = C.muster_question;
  const text = payload.length > at.sizeof ? payload.toString("utf8", at.sizeof) : undefined;
  const nanoseconds = readNumber(payload, at.timeout);
  const caller = { timeout: nanoseconds < 0 ? undefined : nanoseconds / 1e9, signal: gone.signal };
  switch (payload.readInt32LE(at.topic)) {
    case C.ASK_SPLIT: {
      const { name } = readFault(payload, at.fault).call;
      return (await nextSplit(world, text ?? null, payload.readInt32LE(at.key), caller, name))?.name ?? "";
    }
    case C.ASK_REGROUP:
      return (await regroup(world, { minSize: payload.readInt32LE(at.key) }, caller)).name;
    case C.ASK_LOST: {
      const { lost = [], isReplacement = false } = (!world.isSplit && world.plane.admission) || {};
      return [`${lost.length} ${Number(isReplacement)}`, lost.slice(payload.readInt32LE(at.key))];
    }
    case C.ASK_FREE:
      if (world.isMade) await world.leave();
      return "";
    case C.ASK_ABORT:
      await abortWorld(world, text, caller);
      return "";
    default: {
      const fault = readFault(payload, at.fault);
      if (fault.kind !== C.FAULT_WAITING) throw await explain(world, fault, { wasMet: world.hasMetFailure });
      const reason = await reasonInTime(
        waitReasonOf(world, fault.call, fault.number || (world.native?.calls ?? 0), true),
      );
      return noteOfWait(nameWaiting(world, fault.call, fault.number), fault.given / 1e9, reason);
    }
  }
}

export class Clients {
  readonly #clients = new Map<number, Client>();

  constructor(readonly plane: Plane) {}

  /** Returns the channel for a new client of a world that has formed. The caller must close it. */
  add(world: World): number {
    if (world.hasLeft) throw world.failure;
    const { id, channel } = (world.native as NativeCommunicator).addClient();
    this.#clients.set(id, { world, gone: new AbortController() });
    this.plane.activity.driven.add(world);
    world.isUsed = true;
    return channel;
  }

  onEvent(event: ClientEvent): void {
    const client = this.#clients.get(event.client);
    if (!client) return;
    if (event.type === "client-gone") {
      this.#clients.delete(event.client);
      void this.#clearUp(client, event.payload);
      return;
    }
    const { native } = this.plane.endpoint;
    answer(client, event.payload).then(
      (result) => {
        const [text, ranks] = typeof result === "string" ? [result, []] : result;
        native.answerClient(event.client, event.id, 0, ranks, text);
      },
      (cause) => {
        const { kind, ranks, message } = toMusterError(cause);
        native.answerClient(event.client, event.id, ERROR_KINDS[kind].status, ranks, message);
      },
    );
  }

  async #clearUp({ world, gone }: Client, unfinished: Buffer): Promise<void> {
    gone.abort();
    if (world.hasLeft) return;
    // It may have failed the world here, and ended before it could have the other ranks told.
    const fault = world.native?.fault;
    if (fault && !world.explaining) await explain(world, fault);
    if (unfinished.length === 0) return;
    const call = readDescriptor(unfinished, 0);
    if (isMessage(call)) world.failAll(interruption(world, call), "member");
    else world.fail(interruption(world, call), "member");
  }
}
