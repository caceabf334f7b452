/** Ways to wait. Those that take a signal reject with its reason once that aborts. */

/** Timers hold 32 bits of milliseconds. */
export const LONGEST_TIMER_MILLISECONDS = 2 ** 31 - 1;

/** Resolves when `event` does, or after the time. */
export async function within(milliseconds: number, event: Promise<unknown>): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const timer = setTimeout(resolve, Math.min(milliseconds, LONGEST_TIMER_MILLISECONDS));
  await Promise.race([event, promise]).finally(() => clearTimeout(timer));
}

/** Settles as `promise` does, unless the signal aborts first. */
export function unlessAborted<Result>(promise: Promise<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

export function sleep(milliseconds: number, signal: AbortSignal): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>();
  const timer = setTimeout(resolve, milliseconds);
  return unlessAborted(promise, signal).finally(() => clearTimeout(timer));
}

/**
 * Makes a pause that lasts about a tenth of the time since it was made, within bounds in milliseconds. So polling adds
 * little to a short wait and costs little in a long one. The jitter keeps ranks from polling in step.
 */
export function backOff(shortest: number, longest: number): (signal: AbortSignal) => Promise<void> {
  const start = performance.now();
  return (signal) => {
    const pause = Math.min(longest, Math.max(shortest, (performance.now() - start) / 10));
    return sleep(pause * (1 - Math.random() / 4), signal);
  };
}
