/**
 * Working out who a process is, and which agent is its own, is a third of a shell call. But the answer follows from the
 * environment and the flags, so an agent remembers the ones that have led to it, and a command tries there first.
 */
import type { CallerKey } from "../agent/shell-protocol.ts";
import { bearsOnIdentity } from "../identity/variables.ts";
import { fs } from "../util/lazy-fs.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { isPrivateDirectory } from "../util/private-directory.ts";
import { AgentLink } from "./agent-link.ts";
import { JOB_FLAGS } from "./command.ts";

/** Undefined under Hydra, whose launches only the process tree tells apart. */
export function callerKeyOf(env: Environment, flags: Flags): CallerKey | undefined {
  if (env.PMI_SIZE ?? env.PMI_PORT) return undefined;
  const names = Object.keys(env).filter(bearsOnIdentity);
  const settled = names.sort().map((name) => [name, env[name]]);
  // The agent looks this process up by its pid, which in another container is a stranger's.
  const namespace = env.MUSTER_SOCKET ? 0 : fs().statSync("/proc/self/ns/pid", { throwIfNoEntry: false })?.ino;
  const given = JOB_FLAGS.map(({ name }) => flags[name]);
  const fingerprint = Bun.hash(JSON.stringify([settled, given, namespace])).toString(36);
  const parent = env.MUSTER_RUNTIME_DIR || "/tmp";
  const link = env.MUSTER_SOCKET ? undefined : `${parent}/muster-${process.geteuid?.()}/via-${fingerprint}`;
  return { fingerprint, link, pid: process.pid };
}

function isOwnLink(link: string): boolean {
  return isPrivateDirectory(fs().lstatSync(link.slice(0, link.lastIndexOf("/"))));
}

/** An agent that may know this command already. It still has to say so. */
export async function openShortcut(env: Environment, { link }: CallerKey): Promise<AgentLink | undefined> {
  try {
    if (link === undefined) return await AgentLink.open(env.MUSTER_SOCKET ?? "");
    return isOwnLink(link) ? await AgentLink.open(link, { mayBeAnothers: true }) : undefined;
  } catch {
    return undefined;
  }
}
