/**
 * The launcher is two processes, so that either can be killed outright. The front is the one that the user started:
 * it passes signals on and waits. Its child, the keeper, does the work in a session of its own. Both are subreapers,
 * so the survivor inherits every descendant, however it detached, and kills it.
 */
import { type Exit, hangupIsIgnored, spawn } from "../native/supervise.ts";
import type { Environment } from "../parse.ts";
import { Reaper, sendSignal } from "./reaper.ts";
import { removeRunDirectory, runDirectoryOf } from "./run-directory.ts";

/** Holds the front's pid in the keeper, and goes no further. */
export const FRONT_VARIABLE = "MUSTER_INTERNAL_FRONT";

/** Under nohup, a hang-up is not one of them. */
export function endingSignals(): NodeJS.Signals[] {
  return ["SIGTERM", "SIGINT", "SIGQUIT", "SIGABRT", ...(hangupIsIgnored() ? [] : (["SIGHUP"] as const))];
}

/** Passed to each child itself and not to its group, where they would kill the commands that a script is running. */
export const NOTICE_SIGNALS = ["SIGUSR1", "SIGUSR2"] as const;

/** Passed to each child's group, as a terminal would. */
export const TERMINAL_SIGNALS = ["SIGCONT", "SIGWINCH"] as const;

export async function runFront(env: Environment, warn: (message: string) => void): Promise<number> {
  const reaper = new Reaper();
  // Handlers run from the event loop, so none of them runs before `keeper` is set.
  for (const signal of [...endingSignals(), ...NOTICE_SIGNALS, ...TERMINAL_SIGNALS]) {
    process.on(signal, () => sendSignal(keeper, signal));
  }
  process.on("SIGTSTP", () => {
    sendSignal(keeper, "SIGTSTP");
    sendSignal(process.pid, "SIGSTOP");
  });
  const keeper = spawn(
    {
      path: process.execPath,
      argv: [process.execPath, ...process.argv.slice(2)],
      env: { ...env, [FRONT_VARIABLE]: String(process.pid) },
      stdio: [0, 1, 2],
    },
    "keeper",
  );
  const exit = await new Promise<Exit>((resolve) => reaper.watch(keeper, resolve));
  if (exit.signal !== undefined) {
    await reaper.killAll();
    removeRunDirectory(runDirectoryOf(process.pid, env));
    warn(`the launcher was killed by signal ${exit.signal}, and its job with it`);
  }
  return exit.status;
}
