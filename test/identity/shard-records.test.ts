import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratch, start } from "../support/muster.ts";

const MIB = 2 ** 20;

/** Text has a character for each byte. `$R` is each rank's identity in turn. */
async function shares(size, script, content = "") {
  const cwd = scratch();
  writeFileSync(join(cwd, "input"), content, "latin1");
  const run = (rank) =>
    start(["bash", "-c", `${script}; exit`], { cwd, env: { R: `--rank ${rank} --size ${size}` } }).done;
  return Promise.all(Array.from({ length: size }, (_, rank) => run(rank)));
}

async function printed(size, script, content) {
  const results = await shares(size, script, content);
  expect(results.map(({ status, stderr }) => [status, stderr])).toEqual(Array(size).fill([0, ""]));
  return results.map(({ bytes }) => bytes.toString("latin1"));
}

describe.concurrent("shard", () => {
  test.each([
    ["--cyclic a b c d e", "", ["a\nc\ne\n", "b\nd\n"]],
    ["--cyclic - <input", "a\r\n\r\nb\r\nc", ["a\nc\n", "b\n"]],
    ["-0 - <input", "\xef\xbb\xbfa\n\0 \0\0\xff\r", ["\xef\xbb\xbfa\n\0 \0", "\xff\r\0"]],
    ["-0 --cyclic -- -0 b c", "", ["-0\0c\0", "b\0"]],
    ["--file input", "\xef\xbb\xbfa\r\n\r\n\xff\0\r\nbcd", ["\xef\xbb\xbfa\r\n\r\n", "\xff\0\r\nbcd"]],
    ["--file input", "a\rb\r", ["a\r", "b\r"]],
    ["--file input", "", ["", ""]],
    ["--file input --header", "h\r\n1\r\n2\r\n", ["h\r\n1\r\n", "h\r\n2\r\n", "h\r\n"]],
    ["--file input --header", "h", ["h", "h"]],
    ["--file input -0", "a\nb\nc\0d\0", ["a\nb\nc\0", "d\0"]],
    ["--file input --lines 2 --header", "h\n1\n2\n3\n4\n5", ["h\n1\n2\n3\n4\n", "h\n5"]],
    ["--file input --record-start $'>\\xff'", ">\xff\na>\xff\n>b\n>\xff\n", [">\xff\na>\xff\n>b\n", ">\xff\n"]],
    ["--file <(cat input) --cyclic --lines 2 --header", "h\n1\n2\n3\n4\n5", ["h\n1\n2\n5", "h\n3\n4\n"]],
  ])("%s of %j", async (words, content, expected) => {
    expect(await printed(expected.length, `muster shard $R ${words}`, content)).toEqual(expected);
  });

  // The second starts across the end of the first chunk that is read, and the third is longer than a chunk.
  const lengths = [MIB - 2, 20, MIB + 500, ...Array.from({ length: 30_000 }, (_, index) => 12 + (index % 97))];
  const records = lengths.map((length, index) =>
    `${`>seq${index}\n`.padEnd(length - 1, "ACGT>seq")}\n`.replace("\nACGT", "\n>sex"),
  );
  const content = records.join("");

  test.each(["--record-start '>seq'", "--lines 2"])(
    "%s gives a record to the rank with its first byte",
    async (flags) => {
      const expected = ["", "", "", ""];
      const starts = [1, 2, 3].map(
        (rank) => rank * Math.floor(content.length / 4) + Math.min(rank, content.length % 4),
      );
      let offset = 0;
      for (const record of records) {
        expected[starts.filter((first) => first <= offset).length] += record;
        offset += record.length;
      }
      const got = await printed(4, `muster shard $R --file input ${flags}`, content);
      expect(got.map((text) => Bun.hash(text))).toEqual(expected.map((text) => Bun.hash(text)));
    },
  );

  test("--cyclic deals out a pipe's records, and lines of many chunks", async () => {
    const dealt = (items) => [0, 1].map((rank) => Bun.hash(items.filter((_, index) => index % 2 === rank).join("")));
    const digests = async (script) => (await printed(2, script, content)).map((text) => Bun.hash(text));
    expect(await digests("cat input | muster shard $R --file - --cyclic --record-start '>seq'")).toEqual(
      dealt(records),
    );
    expect(await digests("muster shard $R --cyclic - <input")).toEqual(dealt(content.split(/(?<=\n)/)));
  });

  test("says so if the file does not start with a record", async () => {
    expect(await shares(2, "muster shard $R --file input --record-start @", ">a\n>b\n")).toMatchObject([
      { status: 0, stdout: ">a\n>b\n", stderr: expect.stringContaining('does not start with "@"') },
      { status: 0, stdout: "", stderr: "" },
    ]);
  });

  test("fails if the file shrinks meanwhile", async () => {
    const script = "set -o pipefail; muster shard $R --file input | { read -r; : >input; cat >/dev/null; }";
    expect(await shares(1, script, content)).toMatchObject([
      { status: 1, stderr: expect.stringContaining("changed its size") },
    ]);
  });

  test.each([
    ["--file missing", "no such file"],
    ["--file .", "a directory"],
    ["--file <(echo a)", "--cyclic"],
    ["--file <(gzip <input) --cyclic", "zcat"],
    ["--file input", "UTF-16"],
    ["--file /proc/version --lines 0", "--lines"],
    ["--file /proc/version --record-start ''", "--record-start"],
    ["--file /proc/version --lines 2 --record-start a", "not both"],
    ["--file input a", "not both"],
    ["--header a", "about a --file"],
  ])("refuses %s", async (words, reason) => {
    const [result] = await shares(1, `muster shard $R ${words}`, "\xff\xfea\0\n\0");
    expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(reason) });
  });
});
