import { writeSync } from "node:fs";
import type { Environment } from "../util/parse.ts";
import { formatBytes, formatSeconds } from "../util/wording.ts";
import { isTerminal, painter, terminalSize } from "./style.ts";

const ERASE_LINE = "\x1b[K";
const BAR_COLUMNS = { least: 8, most: 40 };
/** Room for the longest figures, so that the bar keeps its width. */
const FIGURE_COLUMNS = 56;

export interface ProgressBar {
  update(done: number, total: number): void;
  erase(): void;
}

function draw(text: string): void {
  try {
    // The cursor rests at the start of the line, so that a message overwrites the bar and does not run on from it.
    writeSync(2, `${text}${ERASE_LINE}\r`);
  } catch {
    // The terminal is busy or gone, and the work goes on.
  }
}

/** A bar on standard error, if that is a terminal. */
export function progressBar(env: Environment): ProgressBar | undefined {
  if (!isTerminal(2, env)) return undefined;
  const paint = painter(2, env);
  let began: { at: number; done: number } | undefined;
  return {
    update(done, total) {
      began ??= { at: performance.now(), done };
      const rate = (1000 * (done - began.done)) / (performance.now() - began.at);
      const share = total === 0 ? 1 : done / total;
      const pace = rate >= 1 ? `  ${formatBytes(rate)}/s  ${formatSeconds(Math.ceil((total - done) / rate))} left` : "";
      const figures = `${`${Math.floor(100 * share)}`.padStart(3)}%  ${formatBytes(done)} of ${formatBytes(total)}${pace}`;
      const room = terminalSize(2).columns - 1;
      const width = Math.min(Math.max(room - FIGURE_COLUMNS, BAR_COLUMNS.least), BAR_COLUMNS.most);
      const filled = Math.floor(share * width);
      const bar = `[${paint("green", "#".repeat(filled))}${paint("dim", "-".repeat(width - filled))}]`;
      draw(`${bar} ${figures.slice(0, Math.max(room - width - 3, 0))}`);
    },
    erase: () => began && draw(""),
  };
}
