import { expect, test } from "bun:test";
import { EXPECTED, typeCases } from "../completion/support.ts";

const ZSH = "PS1='ready''>'; bindkey -e; autoload -U compinit";

test.each([
  ["zsh, through eval", ["zsh", "-f", "-i"], `${ZSH}; compinit -u; eval "$(muster completion zsh)"`],
  ["zsh, from a file", ["zsh", "-f", "-i"], `${ZSH}; muster completion zsh >~/_muster; fpath+=~; compinit -u`],
  [
    "fish",
    ["fish", "--no-config", "-i"],
    "function fish_prompt; echo 'ready''>'; end; fish_default_key_bindings; muster completion fish | source",
  ],
])("%s completes commands, flags, their values, files and programs", async (_, argv, setUp) => {
  expect(await typeCases(argv, setUp)).toEqual(EXPECTED);
});
