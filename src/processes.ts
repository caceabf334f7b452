/** What /proc says of a process. */
import { readFileSync, readlinkSync, statSync } from "node:fs";

export interface ProcessInfo {
  pid: number;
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

export function processInfo(pid: number): ProcessInfo | undefined {
  if (!canSeeProcesses()) return undefined;
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return {
      pid,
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
    return (cause as { code?: string }).code === "EPERM";
  }
}
