/** Numbers between tabs are a table, in which an empty cell still holds a column's place. */
import { countOf } from "../util/wording.ts";

const [TAB, LINE_FEED, RETURN, SPACE] = [0x09, 0x0a, 0x0d, 0x20];

/** Calls `visit` for each cell, with its column and how many words it holds. A blank line has no cell. */
function eachCell(text: string, visit: (column: number, words: number) => void): void {
  let [column, words, isInWord] = [0, 0, false];
  for (let index = 0; index <= text.length; index++) {
    const code = index < text.length ? text.charCodeAt(index) : LINE_FEED;
    const isBlank = code <= SPACE || (code > 0x7f && text[index]?.trim() === "");
    if (!isBlank && !isInWord) words++;
    isInWord = !isBlank;
    if (code !== TAB && code !== LINE_FEED && code !== RETURN) continue;
    if (code === TAB || column > 0 || words > 0) visit(column, words);
    column = code === TAB ? column + 1 : 0;
    words = 0;
  }
}

export interface Gaps {
  /** Each says how many empty cells come before some number. */
  gaps: string[];
  /** The tabs do more than indent. */
  hasColumns: boolean;
}

/** Tabs past the last column that holds a number only end their line, and are no gap. */
export function findGaps(text: string): Gaps {
  const gaps: string[] = [];
  if (!text.includes("\t")) return { gaps, hasColumns: false };
  let [first, last] = [Number.POSITIVE_INFINITY, 0];
  eachCell(text, (column, words) => {
    if (words > 0) [first, last] = [Math.min(first, column), Math.max(last, column)];
  });
  let [numbers, empty] = [0, 0];
  eachCell(text, (column, words) => {
    if (words === 0 && column <= last) empty++;
    if (words === 0) return;
    if (empty > 0) gaps.push(`${countOf(empty, "empty cell")} before number ${numbers + 1}`);
    numbers += words;
    empty = 0;
  });
  return { gaps, hasColumns: first < last };
}

/** In a single column an empty cell is a blank line. This finds the first that has a number after it, counted from 1. */
export function findBlankLine(text: string, numbers: number): number | undefined {
  let [line, filled, isFilled] = [1, 0, false];
  let blank: number | undefined;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code === LINE_FEED || (code === RETURN && text.charCodeAt(index + 1) !== LINE_FEED)) {
      if (!isFilled && filled < numbers) blank ??= line;
      line++;
      isFilled = false;
    } else if (code > SPACE && !isFilled) {
      filled++;
      isFilled = true;
    }
  }
  return filled === numbers && numbers > 1 ? blank : undefined;
}
