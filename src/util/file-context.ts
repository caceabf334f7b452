import { MusterError } from "./errors.ts";

/** What would govern a command's files if it wrote them itself. Without one, the agent's own context does. */
export interface FileContext {
  umask: number;
  /** `ulimit -f`, if there is a limit. */
  largestBytes?: number;
}

/** The mask is the whole process's, so `create` must not wait. */
export function withUmask<Result>(context: FileContext | undefined, create: () => Result): Result {
  if (!context) return create();
  const own = process.umask(context.umask);
  try {
    return create();
  } finally {
    process.umask(own);
  }
}

export function requireFileSize(context: FileContext | undefined, shownPath: string, bytes: number): void {
  if (bytes <= (context?.largestBytes ?? bytes)) return;
  const limit = `the limit on file size, ulimit -f, is ${context?.largestBytes}`;
  throw new MusterError("system", `cannot write ${bytes} bytes to ${shownPath}: ${limit}`);
}
