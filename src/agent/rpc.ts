/** JSON-RPC 2.0: from the text of a message to the text of its reply. */
import { isUtf8 } from "node:buffer";
import { openRpcDocument, rpcMethodNames } from "../methods/openrpc.ts";
import type { Params } from "../methods/parameters.ts";
import { METHODS, type Method, type MethodName, parametersOf } from "../methods/table.ts";
import { validate } from "../methods/validate.ts";
import type { Arena } from "../native/memory.ts";
import { ERROR_KINDS, type MusterError, quote, toMusterError, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { didYouMean } from "../util/suggest.ts";
import { isObject, isRawNumber, parseJson } from "../values/json.ts";
import { keyedFromJson } from "../values/keyed.ts";
import { fromJson } from "../values/operands.ts";
import type { Agent } from "./agent.ts";
import { outcomeToJson, valueFromJson } from "./json-values.ts";
import { checkCount, type Dialect, type Inputs } from "./request.ts";
import type { RpcCalls } from "./rpc-calls.ts";

const PARSE_ERROR = -32700;
const INVALID_REQUEST = -32600;
const METHOD_NOT_FOUND = -32601;

const RPC_METHODS = rpcMethodNames();

const DIALECT: Dialect = {
  spell: (name) => name,
  value: { wanted: "a value", given: "value" },
  isOrdered: true,
  mapsFiles: true,
  marksFloats: true,
};

function errorReply(id: unknown, { kind, message, ranks }: MusterError, code: number = ERROR_KINDS[kind].code): string {
  return JSON.stringify({ jsonrpc: "2.0", id, error: { code, message, data: { kind, ranks } } });
}

function resultReply(id: string, result: string): string {
  return `{"jsonrpc":"2.0","id":${id},"result":${result}}`;
}

export function tooLongReply(): string {
  const advice = "pass large data in a file";
  return errorReply(null, usageError(`a message may have ${LIMITS.rpcLineBytes} bytes; ${advice}`), INVALID_REQUEST);
}

function inputs(params: Params, method: MethodName): Inputs {
  return {
    given: "value" in params || params.items !== undefined,
    one: () => valueFromJson(params.value),
    numbers: () => fromJson(params.value, "value"),
    keyed: () => keyedFromJson(params.value, "value"),
    many(count) {
      if (params.items && "value" in params) throw usageError(`${method} takes value or items, but not both`);
      const list = params.items ?? params.value;
      if (!Array.isArray(list)) throw usageError(`value is no array; ${method} expects one with an item for each rank`);
      checkCount(method, list.length, count);
      return list.map(valueFromJson);
    },
  };
}

function isId(id: unknown): boolean {
  return id === null || typeof id === "string" || typeof id === "number" || isRawNumber(id);
}

function whatIsWrong(message: Record<string, unknown>): string | undefined {
  if (message.jsonrpc !== "2.0") return 'a request needs "jsonrpc": "2.0"';
  if (typeof message.method !== "string") return "a request needs a method, as a string";
  return "id" in message && !isId(message.id) ? "a request's id is a string, a number or null" : undefined;
}

async function answerOne(agent: Agent, message: unknown, calls: RpcCalls, arena: Arena): Promise<string | undefined> {
  if (!isObject(message)) return errorReply(null, usageError("a request is a JSON object"), INVALID_REQUEST);
  const id = isId(message.id) ? message.id : null;
  const problem = whatIsWrong(message);
  if (problem) return errorReply(id, usageError(problem), INVALID_REQUEST);
  const name = message.method as MethodName | "rpc.discover";
  const wantsReply = "id" in message;
  const reply = (result: string): string | undefined =>
    wantsReply ? resultReply(JSON.stringify(id), result) : undefined;
  if (name !== "rpc.discover" && !RPC_METHODS.includes(name)) {
    const error = usageError(
      `unknown method ${quote(name)}${didYouMean(name, RPC_METHODS) || "; rpc.discover lists them"}`,
    );
    return wantsReply ? errorReply(id, error, METHOD_NOT_FOUND) : undefined;
  }
  // Nobody could be told that such a call had failed, or be given what it received.
  if (!wantsReply && (name === "rpc.discover" || (METHODS[name] as Method).order) && name !== "send") return undefined;
  try {
    const given = message.params ?? [];
    const params = Array.isArray(given) && given.length === 0 ? {} : given;
    if (!isObject(params))
      throw usageError(`params is ${JSON.stringify(given).slice(0, 200)}; expected an object of named parameters`);
    if (name === "cancel") return reply(String(calls.cancel(validate(name, parametersOf(name), params).id)));
    if (name === "rpc.discover") {
      validate(name, [], params);
      return reply(JSON.stringify(openRpcDocument()));
    }
    const timeout = agent.defaultTimeout();
    return await calls.run(wantsReply ? id : undefined, (signal) =>
      agent.call(
        name,
        params,
        {
          dialect: DIALECT,
          takesJson: true,
          timeout,
          signal,
          connection: calls.gone,
          hasGone: calls.hasGone,
          arena,
          inputs,
        },
        (outcome) => reply(outcomeToJson(outcome)),
      ),
    );
  } catch (cause) {
    return wantsReply ? errorReply(id, toMusterError(cause)) : undefined;
  }
}

/** Calls take their turns before this first waits. Release the arena once the reply, if any, is on its way. */
export async function answer(agent: Agent, bytes: Buffer, calls: RpcCalls, arena: Arena): Promise<string | undefined> {
  const text = bytes.toString();
  if (text.includes("\uFFFD") && !isUtf8(bytes)) {
    return errorReply(null, usageError('the message is not UTF-8; send bytes as {"base64": …}'), PARSE_ERROR);
  }
  let message: unknown;
  try {
    message = parseJson(text.charCodeAt(0) === 0xfeff ? text.slice(1) : text);
  } catch (cause) {
    const error = usageError(`the message is not JSON that muster can read: ${(cause as Error).message}`);
    return errorReply(null, error, cause instanceof RangeError ? INVALID_REQUEST : PARSE_ERROR);
  }
  if (!Array.isArray(message)) return answerOne(agent, message, calls, arena);
  if (message.length === 0 || message.length > LIMITS.rpcCallsInFlight) {
    return errorReply(null, usageError(`a batch holds 1 to ${LIMITS.rpcCallsInFlight} requests`), INVALID_REQUEST);
  }
  const replies = await Promise.all(message.map((each) => answerOne(agent, each, calls, arena)));
  const given = replies.filter((reply) => reply !== undefined);
  return given.length > 0 ? `[${given.join(",")}]` : undefined;
}
