/** How the launchers of a job that outlives its ranks come to see the same events in the same order. */
import type { JobEvent } from "./ledger.ts";

export interface EventReader {
  /** This launcher's events since the last time, with the times of its own clock. */
  collect(): JobEvent[];
  /** Takes one exchange of all the launchers' events, with the times of one clock. Returns whether the job is over. */
  apply(events: JobEvent[]): boolean;
  /** Names a launcher's children, in case that one is lost. */
  childrenOf(launcher: number): string;
}

export interface EventLog {
  /** Resolves when the job is over. */
  readonly over: Promise<void>;
  /** Calls for an exchange. Resolves once there has been one that began after this call. */
  exchange(): Promise<void>;
}

export function loneEventLog(reader: EventReader): EventLog {
  const over = Promise.withResolvers<void>();
  return {
    over: over.promise,
    exchange: () =>
      Promise.resolve()
        .then(() => {
          if (reader.apply(reader.collect())) over.resolve();
        })
        .catch(over.reject),
  };
}
