/** The agent's own calls in a world: waiting for it to form, taking a turn, and the steps of a collective. */
import type { WaitReason } from "../membership/protocol.ts";
import * as C from "../native/bindings.ts";
import type { NativeCommunicator } from "../native/communicator.ts";
import type { Span } from "../native/memory.ts";
import { type Descriptor, isMessage } from "../native/records.ts";
import { type Arguments, NativeRequest, type Result } from "../native/request.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { CallDeadline, type Caller } from "./deadline.ts";
import { describeCall, procedure } from "./describe.ts";
import {
  explain,
  failIn,
  interruption,
  meet,
  nameWaiting,
  recvTimeoutError,
  repeated,
  waitReasonOf,
} from "./faults.ts";
import type { CollectiveTurn, World } from "./world.ts";

/** One request of a collective. What it leaves out is as in the call's descriptor. */
export interface Step extends Partial<Omit<Arguments, "ticket">> {
  /** In place of `output`: gives the room for the result, once its size is known. */
  room?(bytes: number, request: NativeRequest): Span;
  /** For a benchmark. */
  repeats?: number;
}

/** What the body of a collective works with. */
export interface Call {
  readonly world: World;
  readonly rank: number;
  readonly size: number;
  /** Counted from 1, and known once the first step has been made. */
  number(): number;
  /** All ranks must make the same steps. */
  step(step: Step): Promise<Result>;
  /** The same call, for steps that are a procedure with this title. */
  titled(title: string): Call;
  /** Waits for something of this rank's own, but not past the call's end. */
  wait<Value>(promise: Promise<Value>): Promise<Value>;
}

interface Manner {
  /** Its timeout, or its caller's going, does not fail the world. */
  harmless?: boolean;
  /** For a collective: its number, or 0 until it has begun; and the number of the call that it waits for. */
  numbers?(): [own: number, awaited: number];
}

async function giveUp(world: World, call: Descriptor, harmless: boolean, timeout?: MusterError): Promise<MusterError> {
  const error = timeout ?? interruption(world, call);
  if (harmless)
    return timeout && call.operation === C.OP_RECV && world.isFormed ? recvTimeoutError(world, call, error) : error;
  const cause = world.plane.isFormed ? error : await world.plane.failForming(error);
  return world.isFormed ? failIn(world, call, cause, timeout ? "all" : "member") : cause;
}

/** What a call ends with before it begins. Messages go on in a world whose collectives have failed. */
function refusal(world: World, call: Descriptor): MusterError | undefined {
  if (world.hasLeft) return world.failure;
  const { failure } = world.plane;
  if (failure) return world.isUsed && !world.plane.isFormed ? repeated(world, failure) : failure;
  return world.hasMetFailure && !isMessage(call) ? repeated(world, world.failure as MusterError) : undefined;
}

/** Runs a call that may wait, once the world has formed. */
export async function whenFormed<Value>(
  world: World,
  call: Descriptor,
  caller: Caller,
  { harmless = false, numbers }: Manner,
  body: (deadline: CallDeadline) => Promise<Value> | Value,
): Promise<Value> {
  const { plane } = world;
  const refused = refusal(world, call);
  if (refused) throw refused;
  const end = plane.activity.begin(world.name, call);
  const hasPeers = (): boolean => world.isFormed && (numbers !== undefined || isMessage(call));
  const deadline = new CallDeadline(caller, {
    describe: () => (hasPeers() ? nameWaiting(world, call, numbers?.()[0] ?? 0) : describeCall(call)),
    isForming: () => !plane.isFormed,
    formingSeconds: plane.formingSeconds,
    waitReason: (isUrgent) =>
      hasPeers() ? waitReasonOf(world, call, numbers?.()[1] ?? 0, isUrgent) : plane.waitReason(isUrgent),
    giveUp: (timeout) => giveUp(world, call, harmless, timeout),
  });
  try {
    world.isUsed = true;
    if (!plane.isFormed) await deadline.wait(plane.form());
    plane.requireMember(world);
    return await body(deadline);
  } finally {
    deadline.end();
    end();
  }
}

/** Waits for nothing but the forming. */
export function awaitFormed(world: World, title: string, caller: Caller, harmless = false): Promise<void> {
  return whenFormed(world, procedure(title), caller, { harmless }, () => {});
}

/** Runs a call that the agents carry out among themselves, and whose timeout or abandonment fails nothing else. */
export async function betweenAgents<Value>(
  world: World,
  title: string,
  caller: Caller,
  waitReason: (isUrgent: boolean) => Promise<WaitReason>,
  body: (deadline: CallDeadline) => Promise<Value>,
): Promise<Value> {
  const [call, { activity, formingSeconds }] = [procedure(title), world.plane];
  const end = activity.begin(world.name, call);
  const giveUp = async (timeout?: MusterError): Promise<MusterError> => timeout ?? interruption(world, call);
  const subject = { describe: () => title, isForming: () => false, formingSeconds, waitReason, giveUp };
  const deadline = new CallDeadline(caller, subject);
  world.isUsed = true;
  try {
    return await body(deadline);
  } finally {
    deadline.end();
    end();
  }
}

