/** The result of `status`. */
import type { RankState } from "../comm/survey.ts";
import { formatSeconds } from "../util/wording.ts";

export type RankStatus = RankState & { host: string };

export interface LostRank {
  rank: number;
  host: string;
  /** When that was first noticed, in ISO 8601. */
  at: string;
}

/** Of a map, or a client's queue. */
export interface QueueStatus {
  items: number;
  /** The log showed these done before. */
  skipped: number;
  done: number;
  failed: number;
  running: number;
  /** At the rate so far. */
  secondsLeft?: number;
  /** The task that has been running for longest, with its item as messages name it. */
  longest?: { item: string; rank: number; seconds: number };
  /** While it stands still for ranks that have yet to come to it, or for ordered output to be printed. */
  waitingFor?: string;
}

export function describeQueue({ items, skipped, done, failed, running, secondsLeft, waitingFor }: QueueStatus): string {
  const outlook = waitingFor ? `waiting for ${waitingFor}` : secondsLeft && `${formatSeconds(secondsLeft)} left`;
  const parts = [
    `${skipped + done} of ${items} done`,
    failed && `${failed} failed`,
    running && `${running} running`,
    outlook,
  ];
  return parts.filter(Boolean).join(", ");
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
  /** While the rank that was asked is in one. */
  queue?: QueueStatus;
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
