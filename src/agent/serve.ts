/** An agent's life: from taking its socket to ending with its owner. */
import { ownWorld } from "../identity/worlds.ts";
import { onExit } from "../native/lifetime.ts";
import { within } from "../util/pacing.ts";
import { isRunning, type ProcessName } from "../util/processes.ts";
import { Agent, type AgentOptions } from "./agent.ts";
import { AgentLookupCache } from "./lookup-cache.ts";
import type { CallerKey } from "./shell-protocol.ts";
import { claimPath, listen } from "./sockets.ts";

const OWNER_POLL_MILLISECONDS = 100;
/** What an agent that is still forming may spend on telling the others and clearing the store. */
const FAREWELL_MILLISECONDS = 500;

function watchOwner(owner: ProcessName, onEnd: () => void): void {
  if (!onExit(owner.pid, onEnd)) setInterval(() => isRunning(owner) || onEnd(), OWNER_POLL_MILLISECONDS);
  // Its pid could have been another process's by the time that the watch began.
  if (!isRunning(owner)) onEnd();
}

/**
 * Serves from now on, and ends the process when the time comes; `muster run` ends one that it has provided.
 * Returns false if another agent has the socket.
 */
export function serve(
  options: Omit<AgentOptions, "retire" | "lookupCache"> & {
    isProvided: boolean;
    isDetached: boolean;
    firstCallerKey?: CallerKey;
  },
  owner: ProcessName | undefined,
): boolean {
  const { role, isProvided, isDetached } = options;
  const lookupCache = new AgentLookupCache(options.socketPath, owner?.pid);
  if (options.firstCallerKey) lookupCache.meet(options.firstCallerKey);
  const retire = (): (() => never) => {
    lookupCache.forgetAll();
    unlist();
    return () => process.exit(0);
  };
  const agent = new Agent({ ...options, lookupCache, retire: isProvided ? undefined : retire });
  // A mistake in the settings should stop the command that made it, and not stay behind in an agent. But a program
  // under `muster run` may never call muster at all.
  if (!isProvided && !role.undescribedPeers && (role.role === "worker" || role.role === "server")) {
    agent.worlds.get(ownWorld(role));
  }
  if (!claimPath(options.socketPath)) return false;
  const unlist = listen(agent);
  // A dead socket tells the owner's next command not to start a new agent, which would be out of step.
  const unlistUnlessMissed = (): void => {
    lookupCache.forgetAll();
    if (!(isDetached && owner && isRunning(owner))) unlist();
  };
  const end = async (): Promise<void> => {
    unlistUnlessMissed();
    await within(FAREWELL_MILLISECONDS, agent.worlds.close());
    unlistUnlessMissed();
    process.exit(0);
  };
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, end);
  // Schedulers send these to every process of a job, to ask for a checkpoint.
  for (const signal of ["SIGUSR1", "SIGUSR2"]) process.on(signal, () => {});
  if (owner) watchOwner(owner, end);
  return true;
}
