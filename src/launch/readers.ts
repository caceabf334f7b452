/** Whether a process is waiting for input, which only /proc can tell. Where that is closed, none ever seems to. */
import { fstatSync, readdirSync, readFileSync, statSync } from "node:fs";

/** read and readv. A program that waits in poll or select goes unnoticed. */
const READ_CALLS = process.arch === "arm64" ? [63, 65] : [0, 19];

function readsOwnInput(thread: string): boolean {
  const [call = Number.NaN, descriptor] = readFileSync(`${thread}/syscall`, "latin1").split(" ").map(Number);
  if (!READ_CALLS.includes(call)) return false;
  const [file, input] = [statSync(`${thread}/fd/${descriptor}`), fstatSync(0)];
  return file.dev === input.dev && file.ino === input.ino;
}

/** Processes and threads come and go while they are looked at. */
function unlessGone(look: () => boolean): boolean {
  try {
    return look();
  } catch {
    return false;
  }
}

function isStopped(thread: string): boolean {
  const stat = readFileSync(`${thread}/stat`, "latin1");
  return stat.startsWith("T", stat.lastIndexOf(")") + 2);
}

/** Of that process and its descendants. */
function anyThread(pid: number, test: (thread: string) => boolean): boolean {
  const childrenOf = (thread: string): number[] =>
    readFileSync(`${thread}/children`, "latin1").split(" ").filter(Boolean).map(Number);
  const passes = (thread: string): boolean =>
    unlessGone(() => test(thread)) || unlessGone(() => childrenOf(thread).some((child) => anyThread(child, test)));
  return unlessGone(() => readdirSync(`/proc/${pid}/task`).some((id) => passes(`/proc/${pid}/task/${id}`)));
}

/** Whether that process, or a descendant, is blocked or stopped in a read of this process's standard input. */
export function waitsForInput(pid: number): boolean {
  return anyThread(pid, readsOwnInput);
}

/** As `waitsForInput`, less those that are stopped. */
export function wouldTakeInput(pid: number): boolean {
  return anyThread(pid, (thread) => readsOwnInput(thread) && !isStopped(thread));
}
