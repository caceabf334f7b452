/** Every parameter that a method can take: its schema, and how it is written as a flag. */
import type { GenericSchema, InferOutput } from "valibot";
import { type SplitName, WORLD_NAMES, type WorldName } from "../identity/types.ts";
import { isSplitName, parseWorld, SPLIT_NAME } from "../identity/world-names.ts";
import { badValue } from "../util/errors.ts";
import { parseChoice, parseDuration, parseInteger, type Setting } from "../util/parse.ts";
import { DTYPES, OPERATORS } from "../values/dtypes.ts";
import type { Valibot } from "./valibot.ts";

export interface Parameter<Output> {
  /** Only the agent builds it, so a command does not pay for loading valibot. */
  schema(v: Valibot): GenericSchema<unknown, Output>;
  /** What `rpc.discover` says of it. */
  jsonSchema: object;
  expected: string;
  /** Empty for one that is no flag, and undefined for a flag without a value. */
  placeholder: string | undefined;
  help: string;
  /** The flag may be given several times. */
  repeats?: boolean;
  fromFlag(setting: Setting): unknown;
}

function integer(placeholder: string, help: string, maximum = Number.MAX_SAFE_INTEGER, minimum = 0): Parameter<number> {
  return {
    schema: (v) => v.pipe(v.number(), v.integer(), v.minValue(minimum), v.maxValue(maximum)),
    jsonSchema: { type: "integer", minimum, maximum },
    expected:
      maximum === Number.MAX_SAFE_INTEGER
        ? `an integer of at least ${minimum}`
        : `an integer from ${minimum} to ${maximum}`,
    placeholder,
    help,
    fromFlag: (setting) => parseInteger(setting, minimum, maximum),
  };
}

function toggle(help: string): Parameter<boolean> {
  return {
    schema: (v) => v.boolean(),
    jsonSchema: { type: "boolean" },
    expected: "true or false",
    placeholder: undefined,
    help,
    fromFlag: ({ text }) => text === "true",
  };
}

function choice<const Word extends string>(
  placeholder: string,
  help: string,
  words: readonly Word[],
  aliases: Record<string, Word> = {},
): Parameter<Word> {
  const known = new Map(Object.entries(aliases));
  const spell = (text: string): string => known.get(text.trim().toLowerCase()) ?? text.trim().toLowerCase();
  return {
    schema: (v) => v.pipe(v.string(), v.transform(spell), v.picklist(words)),
    jsonSchema: { type: "string", enum: words },
    expected: `one of ${words.join(", ")}`,
    placeholder,
    help,
    fromFlag: ({ name, text }) => known.get(text.trim().toLowerCase()) ?? parseChoice({ name, text }, words),
  };
}

function text(placeholder: string, help: string, pattern = /^/, expected = "a string"): Parameter<string> {
  const fromFlag = (setting: Setting): string => {
    if (!pattern.test(setting.text)) throw badValue(setting.name, setting.text, expected);
    return setting.text;
  };
  return {
    schema: (v) => v.pipe(v.string(), v.regex(pattern)),
    jsonSchema: { type: "string" },
    expected,
    placeholder,
    help,
    fromFlag,
  };
}

function path(help: string): Parameter<string> {
  return {
    // A result would overwrite the log that standard output often is.
    ...text("PATH", help, /^(?!\/dev\/std(out|err)$)[^\0]+$/, "a path to a regular file"),
    // The agent opens it, to which these would mean its own descriptors. A command rewrites them.
    schema: (v) => v.pipe(v.string(), v.regex(/^(?!\/(proc\/(thread-)?self\/|dev\/(fd\/|std(in|out|err)$)))[^\0]+$/)),
    expected: "a path; for one of your descriptors, /proc/PID/fd/N with your process id",
  };
}

function json<Output>(
  help: string,
  schema: Parameter<Output>["schema"],
  jsonSchema: object,
  expected: string,
): Parameter<Output> {
  return { schema, jsonSchema, expected, placeholder: "", help, fromFlag: ({ text }) => text };
}

