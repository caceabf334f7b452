/** Files of lines, to which one process appends while others read. */
import { appendFileSync, readFileSync } from "node:fs";
import { systemError } from "./errors.ts";

export function appendJsonLines(path: string, values: readonly object[]): void {
  try {
    appendFileSync(path, values.map((value) => `${JSON.stringify(value)}\n`).join(""));
  } catch (cause) {
    throw systemError(`cannot write ${path}`, cause);
  }
}

/** A line that is still being written is left for the next read. */
export function readWholeLines(path: string): string[] {
  return readFileSync(path, "utf8").split("\n").slice(0, -1);
}
