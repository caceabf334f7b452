/** Figures as Markdown. */

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return ((sorted[(sorted.length - 1) >> 1] ?? Number.NaN) + (sorted[sorted.length >> 1] ?? Number.NaN)) / 2;
}

export function figure(value: number | undefined): string {
  return value === undefined ? "" : Number(value.toPrecision(3)).toLocaleString("en-US", { maximumFractionDigits: 3 });
}

/** A ratio that falls short of its target shows that beside it. */
export function against(ratio: number, target: number | undefined): string {
  const shown = ratio.toFixed(ratio < 10 ? 2 : 1);
  return target === undefined || ratio >= target ? shown : `**${shown}** (goal ${target})`;
}

export function sizeName(bytes: number): string {
  return bytes < 1024 ? `${bytes} B` : bytes < 2 ** 20 ? `${bytes / 1024} KiB` : `${bytes / 2 ** 20} MiB`;
}

export function table(title: string, head: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.join(" | ")} |\n`;
  return `### ${title}\n\n${[head, head.map(() => "---"), ...rows].map(line).join("")}\n`;
}
