/** Tells a child that its standard error, a pipe, ends on a terminal, so that `muster map` can show its progress. */
import { fstatSync } from "node:fs";

/** The pipe's inode, a colon, and the columns that the child may fill. */
export const TERMINAL_VARIABLE = "MUSTER_TERMINAL";

export function terminalVariable(pipe: number, label: string): Record<string, string> {
  if (process.env.TERM === "dumb" || !fstatSync(2).isCharacterDevice() || !process.stderr.isTTY) return {};
  return { [TERMINAL_VARIABLE]: `${fstatSync(pipe).ino}:${(process.stderr.columns || 80) - label.length}` };
}
