/** Waits for the stores' retry loops. Each rejects with the signal's reason once that aborts. */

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
