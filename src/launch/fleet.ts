import { join } from "node:path";
import type { Fault } from "./blame.ts";
import { LOOPBACK } from "./endpoints.ts";
import type { Offer } from "./offer.ts";
import type { Generation } from "./plan.ts";

export type Agreement = Pick<Generation, "offers" | "launcher" | "rendezvous">;

/** The launchers of one generation of a job, as one of them sees them. */
export interface Fleet {
  /** Meets the others. `offer` is told this launcher's position and the address at which they reach it. */
  agree(offer: (launcher: number, address: string) => Offer): Promise<Agreement>;
  /** Resolves when another launcher calls for a stop, or is lost. */
  readonly alarm: Promise<void>;
  raiseAlarm(): void;
  /** Once this node's children have ended: waits for the other nodes', and gives the job's first failure. */
  conclude(fault: Fault | undefined): Promise<Fault | undefined>;
  close(): Promise<void>;
}

/** `directory` is the generation's private one. */
export function loneFleet(directory: string): Fleet {
  return {
    agree: async (offer) => ({ offers: [offer(0, LOOPBACK)], launcher: 0, rendezvous: join(directory, "meet") }),
    alarm: new Promise(() => {}),
    raiseAlarm() {},
    conclude: async (fault) => fault,
    async close() {},
  };
}
