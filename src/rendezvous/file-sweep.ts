/** Clears away the entries of jobs that were killed while they formed. */
import { readFileSync, readlinkSync } from "node:fs";
import { lstat, readdir, readFile, rmdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import { errorCode } from "../errors.ts";
import { isJobSegment } from "./store-names.ts";

/** An entry whose writer cannot be looked up goes at this age. A rank 0 that still needs it puts it back. */
const ABANDONED_MILLISECONDS = 24 * 3600 * 1000;
const JOBS_PER_SWEEP = 64;

/** Names the set of processes among which a pid has its meaning. */
function pidSpace(): string {
  try {
    return `${readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim()} ${readlinkSync("/proc/self/ns/pid")}`;
  } catch {
    return crypto.randomUUID();
  }
}

/** The first line of each entry that this process writes. */
export function writerLine(): string {
  return `${pidSpace()} ${process.pid}\n`;
}

function hasEnded(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return false;
  } catch (cause) {
    return errorCode(cause) === "ESRCH";
  }
}

async function sweepEntry(path: string, ownSpace: string): Promise<void> {
  const found = await lstat(path);
  if (!found.isFile()) return;
  const [, space, pid] = /^(.*) (\d+)\n/.exec(await readFile(path, "utf8")) ?? [];
  const writerEnded = space === ownSpace && hasEnded(Number(pid));
  if (writerEnded || Date.now() - found.mtimeMs > ABANDONED_MILLISECONDS) await unlink(path);
}

async function sweepJob(directory: string, ownSpace: string): Promise<void> {
  const found = await lstat(directory);
  if (!found.isDirectory() || found.uid !== process.geteuid?.()) return;
  await Promise.allSettled((await readdir(directory)).map((name) => sweepEntry(join(directory, name), ownSpace)));
  await rmdir(directory);
}

/** Touches only this user's job directories, and never fails. */
export async function sweep(root: string): Promise<void> {
  const jobs = (await readdir(root).catch(() => [])).filter(isJobSegment);
  const ownSpace = pidSpace();
  // A random start keeps live jobs from hiding the dead ones behind them for ever.
  const first = Math.floor(Math.random() * jobs.length);
  for (const job of [...jobs.slice(first), ...jobs.slice(0, first)].slice(0, JOBS_PER_SWEEP)) {
    await sweepJob(join(root, job), ownSpace).catch(() => {});
  }
}
