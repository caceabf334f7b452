import { fstatSync, writeSync } from "node:fs";
import { TERMINAL_VARIABLE } from "../launch/relayed-terminal.ts";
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

export interface ProgressLine {
  draw(done: number, total: number, figures: string): void;
  erase(): void;
}

/** The width of the terminal that `muster run` copies standard error to, unless that has been redirected since. */
function relayedColumns(env: Environment): number | undefined {
  const [pipe, columns] = env[TERMINAL_VARIABLE]?.split(":").map(Number) ?? [];
  return pipe !== undefined && fstatSync(2).isFIFO() && fstatSync(2).ino === pipe ? columns : undefined;
}

/** A bar and some figures on standard error, if that is a terminal, or with `mayBeRelayed` leads to one. */
export function progressLine(env: Environment, mayBeRelayed = false): ProgressLine | undefined {
  const relayed = mayBeRelayed ? relayedColumns(env) : undefined;
  if (!relayed && !isTerminal(2, env)) return undefined;
  const paint = painter(2, env);
  let isShown = false;
  return {
    draw(done, total, figures) {
      const share = total === 0 ? 1 : done / total;
      const room = (relayed ?? terminalSize(2).columns) - 1;
      const width = Math.min(Math.max(room - FIGURE_COLUMNS, BAR_COLUMNS.least), BAR_COLUMNS.most);
      const filled = Math.floor(share * width);
      const bar = `[${paint("green", "#".repeat(filled))}${paint("dim", "-".repeat(width - filled))}]`;
      const text = `${`${Math.floor(100 * share)}`.padStart(3)}%  ${figures}`;
      draw(`${bar} ${text.slice(0, Math.max(room - width - 3, 0))}`);
      isShown = true;
    },
    erase() {
      if (isShown) draw("");
      isShown = false;
    },
  };
}

/** For bytes that are being copied. */
export function progressBar(env: Environment): ProgressBar | undefined {
  const line = progressLine(env);
  let began: { at: number; done: number } | undefined;
  const update = (done: number, total: number): void => {
    began ??= { at: performance.now(), done };
    const rate = (1000 * (done - began.done)) / (performance.now() - began.at);
    const pace = rate >= 1 ? `  ${formatBytes(rate)}/s  ${formatSeconds(Math.ceil((total - done) / rate))} left` : "";
    line?.draw(done, total, `${formatBytes(done)} of ${formatBytes(total)}${pace}`);
  };
  return line && { update, erase: line.erase };
}
