/** Which of a job's failures came first, and how to say so. */
import type { KnownCause } from "../util/dismissal.ts";
import { ERROR_KINDS } from "../util/errors.ts";
import { LONGEST_TIMER_MILLISECONDS } from "../util/pacing.ts";

export interface Fault {
  /** Such as "rank 3 on gpu-08 exited with status 7". */
  account: string;
  status: number;
  /** Milliseconds on the clock of the launcher that holds this. */
  at: number;
  killed?: boolean;
  /** Whether a restart is pointless or unwanted. */
  final?: boolean;
  /** A signal to a launcher. It is final for that one, but an elastic job goes on without it. */
  isSignal?: boolean;
  /** No failure: a node has come, and the job starts again to take it in. */
  isArrival?: boolean;
  /** What the child's agent knew. */
  cause?: KnownCause;
  /** The end of the child's output. */
  tail?: string;
}

/** Ends closer together than this may have been seen in either order. */
const TIE_MILLISECONDS = 50;
const TAIL_LINES = 10;
const CLEANING_UP_SECONDS = 10;

/** A rank is a victim if its agent knows another to be at fault, or it reports a lost peer, even if it ends first. */
export function isConsequence({ cause, killed, status }: Omit<Fault, "at">): boolean {
  return cause && !killed ? cause.isVictim : status === ERROR_KINDS.peer_lost.status;
}

/**
 * The milliseconds until a fault should stop the job. A victim's waits for the culprit's, which may still be cleaning
 * up: a third of the grace, from 1 to 10 seconds. A culprit that is known to have been alive gets the grace, and at least
 * those 10 seconds.
 */
export function culpritWait(fault: Fault, graceSeconds: number): number {
  if (!isConsequence(fault)) return 0;
  const seconds = fault.cause?.isAnnounced
    ? Math.max(graceSeconds, CLEANING_UP_SECONDS)
    : Math.min(Math.max(graceSeconds / 3, 1), CLEANING_UP_SECONDS);
  return Math.min(fault.at + 1000 * seconds - performance.now(), LONGEST_TIMER_MILLISECONDS);
}

export function firstCause(faults: readonly Fault[]): Fault | undefined {
  const inOrder = faults.toSorted((a, b) => a.at - b.at);
  const causes = inOrder.filter((fault) => !isConsequence(fault));
  const [first] = causes;
  if (!first) return inOrder[0];
  // A peer's death makes a program exit with an error; it does not get it killed.
  return causes.find((fault) => fault.killed && fault.at - first.at < TIE_MILLISECONDS) ?? first;
}

function printable(text: string): string {
  return text.replace(/[^\P{Cc}\t]/gu, "?");
}

export function describeFault(fault: Omit<Fault, "at">): string {
  const { account, cause, tail = "" } = fault;
  const lines = tail
    .split("\n")
    .map((line) => line.split("\r").findLast((drawing) => drawing.trim() !== ""))
    .filter((line) => line !== undefined)
    .slice(-TAIL_LINES)
    .map((line) => `\n  | ${printable(line)}`);
  const told = lines.length === 0 ? account : `${account}; its last output:${lines.join("")}`;
  // The culprit has not failed by itself: it ended well, or had to be stopped.
  return cause && isConsequence(fault) ? `${told}\n  the first cause: ${printable(cause.message)}` : told;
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
