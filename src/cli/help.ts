import { formatTable } from "../util/wording.ts";
import { CALL_FLAGS, type Command, flagsOf, JOB_FLAGS } from "./command.ts";
import { COMMANDS } from "./commands.ts";
import type { FlagSpec } from "./flags.ts";

const INDENT = "  ";

export function flagSynopsis({ name, value, aliases = [] }: FlagSpec): string {
  const letters = aliases.filter((alias) => alias.length === 1).map((letter) => `-${letter}, `);
  return `${letters.join("")}--${name}${value ? ` ${value}` : ""}`;
}

function flagTable(specs: readonly FlagSpec[]): string {
  return formatTable(
    specs.map((spec) => [flagSynopsis(spec), spec.help]),
    INDENT,
  );
}

export function commandSynopsis(name: string, command: Command): string {
  return `muster ${name} [flags]${command.operands ? ` ${command.operands}` : ""}`;
}

export function commandHelp(name: string, command: Command): string {
  return [
    `Usage: ${commandSynopsis(name, command)}\n`,
    `${command.summary}.\n`,
    ...(command.details ? [`${command.details}\n`] : []),
    `Example:\n${command.example.replace(/^/gm, "  ")}\n`,
    `Flags:\n${flagTable(flagsOf(command).filter((spec) => !JOB_FLAGS.includes(spec)))}`,
    "muster --help lists the flags for identity and rendezvous.\n",
  ].join("\n");
}

export async function overview(): Promise<string> {
  const rows: [string, string][] = [];
  for (const [name, load] of Object.entries(COMMANDS)) rows.push([name, (await load()).summary]);
  return [
    "muster tells a process its role in a distributed job, finds its peers and exchanges data with them.\n",
    "Usage: muster COMMAND [flags] [values]\n",
    "Example:\n  muster run -n 4 sh -c 'muster allreduce \"$(muster role rank)\"'\n",
    `Commands:\n${formatTable(rows, INDENT)}`,
    `Flags of every command:\n${flagTable(CALL_FLAGS)}`,
    `Identity and rendezvous, where the environment does not say enough:\n${flagTable(JOB_FLAGS)}`,
    "muster COMMAND --help describes a command, and muster --version prints the version.\n",
  ].join("\n");
}
