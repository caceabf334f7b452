/**
 * What `muster run --on-failure replace` tells its ranks' agents between the ends of ranks. Each node has one file of JSON
 * Lines, beside that of the ends. The launcher writes the notices of an exchange before its ends.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { appendJsonLines, readWholeLines } from "./line-files.ts";

export interface RankNotice<Contact = unknown> {
  role: string;
  rank: number;
  start: number;
  /** It has failed, and its end will be told once its processes have gone. */
  isEnding?: boolean;
  /** Where this replacement listens. */
  contact?: Contact;
}

function noticesPath(endsPath: string): string {
  return `${endsPath}.notices`;
}

export function appendNotices(endsPath: string, notices: readonly RankNotice[]): void {
  appendJsonLines(noticesPath(endsPath), notices);
}

export function readNotices<Contact>(endsPath: string, role: string): RankNotice<Contact>[] {
  try {
    const lines = readWholeLines(noticesPath(endsPath));
    return lines.map((line): RankNotice<Contact> => JSON.parse(line)).filter((notice) => notice.role === role);
  } catch {
    return [];
  }
}

export function contactPath(socketPath: string): string {
  return `${socketPath}.contact`;
}

/** A replacement's agent calls this before it asks for a place, so the launcher knows by the time that it has one. */
export function noteContact(socketPath: string, contact: object): void {
  writeFileSync(contactPath(socketPath), JSON.stringify(contact));
}

/** Undefined if there is none, or it is still being written. */
export function readContact(socketPath: string): unknown {
  try {
    return JSON.parse(readFileSync(contactPath(socketPath), "utf8"));
  } catch {
    return undefined;
  }
}
