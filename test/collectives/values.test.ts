/** Inline values, as commands read and print them. */
import { afterAll, describe, expect, test } from "bun:test";
import { startAgents } from "../support/job.ts";
import { start } from "../support/muster.ts";
import { command, expectRefusal, failure, printed } from "./support.ts";

const [pair, trio] = await Promise.all([startAgents(2), startAgents(3)]);
afterAll(() => Promise.all([pair, trio].map((agents) => agents[Symbol.asyncDispose]())));

const words = (line) => line.split(" ").filter(Boolean);
const MAX = "9223372036854775807";

describe("allreduce", () => {
  test.each([
    ["", "007 +3 -4 0", "010 4 -5 -0", "17 7 -9 0"],
    [
      "",
      "9007199254740992 9223372036854775806 -9223372036854775807",
      "1 1 -1",
      `9007199254740993 ${MAX} -9223372036854775808`,
    ],
    ["", "1 0.1 1e3 .5 5. -1E-2 −3", "1.5 0.2 1 .25 1 0 1", "2.5 0.30000000000000004 1001 0.75 6 -0.01 -2"],
    ["", "9007199254740993 1e300 99999999999999999999", "0.0 1e300 0.5", "9.007199254740992e+15 2e+300 1e+20"],
    ["", "nan -inf Infinity inf", "1 1 1 -INF", "NaN -Infinity Infinity NaN"],
    ["--op min", `9007199254740993 2 nan ${MAX}`, `9007199254740995 1.5 1 ${MAX}`, `9007199254740993 1.5 NaN ${MAX}`],
    ["--op MAX", "-9007199254740993 -2 true", "-9007199254740995 -1.5 false", "-9007199254740993 -1.5 true"],
    ["--op=product", "3037000499 0 -1.5", `3037000499 ${MAX} 4`, "9223372030926249001 0 -6"],
    ["--op mean", `1 2 ${MAX}`, `2 2 ${MAX}`, "1.5 2 9.223372036854776e+18"],
    ["--op all", "1 0 2.5 true True", "7 1 -1 true false", "1 0 1 true false"],
    ["--op any", "0 0 0.0 false", "0 3 0 TRUE", "0 1 0 true"],
    ["--dtype uint64", "18446744073709551614 1e3", "1 2.0", "18446744073709551615 1002"],
    ["--dtype Int8", "-100 100", "-28 28", "-128 -128"],
    ["--dtype int32 --op mean", "1", "2", "1.5"],
    ["--dtype float32", "0.1 16777216", "0.2 1", "0.3 16777216"],
    ["--dtype float16", "0.1 2048 65504", "0.1 1 65504", "0.2 2048 Infinity"],
    ["--dtype bfloat16", "256 256 0.1", "1 3 0", "256 260 0.1"],
    ["--dtype bool", "true false", "true false", "true false"],
    ["--json", "1", "2", "3"],
    ["--json", "1 nan -inf 0.5", "2 1 1 0.5", '[3,"NaN","-Infinity",1]'],
    ["", "[1,[2.5,9007199254740993],[]]", "[1,[1,2],[]]", "[2,[3.5,9007199254740995],[]]"],
    [
      "",
      '{"a":NaN,"b":"-Infinity","__proto__":1}',
      '{"a":1,"b":1,"__proto__":2}',
      '{"a":"NaN","b":"-Infinity","__proto__":3}',
    ],
  ])("%s: %s with %s", async (flags, first, second, result) => {
    const outputs = await printed(pair, (rank) => ["allreduce", ...words(rank ? second : first), ...words(flags)]);
    expect(outputs).toEqual([`${result}\n`, `${result}\n`]);
  });

  test("matches keys by name, and keeps each rank's order", async () => {
    const values = ['{"loss": 0.5, "seen": {"b": 1, "a": [2]}}', '{"seen": {"a": [10], "b": 20}, "loss": 0.75}'];
    expect(await printed(pair, (rank) => ["allreduce", values[rank]])).toEqual([
      '{"loss":1.25,"seen":{"b":21,"a":[12]}}\n',
      '{"seen":{"a":[12],"b":21},"loss":1.25}\n',
    ]);
  });

  test("a sum that only passes through an overflow is exact", async () => {
    const values = [MAX, "5", "-6"];
    const outputs = await printed(trio, (rank) => ["allreduce", values[rank]]);
    expect(outputs).toEqual(trio.map(() => "9223372036854775806\n"));
  });

  test.each([
    ["sum", MAX, "1"],
    ["sum", `-${MAX}`, "-2"],
    ["product", "4294967296", "2147483648"],
    ["max", "9223372036854775808", "1"],
  ])("the %s of %s and %s is an error on every rank, and the world goes on", async (op, ...values) => {
    const results = await Promise.all(
      pair.map((agent) => command(agent, ["allreduce", "--op", op, values[agent.rank]])),
    );
    for (const result of results) expectRefusal(result, "overflows a 64-bit integer");
    expect(await pair.all("allreduce", { value: 1 })).toEqual([2, 2]);
  });

  const utf16 = Buffer.from("\uFEFF1\r\n2.5\r\n", "utf16le");
  test.each([
    ["a mark, Windows line ends and blanks", "\uFEFF 1\t\r\n2.5\u00A0\r\n\r\n", "1\r2.5"],
    ["UTF-16", utf16, Buffer.from(utf16).swap16()],
  ])("reads standard input with %s", async (_, ...inputs) => {
    expect(await printed(pair, ["allreduce", "-"], (rank) => inputs[rank])).toEqual(["2 5\n", "2 5\n"]);
  });

  test.each([
    [["1,5"], "a comma could be a decimal point"],
    [["1\u202F000"], "no-break space"],
    [["0x10"], '"0x10"; expected a decimal number'],
    [["1", ""], 'a value is ""; expected a number'],
    [['{"a": [1, "x"]}'], '["a"][1] is "x"; expected a number'],
    [["[1,"], "one JSON array or object"],
    [["[".repeat(200)], "nested more than 128 deep"],
    [["--dtype", "uint8", "256"], "an integer from 0 to 255"],
    [["--dtype", "int64", "1.5"], "as int64 holds"],
    [["-"], 'standard input, line 3, is "n/a"'],
    [[], "allreduce needs a VALUE or a --file"],
  ])("refuses %j without waiting for anyone", async (args, message) => {
    expectRefusal(await command(pair[0], ["allreduce", ...args], { stdin: "1\r\n2\r\nn/a\r\n" }), message);
  });
});

