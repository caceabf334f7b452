import { MusterError } from "../util/errors.ts";
import { bind } from "./load.ts";

/** The same on x86-64 and arm64. */
export const ERRNO = {
  ENOENT: 2,
  ESRCH: 3,
  EAGAIN: 11,
  ENOMEM: 12,
  EACCES: 13,
  EFAULT: 14,
  ENODEV: 19,
  EMFILE: 24,
  EPIPE: 32,
  EPROTO: 71,
  EADDRINUSE: 98,
  EADDRNOTAVAIL: 99,
  ECONNREFUSED: 111,
  EKEYREJECTED: 129,
} as const;

export function errnoText(errno: number): string {
  return String(bind("muster_error_text").muster_error_text(errno));
}

export class SystemCallError extends MusterError {
  readonly errno: number;

  constructor(action: string, errno: number) {
    super("system", `${action}: ${errnoText(errno)}`);
    this.errno = errno;
  }
}

/** Passes on the result of a C function that returns a negative errno when it fails. */
export function checked(action: string, result: number): number {
  if (result < 0) throw new SystemCallError(action, -result);
  return result;
}
