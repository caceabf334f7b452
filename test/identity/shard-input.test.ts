import { describe, expect, test } from "bun:test";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { shareOf } from "../../src/identity/shard.ts";
import { nonBlankLines } from "../../src/values/text.ts";
import { scratch, start } from "../support/muster.ts";

function shell(script, input = "1\n2\n") {
  const cwd = scratch();
  writeFileSync(join(cwd, "input"), input);
  return start(["bash", "-c", `${script}; exit`], { cwd }).done;
}

describe.concurrent("without -, shard", () => {
  const hint = expect.stringContaining("muster shard -");
  test.each([
    ["refuses a file", "muster shard <input", { status: 2, stdout: "", stderr: hint }],
    ["refuses a pipe", "muster shard <<<1", { status: 2, stdout: "", stderr: hint }],
    ["is silent with no input", "muster shard </dev/null; muster shard <<E\nE\n:", { status: 0, stderr: "" }],
    ["does not wait for an idle pipe", "mkfifo idle; muster shard <>idle", { status: 0, stderr: hint }],
    ["leaves a script's input", "{ muster shard; cat; } <input", { status: 0, stdout: "1\n2\n", stderr: hint }],
    ["leaves a loop's input", "while read x; do muster shard $x; done <input", { stdout: "1\n2\n", stderr: "" }],
    [
      "tells that items come first",
      "muster shard a <input",
      { stdout: "a\n", stderr: expect.stringContaining("data") },
    ],
  ])("%s", async (_, script, expected) => {
    expect(await shell(script)).toMatchObject(expected);
  });
});

describe.concurrent("input of many chunks", () => {
  const lines = Array.from({ length: 40_000 }, (_, at) => (at % 7 ? `é𝄞 ${at} ${"x".repeat(at % 40)}` : " "));
  lines[20_001] = "long".repeat(50_000);
  const utf16 = Buffer.from(`\uFEFF${lines.join("\r\n")}`, "utf16le");
  const shareIn = (bytes) => {
    const all = nonBlankLines(bytes);
    return all
      .slice(...shareOf(all.length, { rank: 1, size: 3 }))
      .map((line) => Buffer.from(line, "latin1").toString());
  };

  test.each([
    ["Unix", Buffer.from(`\uFEFF${lines.join("\n")}\n`)],
    ["old Mac", Buffer.from(lines.join("\r"))],
    ["UTF-16", utf16],
    ["big-endian UTF-16", Buffer.from(utf16).swap16()],
  ])("with %s lines is cut as one text, from a file and from a pipe", async (_, bytes) => {
    const shard = "muster shard - --rank 1 --size 3";
    const [file, pipe] = await Promise.all([
      shell(`${shard} <input`, bytes),
      shell(`cat input | ${shard} --json`, bytes),
    ]);
    expect(file.stdout).toBe(`${shareIn(bytes).join("\n")}\n`);
    expect(JSON.parse(pipe.stdout)).toEqual(shareIn(bytes));
  });

  test("starts where an earlier command has left the file", async () => {
    const rest = lines.join("\n");
    const { stdout } = await shell("{ read -r; muster shard - --rank 0 --size 40000; } <input", `heading\n${rest}`);
    expect(stdout).toBe(`${lines[1]}\n`);
  });
});
