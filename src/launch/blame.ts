/** Which of a job's failures came first, and how to say so. */
import { ERROR_KINDS } from "../util/errors.ts";

export interface Fault {
  /** Such as "rank 3 on gpu-08 exited with status 7". */
  account: string;
  status: number;
  /** Milliseconds on the clock of the launcher that holds this. */
  at: number;
  killed?: boolean;
  /** Whether a restart is pointless or unwanted. */
  final?: boolean;
  /** The end of the child's output. */
  tail?: string;
}

/** Ends closer together than this may have been seen in either order. */
const TIE_MILLISECONDS = 50;
const TAIL_LINES = 10;

/** A rank that reports a lost peer is a victim, even if it ends before the culprit does. */
export function isConsequence(fault: Fault): boolean {
  return fault.status === ERROR_KINDS.peer_lost.status;
}

/**
 * The milliseconds until a fault should stop the job. A victim's waits for the culprit's, which may still be cleaning
 * up: a third of the grace, from 1 to 10 seconds.
 */
export function culpritWait(fault: Fault, graceSeconds: number): number {
  if (!isConsequence(fault)) return 0;
  return fault.at + 1000 * Math.min(Math.max(graceSeconds / 3, 1), 10) - performance.now();
}

export function firstCause(faults: readonly Fault[]): Fault | undefined {
  const inOrder = faults.toSorted((a, b) => a.at - b.at);
  const causes = inOrder.filter((fault) => !isConsequence(fault));
  const [first] = causes;
  if (!first) return inOrder[0];
  // A peer's death makes a program exit with an error; it does not get it killed.
  return causes.find((fault) => fault.killed && fault.at - first.at < TIE_MILLISECONDS) ?? first;
}

export function describeFault({ account, tail = "" }: Fault): string {
  const lines = tail
    .split("\n")
    .map((line) => line.split("\r").findLast((drawing) => drawing.trim() !== ""))
    .filter((line) => line !== undefined)
    .slice(-TAIL_LINES)
    .map((line) => `\n  | ${line.replace(/[^\P{Cc}\t]/gu, "?")}`);
  return lines.length === 0 ? account : `${account}; its last output:${lines.join("")}`;
}

const SIGNAL_NAMES =
  "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
    .split(" ")
    .map((name) => `SIG${name}`);

export function signalName(number: number): string {
  return SIGNAL_NAMES[number - 1] ?? `signal ${number}`;
}

export function signalStatus(name: NodeJS.Signals): number {
  return 128 + SIGNAL_NAMES.indexOf(name) + 1;
}
