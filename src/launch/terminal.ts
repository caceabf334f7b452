/**
 * Job control. The children are in another session, so the kernel would let them read the terminal even while the
 * launcher is a background job, and they would take what is typed for the shell.
 */
import { closeSync, constants, existsSync, fstatSync, openSync, readFileSync, readSync, writeSync } from "node:fs";
import { NULL_DEVICE, openPipe } from "../native/supervise.ts";
import { errorCode } from "../util/errors.ts";
import { waitsForInput, wouldTakeInput } from "./readers.ts";

/** A shell sends no signal when it brings a running job to the foreground. */
const POLL_MILLISECONDS = 50;
/** A reader that has left its rank's process group is never stopped. */
const STOPPING_MILLISECONDS = 1000;
/** A pipe takes this much whole, or not at all. */
const PIECE_BYTES = 4096;

/** Whether standard input is this process's terminal, and another job has that. */
export function isInBackground(): boolean {
  try {
    const stat = readFileSync("/proc/self/stat", "latin1");
    const [, , group, , terminal, foreground] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    const input = fstatSync(0);
    return input.isCharacterDevice() && input.rdev === Number(terminal) && foreground !== group;
  } catch {
    return false;
  }
}

/** Returns the end of a pipe, which gets what is typed whenever this job is in the foreground. */
export function relayTerminal(): number {
  // A sandbox may lack it, and most background jobs never read.
  if (!existsSync("/dev/tty")) return NULL_DEVICE;
  const terminal = openSync("/dev/tty", constants.O_RDONLY | constants.O_NONBLOCK);
  const ends = openPipe();
  // Opened anew, because here it is the writer that must not block, and the reader that must.
  const output = openSync(`/proc/self/fd/${ends[1]}`, constants.O_WRONLY | constants.O_NONBLOCK);
  const input = openSync(`/proc/self/fd/${ends[0]}`, constants.O_RDONLY);
  for (const end of ends) closeSync(end);
  const piece = Buffer.alloc(PIECE_BYTES);
  let held = 0;
  const timer = setInterval(() => {
    try {
      while (held > 0 || !isInBackground()) {
        held ||= readSync(terminal, piece);
        if (held === 0) return finish();
        held -= writeSync(output, piece, 0, held);
      }
    } catch (cause) {
      if (errorCode(cause) !== "EAGAIN") finish();
    }
  }, POLL_MILLISECONDS);
  const finish = (): void => {
    clearInterval(timer);
    closeSync(output);
  };
  return input;
}

/** The shell reads again the moment that the launcher has stopped, so a child's read must have ended by then. */
export function awaitStoppedReaders(supervisor: number): void {
  const deadline = performance.now() + STOPPING_MILLISECONDS;
  while (wouldTakeInput(supervisor) && performance.now() < deadline) Bun.sleepSync(2);
}

/**
 * For a job that has the terminal itself and is then sent to the background: it runs until one of its processes would
 * read, and is then suspended, as any job would be. Returns a function that ends the watch.
 */
export function resumeInBackground(supervisor: number, resume: () => void, suspend: () => void): () => void {
  let resumed = false;
  const timer = setInterval(() => {
    const inBackground = isInBackground();
    if (inBackground && waitsForInput(supervisor)) return suspend();
    if (!resumed) resume();
    resumed = true;
    if (!inBackground) clearInterval(timer);
  }, POLL_MILLISECONDS);
  return () => clearInterval(timer);
}
