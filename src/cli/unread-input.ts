/** Whether standard input holds data that a command is about to ignore. Nothing here consumes any of it. */
import { fstatSync, statSync } from "node:fs";

const POLLIN = 1;
const FIONREAD = 0x541b;

/** It is a pipe or a file, and so may hold items; a terminal or /dev/null is not. */
export function isRedirected(): boolean {
  const input = fstatSync(0);
  return input.isFIFO() || input.isSocket() || input.isFile();
}

/** It was given to this command alone, and is not that of a loop or a script around it, or a launcher's. */
export function isOwnInput(): boolean {
  try {
    const [own, parents] = [fstatSync(0), statSync(`/proc/${process.ppid}/fd/0`)];
    return own.ino !== parents.ino || own.dev !== parents.dev;
  } catch {
    return false;
  }
}

/** `open` means that nothing has come within the time, though it still may. */
export async function peekInput(milliseconds: number): Promise<"data" | "ended" | "open"> {
  const { symbols: libc } = (await import("bun:ffi")).dlopen("libc.so.6", {
    poll: { args: ["ptr", "u64", "i32"], returns: "i32" },
    ioctl: { args: ["i32", "u64", "ptr"], returns: "i32" },
  });
  if (libc.poll(Int32Array.of(0, POLLIN), 1, milliseconds) <= 0) return "open";
  const waiting = new Int32Array(1);
  // The count of a file beyond 2 GiB overflows.
  return libc.ioctl(0, FIONREAD, waiting) === 0 && waiting[0] === 0 ? "ended" : "data";
}
