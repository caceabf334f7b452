/** How `muster run` ends an agent that it has provided, and what that agent leaves for it. */
import { readFileSync, writeFileSync } from "node:fs";

/** Schedulers send the usual signals to every process of a job, so between muster's own it takes one that nobody uses. */
export const PRIVATE_SIGNAL = "SIGVTALRM";

/** The first failure that an agent knew of, when its rank ended. */
export interface KnownCause {
  message: string;
  /** The ranks at fault, counted within the role. */
  culprits: number[];
  /** Whether the agent's own rank is none of them. */
  isVictim: boolean;
  /** The culprit has said so itself, as with abort, and may well be on its way out. */
  isAnnounced: boolean;
}

export function causePath(socketPath: string): string {
  return `${socketPath}.cause`;
}

export function leaveCause(socketPath: string, cause: KnownCause | undefined): void {
  try {
    if (cause) writeFileSync(causePath(socketPath), JSON.stringify(cause));
  } catch {
    // The launcher then goes by exit statuses alone.
  }
}

export function readCause(socketPath: string): KnownCause | undefined {
  try {
    return JSON.parse(readFileSync(causePath(socketPath), "utf8"));
  } catch {
    return undefined;
  }
}