export function pathsOf(...spans: (Span | undefined)[]): string[] {
  return [...new Set(spans.flatMap((span) => span?.backing?.path ?? []))];
}

/** An interruption fails the world, which ends the step. Until then the C library has the buffers. */
async function runStep(world: World, given: Arguments & Step, deadline: CallDeadline): Promise<Result> {
  if (world.hasLeft) throw world.failure;
  const native = world.native as NativeCommunicator;
  const request = NativeRequest.of(given);
  let { output } = given;
  try {
    let status = native.start(request, given.repeats);
    for (;;) {
      if (typeof status !== "number") {
        void deadline.arm();
        status = await status;
      }
      if (status !== C.NEEDS_ROOM) break;
      try {
        output = given.room?.(request.result.bytes, request) as Span;
      } catch (cause) {
        const { kind, message } = toMusterError(cause);
        // A usage error would leave this rank out of step.
        throw failIn(world, given, blame(world, new MusterError(kind === "usage" ? "mismatch" : kind, message)), "all");
      }
      request.setOutput(output);
      status = native.resume(request);
    }
    if (status === C.FAULTED) throw await explain(world, request.fault, { paths: pathsOf(given.input, output) });
    return request.result;
  } finally {
    native.cancel(request);
    request.release();
  }
}

function blame(world: World, error: MusterError): MusterError {
  if (error.ranks.length > 0) return error;
  return new MusterError(error.kind, `${world.nameOf(world.rank)}: ${error.message}`, [world.rank]);
}

/**
 * Runs a collective in its turn. An error of the body fails the world if anything has been sent, except a usage error,
 * which the body must then raise on every rank alike.
 */
export function collective<Value>(
  world: World,
  turn: CollectiveTurn,
  descriptor: Descriptor,
  caller: Caller,
  body: (call: Call) => Promise<Value>,
): Promise<Value> {
  let [number, hasTurn, hasBegun] = [0, false, false];
  const numbers = (): [number, number] => {
    const calls = world.native?.calls ?? 0;
    // A first step that waits has been counted, unless it waits behind another process's call.
    const own = number || (hasBegun ? calls : 0);
    return [own, own || calls + Number(hasTurn)];
  };
  return whenFormed(world, descriptor, caller, { numbers }, async (deadline) => {
    if (turn.ready) await deadline.wait(turn.ready);
    hasTurn = true;
    if (world.hasMetFailure || world.hasLeft) throw world.failure;
    // A caller that gave up on a frozen agent may have made other calls since, so this one could meet the wrong peers'.
    if (caller.hasGone?.()) throw failIn(world, descriptor, interruption(world, descriptor), "member");
    const callAs = (base: Descriptor): Call => ({
      world,
      rank: world.rank,
      size: world.size,
      number: () => number,
      titled: (title) => callAs(procedure(title, descriptor.name)),
      wait: (promise) => deadline.wait(promise),
      async step(step) {
        const flags = (step.flags ?? 0) | C.FLAG_HAS_TICKET | C.FLAG_KEEPS_TICKET | (step.room ? C.FLAG_ASKS_ROOM : 0);
        const traits = (base.traits ?? 0) | (step.traits ?? 0);
        const moves = (step.operation ?? base.operation) !== C.OP_TURN;
        hasBegun ||= moves;
        const result = await runStep(world, { ...base, ...step, traits, flags, ticket: turn.ticket }, deadline);
        if (moves) number = result.number;
        return result;
      },
    });
    try {
      const value = await body(callAs(descriptor));
      // One that gave up meanwhile takes this call for failed, and would be one call behind if it tried again.
      if (caller.hasGone?.()) failIn(world, descriptor, interruption(world, descriptor), "member");
      return value;
    } catch (cause) {
      const error = toMusterError(cause);
      if (!hasBegun || (error.kind === "usage" && !world.failure) || world.hasMetFailure) throw error;
      throw meet(world, descriptor, world.fail(blame(world, error), "all"));
    }
  });
}

/** For a caller that has nothing to prepare between taking its turn and making the call. */
export function nextCollective<Value>(
  world: World,
  descriptor: Descriptor,
  caller: Caller,
  body: (call: Call) => Promise<Value>,
): Promise<Value> {
  const turn = world.takeTurn();
  return collective(world, turn, descriptor, caller, body).finally(turn.release);
}
