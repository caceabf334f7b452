/**
 * What `muster run` tells its ranks' agents when a job outlives its ranks. Each node has one file of JSON Lines: a header,
 * then a line for each end of a rank anywhere in the job.
 */
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { systemError } from "./errors.ts";
import { readWholeLines } from "./line-files.ts";

/** Holds the file's path. */
export const ENDS_VARIABLE = "MUSTER_ENDS";
/** A replacement has these two: 1, and its `start`. */
export const REPLACEMENT_VARIABLE = "MUSTER_REPLACEMENT";
export const START_VARIABLE = "MUSTER_START";

export interface RankEnd {
  role: string;
  rank: number;
  /** Counts that rank's starts from 0. */
  start: number;
  /** Whether its processes and its agent are known to be gone. Otherwise its node has only fallen silent. */
  hasEnded: boolean;
  isReplaced: boolean;
  /** The `startKey` of each rank that it had taken for lost, and so may have gone on without. */
  excluded?: string[];
  /** Whether its replacement has a file of worlds, without which it cannot find the members. */
  knowsWorld?: boolean;
}

export interface RankEnds {
  /** Whether a rank that fails may be started again. */
  replaces: boolean;
  ends: RankEnd[];
}

export function createRankEnds(path: string, replaces: boolean): void {
  try {
    writeFileSync(path, `${JSON.stringify({ replaces })}\n`);
  } catch (cause) {
    throw systemError(`cannot write ${path}`, cause);
  }
}

/** Undefined once the launcher has removed the file. */
export function readRankEnds(path: string): RankEnds | undefined {
  try {
    const [header = "", ...lines] = readWholeLines(path);
    return { replaces: JSON.parse(header).replaces, ends: lines.map((line) => JSON.parse(line)) };
  } catch {
    return undefined;
  }
}

export function readEndsOfRole(path: string, role: string): RankEnd[] {
  return (readRankEnds(path)?.ends ?? []).filter((end) => end.role === role);
}

/** A replacement's agent makes this file once it is a member of a world. */
export function joinedPath(socketPath: string): string {
  return `${socketPath}.joined`;
}

export function worldsPath(socketPath: string): string {
  return `${socketPath}.worlds`;
}

export function startKey(rank: number, start: number): string {
  return `${rank}.${start}`;
}

function exclusionsPath(socketPath: string): string {
  return `${socketPath}.excluded`;
}

/** An agent calls this before it agrees to anything without that rank, so the launcher knows even if it is then killed. */
export function noteExclusion(socketPath: string, key: string): void {
  appendFileSync(exclusionsPath(socketPath), `${key}\n`);
}

export function readExclusions(socketPath: string): string[] | undefined {
  const path = exclusionsPath(socketPath);
  return existsSync(path) ? [...new Set(readWholeLines(path))] : undefined;
}
