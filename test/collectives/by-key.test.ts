import { afterAll, expect, test } from "bun:test";
import { OPERATORS } from "../../src/values/dtypes.ts";
import { keyedFromText } from "../../src/values/keyed.ts";
import { startAgents } from "../support/job.ts";
import { command, expectRefusal, expectUsage, failure, printed } from "./support.ts";

const trio = await startAgents(3);
afterAll(() => trio[Symbol.asyncDispose]());

const latin1 = (text) => Buffer.from(text, "latin1");
const read = (bytes) => [...keyedFromText(bytes, "input").entries].map(([key, { float }]) => [key, float]);
const byKey = (values, more) => trio.all("allreduce", (rank) => ({ value: values[rank], by_key: true, ...more }));

test("each rank prints its own form, sorted by the keys' bytes", async () => {
  const inputs = ['{"é": 1, "b": 0.5, "10": 1, "__proto__": 2}', latin1("b\t2\n\xe9\t3\n9\t1\nb\t1\n\t7\n{\t1"), ""];
  const [json, lines, empty] = await printed(trio, ["allreduce", "--by-key", "-"], (rank) => inputs[rank]);
  expect(json).toBe('{"":7,"10":1,"9":1,"__proto__":2,"b":3.5,"{":1,"\xc3\xa9":1,"\\udce9":3}\n');
  expect(lines).toBe("\t7\n10\t1\n9\t1\n__proto__\t2\nb\t3.5\n{\t1\n\xc3\xa9\t1\n\xe9\t3\n");
  expect(empty).toBe(json);
});

test("reduce gives the root the result, and takes lines as arguments", async () => {
  const flags = ["reduce", "--by_key", "--root=2", "--op=mean", "--json"];
  const results = await printed(trio, (rank) => [...flags, `all\t${rank}`, `own ${rank}\t5`, "all\t7"]);
  expect(results).toEqual(["", "", '{"all":4,"own 0":5,"own 1":5,"own 2":5}\n']);
});

const INTEGERS = [
  ["9007199254740993", "-3", "1"],
  ["true", "false", "true"],
  ["true", "true", "6"],
  ["9223372036854775807", "0", "-9223372036854775807"],
];
const FLOATS = [
  ["0.5", "2", "true"],
  ["-0.0", "-0.0", "-0.0"],
  ["1e308", "1e308", "-1e308"],
  ['"NaN"', "1", "2"],
  ['"Infinity"', "1.5", "-2"],
  ["99999999999999999999", "0.5", "1"],
];

test.each(OPERATORS)("%s gives what it does without keys, where every rank has every key", async (op) => {
  const rows = op.startsWith("b") ? INTEGERS : [...INTEGERS, ...FLOATS];
  const reduce = (more) =>
    Promise.all(
      trio.map(({ raw, rank }) => {
        const value = rows.map((row, index) => `"${index}":${row[rank]}`).join(",");
        return raw(
          `{"jsonrpc":"2.0","id":"a","method":"allreduce","params":{"op":"${op}","value":{${value}}${more}}}`,
          "a",
        );
      }),
    );
  const plain = await reduce("");
  expect(plain[0]).toContain('"result"');
  expect(await reduce(',"by_key":true')).toEqual(plain);
});

test("a key counts only where it was given", async () => {
  const values = [{ a: -4, b: 6 }, { b: 3 }, {}];
  for (const [op, b] of Object.entries({ max: 6, min: 3, product: 18, mean: 4.5, band: 2 })) {
    expect(await byKey(values, { op })).toEqual(Array(3).fill({ a: -4, b }));
  }
  expect(await byKey([{}, {}, {}])).toEqual([{}, {}, {}]);
});

test("many keys, of which each rank has some", async () => {
  const keys = Array.from({ length: 20_000 }, (_, index) => index);
  const values = [2, 3, 5].map((step) =>
    Object.fromEntries(keys.flatMap((key) => (key % step ? [] : [[`k${key}`, step]]))),
  );
  const expected = {};
  for (const [key, step] of values.flatMap(Object.entries)) expected[key] = (expected[key] ?? 0) + step;
  const [result] = await byKey(values);
  expect(result).toEqual(expected);
  expect(Object.keys(result)).toEqual(Object.keys(expected).sort());
});

test("an overflow names its key on every rank, and the world goes on", async () => {
  const call = (agent) => agent.call("allreduce", { value: { fine: 1, big: 3e6 }, op: "product", by_key: true });
  await Promise.all(trio.map((agent) => expectUsage(call(agent), 'the product of "big" overflows')));
  expect(await byKey([{ a: 1 }, {}, {}])).toHaveLength(3);
});

test("a key that no line can hold is refused where lines are printed", async () => {
  const others = trio.slice(1).map((agent) => agent.call("allreduce", { value: { "a\nb": 1 }, by_key: true }));
  expectRefusal(await command(trio[0], ["allreduce", "--by-key", "c\t1"]), "use --json");
  expect(await Promise.all(others)).toEqual(Array(2).fill({ "a\nb": 2, c: 1 }));
});

test.each([
  ["Windows line ends", latin1("a b\t1\r\n\xc3\xa9\t2\r\n")],
  ["old Mac line ends", latin1("a b\t1\r\xc3\xa9\t2\r")],
  ["byte-order marks", Buffer.from("\uFEFFa b\t1\n\uFEFFé\t2\n")],
  ["UTF-16", Buffer.from("\uFEFFa b\t1\r\né\t2\r\n", "utf16le")],
  ["blank lines and no final newline", Buffer.from("\n \r\na b\t1\n\t\t\n\né\t2")],
  ["blanks around the number", Buffer.from("a b\t  1 \né\t2\t\t\n")],
  ["JSON", Buffer.from('\uFEFF\r\n{\r\n\t"a b":\t1,\r\n\t"\\u00e9": 2\r\n}\r\n')],
])("input with %s gives the clean result", (_, bytes) => {
  expect(read(bytes)).toEqual([
    ["a b", 1],
    ["\xc3\xa9", 2],
  ]);
});

test.each([
  ["a\t1\n\nb 2\n", 'line 3, is "b 2"; expected a key, a tab and a number, but there is no tab'],
  ["word\tcount\r\na\t1", 'line 1, the number of "word" is "count"'],
  ["a\t1,5", "without a comma"],
  ["a\t", 'the number of "a" is ""'],
  ["a\t1\t2", "no more columns"],
  ["a\t\t2", "no more columns"],
  ['{"a": [1]}', 'input["a"] is [1]; expected a number'],
  ['{"a": 1}\n{"b": 1}', "expected one JSON object"],
  ['{"\\ud800": 1}', "surrogate"],
  ["[1]", "is no object"],
])("%j is refused", (text, words) => {
  expect(() => read(Buffer.from(text))).toThrow(words);
});

test("what does not go with keys is refused before the call", async () => {
  expectRefusal(await command(trio[0], ["allreduce", "--by-key", "--file", "/counts"]), "- <'/counts'");
  await expectUsage(
    trio[0].call("reduce", { value: {}, by_key: true, dtype: "int8" }),
    "by_key does not go with dtype",
  );
  await expectUsage(
    trio[0].call("reduce", { value: { a: 0.5 }, by_key: true, op: "bor" }),
    'the number of "a" is "0.5"',
  );
});

test("a rank that reduces without keys is a mismatch", async () => {
  const errors = await Promise.all(
    trio.map(({ call, rank }) => failure(call("allreduce", { value: { a: 1 }, by_key: rank > 0 }))),
  );
  for (const { data, message } of errors)
    expect([data.kind, message]).toEqual(["mismatch", expect.stringContaining("allreduce sum by key")]);
});
