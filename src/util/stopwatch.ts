import { LONGEST_TIMER_MILLISECONDS } from "./pacing.ts";

/** A timer that is this late has been through a suspension. */
const SUSPENSION_MILLISECONDS = 400;

/** Measures the time for which this process has been running, and not stopped, as a scheduler stops a whole job. */
export class Stopwatch {
  #began = performance.now();
  #timer: Timer | undefined;

  get seconds(): number {
    return (performance.now() - this.#began) / 1000;
  }

  /** Calls back once it reads so many seconds. Only a timer that is late shows a suspension, so it wakes now and then. */
  at(seconds: number, callback: () => void): void {
    this.stop();
    const left = 1000 * Math.max(0, seconds - this.seconds);
    const wait = Math.min(Math.ceil(left), Math.max(100, 50 * seconds), LONGEST_TIMER_MILLISECONDS);
    const since = performance.now();
    this.#timer = setTimeout(() => {
      const taken = performance.now() - since;
      if (taken - wait > SUSPENSION_MILLISECONDS) this.#began += taken;
      if (this.seconds >= seconds) callback();
      else this.at(seconds, callback);
    }, wait);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }
}
