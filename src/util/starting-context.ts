/** What this process was started with, before the runtime changed it. ffi/prelude.c records that. */
import type { Environment } from "./parse.ts";

const CONTEXT = "MUSTER_INTERNAL_CONTEXT";
const ASIDE = "MUSTER_INTERNAL_ASIDE_";
/** The prelude has set the user's aside, so these are its own. */
const STEERS_RUNTIME = /^(BUN_|MIMALLOC_|NODE_CHANNEL_|UV_THREADPOOL_SIZE$)/;

/** As the name of muster's executable, this has it run its arguments in the context that its parent started in. */
export const RESTORER = "muster-exec";
/** As that name, this makes it a slot of `muster map`, in that same context. */
export const SLOT = "muster-slot";

const [ignoredSignals, descriptors, mostDescriptors, fileBytes] = process.env[CONTEXT]?.split(" ") ?? [];

function toLimit(text: string | undefined): number | undefined {
  return Number.isSafeInteger(Number(text)) ? Number(text) : undefined;
}

/** Where there are any. `mostDescriptors` is the hard limit, to which the runtime raises its own. */
export const STARTING_LIMITS = {
  descriptors: toLimit(descriptors),
  mostDescriptors: toLimit(mostDescriptors),
  fileBytes: toLimit(fileBytes),
};

/** Such a signal must stay ignored, which a handler for it would undo. */
export function wasIgnored(signalNumber: number): boolean {
  return ((BigInt(ignoredSignals ?? 0) >> BigInt(signalNumber - 1)) & 1n) === 1n;
}

export const STARTING_UMASK = process.umask();

/** Under `umask 177`, muster could not enter its own directories. The user's files and programs still get that mask. */
export function keepOwnFilesUsable(): void {
  process.umask(STARTING_UMASK & 0o077);
}

export function startingEnvironment(): Environment {
  const env: Record<string, string | undefined> = {};
  for (const name of Object.keys(process.env)) {
    if (name === CONTEXT || STEERS_RUNTIME.test(name)) continue;
    env[name.startsWith(ASIDE) ? name.slice(ASIDE.length) : name] = process.env[name];
  }
  return env;
}
