/**
 * Runs the examples of README.md and docs/*.md. A comment on the line above a block says what to do with it:
 *
 *     <!-- test -->              run it; it must succeed
 *     <!-- test: -n 3 -->        run it as every rank of `muster run -n 3`
 *     <!-- file: job.sh -->      save it for the blocks below
 *
 * A `text` block straight after one that runs is all that it prints, in any order of lines if it is a job. A page's
 * blocks run in order, in one directory that has the clients and examples/.
 */
import { expect, test } from "bun:test";
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { clientDirectory } from "../clients/support.ts";
import { cleanEnv, ROOT, start } from "../support/muster.ts";
import { installed } from "./support/programs.ts";

const INTERPRETERS = { sh: ["bash", "-euo", "pipefail"], python: ["python3"], ts: [process.execPath] };
const MARKER = /^<!-- (?:test|file)\b/gm;
const BLOCK = /^<!-- (test|file)(?:: (.+))? -->\n```(\w+)\n([\s\S]*?)^```\n(?:\n?```text\n([\s\S]*?)^```$)?/gm;

const env = { PATH: `${dirname(installed("python", "bin/python3"))}:${cleanEnv().PATH}` };
const marked = ["*.md", "docs/*.md"]
  .flatMap((pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)].sort())
  .map((page) => [page, readFileSync(join(ROOT, page), "utf8")])
  .filter(([, text]) => text.match(MARKER));

async function check(cwd, place, [, action, argument, language, code, expected]) {
  if (action === "file") return writeFileSync(join(cwd, argument), code, { mode: 0o755 });
  const program = `block.${language}`;
  writeFileSync(join(cwd, program), code);
  const launcher = argument ? ["muster", "run", ...argument.split(" "), "--"] : [];
  const { status, stdout, stderr } = await start([...launcher, ...INTERPRETERS[language], program], { cwd, env }).done;
  expect(status, `${place}\n${stdout}${stderr}`).toBe(0);
  const lines = (text) => (argument ? text.split("\n").sort() : text.split("\n"));
  if (expected !== undefined) expect(lines(stdout), place).toEqual(lines(expected));
}

test.each(marked)("the examples of %s", async (page, text) => {
  const cwd = await clientDirectory();
  cpSync(join(ROOT, "examples"), join(cwd, "examples"), { recursive: true });
  const blocks = [...text.matchAll(BLOCK)];
  expect(blocks.length, "each marker is above a block").toBe(text.match(MARKER).length);
  for (const block of blocks) await check(cwd, `${page}:${text.slice(0, block.index).split("\n").length}`, block);
});
