/** Edits between two words, a swap of neighbours counting as one. */
function editDistance(from: string, to: string): number {
  let older: number[] = [];
  let previous = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let row = 1; row <= from.length; row++) {
    const current = [row];
    for (let column = 1; column <= to.length; column++) {
      const swapped = from[row - 1] === to[column - 2] && from[row - 2] === to[column - 1];
      current[column] = Math.min(
        (previous[column] ?? 0) + 1,
        (current[column - 1] ?? 0) + 1,
        (previous[column - 1] ?? 0) + (from[row - 1] === to[column - 1] ? 0 : 1),
        swapped ? (older[column - 2] ?? row) + 1 : row + column,
      );
    }
    [older, previous] = [previous, current];
  }
  return previous[to.length] ?? 0;
}

/** "; did you mean X?" when one of `known` is near the mistyped word, else nothing. */
export function didYouMean(typed: string, known: readonly string[]): string {
  const word = typed.slice(0, 64).toLowerCase();
  let best: string | undefined;
  let bestDistance = word.length < 6 ? 2 : 3;
  for (const candidate of known) {
    const distance = word.length >= 4 && candidate.startsWith(word) ? 1 : editDistance(word, candidate);
    if (distance < bestDistance) [best, bestDistance] = [candidate, distance];
  }
  return best === undefined ? "" : `; did you mean ${best}?`;
}

/** The one of `known` that differs from the word only in letter case, dashes and underscores. */
export function findSpelling(typed: string, known: readonly string[]): string | undefined {
  const bare = (word: string): string => word.toLowerCase().replace(/[-_]/g, "");
  return known.find((candidate) => bare(candidate) === bare(typed));
}
