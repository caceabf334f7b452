import { copyFileSync, cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { muster, scratch } from "../support/muster.ts";

/** A directory with both clients, as the binary prints them, and the programs that check them. */
export async function clientDirectory() {
  const directory = scratch();
  writeFileSync(join(directory, "muster.py"), (await muster(["client", "python"])).bytes);
  writeFileSync(join(directory, "muster.ts"), (await muster(["client", "typescript"])).bytes);
  copyFileSync(join(import.meta.dir, "checks.ts"), join(directory, "checks.ts"));
  cpSync(join(import.meta.dir, "python"), directory, { recursive: true });
  return directory;
}

/** Runs `argv` as every rank, and returns the lines printed, sorted. A failure throws with the job's output. */
export async function linesOfJob(flags, argv, options) {
  const { status, stdout, stderr } = await muster(["run", ...flags, "--", ...argv], options);
  if (status !== 0) throw new Error(`status ${status}:\n${stdout}${stderr}`);
  return stdout.split("\n").slice(0, -1).sort();
}

/** What a program of checks prints when all three ranks have passed them all. */
export const PASSED = ["0 passed", "1 passed", "2 passed"];
