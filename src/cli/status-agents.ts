/** Finds the agents that can tell of a job: the command's own, or any of this user's on this host. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { plainRendezvous } from "../agent/owner.ts";
import { type Status, worldsInUse } from "../status/report.ts";
import { MusterError } from "../util/errors.ts";
import { LONGEST_TIMER_MILLISECONDS } from "../util/pacing.ts";
import type { Environment } from "../util/parse.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";
import { formatSeconds } from "../util/wording.ts";
import { AgentLink } from "./agent-link.ts";

/** An agent that has not told of itself by then is stopped, and the others will say so. */
const GLANCE_SECONDS = 2;

/** An agent, and what it knows without asking its peers. */
export interface Witness {
  path: string;
  glance: Status;
}

export async function askStatus(path: string, params: Record<string, unknown>, seconds: number): Promise<Status> {
  const link = await AgentLink.open(path).catch(() => {
    throw new MusterError("peer_lost", `the agent at ${path} has died or left`);
  });
  const silence = Promise.withResolvers<never>();
  const late = new MusterError("timeout", `the agent at ${path} has not answered in ${formatSeconds(seconds)}`);
  const timer =
    seconds * 1000 <= LONGEST_TIMER_MILLISECONDS ? setTimeout(silence.reject, seconds * 1000, late) : undefined;
  const chunks: Buffer[] = [];
  try {
    const output = (bytes: Buffer): void => void chunks.push(Buffer.from(bytes));
    const answer = link.call({ method: "status", params, operands: [], streams: false, json: true }, { output });
    await Promise.race([answer, silence.promise]);
  } finally {
    clearTimeout(timer);
    link.close();
  }
  return JSON.parse(Buffer.concat(chunks).toString());
}

/** Those of the agents that answer, lowest rank first. */
export async function glanceAt(paths: readonly string[]): Promise<Witness[]> {
  const glance = (path: string): Promise<Witness[]> =>
    askStatus(path, { timeout: 0 }, GLANCE_SECONDS).then(
      (status) => [{ path, glance: status }],
      () => [],
    );
  return (await Promise.all(paths.map(glance))).flat().sort((a, b) => a.glance.seenFrom.rank - b.glance.seenFrom.rank);
}

/** A launcher keeps its agents' sockets in a directory for each attempt. */
function socketsIn(directory: string): string[] {
  try {
    return readdirSync(directory, { withFileTypes: true }).flatMap((entry) => {
      const path = join(directory, entry.name);
      if (entry.isDirectory()) return /^run-|^\d+$/.test(entry.name) ? socketsIn(path) : [];
      return entry.isSocket() && /^agent-[^.]+$|^\d+\.sock$/.test(entry.name) ? [path] : [];
    });
  } catch {
    // A launcher has just ended.
    return [];
  }
}

/** Each process group of torch's is a job, which the backend names `OUTER/torch-ID/GROUP-ID`. */
export function torchGroupOf({ glance }: Witness): { outer: string; job: string; group: string } | undefined {
  const [, job, outer = "", group = ""] =
    /^((.*)\/torch-[\da-f]{8})\/([^/]*)-[\da-f]{8}$/s.exec(glance.job ?? "") ?? [];
  return job === undefined ? undefined : { outer, job, group };
}

/** The live agents of this user on this host, job by job. */
export async function localJobs(env: Environment): Promise<Witness[][]> {
  const witnesses = await glanceAt(socketsIn(runtimeDirectory(env)));
  const jobOf = (witness: Witness): string =>
    torchGroupOf(witness)?.job ?? JSON.stringify([witness.glance.job, plainRendezvous(witness.glance.rendezvous)]);
  // A launcher's own agents would only stand beside its ranks' groups, as a second job with nothing to show.
  const outers = new Set(witnesses.flatMap((witness) => torchGroupOf(witness)?.outer ?? []));
  const isIdle = ({ glance }: Witness): boolean => outers.has(glance.job ?? "") && worldsInUse(glance).length === 0;
  return [...Map.groupBy(witnesses, jobOf).values()].filter((job) => !job.every(isIdle));
}
