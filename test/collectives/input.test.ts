/** Input that must not be changed or misread in silence. */
import { expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Span } from "../../src/native/memory.ts";
import { LIMITS } from "../../src/util/limits.ts";
import { linesCheck, numbersCheck } from "../../src/values/input-limits.ts";
import { fromText } from "../../src/values/operands.ts";
import { isText } from "../../src/values/text.ts";
import { shellJob } from "../support/job.ts";
import { scratch, start } from "../support/muster.ts";

test("gathers add newlines to text only", async () => {
  const { status, stderr, directory } = await shellJob(
    2,
    `cd "$DIR"; r=$MUSTER_RANK
    printf "part$r" >text$r; gzip <text$r >gz$r
    if [ $r = 0 ]; then printf a; else printf 'b\\0'; fi >zero$r
    muster gather --file gz$r >archive.$r
    muster allgather --file text$r >lines.$r
    muster allgather --raw --file text$r >raw.$r
    muster allgather - <zero$r >zero.$r
    muster allgather --file text$r --dtype uint8 >typed.$r
    printf '\\377%s' $r >halves$r; muster alltoall --file halves$r >slices.$r`,
  );
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  const read = (name) => readFileSync(join(directory, name), "latin1");
  expect(read("archive.0")).toBe(read("gz0") + read("gz1"));
  const printed = ["lines.1", "raw.1", "zero.0", "typed.0", "slices.0"].map(read);
  expect(printed).toEqual(["part0\npart1\n", "part0part1", "ab\0", "part0part1", "\xff\xff"]);
});

test("long text is text wherever its characters fall", () => {
  for (const padding of ["", "a", "ab", "abc"]) {
    const bytes = Buffer.from(padding + "😀".repeat(2 ** 19));
    expect([bytes, bytes.subarray(0, -1)].map((each) => isText(Span.of(each)))).toEqual([true, false]);
  }
});

test.each([
  ["1\t\t3", "1\t2\t", false],
  ["\t2\t3\n", "1\t2\t\n", false],
  ["\t5", "5\t", false],
  ["1\t \t3", "1\t3", false],
  ["1\t\n3\t4\n", "1\t2\n3\t\n", false],
  ["1\t\t\t4\t5", "1\t\t3\t\t5", false],
  ["1\t\t3\r\n4\t\r\n5", "1\t\t3\n4\t\n5\n", true],
  ["1\t2\t\n3\t4\t\n", "1 2 3 4", true],
  ["1\t2\r\n\r\n3\t4", "1  2\n3 4", true],
])("%j and %j match: %p", (one, other, matches) => {
  expect(fromText([one], "it").outline === fromText([other], "it").outline).toBe(matches);
});

test.each([
  ["1\n\n3\n", 2],
  [" \r\n2\r\n3", 1],
  ["\r\n 1\t\r\n\r\n2.5\u00A0\r\n", 1],
  ["1\r2\r\r4", 3],
  ["1\n2\n\n\n", undefined],
  ["1\r\n2\r\n", undefined],
  ["1 2\n\n3 4", undefined],
  ["\n1\n", undefined],
])("in the column %j, the blank line that gets a note is %p", (text, line) => {
  const { remark, outline } = fromText([text], "it");
  expect(outline).toBe(fromText([text.replace(/\s+/g, " ")], "it").outline);
  expect(remark).toEqual(line && expect.stringContaining(`line ${line} of it is blank`));
});

test("empty cells get a note where they agree, and are a mismatch where they do not", async () => {
  const { outputs, stderr } = await shellJob(
    2,
    `printf '1\\t\\t3' | muster allreduce -
    if [ $MUSTER_RANK = 0 ]; then printf '1\\t\\t3'; else printf '1\\t2\\t'; fi | muster allreduce - || echo $?`,
  );
  expect(outputs).toEqual(["2 6\n5\n", "2 6\n5\n"]);
  expect(stderr).toContain("later columns move left");
  expect(stderr).toMatch(/mismatch.*1 empty cell before number 2/);
});

test("a text file is not reduced as binary elements", async () => {
  const script = `printf '1 2\\n3 4\\n' | tee counts >counts.txt
    for flags in counts 'counts.txt' 'counts.txt --dtype int32' 'counts --dtype float32'; do muster allreduce --file $flags; echo $?; done
    muster allreduce --file counts --dtype uint8; echo $?; cat counts.txt`;
  const { stdout, stderr } = await start(["bash", "-c", script], { cwd: scratch() }).done;
  expect(stdout).toBe("2\n2\n2\n2\n0\n1 2\n3 4\n");
  expect(stderr.match(/muster allreduce - <'.*counts(\.txt)?'$/gm)).toHaveLength(4);
  expect(stderr).not.toContain("--dtype");
});

test.each([
  ["numbers", numbersCheck, `\ufeff ${"12 ".repeat(LIMITS.inlineValues)}`, "3"],
  ["JSON values", numbersCheck, `["\\\\", "\\",[",${"1,".repeat(LIMITS.inlineValues - 3)}1`, ","],
  ["JSON levels", numbersCheck, "[".repeat(LIMITS.jsonDepth), "["],
  ["lines", linesCheck, "a b\r\n \n".repeat(LIMITS.ranks), "c"],
])("the limit on %s is met exactly, across chunks", (_, makeCheck, most, more) => {
  const [check, bytes] = [makeCheck(), Buffer.from(most)];
  for (let at = 0, size = 3; at < bytes.length; at += size, size = at < 30 ? 1 : 4099)
    check(bytes.subarray(at, at + size));
  expect(() => check(Buffer.from(more))).toThrow("more than");
});
