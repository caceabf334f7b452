import { limitBehind, MusterError, PROCESS_LIMIT } from "../util/errors.ts";
import { bind } from "./load.ts";

/** The same on x86-64 and arm64. */
export const ERRNO = {
  EPERM: 1,
  ENOENT: 2,
  ESRCH: 3,
  E2BIG: 7,
  EAGAIN: 11,
  ENOMEM: 12,
  EACCES: 13,
  EFAULT: 14,
  ENODEV: 19,
  EINVAL: 22,
  EMFILE: 24,
  EFBIG: 27,
  EPIPE: 32,
  EPROTO: 71,
  EADDRINUSE: 98,
  EADDRNOTAVAIL: 99,
  ECONNREFUSED: 111,
  EKEYREJECTED: 129,
} as const;

export function errnoText(errno: number): string {
  const code = Object.entries(ERRNO).find(([, number]) => number === errno)?.[0];
  return String(bind("muster_error_text").muster_error_text(errno)) + limitBehind(code);
}

export class SystemCallError extends MusterError {
  readonly errno: number;

  constructor(action: string, errno: number) {
    super("system", `${action}: ${errnoText(errno)}`);
    this.errno = errno;
  }
}

/** For a call that starts a process or a thread. */
export function startError(action: string, errno: number): SystemCallError {
  const error = new SystemCallError(action, errno);
  if (errno === ERRNO.EAGAIN) error.message += PROCESS_LIMIT;
  return error;
}

/** Passes on the result of a C function that returns a negative errno when it fails. */
export function checked(action: string, result: number): number {
  if (result < 0) throw new SystemCallError(action, -result);
  return result;
}
