/** Every failure that a user can see has one of these kinds, which fixes its exit status and JSON-RPC code. */
export const ERROR_KINDS = {
  system: { status: 1, code: 1001 },
  usage: { status: 2, code: -32602 },
  timeout: { status: 3, code: 1003 },
  peer_lost: { status: 4, code: 1004 },
  mismatch: { status: 5, code: 1005 },
  task_failed: { status: 6, code: 1006 },
} as const;

export type ErrorKind = keyof typeof ERROR_KINDS;

/** An error as it crosses a process boundary. */
export interface Failure {
  kind: ErrorKind;
  message: string;
  /** The ranks at fault, counted within the world. */
  ranks: number[];
  /** A record for the program that reads the failure, which no user sees. */
  data?: unknown;
  explanation?: Explanation;
}

/** The two parts of a message that says what to do. */
export interface Explanation {
  reason: string;
  advice: string;
}

export class MusterError extends Error {
  readonly kind: ErrorKind;
  readonly ranks: number[];
  /** What to do about it. The message ends with this. */
  readonly advice: string | undefined;
  /** The message without the advice. */
  readonly reason: string;

  constructor(
    kind: ErrorKind,
    words: string | Explanation,
    ranks: number[] = [],
    readonly data?: unknown,
  ) {
    super(typeof words === "string" ? words : `${words.reason}; ${words.advice}`);
    this.reason = typeof words === "string" ? words : words.reason;
    this.advice = typeof words === "string" ? undefined : words.advice;
    this.kind = kind;
    this.ranks = ranks;
  }

  static from({ kind, message, ranks, data, explanation }: Failure): MusterError {
    return new MusterError(kind, explanation ?? message, ranks, data);
  }

  toJSON(): Failure {
    const { kind, message, ranks, data, reason, advice } = this;
    return { kind, message, ranks, data, explanation: advice === undefined ? undefined : { reason, advice } };
  }
}

export function usageError(words: string | Explanation): MusterError {
  return new MusterError("usage", words);
}

/** The usual usage error: what a flag, variable or parameter held, and what was expected of it. */
export function badValue(name: string, held: string, expected: string): MusterError {
  return usageError(`${name} is ${quote(held)}; expected ${expected}`);
}

/** `action` names the path, address or limit: "cannot read /data/x". */
export function systemError(action: string, cause: unknown): MusterError {
  return new MusterError("system", `${action}: ${systemReason(cause)}`);
}

const LIMIT_OF_CODE: Record<string, string> = {
  EMFILE: " (the limit on descriptors, ulimit -n)",
  EFBIG: " (the limit on file size, ulimit -f, or the file system's)",
  ENOMEM: " (the host's memory, or the limit on it, ulimit -v or -d)",
};

/** To follow the system's words for an errno name, which do not say what to raise. */
export function limitBehind(code: string | undefined): string {
  return LIMIT_OF_CODE[code ?? ""] ?? "";
}

/** For EAGAIN from starting a process or a thread, where it has this one meaning. */
export const PROCESS_LIMIT = " (the limit on processes, ulimit -u)";

function limitOf(cause: unknown): string {
  const { code, syscall } = (cause ?? {}) as { code?: string; syscall?: string };
  if (code === "EAGAIN" && syscall === "posix_spawn") return PROCESS_LIMIT;
  return limitBehind(code);
}

/** The system's own words, without the code, call and path that the runtime wraps around them. */
export function systemReason(cause: unknown): string {
  const text = cause instanceof Error ? cause.message : String(cause);
  return (/^E[A-Z0-9]+: ([^,]+)/.exec(text)?.[1] ?? text) + limitOf(cause);
}

/** The errno name of a failed system call, such as `ENOENT`. */
export function errorCode(cause: unknown): string | undefined {
  return cause instanceof Error && "code" in cause ? String(cause.code) : undefined;
}

export function toMusterError(cause: unknown): MusterError {
  if (cause instanceof MusterError) return cause;
  return new MusterError("system", cause instanceof Error ? cause.message + limitOf(cause) : String(cause));
}

/** Users' text for a message: escaped, so that it cannot drive a terminal, and cut short. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}…` : text);
}

/** For a usage error that shows only in a collective's result. To repeat the call would put this rank out of step. */
export const ALREADY_MADE = " next time (the other ranks have made this call, so do not repeat it)";
