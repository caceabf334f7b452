/** The children of one launcher that have ended, which it lists beside their agents' sockets. */
import { appendFileSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { RoleName } from "../identity/types.ts";

export interface Departure {
  role: RoleName;
  rank: number;
}

function listBeside(socketPath: string): string {
  return join(dirname(socketPath), "departures");
}

export function recordDeparture(socketPath: string, departure: Departure): void {
  try {
    appendFileSync(listBeside(socketPath), `${JSON.stringify(departure)}\n`);
  } catch {
    // Its peers are left to their timeout.
  }
}

export function readDepartures(socketPath: string): Departure[] {
  try {
    const lines = readFileSync(listBeside(socketPath), "latin1").split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line));
  } catch {
    return [];
  }
}
