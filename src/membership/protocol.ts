/**
 * How a world forms. Rank 0 puts one entry in the store: where it listens, and a fresh secret, which is the generation.
 * Every other rank reads it and reports to rank 0 over a link that proves that secret, so a dead run's entry leads
 * nowhere. When all have reported, rank 0 clears the store and hands the table of all ranks down a tree.
 */

import type { Store } from "../store/store.ts";
import { type Failure, MusterError } from "../util/errors.ts";
import type { Noun } from "../util/wording.ts";

/** Raise it with any change to these messages, the links' frames, the shared segment or a plan. */
export const PROTOCOL_VERSION = 2;

/** The rank of a process that leaves the choice to rank 0. */
export const ANY_RANK = -1;

/** Who a rank is and how to reach it. */
export interface PeerInfo {
  /** Random, so that whoever answers can be told from any other listener. */
  instance: string;
  host: string;
  /** Equal for ranks on one host. */
  hostId: string;
  /** Equal for ranks that share a network stack. */
  stackId: string;
  sharesMemory: boolean;
  port: number;
  addresses: string[];
  /** The CPUs that it may run on, as a mask in hex. */
  cpus?: string;
  /** In a world that `regroup` made: its rank in the world that the rendezvous formed. */
  origin?: number;
  /** How often its launcher had started that rank before. */
  start?: number;
}

/** Every version can read this much of every other's entry, so that ranks of two versions meet and say so. */
export interface Entry {
  /** Rank 0's PROTOCOL_VERSION. */
  version: number;
  peer: PeerInfo;
  secret: string;
}

/** The settings that all ranks must share. Rank 0's hold. */
interface Terms {
  algorithm: string;
  liveness: number;
}

export interface Table {
  peers: PeerInfo[];
  terms: Terms;
  /** The `startKey` of each replacement that an earlier world has had and lost, so that nobody waits for it again. */
  former?: string[];
}

/** Version 1 has `card` in place of `peer`, and ignores an entry or a report that lacks it. Its entry has no version. */
interface FirstVersion {
  card?: PeerInfo;
}

export interface Report extends FirstVersion {
  type: "report";
  version: number;
  rank: number;
  size: number;
  peer: PeerInfo;
}

/** Asks rank 0 which links hold forming up. */
export interface LinksQuestion {
  type: "links";
  instance: string;
}

export type Question =
  | Report
  | { type: "progress"; instance: string }
  | LinksQuestion
  | { type: "give-up"; instance: string; failure: Failure }
  | { type: "ended"; size: number; failure: Failure }
  | { type: "ping" }
  | { type: "table"; table: Table; rank: number; onward: number[] }
  | { type: "failure"; failure: Failure; peers: PeerInfo[] };

export interface Reply {
  /** This generation has formed or failed; wait for the next. */
  over?: boolean;
  failure?: Failure;
  missing?: number[];
  waitReason?: WaitReason;
  unreached?: Failure[];
  /** The instances that a failure has reached. */
  told?: string[];
}

/** Why a question got no answer. The message names the addresses, the port and the system's reason. */
export class Unreached extends Error {
  constructor(
    readonly why: "refused" | "unreachable" | "secret" | "version",
    message: string,
  ) {
    super(message);
  }
}

export interface AskOptions {
  signal?: AbortSignal;
  /** Seconds for the listener to be reached. */
  patience?: number;
  /** Another generation's, in place of the one in use. */
  secret?: string;
}

/** Carries one question and its answer between two ranks. */
export interface PeerRpc {
  readonly peer: PeerInfo;
  /** From now on, links in both directions prove this generation's secret. */
  useSecret(secret: string): void;
  /** Rejects with Unreached, or with the signal's reason. */
  ask<Answer = Reply>(peer: PeerInfo, question: object, options?: AskOptions): Promise<Answer>;
}

export interface FormationPlan {
  world: string;
  noun: Noun;
  rank: number;
  size: number;
  terms: Terms;
  rpc: PeerRpc;
  /** None for a world of one. */
  store: Store | undefined;
  /** What to set if nobody else turns up. */
  advice?: string;
  /** What to do about any rank that is missing. */
  adviceOnMissing?: string;
  /** A rank's host, where the environment tells it. */
  hostOf?(rank: number): string | undefined;
}

/** Whom a call waits for, in words that follow "waiting for". */
export interface WaitReason {
  ranks: number[];
  text: string;
  /** What to do if the wait is in vain. */
  advice?: string;
}

export interface Formation {
  /** Resolves when this rank has the table and has passed it on. */
  readonly outcome: Promise<{ table: Table; rank: number }>;
  answer(question: Question): Promise<Reply>;
  waitReason(): Promise<WaitReason>;
  /** Fails it for all who have arrived, and resolves when they have been told, or cannot be. */
  fail(error: MusterError): Promise<void>;
}

export function leaderKey(world: string): string {
  return `${world}/leader`;
}

/** Ranks of any version can read it. `beat` only makes it differ from the last. */
export function formatEntry(peer: PeerInfo, secret: string, beat: number): string {
  return JSON.stringify({ version: PROTOCOL_VERSION, peer, card: peer, secret, beat });
}

/** Anything else in the store is as good as nothing: entries are only hints. */
export function parseEntry(text: string | undefined): Entry | undefined {
  try {
    const entry = JSON.parse(text ?? "") as Entry & FirstVersion;
    const { card, peer = card, secret, version = card ? 1 : PROTOCOL_VERSION } = entry;
    if (!peer || !Number.isInteger(version)) return undefined;
    const isWhole = /^[0-9a-f]{32}$/.test(peer.instance) && Number.isInteger(peer.port) && typeof secret === "string";
    const isDialable = peer.addresses.every((address) => /^[0-9a-f.:]+$/.test(address));
    return isWhole && isDialable ? { version, peer, secret } : undefined;
  } catch {
    return undefined;
  }
}

/** Rank 0 of any version can read it, and so fail the world for all if the versions differ. */
export function reportOf({ rank, size, rpc: { peer } }: FormationPlan): Report {
  return { type: "report", version: PROTOCOL_VERSION, rank, size, peer, card: peer };
}

/** A question of any version, with a report's sender under today's name. */
export function readQuestion(question: Question): Question {
  return question.type === "report" && question.card ? { ...question, peer: question.card } : question;
}

export function nameRank(rank: number, peer: PeerInfo | undefined, noun: Noun): string {
  return peer ? `${noun} ${rank} on ${peer.host}` : `${noun} ${rank}`;
}

export function unreachedError(rank: number, peer: PeerInfo, cause: Unreached, noun: Noun): MusterError {
  const who = nameRank(rank, peer, noun);
  switch (cause.why) {
    case "refused":
      return new MusterError("peer_lost", `${who} has died or left, or a firewall rejects it (${cause.message})`, [
        rank,
      ]);
    case "secret":
      return new MusterError(
        "usage",
        { reason: `${who} has a different MUSTER_TOKEN`, advice: `give every ${noun} the same token` },
        [rank],
      );
    case "version":
      return new MusterError("mismatch", `${who} runs a muster with another protocol version than this one's`, [rank]);
    default:
      return new MusterError("system", `cannot reach ${who} (${cause.message})`, [rank]);
  }
}
