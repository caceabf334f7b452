/** Output passes in whole lines, but a prompt ends none. */
import { readlinkSync } from "node:fs";
import type { Console } from "../native/console.ts";
import { waitsForInput } from "./readers.ts";

const POLL_MILLISECONDS = 50;

/** Which open line of the child that has the input counts as a prompt: one that lasts, or one before a read. */
export type PromptRule = "lasting" | "reading";

/**
 * Unasked, only a terminal gets prompts: a filter that waits on a pipe may stop in the middle of any line.
 * The parent has the user's own input, where this process may have only a relay of it.
 */
export function promptRule(rankWasChosen: boolean, parent: number): PromptRule | undefined {
  if (rankWasChosen) return "lasting";
  try {
    return /^\/dev\/(pts\/|tty|console)/.test(readlinkSync(`/proc/${parent}/fd/0`)) ? "reading" : undefined;
  } catch {
    return undefined;
  }
}

/** The timer must be cleared before the console is drained. */
export function showPrompts(console: Console, relay: number, pid: number, rule: PromptRule): Timer {
  let wasOpen = false;
  return setInterval(() => {
    const isOpen = console.holdsOpenLine(relay);
    if (isOpen && wasOpen && (rule === "lasting" || waitsForInput(pid))) console.showOpenLine(relay);
    wasOpen = isOpen;
  }, POLL_MILLISECONDS);
}
