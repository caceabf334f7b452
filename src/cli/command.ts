import type { Environment } from "../util/parse.ts";
import { type CommandLine, type FlagSpec, flagsFrom } from "./flags.ts";

export interface Invocation extends CommandLine {
  env: Environment;
}

/** What the dispatcher, the help, the completions and the reference know of a command. */
export interface Command {
  summary: string;
  /** The operands as help shows them, such as `RANK VALUE`. A command without this takes none. */
  operands?: string;
  /** Paragraphs, one a line. Help wraps them. */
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
  {
    name: "world",
    value: "NAME",
    help: "which ranks take part: worker, server, all, node, leaders, or a name from split or regroup (MUSTER_WORLD)",
  },
  { name: "timeout", value: "TIME", help: "how long to wait, such as 300, 90s, 5m or none (MUSTER_TIMEOUT)" },
  { name: "json", help: "print the result as JSON" },
  { name: "help", aliases: ["h"], help: "print this help" },
];

export const PADDLE_ROLE_FLAGS: readonly FlagSpec[] = flagsFrom("Paddle", [
  { name: "mode", value: "MODE", help: "read Paddle's variables in ps or collective mode" },
  { name: "role", value: "ROLE", help: "a user-defined role: worker, server, heter_worker or coordinator" },
  { name: "current-id", value: "N", help: "this process's index in a user-defined role" },
  { name: "worker-num", value: "N", help: "the number of workers, for a user-defined role" },
  { name: "worker-endpoints", value: "LIST", help: "the workers' endpoints, for a user-defined role" },
  { name: "server-endpoints", value: "LIST", help: "the servers' endpoints, for a user-defined role" },
]);

/** Flags that say who this process is and how it finds its peers. */
export const JOB_FLAGS: readonly FlagSpec[] = [
  { name: "rank", value: "N", help: "this process's rank (MUSTER_RANK)" },
  { name: "size", value: "N", help: "the number of ranks (MUSTER_SIZE)" },
  { name: "source", value: "NAME", help: "read only this launcher's variables; single runs alone (MUSTER_SOURCE)" },
  ...PADDLE_ROLE_FLAGS,
  {
    name: "rendezvous",
    value: "URL",
    help: "where ranks meet: a directory, HOST:PORT, etcd://… or hdfs://… (MUSTER_RENDEZVOUS)",
  },
  { name: "job", value: "NAME", help: "the job's name (MUSTER_JOB)" },
  { name: "interface", value: "NAME", help: "use only this network interface (MUSTER_INTERFACE)" },
  { name: "hostname", value: "NAME", help: "use only the addresses of this host name" },
  { name: "owner", value: "PID", help: "end this rank's agent when this process ends" },
];

export function flagsOf(command: Command): FlagSpec[] {
  const own = command.flags ?? [];
  const taken = new Set(own.flatMap((spec) => [spec.name, ...(spec.aliases ?? [])]));
  return [...own, ...[...CALL_FLAGS, ...JOB_FLAGS].filter((spec) => !taken.has(spec.name))];
}
