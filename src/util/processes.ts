/** What /proc says of a process. */
import { readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { errorCode } from "./errors.ts";

export interface ProcessInfo {
  pid: number;
  /** As `ps` shows it, cut to 15 bytes. */
  name: string;
  parent: number;
  group: number;
  /** With the pid, it names a process for good. */
  startTime: string;
  /** It is a copy of its parent, as a subshell is, and has run no program of its own. */
  isFork: boolean;
  hasEnded: boolean;
}

const FORKED_WITHOUT_EXEC = 0x40;

let procIsOurs: boolean | undefined;

/** The numbers in the /proc of another pid namespace would name strangers. */
export function canSeeProcesses(): boolean {
  try {
    procIsOurs ??= readlinkSync("/proc/self") === String(process.pid);
  } catch {
    procIsOurs = false;
  }
  return procIsOurs;
}

function processInfo(pid: number): ProcessInfo | undefined {
  if (!canSeeProcesses()) return undefined;
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return {
      pid,
      name: stat.slice(stat.indexOf("(") + 1, stat.lastIndexOf(")")),
      parent: Number(fields[1]),
      group: Number(fields[2]),
      startTime: fields[19] ?? "0",
      isFork: (Number(fields[6]) & FORKED_WITHOUT_EXEC) !== 0,
      hasEnded: fields[0] === "Z" && fields[17] === "1",
    };
  } catch {
    return undefined;
  }
}

/** The name of its executable, also where a script has given the process another. */
export function programOf({ pid }: ProcessInfo): string {
  try {
    return readlinkSync(`/proc/${pid}/exe`).replace(/^.*\/| \(deleted\)$/g, "");
  } catch {
    return "";
  }
}

/** A process, then its parent, and so on up. */
export function* lineage(pid = process.pid): Generator<ProcessInfo> {
  for (let info = processInfo(pid); info; info = processInfo(info.parent)) yield info;
}

function allProcesses(): ProcessInfo[] {
  const names = canSeeProcesses() ? readdirSync("/proc").filter((name) => /^\d+$/.test(name)) : [];
  return names.flatMap((name) => processInfo(Number(name)) ?? []);
}

export function childrenOf(pid: number): ProcessInfo[] {
  return allProcesses().filter(({ parent }) => parent === pid);
}

export function descendants(root = process.pid): ProcessInfo[] {
  const byParent = Map.groupBy(allProcesses(), ({ parent }) => parent);
  const found = [...(byParent.get(root) ?? [])];
  for (const { pid } of found) found.push(...(byParent.get(pid) ?? []));
  return found;
}

/** Whether its environment held all these `NAME=value` when it started. */
export function startedWith({ pid }: ProcessInfo, assignments: string[]): boolean {
  try {
    const environment = `\0${readFileSync(`/proc/${pid}/environ`, "utf8")}`;
    return assignments.every((assignment) => environment.includes(`\0${assignment}\0`));
  } catch {
    return false;
  }
}

let namespace: number | undefined;

export function pidNamespace(): number {
  namespace ??= statSync("/proc/self/ns/pid", { throwIfNoEntry: false })?.ino ?? 0;
  return namespace;
}

export type ProcessName = Pick<ProcessInfo, "pid" | "startTime">;

/** For the names of files that are to be swept once this process has ended. */
export function processTag({ pid, startTime }: ProcessName): string {
  return `${pid}-${startTime}-${pidNamespace()}`;
}

export function nameProcess(pid: number): ProcessName {
  return processInfo(pid) ?? { pid, startTime: "0" };
}

export function isRunning({ pid, startTime }: ProcessName): boolean {
  const info = processInfo(pid);
  if (info) return !info.hasEnded && info.startTime === startTime;
  try {
    return process.kill(pid, 0);
  } catch (cause) {
    return errorCode(cause) === "EPERM";
  }
}

/** This process's own, by its name in /proc, such as `open files`. Undefined without /proc. */
export function resourceLimit(name: string, kind: "soft" | "hard"): number | undefined {
  try {
    const row = new RegExp(`^Max ${name} +(\\S+) +(\\S+)`, "m").exec(readFileSync("/proc/self/limits", "latin1"));
    const text = row?.[kind === "soft" ? 1 : 2];
    return text === "unlimited" ? Number.POSITIVE_INFINITY : text === undefined ? undefined : Number(text);
  } catch {
    return undefined;
  }
}
