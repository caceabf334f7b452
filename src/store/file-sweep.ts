/** Clears away the entries of jobs that were killed while they formed. */
import { lstat, readdir, readFile, rmdir, unlink } from "node:fs/promises";
import { join } from "node:path";
import { pidSpace } from "../util/machine.ts";
import { isRunning, nameProcess } from "../util/processes.ts";
import { isJobSegment } from "./store-names.ts";

/** An entry whose writer cannot be looked up goes at this age. A rank 0 that still needs it puts it back. */
const ABANDONED_MILLISECONDS = 24 * 3600 * 1000;
const JOBS_PER_SWEEP = 64;

/** The first line of each entry that this process writes. */
export function writerLine(): string {
  return `${pidSpace() ?? "unknown"} ${process.pid} ${nameProcess(process.pid).startTime}\n`;
}

async function sweepEntry(path: string, ownSpace: string | undefined): Promise<void> {
  const found = await lstat(path);
  if (!found.isFile()) return;
  const [, space = "", pid, startTime = ""] = /^(.*) (\d+) (\d+)\n/.exec(await readFile(path, "utf8")) ?? [];
  const writerEnded = space === ownSpace && !isRunning({ pid: Number(pid), startTime });
  if (writerEnded || Date.now() - found.mtimeMs > ABANDONED_MILLISECONDS) await unlink(path);
}

async function sweepJob(directory: string, ownSpace: string | undefined): Promise<void> {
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
