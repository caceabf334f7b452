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

/** Whether that process, or a descendant, is blocked or stopped in a read of this process's standard input. */
export function waitsForInput(pid: number): boolean {
  const childrenOf = (thread: string): number[] =>
    readFileSync(`${thread}/children`, "latin1").split(" ").filter(Boolean).map(Number);
  const waits = (thread: string): boolean =>
    unlessGone(() => readsOwnInput(thread)) || unlessGone(() => childrenOf(thread).some(waitsForInput));
  return unlessGone(() => readdirSync(`/proc/${pid}/task`).some((id) => waits(`/proc/${pid}/task/${id}`)));
}
