import { bind, cString } from "./load.ts";
import { listenForSignals } from "./signal-socket.ts";

const native = bind("muster_await_exit", "muster_silence", "muster_is_locked", "muster_hung_up");

/** Returns false where the kernel cannot tell (before Linux 5.3, or in a sandbox), or the process is gone already. */
export function onExit(pid: number, callback: () => void): boolean {
  const descriptor = native.muster_await_exit(pid);
  if (descriptor >= 0) void listenForSignals(descriptor, callback);
  return descriptor >= 0;
}

/** Lets a reader of standard output see its end, though this process goes on. */
export function closeStandardOutput(): void {
  native.muster_silence(1);
}

export function isLocked(path: string): boolean {
  return native.muster_is_locked(cString(path)) !== 0;
}

export function hasHungUp(descriptor: number): boolean {
  return native.muster_hung_up(descriptor) !== 0;
}
