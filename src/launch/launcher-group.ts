import { join } from "node:path";
import { LOOPBACK } from "../util/addresses.ts";
import type { MusterError } from "../util/errors.ts";
import type { Fault } from "./blame.ts";
import { type EventLog, type EventReader, loneEventLog } from "./event-log.ts";
import type { Generation } from "./generation.ts";
import type { Offer } from "./offer.ts";
import type { Placement } from "./placement.ts";

export type Agreement = Pick<Generation, "offers" | "launcher" | "rendezvous" | "master" | "restarts">;

/** Told this launcher's position, and the address at which the others reach it. */
export type OfferMaker = (launcher: number, address: string) => Offer;

/** How a generation went on this node. */
export interface Outcome {
  fault(): Fault | undefined;
  /** Whether the children ended well before anything stopped them. */
  hasSucceeded: boolean;
  /** Names a launcher's children, in case that one is lost. */
  childrenOf(launcher: number): string;
}

/** The launchers of a job, as one of them sees them. Each generation begins with `agree` and ends with `conclude`. */
export interface LauncherGroup {
  /** `directory` is the generation's private one. Resolves to a status if the job has ended without this launcher. */
  agree(offer: OfferMaker, directory: string, restarts: number): Promise<Agreement | { status: number }>;
  /** Resolves when a launcher calls for this generation to stop, or is lost. */
  alarm(): Promise<void>;
  raiseAlarm(fault: Fault): void;
  /** Once this node's children have ended: waits for the other nodes', and gives the job's first failure. */
  conclude(own: Outcome): Promise<Fault | undefined>;
  /** In place of the alarm and `conclude`, for a job that outlives its ranks. */
  openEventLog(reader: EventReader): EventLog;
  /** The others hear of an error, if this launcher leaves because of one. A status is that of a job that is over. */
  close(reason?: MusterError | number): Promise<void>;
}

export function loneLauncher({ master }: Placement): LauncherGroup {
  return {
    async agree(offer, directory, restarts) {
      return { offers: [offer(0, LOOPBACK)], launcher: 0, rendezvous: join(directory, "meet"), master, restarts };
    },
    alarm: () => new Promise(() => {}),
    raiseAlarm() {},
    conclude: async (own) => own.fault(),
    openEventLog: loneEventLog,
    async close() {},
  };
}
