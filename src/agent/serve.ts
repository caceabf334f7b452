/** An agent's life: from taking its socket to ending with its owner. */
import { ownWorld } from "../identity/worlds.ts";
import { onExit } from "../native/lifetime.ts";
import { leaveCause, PRIVATE_SIGNAL } from "../util/dismissal.ts";
import { givePulse } from "../util/liveness.ts";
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
  options: Omit<AgentOptions, "retire" | "lookupCache" | "ownerPid"> & {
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
  const agent = new Agent({ ...options, ownerPid: owner?.pid, lookupCache, retire: isProvided ? undefined : retire });
  // A mistake in the settings should stop the command that made it, and not stay behind in an agent. But a program
  // under `muster run` may never call muster at all.
  if (!isProvided && !role.undescribedPeers && (role.role === "worker" || role.role === "server")) {
    agent.worlds.get(ownWorld(role));
  }
  if (!claimPath(options.socketPath)) return false;
  const unlist = listen(agent);
  const end = async (): Promise<void> => {
    const exit = retire();
    await within(FAREWELL_MILLISECONDS, agent.worlds.close());
    lookupCache.forgetAll();
    exit();
  };
  // Schedulers send these to every process of a job, and a script that traps one may still call its peers.
  for (const signal of ["SIGTERM", "SIGINT", "SIGHUP"]) process.on(signal, isProvided || isDetached ? () => {} : end);
  if (isProvided || isDetached) process.on("SIGQUIT", () => {});
  if (isProvided) {
    givePulse(options.socketPath, options.env);
    process.on(PRIVATE_SIGNAL, () => {
      leaveCause(options.socketPath, agent.firstCause());
      void end();
    });
  }
  // These ask for a checkpoint, or warn of a limit.
  for (const signal of ["SIGUSR1", "SIGUSR2", "SIGXCPU"]) process.on(signal, () => {});
  if (owner) watchOwner(owner, end);
  return true;
}
