/** Makes a command of a method of the agent. */

import type { ShellRequest } from "../agent/shell-protocol.ts";
import { readWorld } from "../identity/world-names.ts";
import { PARAMETERS, type Parameter, type ParameterName } from "../methods/parameters.ts";
import { flagOf, METHODS, type Method, type MethodName, ownParameters } from "../methods/table.ts";
import { errorCode, quote, systemError, usageError } from "../util/errors.ts";
import { fs } from "../util/lazy-fs.ts";
import { readSetting } from "../util/parse.ts";
import { STARTING_LIMITS, STARTING_UMASK } from "../util/starting-context.ts";
import type { Conversation } from "./agent-link.ts";
import { operandBytes } from "./arguments.ts";
import type { Command, Invocation } from "./command.ts";
import type { Intent } from "./find-agent.ts";
import { ResultPrinter } from "./output.ts";
import { pathForAgent } from "./paths.ts";
import { callerKeyOf, openShortcut } from "./shortcut.ts";

const INPUT_BYTES = 2 ** 17;
const RAW_FLAG = { name: "raw", help: "print the values end to end, and add no newline" };

async function* standardInput(): AsyncGenerator<Uint8Array> {
  const buffer = Buffer.allocUnsafe(INPUT_BYTES);
  for (;;) {
    const [error, length] = await new Promise<[Error | null, number]>((resolve) =>
      fs().read(0, buffer, 0, buffer.length, null, (error, length) => resolve([error, length])),
    );
    if (errorCode(error) === "EAGAIN") await Bun.sleep(1);
    else if (error) throw systemError("cannot read standard input", error);
    else if (length === 0) return;
    else yield buffer.subarray(0, length);
  }
}

function flagNames(method: MethodName): ParameterName[] {
  const { subject }: Method = METHODS[method];
  return ownParameters(method).filter((name) => PARAMETERS[name].placeholder !== "" && name !== subject);
}

/** Two texts that differ only in bytes that are not UTF-8 would be taken for one. */
function textOperand(what: string, operand: string): string {
  if (!operand.includes("\uFFFD")) return operand;
  throw usageError(`the ${what} is ${quote(operand)}; expected UTF-8 text`);
}

export function shellRequest(name: MethodName, { env, flags, operands }: Invocation): Omit<ShellRequest, "version"> {
  const method: Method = METHODS[name];
  const params: Record<string, unknown> = {};
  for (const parameter of [...flagNames(name), "timeout"] as const) {
    const setting = readSetting(flags, flagOf(parameter), env, ...(parameter === "timeout" ? ["MUSTER_TIMEOUT"] : []));
    if (!setting) continue;
    const value = PARAMETERS[parameter].fromFlag(setting);
    params[parameter] = ["file", "out", "into", "log"].includes(parameter) ? pathForAgent(value as string) : value;
  }
  // A script that leaves means its agent, whatever world it has been working in.
  params.world = readWorld(flags, name === "leave" ? {} : env);
  const values = [...operands];
  const { leading, subject } = method;
  if (subject && values.length === 0)
    throw usageError(`${name} needs a ${subject.toUpperCase()}: ${method.example.split("\n")[0]}`);
  if (subject) params[subject] = textOperand(subject, values.shift() as string);
  if (leading && params[leading] === undefined && values.length > 0) {
    const text = leading === "message" ? values.splice(0).join(" ") : (values.shift() as string);
    params[leading] = PARAMETERS[leading].fromFlag({ name: PARAMETERS[leading].placeholder ?? "", text });
  }
  const lacking = method.required?.find((parameter) => params[parameter] === undefined);
  if (lacking) throw usageError(`${name} needs ${lacking === leading ? "a RANK" : `--${lacking}`}: ${method.example}`);
  if (name === "split" && params.color === undefined) throw usageError("split needs a COLOR: muster split even");
  if (values[0] !== undefined && !method.operands?.includes("VALUE")) {
    throw usageError(`${name} has no use for ${quote(values[0])}; it takes ${method.operands}`);
  }
  const streams = values.includes("-");
  if (streams && values.length > 1) throw usageError(`${name} takes values or -, for standard input, but not both`);
  const namesFile = (params.file ?? params.out ?? params.log) !== undefined;
  const files = namesFile ? { umask: STARTING_UMASK, largestBytes: STARTING_LIMITS.fileBytes } : undefined;
  const [json, raw] = [flags.json === "true", flags.raw === "true"];
  return { method: name, params, operands: streams ? [] : operandBytes(values), streams, json, raw, files };
}

export async function callAgent(
  { env, flags }: Invocation,
  request: Omit<ShellRequest, "version">,
  conversation: Conversation,
  intent: Intent = "use",
): Promise<void> {
  const callerKey = intent === "use" ? callerKeyOf(env, flags) : undefined;
  const shortcut = callerKey && (await openShortcut(env, callerKey));
  const find = async (why: Intent) => (await import("./find-agent.ts")).findAgent(env, flags, why);
  try {
    if (await shortcut?.call({ ...request, callerKey, isGuess: true }, conversation)) return;
  } catch (cause) {
    // An agent cannot vouch for a guess whose caller has gone, but must learn that its rank has skipped a collective.
    if (shortcut?.hasGivenUp && (METHODS[request.method] as Method).order === "collectives") {
      const own = await find("look");
      own?.call(request, conversation).catch(() => {});
      own?.close();
    }
    throw cause;
  }
  const link = await find(intent);
  await link?.call({ ...request, callerKey }, conversation);
}

/** The help and the flags of a method, around a way to run it. */
export function describeMethod(name: MethodName, run: Command["run"]): Command {
  const method: Method = METHODS[name];
  const flags = flagNames(name).map((parameter) => {
    const { placeholder, help, repeats }: Parameter<unknown> = PARAMETERS[parameter];
    return { name: flagOf(parameter), value: placeholder, help: method.flagHelp?.[parameter] ?? help, repeats };
  });
  return {
    summary: method.summary,
    details: method.details,
    example: method.example,
    operands: method.operands,
    flags: name === "gather" || name === "allgather" ? [...flags, RAW_FLAG] : flags,
    run,
  };
}

export function methodCommand(name: MethodName): Command {
  return describeMethod(name, async (invocation) => {
    const intent = name === "join" || name === "leave" ? name : "use";
    const printer = new ResultPrinter();
    await callAgent(invocation, shellRequest(name, invocation), { output: printer.add, input: standardInput }, intent);
    await printer.finish();
    return 0;
  });
}
