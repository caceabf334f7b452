import { join } from "node:path";
import { LOOPBACK } from "../util/addresses.ts";
import type { MusterError } from "../util/errors.ts";
import type { Fault } from "./blame.ts";
import { type EventLog, type EventReader, loneEventLog } from "./event-log.ts";
import type { Generation } from "./generation.ts";
import type { Offer } from "./offer.ts";
import type { Placement } from "./placement.ts";

export type Agreement = Pick<Generation, "offers" | "launcher" | "rendezvous" | "master"> & {
  /** The launcher that serves the ranks' store, if one does. */
  storeLauncher?: number;
};

/** Told this launcher's position, and the address at which the others reach it. */
export type OfferMaker = (launcher: number, address: string) => Offer;

/** The launchers of a job, as one of them sees them. Each generation begins with `agree` and ends with `conclude`. */
export interface LauncherGroup {
  /** `directory` is the generation's private one. */
  agree(offer: OfferMaker, directory: string): Promise<Agreement>;
  /** Resolves when a launcher calls for this generation to stop, or is lost. */
  alarm(): Promise<void>;
  raiseAlarm(fault: Fault): void;
  /**
   * Once this node's children have ended: waits for the other nodes', and gives the job's first failure. `childrenOf`
   * names a launcher's children, in case that one is lost.
   */
  conclude(ownFault: () => Fault | undefined, childrenOf: (launcher: number) => string): Promise<Fault | undefined>;
  /** In place of the alarm and `conclude`, for a job that outlives its ranks. */
  openEventLog(reader: EventReader): EventLog;
  /** The others hear of `error`, if this launcher leaves because of one. */
  close(error?: MusterError): Promise<void>;
}

export function loneLauncher({ master }: Placement): LauncherGroup {
  return {
    async agree(offer, directory) {
      return { offers: [offer(0, LOOPBACK)], launcher: 0, rendezvous: join(directory, "meet"), master };
    },
    alarm: () => new Promise(() => {}),
    raiseAlarm() {},
    conclude: async (ownFault) => ownFault(),
    openEventLog: loneEventLog,
    async close() {},
  };
}
