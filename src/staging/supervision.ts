/** What a staging call keeps an eye on while it reads and writes, which can go on for minutes between two steps. */
import type { Call } from "../comm/calls.ts";

const PROGRESS_MILLISECONDS = 100;

/** Returns a function that throws once the call has failed or timed out. */
export function failureCheck(call: Call): () => void {
  // Waiting arms the call's timeout.
  void call.wait(Promise.resolve()).catch(() => {});
  return () => {
    if (call.world.failure) throw call.world.failure;
  };
}

type Progress = (done: number, total: number) => void;

/** Passes on only some of the reports. */
export function paced(progress: Progress | undefined): Progress {
  let reportedAt = Number.NEGATIVE_INFINITY;
  return (done, total) => {
    if (performance.now() - reportedAt < PROGRESS_MILLISECONDS) return;
    reportedAt = performance.now();
    progress?.(Math.min(done, total), total);
  };
}
