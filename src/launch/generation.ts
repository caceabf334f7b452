import type { Master } from "./master.ts";
import type { Offer } from "./offer.ts";

/** One start of all the job's ranks, as the launchers have agreed on it. */
export interface Generation {
  /** In the launchers' order; `launcher` is this one's position. */
  offers: readonly Offer[];
  launcher: number;
  restarts: number;
  /** This generation's private directory. */
  directory: string;
  /** Where the ranks meet, unless the user says. */
  rendezvous: string;
  /** The user's master, if it is an address of the first launcher. */
  master: Master | undefined;
}
