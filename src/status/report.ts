/** The result of `status`. */
import type { RankState } from "../comm/survey.ts";

export type RankStatus = RankState & { host: string };

export interface LostRank {
  rank: number;
  host: string;
  /** When that was first noticed, in ISO 8601. */
  at: string;
}

export interface WorldStatus {
  world: string;
  /** Unknown for `node` and `leaders` until they have formed. */
  size?: number;
  state: "unused" | "forming" | "formed" | "failed";
  /** Of a failed world. */
  cause?: string;
  /** While it forms. */
  missing?: number[];
  waitingFor?: string;
  late: number[];
  lost: LostRank[];
  /** The world that `regroup` has made of it. */
  successor?: string;
  /** Empty until it has formed. */
  ranks: RankStatus[];
}

export interface Status extends WorldStatus {
  job?: string;
  /** If one was set. */
  rendezvous?: string;
  seenFrom: { role: string; rank: number; host: string };
  /** Those in use, unless one world was asked for. */
  otherWorlds: WorldStatus[];
}

/** Those that have not begun a collective that another has. */
export function lateRanks(states: readonly RankState[]): number[] {
  const furthest = states.reduce((most, { calls = 0 }) => Math.max(most, calls), 0);
  return states.filter(({ calls = furthest }) => calls < furthest).map(({ rank }) => rank);
}

export function worldsInUse({ job, rendezvous, seenFrom, otherWorlds, ...own }: Status): WorldStatus[] {
  return [own, ...otherWorlds].filter(({ state }) => state !== "unused");
}
