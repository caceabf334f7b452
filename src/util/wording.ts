/** Lists, amounts and tables for people to read. */

const LISTED_RUNS = 24;

/** `0-61,63`. */
export function rankRanges(ranks: readonly number[], limit = Number.POSITIVE_INFINITY): string {
  const runs: [number, number][] = [];
  for (const rank of [...ranks].sort((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last && last[1] === rank - 1) last[1] = rank;
    else runs.push([rank, rank]);
  }
  const texts = runs.slice(0, limit).map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`));
  return texts.join(",") + (runs.length > limit ? ",…" : "");
}

/** What a world's messages call its members. Those of the launchers' world are nodes. */
export type Noun = "rank" | "node";

/** A few are spelled out as `rank 5`, so that a search of the logs for one finds it. */
export function nameRanks(ranks: readonly number[], noun: Noun): string {
  if (ranks.length > 6) return `${ranks.length} ${noun}s (${rankRanges(ranks, LISTED_RUNS)})`;
  return listOf(ranks.map((rank) => `${noun} ${rank}`));
}

/** `a, b and c`; past `limit` items, the rest are counted. */
export function listOf(items: readonly string[], limit = 6): string {
  const shown = items.length > limit ? [...items.slice(0, limit), `${items.length - limit} more`] : items;
  return shown.length < 2 ? shown.join("") : `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}`;
}

export function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatSeconds(seconds: number): string {
  if (seconds >= 7200) return `${Number((seconds / 3600).toFixed(1))} h`;
  if (seconds >= 120) return `${Number((seconds / 60).toFixed(1))} min`;
  return `${Number(seconds.toPrecision(seconds < 10 ? 2 : 3))} s`;
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** `1.5 GiB`. */
export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 100 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

/** Pads every cell but a row's last to the width of its column. */
export function padColumns(rows: readonly (readonly string[])[]): string[][] {
  const widths: number[] = [];
  for (const row of rows) for (const [at, cell] of row.entries()) widths[at] = Math.max(widths[at] ?? 0, cell.length);
  return rows.map((row) => row.map((cell, at) => (at < row.length - 1 ? cell.padEnd(widths[at] ?? 0) : cell)));
}

export function formatTable(rows: readonly (readonly string[])[], indent = ""): string {
  return padColumns(rows)
    .map((cells) => `${indent}${cells.join("  ").trimEnd()}\n`)
    .join("");
}

/** One word for a POSIX shell. */
export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", "'\\''")}'`;
}
