import { SOURCE_NAMES, WORLD_NAMES } from "../identity/types.ts";
import { PARAMETERS } from "../methods/parameters.ts";
import { usageError } from "../util/errors.ts";
import { parseChoice } from "../util/parse.ts";
import { type Command, type CommandTable, flagsOf, type Invocation } from "./command.ts";
import { type CommandWords, type FlagWords, SCRIPTS } from "./completion-scripts.ts";
import type { FlagSpec } from "./flags.ts";
import { print } from "./output.ts";

const SHELLS = Object.keys(SCRIPTS) as (keyof typeof SCRIPTS)[];
const PATH_PLACEHOLDER = /^(PATH|DIR|FILE|URL)$/;

function choicesOf(flag: string): readonly string[] {
  if (flag === "source") return SOURCE_NAMES;
  if (flag === "world") return WORLD_NAMES;
  const parameter = (PARAMETERS as Record<string, { jsonSchema: { enum?: string[] } }>)[flag];
  return parameter?.jsonSchema.enum ?? [];
}

function flagWords({ name, aliases = [], value, help, origin }: FlagSpec): FlagWords {
  const takes = value === undefined ? undefined : PATH_PLACEHOLDER.test(value) ? "path" : choicesOf(name);
  const letter = aliases.find((alias) => alias.length === 1);
  return { name, letter, help: origin ? `${origin}: ${help}` : help, takes };
}

function commandWords(name: string, command: Command): CommandWords {
  const { summary, operands = "", wrapsProgram } = command;
  // Help shows a choice of fixed words as `bash | zsh`, and what the user makes up in capitals.
  const words = /^[a-z]+( ?\| ?[a-z]+)+$/.test(operands) ? operands.split(/ ?\| ?/) : undefined;
  const takes = wrapsProgram ? "program" : (words ?? (operands.includes("ITEM") ? "path" : []));
  return { name, summary, takes, flags: flagsOf(command).map(flagWords) };
}

async function run({ operands }: Invocation, commands: CommandTable): Promise<number> {
  const [text] = operands;
  if (text === undefined || operands.length > 1) throw usageError(`completion takes one shell: ${SHELLS.join(", ")}`);
  const script = SCRIPTS[parseChoice({ name: "the shell", text: text.replace(/^.*\//, "") }, SHELLS)];
  print(
    script(await Promise.all(Object.entries(commands).map(async ([name, load]) => commandWords(name, await load())))),
  );
  return 0;
}

export const completionCommand = (commands: CommandTable): Command => ({
  summary: "Print a shell's completion script",
  operands: SHELLS.join(" | "),
  details: "Put the example's line for your shell in ~/.bashrc, in ~/.zshrc after compinit, or in fish's config.fish.",
  example: 'eval "$(muster completion bash)"\neval "$(muster completion zsh)"\nmuster completion fish | source',
  run: (invocation) => run(invocation, commands),
});
