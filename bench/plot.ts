/** The all-reduce times as an SVG: time against size, both on log scales. */
import { CONTESTS, type Result, SIZES } from "./collectives.ts";
import { CONTENDERS } from "./contenders.ts";
import { sizeName } from "./report.ts";

const PANELS = [CONTESTS.c, CONTESTS.python, CONTESTS.torch];
/** muster's line comes first. */
const COLOURS = ["#0b6bcb", "#d98e04", "#777777"];
const [WIDTH, LEFT, TOP, HEIGHT] = [330, 52, 34, 250];
const DECADES = ["0.1 µs", "1 µs", "10 µs", "100 µs", "1 ms", "10 ms", "100 ms", "1 s"];

const x = (bytes: number): number => Math.round(LEFT + ((Math.log2(bytes) - 3) / 24) * (WIDTH - LEFT - 24));
const y = (microseconds: number): number =>
  Math.round(TOP + HEIGHT * (1 - (Math.log10(microseconds) + 1) / (DECADES.length - 1)));

function panel({ contest, times }: Result): string[] {
  const grid = DECADES.map((label, index) => {
    const level = y(10 ** (index - 1));
    return `<path d="M${LEFT} ${level}H${WIDTH - 24}" stroke="#e4e4e4"/><text x="${LEFT - 6}" y="${level + 4}" text-anchor="end">${label}</text>`;
  });
  const ticks = [8, 2 ** 10, 2 ** 20, 2 ** 27].map(
    (bytes) => `<text x="${x(bytes)}" y="${TOP + HEIGHT + 16}" text-anchor="middle">${sizeName(bytes)}</text>`,
  );
  const curves = [...times].map(([name, line], row) => {
    const points = SIZES.map((bytes, index) => `${x(bytes)},${y(line[index] ?? 1)}`);
    const legend = `<text x="${LEFT}" y="${TOP + HEIGHT + 38 + 15 * row}" fill="${COLOURS[row]}">${CONTENDERS[name].name}</text>`;
    return `<polyline points="${points.join(" ")}" fill="none" stroke="${COLOURS[row]}" stroke-width="2"/>${legend}`;
  });
  const title = contest.title.replaceAll("`", "");
  return [`<text x="${LEFT}" y="20" font-weight="bold" font-size="13">${title}</text>`, ...grid, ...ticks, ...curves];
}

export function plot(results: Result[]): string {
  const groups = results
    .filter(({ contest, pinned }) => !pinned && PANELS.includes(contest))
    .map((result, index) => `<g transform="translate(${index * WIDTH})">\n${panel(result).join("\n")}\n</g>`);
  const size = `width="${3 * WIDTH}" height="${TOP + HEIGHT + 80}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="11">\n<rect ${size} fill="white"/>\n${groups.join("\n")}\n</svg>\n`;
}
