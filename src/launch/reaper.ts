import { adoptOrphans, type Exit, endedChild, reap, sharesProcessGroup } from "../native/supervise.ts";
import { LONGEST_TIMER_MILLISECONDS, within } from "../util/pacing.ts";
import { descendants, isRunning, type ProcessInfo } from "../util/processes.ts";

/** A process that outlasts SIGKILL this long is stuck in the kernel or another user's, and is left behind. */
export const UNKILLABLE_MILLISECONDS = 5000;
const KILL_ROUND_MILLISECONDS = 50;
const LOOK_MILLISECONDS = 5;

/** A negative pid is a process group. */
export function sendSignal(pid: number, signal: NodeJS.Signals): void {
  try {
    process.kill(pid, signal);
  } catch {
    // It has ended already.
  }
}

export class Reaper {
  readonly #watchers = new Map<number, (exit: Exit) => void>();
  #childless: (() => void)[] = [];
  #yieldedTo = 0;

  constructor() {
    adoptOrphans();
    process.on("SIGCHLD", () => this.collect());
    // A signal handler does not keep the event loop alive.
    setInterval(() => {}, LONGEST_TIMER_MILLISECONDS);
  }

  watch(pid: number, onExit: (exit: Exit) => void): void {
    this.#watchers.set(pid, onExit);
  }

  /** Reaps what has ended, and returns whether any child is left. */
  collect(): boolean {
    for (let pid = endedChild(); pid !== "childless"; pid = endedChild()) {
      if (pid === "none") return true;
      // Only Bun.spawn leaves a child in this process's group, and Bun needs a turn to reap it.
      if (sharesProcessGroup(pid) && pid !== this.#yieldedTo) {
        const foreign = pid;
        setTimeout(() => {
          this.#yieldedTo = foreign;
          this.collect();
        }, KILL_ROUND_MILLISECONDS);
        return true;
      }
      const onExit = this.#watchers.get(pid);
      this.#watchers.delete(pid);
      const exit = reap(pid);
      onExit?.(exit);
    }
    for (const resolve of this.#childless.splice(0)) resolve();
    return false;
  }

  /** As a subreaper, this process has no descendant once it has no child. */
  childless(): Promise<void> {
    return new Promise((resolve) => {
      this.#childless.push(resolve);
      this.collect();
    });
  }

  /** In rounds, because a process may fork between the listing and its death. Returns the pids that survived. */
  async killAll(): Promise<number[]> {
    const deadline = performance.now() + UNKILLABLE_MILLISECONDS;
    while (this.collect()) {
      const left = descendants().map(({ pid }) => pid);
      if (performance.now() > deadline) return left;
      for (const pid of this.#watchers.keys()) sendSignal(-pid, "SIGKILL");
      for (const pid of left) sendSignal(pid, "SIGKILL");
      await within(KILL_ROUND_MILLISECONDS, this.childless());
    }
    return [];
  }
}

/** Ends the processes that `list` finds, by SIGTERM and after the grace by SIGKILL, until it finds none. */
export async function endProcesses(list: () => ProcessInfo[], graceSeconds: number, reaper: Reaper): Promise<void> {
  const deadline = performance.now() + 1000 * graceSeconds;
  let left = list();
  for (const { pid } of left) for (const signal of ["SIGTERM", "SIGCONT"] as const) sendSignal(pid, signal);
  for (; left.length > 0 && performance.now() < deadline + UNKILLABLE_MILLISECONDS; left = list()) {
    while (performance.now() < deadline && left.some(isRunning)) await Bun.sleep(LOOK_MILLISECONDS);
    if (performance.now() < deadline) continue;
    for (const { pid } of left.filter(isRunning)) sendSignal(pid, "SIGKILL");
    await Bun.sleep(LOOK_MILLISECONDS);
  }
  reaper.collect();
}
