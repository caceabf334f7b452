import type { Environment } from "../util/parse.ts";
import type { CommandLine, FlagSpec } from "./flags.ts";

export interface Invocation extends CommandLine {
  env: Environment;
}

/** What the dispatcher, the help, the completions and the reference know of a command. */
export interface Command {
  summary: string;
  /** The operands as help shows them, such as `RANK VALUE`. A command without this takes none. */
  operands?: string;
  details?: string;
  example: string;
  /** Its own flags. The common ones come on top, except where one of these has the same name or alias. */
  flags?: readonly FlagSpec[];
  /** Flags end at the first operand, which starts another program's command line. */
  wrapsProgram?: boolean;
  /** Resolves to the exit status. A thrown MusterError is printed and gives the status of its kind. */
  run(invocation: Invocation): Promise<number> | number;
}

export type CommandTable = Readonly<Record<string, () => Promise<Command>>>;

export const CALL_FLAGS: readonly FlagSpec[] = [
  { name: "world", value: "NAME", help: "worker, server, all, node, leaders or one from split (MUSTER_WORLD)" },
  { name: "timeout", value: "TIME", help: "seconds, 90s, 5m or none (MUSTER_TIMEOUT)" },
  { name: "json", help: "print the result as JSON" },
  { name: "help", aliases: ["h"], help: "print this help" },
];

/** Flags that say who this process is and how it finds its peers. */
export const JOB_FLAGS: readonly FlagSpec[] = [
  { name: "rank", value: "N", help: "this process's rank (MUSTER_RANK)" },
  { name: "size", value: "N", help: "the number of ranks (MUSTER_SIZE)" },
  { name: "source", value: "NAME", help: "read the identity from this source only (MUSTER_SOURCE)" },
  { name: "mode", value: "MODE", help: "read Paddle's variables in ps or collective mode" },
  { name: "role", value: "ROLE", help: "user-defined role: worker, server, heter_worker or coordinator" },
  { name: "current-id", value: "N", help: "user-defined role: this process's index" },
  { name: "worker-num", value: "N", help: "user-defined role: the number of workers" },
  { name: "worker-endpoints", value: "LIST", help: "user-defined role: the workers' endpoints" },
  { name: "server-endpoints", value: "LIST", help: "user-defined role: the servers' endpoints" },
  { name: "rendezvous", value: "URL", help: "a directory, host:port, etcd:// or hdfs:// URL (MUSTER_RENDEZVOUS)" },
  { name: "job", value: "NAME", help: "the job's name (MUSTER_JOB)" },
  { name: "interface", value: "NAME", help: "use only this network interface (MUSTER_INTERFACE)" },
  { name: "hostname", value: "NAME", help: "use only the addresses of this name" },
  { name: "owner", value: "PID", help: "the process that this rank's agent lives and ends with" },
];

export function flagsOf(command: Command): FlagSpec[] {
  const own = command.flags ?? [];
  const taken = new Set(own.flatMap((spec) => [spec.name, ...(spec.aliases ?? [])]));
  return [...own, ...[...CALL_FLAGS, ...JOB_FLAGS].filter((spec) => !taken.has(spec.name))];
}
