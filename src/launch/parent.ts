/**
 * The launcher is two processes, so that either can be killed outright. The parent is the one that the user started:
 * it passes signals on and waits. Its child, the supervisor, does the work in a session of its own. Both are subreapers,
 * so the survivor inherits every descendant, however it detached, and kills it.
 */

import { findSlurmTask } from "../identity/ancestors.ts";
import { PARENT_VARIABLE } from "../identity/launcher-mark.ts";
import { type Exit, spawn } from "../native/supervise.ts";
import { PRIVATE_SIGNAL } from "../util/dismissal.ts";
import type { Environment } from "../util/parse.ts";
import { wasIgnored } from "../util/starting-context.ts";
import { Reaper, sendSignal } from "./reaper.ts";
import { removeRunDirectory, runDirectoryOf } from "./run-directory.ts";
import { awaitStoppedReaders, isInBackground, relayTerminal, resumeInBackground } from "./terminal.ts";

/** Slurm signals a job's processes one after another: those of a node within the first time, and all within the second. */
export const NODE_SKEW_MILLISECONDS = 100;
export const JOB_SKEW_MILLISECONDS = 1000;

const SIGHUP = 1;

/** Under nohup, a hang-up is not one of them. */
export function endingSignals(): NodeJS.Signals[] {
  return ["SIGTERM", "SIGINT", "SIGQUIT", "SIGABRT", ...(wasIgnored(SIGHUP) ? [] : (["SIGHUP"] as const))];
}

/** Passed to each child itself and not to its group, where they would kill the commands that a script is running. */
export const NOTICE_SIGNALS = ["SIGUSR1", "SIGUSR2"] as const;

/** Passed to each child's group, as a terminal would. */
export const TERMINAL_SIGNALS = ["SIGCONT", "SIGWINCH"] as const;

/** Call before the supervisor starts. Handlers run from the event loop, so none of them runs before it has. */
function passSignalsOn(supervisor: () => number, sharesInput: boolean): void {
  const pass = (signal: NodeJS.Signals): void => sendSignal(supervisor(), signal);
  // The supervisor must be able to tell Slurm's SIGTERM, which reaches the ranks too, from one for this process alone.
  const term = findSlurmTask() ? PRIVATE_SIGNAL : "SIGTERM";
  let mayRead = sharesInput;
  let endWatch: (() => void) | undefined;
  const suspend = (): void => {
    endWatch?.();
    pass("SIGTSTP");
    awaitStoppedReaders(supervisor());
    sendSignal(process.pid, "SIGSTOP");
  };
  for (const signal of [...NOTICE_SIGNALS, "SIGWINCH"] as const) process.on(signal, () => pass(signal));
  for (const signal of endingSignals()) {
    process.on(signal, () => {
      // A job that is ending must not be suspended again.
      mayRead = false;
      endWatch?.();
      pass(signal === "SIGTERM" ? term : signal);
    });
  }
  process.on("SIGTSTP", suspend);
  process.on("SIGCONT", () => {
    endWatch?.();
    if (mayRead && isInBackground()) endWatch = resumeInBackground(supervisor(), () => pass("SIGCONT"), suspend);
    else pass("SIGCONT");
  });
}

export async function runParent(env: Environment, warn: (message: string) => void): Promise<number> {
  const reaper = new Reaper();
  const input = isInBackground() ? relayTerminal() : 0;
  passSignalsOn(() => supervisor, input === 0);
  const supervisor: number = spawn(
    {
      path: process.execPath,
      argv: [process.execPath, ...process.argv.slice(2)],
      env: { ...env, [PARENT_VARIABLE]: String(process.pid) },
      stdio: [input, 1, 2],
    },
    "supervisor",
  );
  const exit = await new Promise<Exit>((resolve) => reaper.watch(supervisor, resolve));
  if (exit.signal !== undefined) {
    await reaper.killAll();
    removeRunDirectory(runDirectoryOf(process.pid, env));
    warn(`the launcher was killed by signal ${exit.signal}, and its job with it`);
  }
  return exit.status;
}
