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
import { flagsOf } from "../../src/cli/command.ts";
import { COMMANDS } from "../../src/cli/commands.ts";
import { clientDirectory } from "../clients/support.ts";
import { cleanEnv, ROOT, start } from "../support/muster.ts";
import { installed } from "./support/programs.ts";

const INTERPRETERS = { sh: ["bash", "-euo", "pipefail"], python: ["python3"], ts: [process.execPath] };
const MARKER = /^<!-- (?:test|file)\b/gm;
const BLOCK = /^<!-- (test|file)(?:: (.+))? -->\n```(\w+)\n([\s\S]*?)^```\n(?:\n?```text\n([\s\S]*?)^```$)?/gm;

const env = { PATH: `${dirname(installed("python", "bin/python3"))}:${cleanEnv().PATH}` };
const pages = ["*.md", "docs/*.md"]
  .flatMap((pattern) => [...new Bun.Glob(pattern).scanSync(ROOT)].sort())
  .map((page) => [page, readFileSync(join(ROOT, page), "utf8")]);
const marked = pages.filter(([, text]) => text.match(MARKER));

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

/** The commands and flags in a page's shell blocks, up to where another program's arguments start. */
function callsIn(text) {
  const scripts = [...text.matchAll(/^```sh\n([\s\S]*?)^```$/gm)].map(([, code]) => code.replace(/#.*|\\\n/g, ""));
  return [
    ...scripts.join("\n").matchAll(/(?<![\w./-])muster ([a-z][a-z-]*)(.*?)(?= -- | ipu |muster |[|;&)]|$)/gm),
  ].map(([, name, rest]) => ({
    name,
    flags: [...rest.matchAll(/ --([\w-]+)/g)].map(([, flag]) => flag.replaceAll("_", "-")),
  }));
}

test("blocks that need a cluster still use only commands and flags that exist", async () => {
  const calls = pages.flatMap(([page, text]) => callsIn(text).map((call) => ({ page, ...call })));
  expect(calls.length).toBeGreaterThan(50);
  for (const { page, name, flags } of calls) {
    expect(Object.keys(COMMANDS), page).toContain(name);
    const known = flagsOf(await COMMANDS[name]()).flatMap((spec) => [spec.name, ...(spec.aliases ?? [])]);
    for (const flag of flags) expect(known, `${page}: muster ${name}`).toContain(flag);
  }
});
