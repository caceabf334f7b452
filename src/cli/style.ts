/** Colour and layout for people. Nothing here is imported by a command that scripts call in a loop. */
import { fstatSync } from "node:fs";
import type { Environment } from "../util/parse.ts";

const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33 } as const;

export type Colour = keyof typeof CODES;
export type Paint = (colour: Colour | undefined, text: string) => string;

/** Whether a descriptor is a terminal that understands escape sequences. */
export function isTerminal(descriptor: 1 | 2, env: Environment): boolean {
  try {
    // The test that costs nothing comes first.
    return env.TERM !== "dumb" && fstatSync(descriptor).isCharacterDevice() && require("node:tty").isatty(descriptor);
  } catch {
    return false;
  }
}

export function terminalSize(descriptor: 1 | 2): { columns: number; rows: number } {
  const { columns, rows } = descriptor === 1 ? process.stdout : process.stderr;
  return { columns: columns || 80, rows: rows || 24 };
}

export function painter(descriptor: 1 | 2, env: Environment): Paint {
  const isColoured = !env.NO_COLOR && isTerminal(descriptor, env);
  return (colour, text) => (isColoured && colour && text ? `\x1b[${CODES[colour]}m${text}\x1b[0m` : text);
}

/** Other ranks' words, such as a barrier's name, must not drive the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`);
}
