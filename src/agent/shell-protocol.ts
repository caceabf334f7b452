/**
 * How a command talks to its agent. It is internal: both are the same binary. Values are bytes of any length, which
 * JSON-RPC would have to encode and hold in one line, so this has frames: a type, a length and that many bytes. The
 * first type is 0, which no JSON-RPC message starts with.
 */
import type { MethodName } from "../methods/table.ts";
import type { FileContext } from "../util/file-context.ts";

export const SHELL_VERSION = 2;

export const FRAME = {
  request: 0,
  wantInput: 1,
  input: 2,
  inputEnd: 3,
  output: 4,
  note: 5,
  progress: 6,
  end: 7,
  stranger: 8,
  /** From a command whose timeout has passed, and back from an agent that is not frozen. */
  ping: 9,
  /** In either direction, for a command that works with its agent while the call lasts. */
  message: 10,
  /** Before an agent acts on a guess that came by a link, which may as well have led to another script's. */
  recognised: 11,
} as const;

/** What an agent knows a command by. */
export interface CallerKey {
  /** Of its environment and its job's flags. */
  fingerprint: string;
  /** Where it will look for a link to the socket, if its environment does not name one. */
  link: string | undefined;
  pid: number;
}

export interface ShellRequest {
  version: number;
  method: MethodName;
  params: Record<string, unknown>;
  /** The values given as arguments, a character a byte. */
  operands: string[];
  /** The value is the command's to stream, if it is asked for. */
  streams: boolean;
  json: boolean;
  /** Gathered values get no newline. */
  raw?: boolean;
  files?: FileContext;
  /** The command's role and rank, where an agent that it was only pointed to could be another rank's. */
  identity?: string;
  callerKey?: CallerKey;
  /** The command has not worked out that this agent is its own. One that does not know it does nothing. */
  isGuess?: boolean;
}

export function identityOf({ role, rank, size }: { role: string; rank: number; size: number }): string {
  return `${role} ${rank} of ${size}`;
}
