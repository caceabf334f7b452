/** set, get, add and delete. */
import { awaitFormed, betweenAgents } from "../../comm/calls.ts";
import { lossError } from "../../comm/faults.ts";
import { type Replica, sharedStateOf } from "../../comm/shared-state.ts";
import { FORMS, type Value } from "../../comm/values.ts";
import type { Effect, Operation, Result } from "../../coordination/state.ts";
import type { WaitReason } from "../../membership/protocol.ts";
import { Span } from "../../native/memory.ts";
import { badValue, MusterError, quote, usageError } from "../../util/errors.ts";
import { LIMITS } from "../../util/limits.ts";
import { valueFromJson } from "../json-values.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

/** A key, or a lock's name. */
export function checkName(what: string, given: string | number | undefined): string {
  const name = String(given ?? "");
  if (name === "") throw badValue(what, name, "some text; is a variable unset?");
  if (Buffer.byteLength(name) > LIMITS.sharedKeyBytes)
    throw badValue(what, name, `at most ${LIMITS.sharedKeyBytes} bytes`);
  return name;
}

function encode({ form, data }: Value): string {
  if (data.length <= LIMITS.sharedValueBytes) return form[0] + data.bytes().toBase64();
  throw usageError(`a shared value may have ${LIMITS.sharedValueBytes} bytes; pass data with broadcast or send`);
}

function decode(text: string): Value {
  const form = (Object.keys(FORMS) as Value["form"][]).find((name) => name[0] === text[0]) ?? "binary";
  return { form, data: Span.of(Uint8Array.fromBase64(text.slice(1))) };
}

/** It does not wait if the world has formed, so that a connection's calls reach the log in their order. */
export function withSharedState<Outcome>(
  request: Request,
  body: (replica: Replica) => Promise<Outcome>,
): Promise<Outcome> {
  const { world, method, caller } = request;
  if (world.isFormed) return body(sharedStateOf(world));
  return awaitFormed(world, method, caller, true).then(() => body(sharedStateOf(world)));
}

function perform(request: Request, operation: Operation & { key: string }): Promise<Result> {
  const title = `${operation.type} ${quote(operation.key)}`;
  return withSharedState(request, (replica) =>
    betweenAgents(
      request.world,
      title,
      request.caller,
      (isUrgent) => replica.waitReason(isUrgent),
      (deadline) => deadline.wait(replica.submit(operation)),
    ),
  );
}

export async function set(request: Request): Promise<Outcome> {
  const { params, inputs, dialect } = request;
  const key = checkName("the key", params.key);
  const [ifAbsent, hasExpect] = [params.if_absent, "expect" in params];
  if (!inputs.given) throw usageError(`set needs ${dialect.value.wanted}`);
  if (ifAbsent && hasExpect)
    throw usageError(`set takes ${request.spell("if_absent")} or ${request.spell("expect")}, but not both`);
  const expect = hasExpect ? encode(valueFromJson(params.expect)) : undefined;
  const given = inputs.one(LIMITS.sharedValueBytes);
  const value = encode(given instanceof Promise ? await given : given);
  const { isDone } = await perform(request, {
    type: "set",
    key,
    value,
    ifAbsent,
    expect,
    expectsText: !dialect.marksFloats,
  });
  return ifAbsent || hasExpect ? jsonOutcome(isDone, `${isDone}\n`) : undefined;
}

export async function add(request: Request): Promise<Outcome> {
  const { params, inputs } = request;
  const key = checkName("the key", params.key);
  const given = inputs.given ? inputs.one(LIMITS.sharedValueBytes) : undefined;
  const text = (given instanceof Promise ? await given : given)?.data.bytes().toString() ?? "1";
  const amount = /^\s*([-+]?\d{1,19})(\.0*)?\s*$/.exec(text)?.[1];
  if (amount === undefined) throw badValue("the amount to add", text, "an integer of 64 bits");
  return { value: decode((await perform(request, { type: "add", key, amount })).value as string) };
}

export async function remove(request: Request): Promise<Outcome> {
  await perform(request, { type: "delete", key: checkName("the key", request.params.key) });
  return undefined;
}

/** Resolves to the value at the read, or else to the first that is set after it. */
function awaitValue(replica: Replica, key: string, from: number | undefined, signal: AbortSignal): Promise<string> {
  const { promise, resolve, reject } = Promise.withResolvers<string>();
  const fail = (): void => {
    const { message, ranks } = lossError(replica.world, from as number);
    reject(new MusterError("peer_lost", `${message}, and the key ${quote(key)} is not set`, ranks));
  };
  const stop = (): void => void (replica.listeners.delete(listen) && replica.onFailure.delete(reject));
  const serial = replica.nextSerial;
  let hasRead = false;
  const listen = (effect: Effect): void => {
    if (effect.type === "result" && effect.serial === serial) {
      hasRead = true;
      if (effect.result.value !== undefined) resolve(effect.result.value);
      else if (effect.result.isLost) fail();
    } else if (hasRead && effect.type === "set" && effect.key === key) {
      resolve(effect.value);
    } else if (hasRead && effect.type === "lost" && effect.rank === from) {
      fail();
    }
  };
  replica.listeners.add(listen);
  replica.onFailure.add(reject);
  signal.addEventListener("abort", stop);
  replica.submit({ type: "get", key, from }).catch(reject);
  return promise;
}

export async function get(request: Request): Promise<Outcome> {
  const { params, world, caller } = request;
  const key = checkName("the key", params.key);
  if ("default" in params) {
    const { value } = await perform(request, { type: "get", key });
    return { value: value === undefined ? valueFromJson(params.default) : decode(value) };
  }
  return withSharedState(request, async (replica) => {
    const from = params.from === undefined ? undefined : request.rankIn(world, "from");
    const waitReason = async (isUrgent: boolean): Promise<WaitReason> => {
      const [unconfirmed, setter] = await Promise.all([
        replica.waitReason(isUrgent),
        from === undefined ? undefined : world.plane.survey.describeRanks(world, [from], isUrgent),
      ]);
      if (unconfirmed.ranks.length > 0) return unconfirmed;
      return { ranks: setter?.ranks ?? [], text: `${setter?.text ?? "some rank"} to set it` };
    };
    const ended = new AbortController();
    const value = await betweenAgents(world, `get ${quote(key)}`, caller, waitReason, (deadline) =>
      deadline.wait(awaitValue(replica, key, from, ended.signal)),
    ).finally(() => ended.abort());
    return { value: decode(value) };
  });
}
