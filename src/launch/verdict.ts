/** From what each launcher reports of a generation to why it has ended. Pure. */
import { type Fault, firstCause } from "./blame.ts";

/** A rank that fails this soon before a node's arrival was noticed may have been stopped for it on another node. */
const ARRIVAL_MILLISECONDS = 250;

export interface Report {
  faults: Fault[];
  hasSucceeded: boolean;
}

export function endsJob({ final = false, isSignal }: Fault, isElastic: boolean): boolean {
  return final && !(isSignal && isElastic);
}

/** Undefined for a success. A node that arrives as the last ranks end has come too late. */
export function judge(reports: readonly Report[], isElastic: boolean): Fault | undefined {
  const faults = reports.flatMap((report) => report.faults);
  const arrival = reports.every(({ hasSucceeded }) => hasSucceeded) ? undefined : faults.find((each) => each.isArrival);
  const failures = faults.filter(
    ({ isArrival, final, killed, at }) =>
      !isArrival && (!arrival || final || killed || at < arrival.at - ARRIVAL_MILLISECONDS),
  );
  const first = firstCause(failures);
  return first ? { ...first, final: failures.some((fault) => endsJob(fault, isElastic)) } : arrival;
}