test("ranks whose many keys differ are shown the place", async () => {
  await using agents = await startAgents(3);
  const keys = (names) => Object.fromEntries(names.map((name) => [name, 1]));
  const common = Array.from({ length: 300 }, (_, index) => `${index % 2 ? "a" : "z"}_metric_${index}`);
  const [sums] = await agents.all("allreduce", (rank) => ({ value: keys(rank ? common : common.toReversed()) }));
  expect(Object.values(sums)).toEqual(common.map(() => 3));
  const valueFor = (rank) => keys([...common, ...(rank === 2 ? ["lose", "more"] : ["loss"])]);
  for (const error of await Promise.all(
    agents.map(({ call, rank }) => failure(call("allreduce", { value: valueFor(rank) }))),
  )) {
    expect(error.message).toMatch(/^mismatch in call 2: rank 0 .*"loss".*, but rank 2 .*"lose", "more"/);
    expect(error.data).toEqual({ kind: "mismatch", ranks: [0, 2] });
  }
});

test("reduce prints on the root alone", async () => {
  expect(await printed(trio, (rank) => ["reduce", "--root", "2", `${rank}`, "1.5"])).toEqual(["", "", "3 4.5\n"]);
  expect(await printed(pair, ["reduce", "--json", '{"a":1}'])).toEqual(['{"a":2}\n', ""]);
});

test("reduce-scatter gives each rank a slice, or nothing", async () => {
  expect(await printed(trio, words("reduce-scatter 1 2 3 4"))).toEqual(["3 6\n", "9\n", "12\n"]);
  expect(await printed(trio, words("reduce_scatter 1 2"))).toEqual(["3\n", "6\n", ""]);
  expect(await printed(pair, ["reduce-scatter", '[{"a":1},[2],3]'])).toEqual(['[{"a":2},[4]]\n', "[6]\n"]);
  expectRefusal(await command(pair[0], ["reduce-scatter", '{"a":1}']), "was given an object");
});

