/** Seeded properties of what reads users' values. */
import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { MusterError } from "../../src/util/errors.ts";
import { parseDuration } from "../../src/util/parse.ts";
import { DTYPES, isComplex } from "../../src/values/dtypes.ts";
import { encodingFor } from "../../src/values/encodings.ts";
import { parseJson } from "../../src/values/json.ts";
import { readNpyHeader, writeNpyHeader } from "../../src/values/npy.ts";
import { readNumeral, writeFloat } from "../../src/values/numerals.ts";
import { fromJson, fromText, render } from "../../src/values/operands.ts";
import { nonBlankLines } from "../../src/values/text.ts";

const holds = (...parts) => fc.assert(fc.property(...parts), { seed: 20_260_101, numRuns: 300 });
const textOf = (units, options) => fc.string({ unit: fc.constantFrom(...units), ...options });

function readsOrRefuses(read) {
  try {
    read();
  } catch (error) {
    expect(error).toBeInstanceOf(MusterError);
    expect(error.kind).toBe("usage");
  }
}

test("an integer is decimal and exact, whatever its padding", () => {
  holds(fc.bigInt(-(2n ** 64n), 2n ** 64n), textOf("0"), fc.constantFrom("", "+"), (value, zeros, plus) => {
    const text = value < 0n ? `-${zeros}${-value}` : `${plus}${zeros}${value}`;
    expect(readNumeral(text).integer).toBe(value);
  });
});

test("a float64 reads back exactly, and never as an integer that it is not", () => {
  holds(fc.oneof(fc.double(), fc.bigInt(0n, 2n ** 70n).map(Number)), (value) => {
    const { float, integer } = readNumeral(writeFloat(value));
    expect(float).toBe(value);
    if (integer !== undefined) expect(integer).toBe(BigInt(value));
  });
});

test.each(DTYPES.filter((dtype) => dtype !== "bool" && !isComplex(dtype)))(
  "any element of %s reads back from its text",
  (dtype) => {
    const { bytes, read, write } = encodingFor("sum", dtype, "value", false);
    holds(fc.uint8Array({ minLength: bytes, maxLength: bytes }), (element) => {
      const { text } = read(new DataView(element.buffer), 0, 1);
      fc.pre(text !== "NaN");
      const again = new Uint8Array(bytes);
      write(new DataView(again.buffer), 0, readNumeral(text));
      expect(again).toEqual(element);
    });
  },
);

test("any text is numbers or a usage error", () => {
  const units = [...'0159.,+-eE_ \r\n[]{}:"\\−\u00A0', "nan", "NaN", "-Infinity", "true", "null", "0x"];
  holds(fc.oneof(textOf(units), fc.string({ unit: "binary" })), (text) => readsOrRefuses(() => fromText([text], "it")));
});

test("blanks and line ends do not change the numbers", () => {
  const gap = textOf([" ", "\t", "\n", "\r\n", "\r"], { minLength: 1 });
  holds(fc.array(fc.tuple(fc.double(), gap), { minLength: 1 }), gap, (pairs, start) => {
    const text = start + pairs.map(([value, after]) => writeFloat(value) + after).join("");
    expect(fromText([text], "it").numerals.map(({ float }) => float)).toEqual(pairs.map(([value]) => value));
  });
});

