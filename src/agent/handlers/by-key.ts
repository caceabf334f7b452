/**
 * allreduce and reduce, where ranks' keys may differ. A key's hash names the rank that combines its numbers, in rank
 * order. So no rank holds more than its own keys, its share of everyone's, and the result.
 */
import type { Call } from "../../comm/calls.ts";
import { procedure } from "../../comm/describe.ts";
import { allgatherJson, alltoallValues, gatherValues, type Value } from "../../comm/values.ts";
import { type Arena, Span } from "../../native/memory.ts";
import { quote, usageError } from "../../util/errors.ts";
import { LIMITS } from "../../util/limits.ts";
import { shellQuote } from "../../util/wording.ts";
import type { Operator } from "../../values/dtypes.ts";
import { type Result, resultToJson } from "../../values/encodings.ts";
import { type Keyed, keyAsText, keyedLine } from "../../values/keyed.ts";
import { addTally, packTallies, resultOf, type Tally, tallyOf, unpackTallies } from "../../values/tally.ts";
import type { Outcome, Request } from "../request.ts";

type Row = [key: string, text: string, isFloat?: 1];

/** What a rank tells all others once it has combined its share. */
interface Summary {
  form: Keyed["form"];
  keys: number;
  overflowed?: string;
}

function tooManyKeys(whose: string): Error {
  return usageError(`${whose} more than ${LIMITS.inlineValues} different keys; reduce them a part at a time`);
}

function checkParameters(request: Request): void {
  const { params, inputs, method, dialect } = request;
  const byKey = request.spell("by_key");
  const stray = (["file", "out", "dtype", "offset", "count"] as const).find((name) => params[name] !== undefined);
  if (stray) {
    const hint =
      stray === "file" && !dialect.mapsFiles ? `; to read its lines: - <${shellQuote(params.file ?? "")}` : "";
    throw usageError(`${byKey} does not go with ${request.spell(stray)}${hint}`);
  }
  if (!inputs.given) throw usageError(`${method} ${byKey} needs ${dialect.value.wanted}`);
}

function combineOwn({ entries }: Keyed, op: Operator): Map<string, Tally> {
  const tallies = new Map<string, Tally>();
  for (const [key, numeral] of entries) {
    const name = (): string => `the number of ${quote(keyAsText(key))}`;
    addTally(tallies, key, tallyOf(numeral, op, name), op);
    if (tallies.size > LIMITS.inlineValues) throw tooManyKeys("this rank has");
  }
  return tallies;
}

function partition(tallies: Map<string, Tally>, ranks: number): Value[] {
  const shares = Array.from({ length: ranks }, (): string[] => []);
  for (const key of tallies.keys()) shares[Bun.hash.xxHash32(key) % ranks]?.push(key);
  return shares.map((keys) => ({ form: "binary", data: Span.of(packTallies(keys, tallies)) }));
}

async function combineShare(call: Call, parts: Value[], op: Operator, arena: Arena): Promise<[Row[], string?]> {
  const tallies = new Map<string, Tally>();
  for (const { data } of await alltoallValues(call, parts, (bytes) => arena.allocate(bytes), arena)) {
    for (const [key, tally] of unpackTallies(data.bytes())) addTally(tallies, key, tally, op);
  }
  const rows: Row[] = [];
  for (const key of [...tallies.keys()].sort()) {
    const result = resultOf(tallies.get(key) as Tally, op);
    if (!result) return [[], key];
    rows.push(result.isFloat ? [key, result.text, 1] : [key, result.text]);
  }
  return [rows];
}

/** Every rank has the same summaries, so all fail alike, and stay in step. */
function checkSummaries(summaries: Summary[], op: Operator): void {
  const [overflowed] = summaries.flatMap((summary) => summary.overflowed ?? []).sort();
  if (overflowed !== undefined) {
    throw usageError(
      `the ${op} of ${quote(keyAsText(overflowed))} overflows a 64-bit integer; write a number as a float`,
    );
  }
  if (summaries.reduce((sum, { keys }) => sum + keys, 0) > LIMITS.inlineValues) throw tooManyKeys("the ranks have");
}

function render(rows: Row[], asJson: boolean, marksFloats: boolean): Outcome {
  if (!asJson) {
    const lines = rows.map(([key, text]) => keyedLine(key, text));
    return { value: { form: "raw", data: Span.of(Buffer.from(lines.join(""), "latin1")) } };
  }
  const members = rows.map(([key, text, isFloat]) => {
    const result: Result = { text, isFloat: isFloat === 1 };
    return `${JSON.stringify(keyAsText(key))}:${resultToJson(result, marksFloats)}`;
  });
  const json = `{${members.join(",")}}`;
  return { json, plain: `${json}\n` };
}

export async function reduceByKey(request: Request): Promise<Outcome> {
  checkParameters(request);
  const { method, arena, client } = request;
  const { op = "sum" } = request.params;
  const seat = await request.seat();
  const root = method === "reduce" ? request.rankIn(seat, "root") : undefined;
  const keyed = await request.inputs.keyed();
  const parts = partition(combineOwn(keyed, op), seat.size);
  const title = `${method} ${op} by key${root === undefined ? "" : ` to root ${root}`}`;
  const [shares, summaries] = await request.collective(procedure(title), async (call) => {
    const [rows, overflowed] = await combineShare(call, parts, op, arena);
    const all = await allgatherJson<Summary>(call, { form: keyed.form, keys: rows.length, overflowed });
    checkSummaries(all, op);
    const own: Value = { form: "binary", data: Span.of(Buffer.from(JSON.stringify(rows), "latin1")) };
    return [await gatherValues(call, own, (bytes) => arena.allocate(bytes), root), all] as const;
  });
  if (!shares) return undefined;
  const rows = shares.flatMap(({ data }) => JSON.parse(data.bytes().toString("latin1")) as Row[]);
  rows.sort(([a], [b]) => (a < b ? -1 : 1));
  // A rank that gave nothing prints what the others do.
  const form = [keyed, ...summaries].find((each) => each.form !== "empty")?.form;
  return render(rows, client.takesJson || form === "json", request.dialect.marksFloats);
}
