import type { Finding } from "../doctor/finding.ts";
import { readWorld } from "../identity/world-names.ts";
import { readTimeout } from "../util/parse.ts";
import { countOf, rankRanges } from "../util/wording.ts";
import type { Command, Invocation } from "./command.ts";
import { print } from "./output.ts";
import { isTerminal, type Paint, painter, printable, terminalSize } from "./style.ts";

const MEETING_SECONDS = 10;
const COLOURS = { ok: "green", warning: "yellow", problem: "red" } as const;
const CHECK_COLUMNS = 12;
const LEVEL_COLUMNS = 9;
const INDENT = " ".repeat(CHECK_COLUMNS + LEVEL_COLUMNS);
/** A firewall around one host of a large job would otherwise fill the screen. */
const MOST_PER_CHECK = 12;

function count(findings: Finding[], wanted: Finding["level"]): number {
  return findings.filter(({ level }) => level === wanted).length;
}

function wrap(text: string, columns: number): string {
  const room = columns - INDENT.length;
  if (text.length <= room || room < INDENT.length) return text;
  const lines = text.match(new RegExp(`\\S.{0,${room - 1}}(?= |$)|\\S+`, "g")) ?? [];
  return lines.join(`\n${INDENT}`);
}

function renderCheck(check: string, findings: Finding[], paint: Paint, columns: number): string[] {
  const shown = findings.slice(0, MOST_PER_CHECK);
  const fixOf = (finding: Finding | undefined): string | undefined =>
    finding && "fix" in finding ? finding.fix : undefined;
  const lines = shown.flatMap((finding, index) => {
    const { level, message, ranks } = finding;
    const who = ranks ? `${ranks.length > 1 ? "ranks" : "rank"} ${rankRanges(ranks, 8)}: ` : "";
    const head =
      paint("bold", (index === 0 ? check : "").padEnd(CHECK_COLUMNS)) +
      paint(COLOURS[level], level.padEnd(LEVEL_COLUMNS));
    const fix = fixOf(finding) === fixOf(shown[index + 1]) ? undefined : fixOf(finding);
    return [
      head + wrap(printable(who + message), columns),
      ...(fix ? [INDENT + wrap(printable(`fix: ${fix}`), columns)] : []),
    ];
  });
  const hidden = findings.length - shown.length;
  return hidden > 0 ? [...lines, `${INDENT}and ${hidden} more, which --json lists`] : lines;
}

function render(findings: Finding[], paint: Paint, columns: number): string {
  const checks = [...Map.groupBy(findings, ({ check }) => check)];
  const [problems, warnings] = [count(findings, "problem"), count(findings, "warning")];
  const verdict =
    problems > 0 ? paint("red", `${countOf(problems, "problem")} would stop a job`) : paint("green", "No problems");
  const lines = checks.flatMap(([check, ofCheck]) => renderCheck(check, ofCheck, paint, columns));
  return `${lines.join("\n")}\n\n${verdict}${warnings > 0 ? `; ${countOf(warnings, "warning")}` : ""}.\n`;
}

async function run({ env, flags }: Invocation): Promise<number> {
  const seconds = readTimeout(env, flags) ?? MEETING_SECONDS;
  const tell = (findings: Finding[]): void => {
    const columns = isTerminal(1, env) ? terminalSize(1).columns : Number.POSITIVE_INFINITY;
    if (flags.json === "true") print(`${JSON.stringify({ ok: count(findings, "problem") === 0, findings })}\n`);
    else print(render(findings, painter(1, env), columns));
  };
  const { examine } = await import("../doctor/examine.ts");
  const findings = await examine({
    env,
    flags,
    world: readWorld(flags, {}),
    seconds: flags.local === "true" ? undefined : seconds,
    tell,
  });
  return count(findings, "problem") > 0 ? 1 : 0;
}

export const doctorCommand: Command = {
  summary: "Check whether a job can form, and say how to fix what is wrong",
  details:
    `On every rank of a job, it also tests which ranks can reach each other, and rank 0 reports for all. It waits ${MEETING_SECONDS} s for ` +
    "the other ranks, and does not disturb the job. It exits with 1 if a problem would stop a job.",
  example: "srun muster doctor\nmuster doctor --local",
  flags: [{ name: "local", help: "check only this node, and wait for no other rank" }],
  run,
};
