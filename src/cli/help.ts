import { formatTable } from "../util/wording.ts";
import { CALL_FLAGS, type Command, flagsOf, JOB_FLAGS } from "./command.ts";
import { COMMAND_GROUPS, COMMANDS } from "./commands.ts";
import type { FlagSpec } from "./flags.ts";
import { HELP_TOPICS } from "./help-topics.ts";

const INDENT = "  ";
const COLUMNS = 100;
const TOPIC_ROWS = Object.entries(HELP_TOPICS).map(([name, { title }]) => [`muster help ${name}`, title]);

export function flagSynopsis({ name, value, aliases = [] }: FlagSpec): string {
  const letters = aliases.filter((alias) => alias.length === 1).map((letter) => `-${letter}, `);
  return `${letters.join("")}--${name}${value ? ` ${value}` : ""}`;
}

/** Those that come from no other launcher. */
export function ownFlags(specs: readonly FlagSpec[]): FlagSpec[] {
  return specs.filter(({ origin }) => origin === undefined);
}

function flagTable(specs: readonly FlagSpec[]): string {
  const room = COLUMNS - Math.max(...specs.map((spec) => flagSynopsis(spec).length)) - 2 * INDENT.length;
  const rows = specs.flatMap((spec) =>
    Bun.wrapAnsi(spec.help, room)
      .split("\n")
      .map((line, index) => [index === 0 ? flagSynopsis(spec) : "", line]),
  );
  return formatTable(rows, INDENT);
}

export function commandSynopsis(name: string, command: Command): string {
  return `muster ${name} [flags]${command.operands ? ` ${command.operands}` : ""}`;
}

export function commandHelp(name: string, command: Command): string {
  const takesOthersFlags = command.flags?.some(({ origin }) => origin !== undefined);
  const more = [
    ["muster --help", "Flags that set the rank and where ranks meet"],
    ...(takesOthersFlags ? TOPIC_ROWS : []),
  ];
  return [
    `Usage: ${commandSynopsis(name, command)}\n`,
    `${command.summary}.\n`,
    ...(command.details?.split("\n") ?? []).map((paragraph) => `${Bun.wrapAnsi(paragraph, COLUMNS)}\n`),
    `Example:\n${command.example.replace(/^/gm, INDENT)}\n`,
    `Flags:\n${flagTable(ownFlags(flagsOf(command)).filter((spec) => !JOB_FLAGS.includes(spec)))}`,
    `More help:\n${formatTable(more, INDENT)}`,
  ].join("\n");
}

/** Undefined if there is no such topic. */
export function topicHelp(typed: string): string | undefined {
  const [, topic] = Object.entries(HELP_TOPICS).find(([name]) => name === typed.toLowerCase()) ?? [];
  if (topic === undefined) return undefined;
  const sections = topic.sections.map(({ heading, flags }) => `${heading}:\n${flagTable(flags)}`);
  return [`${topic.title}.\n`, ...sections].join("\n");
}

export async function overview(): Promise<string> {
  const width = Math.max(...Object.keys(COMMANDS).map((name) => name.length));
  const groups: string[] = [];
  for (const [heading, commands] of Object.entries(COMMAND_GROUPS)) {
    const rows: string[][] = [];
    for (const [name, load] of Object.entries(commands)) rows.push([name.padEnd(width), (await load()).summary]);
    groups.push(`${heading}:\n${formatTable(rows, INDENT)}`);
  }
  const more = [
    ["muster help COMMAND", "A command's flags, with an example"],
    ...TOPIC_ROWS,
    ["muster --version", "The version"],
  ];
  return [
    "muster lets the processes of a distributed job (its ranks) find each other and exchange data.\n",
    "Usage: muster COMMAND [flags] [values]\n",
    "Example:\n  muster run -n 4 sh -c 'muster allreduce \"$(muster role rank)\"'\n",
    ...groups,
    `Flags of every command:\n${flagTable(CALL_FLAGS)}`,
    `Flags that are seldom needed under a scheduler or muster run:\n${flagTable(ownFlags(JOB_FLAGS))}`,
    `More help:\n${formatTable(more, INDENT)}`,
  ].join("\n");
}
