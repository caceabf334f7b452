import { expect, test } from "bun:test";
import { COMMANDS } from "../../src/cli/commands.ts";
import { muster } from "../support/muster.ts";
import { EXPECTED, typeCases } from "./support.ts";

test("bash completes commands, flags, their values, files and programs", async () => {
  const setUp = `PS1='ready''>'; eval "$(muster completion bash)"`;
  expect(await typeCases(["bash", "--norc", "-i"], setUp)).toEqual(EXPECTED);
});

test.each(["bash", "zsh", "/usr/bin/fish"])("the script for %s has every command", async (shell) => {
  const words = (await muster(["completion", shell])).stdout.split(/[^\w-]+/);
  expect(words).toEqual(expect.arrayContaining(Object.keys(COMMANDS)));
});

test.each([[[]], [["csh"]]])("completion %j says which shells there are", async (args) => {
  expect(await muster(["completion", ...args])).toMatchObject({ status: 2, stderr: expect.stringContaining("zsh") });
});
