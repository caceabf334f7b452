import { resolveRole, roleReport } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { isSplitName, readWorld } from "../identity/world-names.ts";
import { quote, usageError } from "../util/errors.ts";
import { didYouMean, findSpelling } from "../util/suggest.ts";
import { formatTable, shellQuote } from "../util/wording.ts";
import type { Command, Invocation } from "./command.ts";
import { print } from "./output.ts";
import { askSeat } from "./split-seat.ts";

type Report = Record<string, unknown>;

/** Keys that only some sources give, for a message that tells them from a typing error. */
const OPTIONAL_KEYS = ["localRank", "localSize", "nodeRank", "nodeNum", "hosts", "firstHost", "job", "endpoint"];

/** The table shows the start of a longer list. */
const TABLE_ITEMS = 4;

/** MUSTER_RANK and its like are settings: exported, they would override the ranks of any launcher started later. */
const EXPORT_PREFIX = "MUSTER_ROLE_";

/** `localRank`, `local-rank` and `LOCAL_RANK` are one key. */
function findKey(typed: string, report: Report): string {
  const known = Object.keys(report);
  const key = findSpelling(typed, [...known, ...OPTIONAL_KEYS]);
  if (key !== undefined && key in report) return key;
  if (key !== undefined) throw usageError(`${key} is unknown: the source ${report.source} does not give it here`);
  throw usageError(`unknown key ${quote(typed)}${didYouMean(typed, known) || `; expected one of ${known.join(", ")}`}`);
}

function exportLine(key: string, value: unknown): string {
  const name = EXPORT_PREFIX + key.replace(/[A-Z]/g, "_$&").toUpperCase();
  return `export ${name}=${shellQuote(String(value))}\n`;
}

function tableCell(value: unknown): string {
  const long = Array.isArray(value) && value.length > TABLE_ITEMS;
  const text = long ? `${value.slice(0, TABLE_ITEMS)},… (${value.length} in all)` : String(value) || "-";
  return /\p{Cc}/u.test(text) ? quote(text) : text;
}

function table(report: Report, role: Role, world: string | undefined): string {
  const origins = world ? { ...role.origins, rank: `--world ${world}`, size: `--world ${world}` } : role.origins;
  const rows = Object.entries(report).map(([key, value]) => [key, tableCell(value), origins[key] ?? ""]);
  return formatTable([["KEY", "VALUE", "FROM"], ...rows]);
}

async function run(invocation: Invocation): Promise<number> {
  const { env, flags, operands } = invocation;
  const [json, exports] = [flags.json === "true", flags.env === "true"];
  if (json && exports) throw usageError("--json and --env are two forms of the output; give one");
  if (operands.length > 1) throw usageError(`role takes one key, but was given ${operands.length}`);
  const world = readWorld(flags, env);
  const role = resolveRole(env, flags);
  const report: Report = {
    ...roleReport(role, isSplitName(world) ? undefined : world),
    ...(await askSeat(invocation, world)),
  };
  const key = operands[0] === undefined ? undefined : findKey(operands[0], report);
  if (exports) print((key ? [key] : Object.keys(report)).map((name) => exportLine(name, report[name])).join(""));
  else if (json) print(`${JSON.stringify(key ? report[key] : report)}\n`);
  else print(key ? `${report[key]}\n` : table(report, role, world));
  return 0;
}

export const roleCommand: Command = {
  summary: "Print this process's rank, the job's size and more",
  operands: "[KEY]",
  details:
    "KEY is rank, size, localRank, hosts or another. Without one, it prints every key and where its value came from. It reads only the environment, unless the world is from split or regroup.",
  example: 'echo "I am $(muster role rank) of $(muster role size)"',
  flags: [{ name: "env", help: `print quoted export lines, such as ${EXPORT_PREFIX}RANK` }],
  run,
};
