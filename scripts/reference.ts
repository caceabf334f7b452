/** Prints docs/reference.md. */
import { CALL_FLAGS, type Command, JOB_FLAGS } from "../src/cli/command.ts";
import { COMMANDS } from "../src/cli/commands.ts";
import type { FlagSpec } from "../src/cli/flags.ts";
import { commandSynopsis, flagSynopsis, ownFlags } from "../src/cli/help.ts";
import { HELP_TOPICS, type HelpTopic } from "../src/cli/help-topics.ts";
import { rpcMethodNames } from "../src/methods/openrpc.ts";
import { PARAMETERS } from "../src/methods/parameters.ts";
import { METHODS, type Method, type MethodName, parametersOf } from "../src/methods/table.ts";

const code = (text: string): string => `\`${text}\``;

function table(heads: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`;
  return [line(heads), `|${"---|".repeat(heads.length)}`, ...rows.map(line)].join("\n");
}

function flagTable(specs: readonly FlagSpec[]): string {
  const rows = specs.map((spec) => {
    const longAliases = (spec.aliases ?? []).filter((alias) => alias.length > 1).map((alias) => `--${alias}`);
    return [[flagSynopsis(spec), ...longAliases].map(code).join(", "), spec.help];
  });
  return table(["Flag", "Meaning"], rows);
}

function commandSection(name: string, command: Command): string[] {
  return [
    `### ${name}`,
    `${code(commandSynopsis(name, command))}: ${command.summary}.`,
    ...(command.details ? command.details.split("\n") : []),
    `\`\`\`sh\n${command.example}\n\`\`\``,
    ...(command.flags?.length ? [flagTable(ownFlags(command.flags))] : []),
  ];
}

function topicSection({ title, sections }: HelpTopic): string[] {
  return [`## ${title}`, ...sections.flatMap(({ heading, flags }) => [`${heading}:`, flagTable(flags)])];
}

function methodRow(name: MethodName): string[] {
  const { parameters, required, result = "" }: Method = METHODS[name];
  const listed = parameters.map((parameter) => code(parameter) + (required?.includes(parameter) ? " (required)" : ""));
  return [code(name), listed.join(", "), result];
}

const commands = await Promise.all(Object.entries(COMMANDS).map(async ([name, load]) => [name, await load()] as const));
const methods = rpcMethodNames();
const parameters = [...new Set(methods.flatMap(parametersOf))].sort();

const blocks = [
  "# Reference",
  "Every command, flag and method. `scripts/reference` writes this page from the tables that the program itself uses.\n" +
    "[Commands](commands.md) and [JSON-RPC](json-rpc.md) explain how they fit together.",
  "## Flags of every command",
  flagTable(CALL_FLAGS),
  "Under a scheduler or `muster run`, these are seldom needed:",
  flagTable(ownFlags(JOB_FLAGS)),
  "## Commands",
  ...commands.flatMap(([name, command]) => commandSection(name, command)),
  ...Object.values(HELP_TOPICS).flatMap(topicSection),
  "## JSON-RPC methods",
  "Each also takes `world` and `timeout`, and each collective takes `name`.\n" +
    "`rpc.discover` takes nothing, and returns all this as an OpenRPC document.",
  table(["Method", "Parameters", "Result"], methods.map(methodRow)),
  table(
    ["Parameter", "Holds", "Meaning"],
    parameters.map((name) => [code(name), PARAMETERS[name].expected, PARAMETERS[name].help]),
  ),
];
console.log(blocks.join("\n\n"));
