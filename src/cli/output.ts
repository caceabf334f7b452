import { errorCode, systemError } from "../errors.ts";
import { fs } from "../lazy-fs.ts";

/** What a shell reports for a program that SIGPIPE ended. */
const BROKEN_PIPE_STATUS = 141;

/** Writes to standard output at once and in full, so that the process may exit straight afterwards. */
export function print(data: string | Uint8Array): void {
  const bytes = typeof data === "string" ? Buffer.from(data) : data;
  for (let written = 0; written < bytes.length; ) {
    try {
      written += fs().writeSync(1, bytes, written);
    } catch (cause) {
      if (errorCode(cause) === "EPIPE") process.exit(BROKEN_PIPE_STATUS);
      if (errorCode(cause) !== "EAGAIN") throw systemError("cannot write to standard output", cause);
      Bun.sleepSync(1);
    }
  }
}

/** A line for people, on standard error. */
export function warn(message: string): void {
  try {
    fs().writeSync(2, `muster: ${message}\n`);
  } catch {
    // With standard error closed there is nobody to tell.
  }
}
