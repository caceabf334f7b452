import { MusterError } from "./errors.ts";
import { STARTING_UMASK } from "./starting-context.ts";

/** What would govern a command's files if it wrote them itself. Without one, the agent's own context does. */
export interface FileContext {
  umask: number;
  /** `ulimit -f`, if there is a limit. */
  largestBytes?: number;
}

/** For making a user's file or process. The mask is the whole process's, so `create` must not wait. */
export function withUmask<Result>(context: FileContext | undefined, create: () => Result): Result {
  const own = process.umask(context?.umask ?? STARTING_UMASK);
  try {
    return create();
  } finally {
    process.umask(own);
  }
}

/** As under `mkdir -p`, the owner can always write in the directories on the way to a file. */
export function forParents(context: FileContext | undefined): FileContext {
  return { umask: (context?.umask ?? STARTING_UMASK) & ~0o300 };
}

export function requireFileSize(context: FileContext | undefined, shownPath: string, bytes: number): void {
  if (bytes <= (context?.largestBytes ?? bytes)) return;
  const limit = `the limit on file size, ulimit -f, is ${context?.largestBytes}`;
  throw new MusterError("system", `cannot write ${bytes} bytes to ${shownPath}: ${limit}`);
}