describe("opaque values", () => {
  const binary = Buffer.from([0xef, 0xbb, 0xbf, 0, 0xff, 13, 10, 0x80]);

  test("an argument prints with one newline, as it was written", async () => {
    for (const value of ["007", "", "--two words\n"]) {
      const outputs = await printed(pair, (rank) => ["broadcast", "--root=1", "--", rank ? value : "ignored"]);
      expect(outputs).toEqual([`${value}\n`, `${value}\n`]);
    }
  });

  test("standard input passes unchanged, at any length", async () => {
    for (const data of [binary, Buffer.alloc(0), Buffer.alloc(3_000_001, binary)]) {
      const outputs = await printed(pair, ["broadcast", "-"], data);
      expect(outputs.map((output) => output === data.toString("latin1"))).toEqual([true, true]);
    }
  });

  test.each(["broadcast", "scatter"])("%s leaves other ranks' standard input unread", async (name) => {
    const [, other] = await Promise.all([
      command(pair[0], [name, "-"], { stdin: "a\nb\n" }),
      start(["sh", "-c", `muster ${name} - >/dev/null; cat`], { env: pair[1].env, stdin: "unread" }).done,
    ]);
    expect(other.stdout).toBe("unread");
  });

  test("an argument that is not UTF-8 keeps its bytes", async () => {
    const script = String.raw`muster allgather "$(printf 'caf\351')"`;
    const results = await Promise.all(pair.map(({ env }) => start(["sh", "-c", script], { env }).done));
    expect(results[1].bytes.toString("latin1")).toBe("café\ncafé\n");
  });

  test("gathers add a newline only where one is missing", async () => {
    const inputs = ["a\nb\n", "", "c"];
    expect(await printed(trio, ["allgather", "-"], (rank) => inputs[rank])).toEqual(trio.map(() => "a\nb\n\nc\n"));
    expect(await printed(trio, (rank) => ["gather", "--root", "1", inputs[rank]])).toEqual(["", "a\nb\n\nc\n", ""]);
  });

  test("in JSON a value is a string, or base64", async () => {
    const outputs = await printed(pair, ["gather", "--json", "-"], (rank) => (rank ? binary : '7"\n'));
    expect(outputs).toEqual([`["7\\"\\n",{"base64":"${binary.toString("base64")}"}]\n`, ""]);
    expect(await printed(pair, ["broadcast", "--json", "7"])).toEqual(['"7"\n', '"7"\n']);
  });

  test("value i goes to rank i", async () => {
    expect(await printed(trio, (rank) => ["scatter", ...(rank ? [] : ["a b", "", "-3"])])).toEqual([
      "a b\n",
      "\n",
      "-3\n",
    ]);
    expect(await printed(pair, ["scatter", "-"], "\uFEFFa b\r\n\r\nc\r\n")).toEqual(["a b\n", "c\n"]);
    expect(await printed(pair, ["scatter", "-"], Buffer.from("\uFEFFa\rb\r", "utf16le"))).toEqual(["a\n", "b\n"]);
    const outputs = await printed(pair, (rank) => ["alltoall", `${rank}>0`, `${rank}>1`]);
    expect(outputs).toEqual(["0>0\n1>0\n", "0>1\n1>1\n"]);
  });

  test("shell and socket ranks mix", async () => {
    const mixed = async (args, method, params) => {
      const [shell, socket] = await Promise.all([command(pair[0], args), pair[1].call(method, params)]);
      return [shell.stdout, socket];
    };
    expect(await mixed(["barrier", "x"], "barrier", { name: "x" })).toEqual(["", null]);
    expect(await mixed(["allreduce", "1", "2"], "allreduce", { value: [3, 0.5] })).toEqual(["4 2.5\n", [4, 2.5]]);
    expect(await mixed(["allreduce", '{"a":1}'], "allreduce", { value: { a: 2 } })).toEqual(['{"a":3}\n', { a: 3 }]);
    expect(await mixed(["allgather", "7"], "allgather", { value: { a: [] } })).toEqual([
      '7\n{"a":[]}\n',
      ["7", { a: [] }],
    ]);
    expect(await mixed(["recv", "1"], "send", { to: 0, value: "hi" })).toEqual(["hi\n", null]);
    expect(await mixed(["recv", "1"], "send", { to: 0, value: { base64: "aGk=" } })).toEqual(["hi", null]);
  });
});
