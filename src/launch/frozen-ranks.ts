/** Tells when a rank's agent has stopped running, which is what makes its peers take the rank for silent. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { PULSES, pulseMilliseconds } from "../util/liveness.ts";
import type { Environment } from "../util/parse.ts";

export interface Freeze {
  /** The latest time at which it can have begun. */
  at: number;
  seconds: number;
}

/** Differs once any thread has run. An agent whose main thread is held up still sends heartbeats from another. */
function contextSwitches(pid: number): string {
  const tasks = `/proc/${pid}/task`;
  return readdirSync(tasks)
    .map((task) => readFileSync(`${tasks}/${task}/status`, "latin1").match(/ctxt_switches:.*/g))
    .join();
}

/**
 * Calls `onChange` when the agent freezes, and with nothing when it wakes. It counts its looks and not the time, so that
 * it finds nothing after the whole job was suspended.
 */
export function watchPulse(
  rank: { agent?: number; env: Environment },
  isWatched: () => boolean,
  onChange: (freeze?: Freeze) => void,
): void {
  const interval = pulseMilliseconds(rank.env);
  let last: { touched?: number; switches?: string } = {};
  let [missed, firstMissedAt] = [0, 0];

  const hasRun = (agent: number): boolean => {
    const before = last;
    try {
      last = { touched: statSync(rank.env.MUSTER_SOCKET ?? "").mtimeMs };
      if (last.touched !== before.touched) return true;
      last.switches = contextSwitches(agent);
      return before.switches !== undefined && last.switches !== before.switches;
    } catch {
      // A thread has ended, or the socket was removed.
      return true;
    }
  };
  const timer = setInterval(() => {
    if (!isWatched()) return clearInterval(timer);
    if (rank.agent === undefined || hasRun(rank.agent)) {
      if (missed >= PULSES) onChange();
      missed = 0;
      return;
    }
    if (missed++ === 0) firstMissedAt = performance.now();
    if (missed === PULSES) onChange({ at: firstMissedAt, seconds: (PULSES * interval) / 1000 });
  }, interval);
}