test("lines are the same in every encoding and with every line end", () => {
  const lines = fc.array(textOf("ab é字\t").map((rest) => `x${rest}`));
  const encoders = fc.constantFrom(
    (text) => Buffer.from(text),
    (text) => Buffer.from(`\uFEFF${text}`),
    (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
    (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
  );
  holds(
    lines,
    fc.constantFrom("\n", "\r\n", "\r", "\r\r\n", "\n \n"),
    fc.boolean(),
    encoders,
    (given, end, closed, encode) => {
      const read = nonBlankLines(encode(given.join(end) + (closed ? end : "")));
      expect(read.map((line) => Buffer.from(line, "latin1").toString())).toEqual(given);
    },
  );
});

const jsonNumber = fc.stringMatching(/^-?(0|[1-9]\d{0,21})(\.\d{1,3})?([eE][+-]?\d{1,3})?$/);
const key = textOf(["a", "N", "NaN", "Infinity", '"', "\\", "[", "{", ",1.0"]).map((text) => JSON.stringify(text));

/** The text of a JSON value, with these as its leaves. */
function jsonText(leaf) {
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      leaf,
      fc.array(tie("value"), { maxLength: 4 }).map((items) => `[${items}]`),
      fc
        .uniqueArray(fc.tuple(key, tie("value")), { selector: ([name]) => name, maxLength: 4 })
        .map((entries) => `{${entries.map((entry) => entry.join(":"))}}`),
    ),
  }));
  return value;
}

test("JSON keeps every number as written, and quotes only Python's bare words", () => {
  const bare = fc.constantFrom("<NaN>", "<Infinity>", "<-Infinity>");
  holds(jsonText(fc.oneof(jsonNumber, key, bare, fc.constant("null"))), (text) => {
    expect(JSON.stringify(parseJson(text.replace(/[<>]/g, "")))).toBe(text.replace(/[<>]/g, '"'));
  });
});

test("a JSON value keeps its shape, and the order of its keys changes neither outline nor numbers", () => {
  const reversed = (_, node) =>
    node?.constructor === Object ? Object.fromEntries(Object.entries(node).reverse()) : node;
  holds(jsonText(jsonNumber), (text) => {
    const { shape, numerals, outline } = fromJson(parseJson(text), "it");
    expect(render(shape, (index) => numerals[index].text)).toBe(text);
    expect(fromJson(parseJson(JSON.stringify(parseJson(text), reversed)), "it")).toMatchObject({ numerals, outline });
  });
});

const format = fc.record({
  dtype: fc.constantFrom(...DTYPES.filter((dtype) => dtype !== "bfloat16")),
  shape: fc.array(fc.oneof(fc.constant(0), fc.integer({ min: 2, max: 2 ** 40 }))),
  fortranOrder: fc.constant(false),
});

test("a .npy header is aligned, and reads back", () => {
  holds(format, (given) => {
    const header = writeNpyHeader(given);
    expect(header.length % 64).toBe(0);
    expect(readNpyHeader(header, "it")).toEqual({ ...given, dataOffset: header.length });
  });
});

test("a damaged .npy header is read or is a usage error", () => {
  holds(format, fc.array(fc.tuple(fc.nat(90), fc.nat(255))), fc.nat(300), (given, changes, length) => {
    const header = writeNpyHeader(given);
    for (const [index, byte] of changes) header[index] = byte;
    readsOrRefuses(() => readNpyHeader(header.subarray(0, length), "it"));
  });
});

test("a duration is its number times its unit, and anything else a usage error", () => {
  const units = fc.constantFrom(["", 1], ["s", 1], [" S", 1], ["ms", 0.001], ["m", 60], ["min", 60], ["h", 3600]);
  holds(fc.double({ min: 0, max: 1e12, noNaN: true }), units, (amount, [unit, seconds]) => {
    expect(parseDuration({ name: "it", text: ` ${amount}${unit}\r` })).toBe(amount * seconds);
  });
  holds(textOf([..."019.,+-e smh", "none"]), (text) => {
    readsOrRefuses(() => expect(parseDuration({ name: "it", text })).toBeGreaterThanOrEqual(0));
  });
});

// At this length a parser that backtracks over the text would run for hours.
test.each(["1", "1.", "1,", " ", "\r", "-", "\u2212"])("a million of %j and a stray letter are refused", (unit) => {
  const text = `1${unit.repeat(1e6)}x`;
  expect(() => fromText([text], "it")).toThrow(MusterError);
  expect(() => fromText([`[${text}`], "it")).toThrow(MusterError);
  expect(() => parseDuration({ name: "it", text })).toThrow(MusterError);
  expect(nonBlankLines(Buffer.from(`${text}\n`))).toHaveLength(1);
});