const SIZE_UNITS = "KMG";

/** `0,8,1K,1M`, in units of 1024. */
function parseSizes({ name, text }: Setting): number[] {
  return text.split(",").map((item) => {
    const [, digits, unit = ""] = /^\s*(\d+)\s*(?:([KMG])i?)?B?\s*$/i.exec(item) ?? [];
    const bytes = Number(digits) * 1024 ** (unit ? SIZE_UNITS.indexOf(unit.toUpperCase()) + 1 : 0);
    if (!Number.isSafeInteger(bytes) || bytes % 4 !== 0)
      throw badValue(name, item, "sizes such as 0,8,1K,1M, each a multiple of 4 bytes");
    return bytes;
  });
}

const timeout: Parameter<number> = {
  schema: (v) =>
    v.union([
      v.pipe(v.number(), v.minValue(0)),
      v.pipe(
        v.string(),
        v.transform((text) => parseDuration({ name: "timeout", text })),
      ),
    ]),
  jsonSchema: { type: ["number", "string"] },
  expected: "seconds, a time such as 90s or 5m, or none",
  placeholder: "TIME",
  help: "seconds, 90s, 5m or none",
  fromFlag(setting) {
    const seconds = parseDuration(setting);
    return Number.isFinite(seconds) ? seconds : "none";
  },
};

const world: Parameter<WorldName | SplitName> = {
  schema: (v) =>
    v.pipe(
      v.string(),
      v.transform((text) => text.trim().toLowerCase()),
      v.union([v.picklist(WORLD_NAMES), v.custom<SplitName>((text) => isSplitName(text as string))]),
    ),
  jsonSchema: { type: "string", anyOf: [{ enum: WORLD_NAMES }, { pattern: SPLIT_NAME.source }] },
  expected: `one of ${WORLD_NAMES.join(", ")}, or a name that split or regroup gave`,
  placeholder: "NAME",
  help: "the world; by default this process's role",
  fromFlag: parseWorld,
};

const sender = integer("RANK", "the rank that sends (for recv, also any); for get, the rank whose loss ends the wait");

const from: Parameter<number | "any"> = {
  ...sender,
  schema: (v) => v.union([sender.schema(v), v.picklist(["any"])]),
  jsonSchema: { anyOf: [sender.jsonSchema, { const: "any" }] },
  expected: `${sender.expected}, or for recv "any"`,
  fromFlag: (setting) => (setting.text.trim().toLowerCase() === "any" ? "any" : sender.fromFlag(setting)),
};

const FORM_NAMES = ["text", "raw", "json", "binary", "pickle"] as const;

export interface Layout {
  sizes?: number[];
  forms?: (typeof FORM_NAMES)[number][];
  row?: string;
  offset?: number;
  room?: number;
  inline?: number;
}

const layout = json<Layout>(
  "for clients that encode their own values: see [layouts](json-rpc.md#layouts)",
  (v) => {
    const bytes = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
    return v.strictObject({
      sizes: v.optional(v.array(bytes)),
      forms: v.optional(v.array(v.picklist(FORM_NAMES))),
      row: v.optional(v.pipe(v.string(), v.regex(/^\[[\d,]*\]( [^\0]+)?$/))),
      offset: v.optional(bytes),
      room: v.optional(bytes),
      inline: v.optional(bytes),
    });
  },
  { type: "object" },
  "an object with any of sizes, forms, row, offset, room and inline",
);

