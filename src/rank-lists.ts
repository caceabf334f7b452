/** Lists of ranks and hosts for people to read. */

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

/** A few are spelled out as `rank 5`, so that a search of the logs for one finds it. */
export function nameRanks(ranks: readonly number[]): string {
  if (ranks.length > 6) return `${ranks.length} ranks (${rankRanges(ranks, LISTED_RUNS)})`;
  return listOf(ranks.map((rank) => `rank ${rank}`));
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
