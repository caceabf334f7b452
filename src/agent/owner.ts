/** Which process an agent lives and ends with, and where a command looks for its agent. */
import { PYTHON, SHELL } from "../identity/ancestors.ts";
import type { Role } from "../identity/types.ts";
import { type Environment, type Flags, readSetting } from "../util/parse.ts";
import {
  lineage,
  nameProcess,
  type ProcessInfo,
  type ProcessName,
  processTag,
  programOf,
  startedWith,
} from "../util/processes.ts";

/** Programs that run a command as their child and add nothing to who it is. */
const WRAPPER =
  /^(timeout|time|xargs|flock|setsid|unshare|coreutils|sudo|doas|su|runuser|strace|ltrace|perf|nsys|uv|pixi|tini|dumb-init)$/;
/** It runs its command many times, so no one of those is the rank. */
const REPEATER = /^xargs$/;

/**
 * The outermost process that started with this rank's identity, or the script that it wraps; or, if that is no shell
 * but its parent is, that parent, past forked subshells. With `outlive`, never this process itself, for a command whose
 * whole point is the agent.
 */
export function findOwner(role: Role, env: Environment, outlive: boolean): ProcessName {
  const chain = [...lineage()];
  const at = (index: number): ProcessInfo | undefined => chain[index];
  const is = (kind: RegExp, index: number): boolean =>
    index < chain.length && kind.test(programOf(chain[index] as ProcessInfo));
  const assignments = role.variables.map((name) => `${name}=${env[name]}`);
  let outermost = 0;
  while (assignments.length > 0 && at(outermost + 1) && startedWith(at(outermost + 1) as ProcessInfo, assignments))
    outermost++;
  let parent = outermost + 1;
  while (is(WRAPPER, parent)) parent++;
  // Lightning's first process on a node sets the variables after it has started, and is a rank itself.
  if (role.source === "lightning" && role.localRank === 0 && is(PYTHON, parent)) return at(parent) as ProcessInfo;

  let wrapped = outermost;
  while (wrapped > 0 && is(WRAPPER, wrapped) && !is(REPEATER, wrapped)) wrapped--;
  if (is(SHELL, wrapped)) return at(wrapped) as ProcessInfo;
  if (is(SHELL, parent)) {
    while (at(parent)?.isFork && is(SHELL, parent + 1)) parent++;
    return at(parent) as ProcessInfo;
  }
  const isFleeting = outermost === 0 || chain.slice(1, outermost + 1).every((info) => WRAPPER.test(programOf(info)));
  return at(outlive && isFleeting ? parent : outermost) ?? nameProcess(process.ppid || process.pid);
}

/** The same for the usual spellings of one directory or address. */
export function plainRendezvous(text: string | undefined): string | undefined {
  return text?.replace(/^file:\/\/|\/+$/g, "");
}

/** Two commands share an agent only if they are the same rank of the same job. */
export function agentKey(role: Role, env: Environment, flags: Flags): string {
  const rendezvous = plainRendezvous(readSetting(flags, "rendezvous", env, "MUSTER_RENDEZVOUS")?.text);
  const { source, index, workerNum, serverNum, job } = role;
  return Bun.hash(JSON.stringify([source, role.role, index, workerNum, serverNum, job, rendezvous])).toString(36);
}

export function socketName(owner: ProcessName, key: string): string {
  return `agent-${processTag(owner)}-${key}`;
}

/** Where another owner's agent for the same rank would listen. */
export function siblingSocket(path: string, owner: ProcessName): string {
  return `${path.slice(0, path.lastIndexOf("/"))}/${socketName(owner, path.slice(path.lastIndexOf("-") + 1))}`;
}
