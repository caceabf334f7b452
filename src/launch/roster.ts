import type { RoleName } from "../identity/types.ts";
import type { Offer, Place } from "./offer.ts";

export interface Member extends Place {
  node: number;
  endpoint: string;
  /** Both count within the role. The local rank is -1 on other nodes. */
  rank: number;
  localRank: number;
}

/** Every process of a job, as seen from one node. */
export interface Roster {
  nodes: readonly Offer[];
  node: number;
  /** The roles are in the order in which they start, and their members in the order of rank. */
  members: Record<RoleName, Member[]>;
  localSizes: Record<RoleName, number>;
}
