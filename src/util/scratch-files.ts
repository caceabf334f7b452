/** muster's own short-lived files, such as the drafts and markers that it keeps beside a user's. */
import { lstatSync, lutimesSync, readdirSync, rmSync } from "node:fs";
import { hostName, pidSpace } from "./machine.ts";
import { isRunning, nameProcess } from "./processes.ts";
import { randomHex } from "./random.ts";

/** A draft's name goes on with its writer's pid space and pid. */
const SCRATCH_NAME = /^\.muster-[0-9a-f]{16}(?:-([0-9a-z]+)-(\d+))?$/;
/** A file whose writer cannot be looked up goes at this age. A writer keeps its drafts younger. */
const ABANDONED_MILLISECONDS = 3600 * 1000;
const RENEWAL_MILLISECONDS = 60 * 1000;
const REMEMBERED_DIRECTORIES = 4096;

type Path = string | Buffer;

const drafts = new Set<Path>();
const swept = new Set<string>();
let ownSpace: string | undefined;

export function scratchName(hex: string): string {
  return `.muster-${hex}`;
}

export function isScratchName(name: string): boolean {
  return SCRATCH_NAME.test(name);
}

/** For clearing up after a call or an agent, where an error would have nobody to go to and would stop the rest. */
export function removeQuietly(path: Path): void {
  try {
    rmSync(path, { force: true });
  } catch {
    // Its directory has become unreachable or read-only.
  }
}

function inside(directory: Path, name: string): Path {
  return typeof directory === "string" ? `${directory}/${name}` : Buffer.concat([directory, Buffer.from(`/${name}`)]);
}

function isAbandoned(path: Path, name: string): boolean {
  const [, space, pid] = SCRATCH_NAME.exec(name) ?? [];
  if (space === ownSpace && !isRunning(nameProcess(Number(pid)))) return true;
  const found = lstatSync(path, { throwIfNoEntry: false });
  // A draft of a hard link has the time of its file.
  return found !== undefined && Date.now() - (found.nlink > 1 ? found.ctimeMs : found.mtimeMs) > ABANDONED_MILLISECONDS;
}

/** Removes what killed processes have left. A listing can be slow, so each process looks only once. */
function sweep(directory: Path): void {
  const key = directory.toString("latin1");
  if (swept.has(key)) return;
  if (swept.size === REMEMBERED_DIRECTORIES) swept.clear();
  swept.add(key);
  try {
    for (const name of readdirSync(inside(directory, "")).filter(isScratchName)) {
      if (isAbandoned(inside(directory, name), name)) removeQuietly(inside(directory, name));
    }
  } catch {
    // A directory can be written without being readable.
  }
}

function renewDrafts(): void {
  for (const path of drafts) {
    try {
      lutimesSync(path, new Date(), new Date());
    } catch {
      // It has not been made yet.
    }
  }
}

/** The path for a new draft in this directory. It is removed when this process ends, unless `forgetDraft` has had it. */
export function newDraft<Given extends Path>(directory: Given): Given {
  if (ownSpace === undefined) {
    // Without /proc nothing shows that another process counts pids as this one does.
    ownSpace = Bun.hash(`${hostName()} ${pidSpace() ?? randomHex(8)}`).toString(36);
    setInterval(renewDrafts, RENEWAL_MILLISECONDS).unref();
    // An agent ends with its owner, without waiting for its calls to clear up.
    process.on("exit", () => drafts.forEach(removeQuietly));
  }
  sweep(directory);
  const path = inside(directory, `${scratchName(randomHex(8))}-${ownSpace}-${process.pid}`);
  drafts.add(path);
  return path as Given;
}

/** For one that has been renamed or removed. */
export function forgetDraft(path: Path): void {
  drafts.delete(path);
}