export const PARAMETERS = {
  world,
  timeout,
  value: json("this rank's value", (v) => v.unknown(), {}, "any JSON"),
  id: json("the id of a request on this connection", (v) => v.unknown(), {}, "a request's id"),
  items: json("a list of values", (v) => v.array(v.unknown()), { type: "array" }, "an array"),
  layout,
  name: text("NAME", "a name for this call; ranks that give different names fail"),
  message: text("MESSAGE", "what to tell the other ranks"),
  op: choice("OP", "sum (default), min, max, product, mean, all, any, band, bor or bxor", OPERATORS, {
    prod: "product",
    avg: "mean",
  }),
  by_key: toggle("combine numbers by their keys, which may differ between ranks"),
  cyclic: toggle("deal the items out in turn"),
  dtype: choice("TYPE", `the type of the elements: ${DTYPES.join(", ")}`, DTYPES),
  root: integer("RANK", "the rank that gives or gets the result (default 0)"),
  to: integer("RANK", "the rank that receives"),
  from,
  color: json(
    "ranks that give the same get a world together",
    (v) => v.pipe(v.union([v.string(), v.number(), v.boolean()]), v.transform(String)),
    { type: ["string", "number", "boolean", "null"] },
    "a string or a number",
  ),
  key: {
    schema: (v) => v.union([v.pipe(v.number(), v.safeInteger()), v.string()]),
    jsonSchema: { type: ["integer", "string"] },
    expected: "for split an integer, and for shared state a string",
    placeholder: "N",
    help: "for split, this rank's place in the new order (default 0); otherwise the shared key",
    fromFlag: (setting) => parseInteger(setting, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
  } satisfies Parameter<number | string>,
  if_absent: toggle("set it only if it is not set, and print true or false"),
  expect: {
    ...json("set it only if it holds this, and print true or false", (v) => v.unknown(), {}, "any JSON"),
    placeholder: "OLD",
  },
  default: {
    ...json("the result if the key is not set, instead of waiting", (v) => v.unknown(), {}, "any JSON"),
    placeholder: "VALUE",
  },
  slots: integer("N", "how many may hold it at a time (default 1)", Number.MAX_SAFE_INTEGER, 1),
  token: json("what lock has given", (v) => v.string(), { type: "string" }, "a string"),
  min: integer("N", "fail if fewer ranks are left (default 1)"),
  retries: integer("N", "run a failed task up to N times more, on another host if there is one"),
  log: path("record each attempt in this file, and skip the items that it shows done"),
  keep_order: toggle("have the root print all output, in the items' order"),
  halt: toggle("start no more tasks once an item has failed and has no retry left"),
  more: toggle("another call will give more items"),
  tag: integer("N", "matches a send with its recv (default 0)", 2 ** 32 - 1),
  file: path("use this file instead of values"),
  out: path("write the result to this file"),
  into: { ...path("copy each rank's file or directory to DIR/RANK on the root"), placeholder: "DIR" },
  archive: toggle("keep times, hard links and holes, and skip files whose size and time are unchanged"),
  exclude: {
    schema: (v) =>
      v.union([
        v.array(v.string()),
        v.pipe(
          v.string(),
          v.transform((pattern) => [pattern]),
        ),
      ]),
    jsonSchema: { type: ["array", "string"], items: { type: "string" } },
    expected: "a pattern, or an array of them",
    placeholder: "GLOB",
    help: "leave out the names that match; may be given several times",
    repeats: true,
    fromFlag: ({ text }) => text.split("\0"),
  } satisfies Parameter<string[]>,
  offset: integer("BYTES", "where in the file the elements start"),
  count: integer("N", "how many elements of the file to use (default: all)"),
  sizes: {
    ...json("bytes to time, such as 0,8,1K,1M; 0 is a barrier", (v) => v.array(v.number()), {}, "sizes"),
    placeholder: "LIST",
    fromFlag: parseSizes,
  },
  buffers: choice("KIND", "private (ordinary memory, the default) or shared (a mapped file)", ["private", "shared"]),
  collective: choice("NAME", "allreduce (default), broadcast or allgather", ["allreduce", "broadcast", "allgather"]),
} as const;

export type ParameterName = keyof typeof PARAMETERS;
export type Params = { [Name in ParameterName]?: InferOutput<ReturnType<(typeof PARAMETERS)[Name]["schema"]>> };
