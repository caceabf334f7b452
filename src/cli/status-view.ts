/** The status as people read it. */

import { groupRanks, type State } from "../status/grouping.ts";
import { describeQueue, type Status, type WorldStatus, worldsInUse } from "../status/report.ts";
import { countOf, formatSeconds, nameRanks, padColumns, rankRanges } from "../util/wording.ts";
import { type Colour, type Paint, printable } from "./style.ts";

const RANK_COLUMNS = 24;
const LOSS_LINES = 4;
const HEADINGS = ["STATE", "RANKS", "HOSTS", "CALLS", "ACTIVITY"];

const COLOURS: Partial<Record<State | WorldStatus["state"], Colour>> = {
  gone: "red",
  silent: "red",
  failed: "red",
  late: "yellow",
  forming: "yellow",
  working: "green",
  formed: "green",
};

function rankCell(ranks: number[]): string {
  const whole = rankRanges(ranks);
  if (whole.length <= RANK_COLUMNS) return whole;
  const count = `… (${ranks.length})`;
  return whole.slice(0, whole.lastIndexOf(",", RANK_COLUMNS - count.length - 1) + 1) + count;
}

function hostCell(hosts: string[]): string {
  return hosts.length > 2 ? `${hosts[0]} +${hosts.length - 1}` : hosts.join(",");
}

function rankTable(world: WorldStatus, paint: Paint): string[] {
  const rows = groupRanks(world).map(({ state, ranks, hosts, calls, activity }) =>
    [state, rankCell(ranks), hostCell(hosts), calls, activity].map(printable),
  );
  if (rows.length === 0) return [];
  const [headings = [], ...padded] = padColumns([HEADINGS, ...rows]);
  const lines = padded.map(([state = "", ...rest]) => [paint(COLOURS[state.trim() as State], state), ...rest]);
  return [paint("dim", headings.join("  ")), ...lines.map((cells) => cells.join("  "))];
}

function queueLines({ queue }: WorldStatus): string[] {
  if (!queue) return [];
  const { longest } = queue;
  const lines = [`items: ${describeQueue(queue)}`];
  if (longest) lines.push(`longest: ${longest.item}, on rank ${longest.rank} for ${formatSeconds(longest.seconds)}`);
  return lines.map((line) => printable(line));
}

/** Ranks that were lost in the same second share a line. */
function lossLines({ lost = [] }: WorldStatus): string[] {
  const bySecond = Map.groupBy(lost, ({ at }) => Math.floor(Date.parse(at) / 1000));
  const moments = [...bySecond].sort(([a], [b]) => a - b);
  const lines = moments.slice(-LOSS_LINES).map(([second, alike]) => {
    const who = `${nameRanks(
      alike.map(({ rank }) => rank),
      "rank",
    )} on ${hostCell([...new Set(alike.map(({ host }) => host))])}`;
    const ago = formatSeconds(Math.max(0, Math.floor(Date.now() / 1000) - second));
    return printable(`lost ${who} at ${new Date(1000 * second).toTimeString().slice(0, 8)}, ${ago} ago`);
  });
  return moments.length > LOSS_LINES ? ["--json lists the earlier losses", ...lines] : lines;
}

function worldLines(status: WorldStatus, paint: Paint): string[] {
  const { world, size, state, cause, waitingFor, ranks } = status;
  const hosts = ranks.length > 0 ? ` on ${countOf(new Set(ranks.map(({ host }) => host)).size, "host")}` : "";
  const extent = size === undefined ? "" : `, ${countOf(size, "rank")}${hosts}`;
  const remark =
    state === "unused"
      ? "no rank on this host has used it yet"
      : (cause ?? (waitingFor && `waiting for ${waitingFor}`));
  const rest = status.successor ? [`regrouped as the world ${status.successor}`] : rankTable(status, paint);
  const body = [...(remark ? [printable(remark)] : []), ...lossLines(status), ...queueLines(status), ...rest];
  return [
    "",
    `${paint("bold", `world ${world}`)}: ${paint(COLOURS[state], state)}${extent}`,
    ...body.map((line) => `  ${line}`),
  ];
}

export function renderStatus(status: Status, paint: Paint): string[] {
  const { job, rendezvous, seenFrom } = status;
  const name = job === undefined ? `unnamed job${rendezvous ? ` at ${rendezvous}` : ""}` : `job ${job}`;
  const witness = `${seenFrom.role === "worker" ? "rank" : seenFrom.role} ${seenFrom.rank} on ${seenFrom.host}`;
  const used = worldsInUse(status);
  const worlds = (used.length > 0 ? used : [status]).flatMap((world) => worldLines(world, paint));
  return [`${paint("bold", printable(name))}, seen from ${printable(witness)}`, ...worlds];
}
