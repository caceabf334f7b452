/** Reads the launcher's flags, each with the variable that may stand for it, and notices a flag that nothing read. */

import { LAST_PORT } from "../util/addresses.ts";
import { quote, usageError } from "../util/errors.ts";
import { type Environment, type Flags, parseBoolean, parseInteger, readVariable, type Setting } from "../util/parse.ts";

/** As in Paddle, each of these beats its flag. */
const PADDLE_VARIABLES: Readonly<Record<string, string>> = {
  master: "PADDLE_MASTER",
  nnodes: "PADDLE_NNODES",
  rank: "PADDLE_RANK",
  "sort-ip": "PADDLE_SORT_IP",
  host: "POD_IP",
  ips: "PADDLE_IPS",
  "start-port": "PADDLE_START_PORT",
  devices: "PADDLE_DEVICES",
  "nproc-per-node": "PADDLE_NPROC_PER_NODE",
  "run-mode": "PADDLE_RUN_MODE",
  "job-id": "PADDLE_JOB_ID",
  "log-dir": "PADDLE_LOG_DIR",
  "log-level": "PADDLE_LOG_LEVEL",
  "log-overwrite": "PADDLE_LOG_OVERWRITE",
  servers: "PADDLE_SERVERS_ENDPOINTS",
  trainers: "PADDLE_TRAINERS_ENDPOINTS",
  "server-num": "PADDLE_SERVER_NUM",
  "trainer-num": "PADDLE_TRAINER_NUM",
  "gloo-port": "PADDLE_GLOO_PORT",
  "with-gloo": "PADDLE_WITH_GLOO",
  "max-restart": "PADDLE_MAX_RESTART",
  "elastic-level": "PADDLE_ELASTIC_LEVEL",
};

/** As in torchrun, each of these flags has a `PET_` variable, which counts where the flag is not given. */
const TORCHRUN_VARIABLES: ReadonlyMap<string, string> = new Map([
  ...[
    "nnodes node-rank nproc-per-node standalone master-addr master-port local-addr",
    "rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts monitor-interval start-method signals-to-handle",
    "role module no-python run-path virtual-local-rank",
    "log-dir redirects tee local-ranks-filter log-line-prefix-template",
  ]
    .flatMap((names) => names.split(" "))
    .map((name) => [name, `PET_${name.toUpperCase().replaceAll("-", "_")}`] as const),
  ["grace", "PET_SHUTDOWN_TIMEOUT"],
]);

/** The real parsers take an empty value of these for none, and scripts rely on that with `--flag=$UNSET`. */
const MAY_BE_EMPTY = new Set(
  [
    "rdzv-endpoint rdzv-id rdzv-conf local-addr log-dir local-ranks-filter log-line-prefix-template",
    "servers trainers workers coordinators heter-workers heter-devices",
  ].flatMap((names) => names.split(" ")),
);

export function isFlag(setting: Setting | undefined): setting is Setting {
  return setting?.name.startsWith("-") ?? false;
}

/** Whether the command line has a flag that only that launcher has. */
export interface Spelling {
  torchrun: boolean;
  paddle: boolean;
}

export class Options {
  readonly flags: Flags;
  readonly env: Environment;
  readonly warnings = new Set<string>();
  /** Whether a launcher, Paddle's or muster's, started this one. Paddle's variables then describe that job. */
  readonly nested: boolean;
  /** Whether the flags and variables are that launcher's, so that the children get its defaults too. */
  readonly likePaddle: boolean;
  readonly likeTorchrun: boolean;
  /** Whether the children's torch.distributed is to run on muster. */
  readonly replacesGloo: boolean;
  readonly #torchrunVariables: Map<string, string>;
  readonly #read = new Set<string>();

  constructor(flags: Flags, env: Environment, spelling: Spelling) {
    this.flags = flags;
    this.env = env;
    this.nested = readVariable(env, "PADDLE_RANK_IN_NODE", "PADDLE_ROLE") !== undefined;
    // An outer launcher has acted on them already.
    const spent = this.nested || readVariable(env, "TORCHELASTIC_RUN_ID");
    this.#torchrunVariables = new Map(spent ? [] : TORCHRUN_VARIABLES);
    const paddleVariables = this.nested ? [] : Object.values(PADDLE_VARIABLES).filter((name) => name !== "POD_IP");
    this.likePaddle = spelling.paddle || readVariable(env, ...paddleVariables) !== undefined;
    const likeEither =
      flags["nproc-per-node"] !== undefined || readVariable(env, ...this.#torchrunVariables.values()) !== undefined;
    const torch = this.get("torch") ?? readVariable(env, "MUSTER_TORCH");
    this.replacesGloo = torch !== undefined && parseBoolean(torch);
    this.likeTorchrun = spelling.torchrun || this.replacesGloo || (likeEither && !this.likePaddle);
  }

  /** One setting under its several names. Flags must agree, and a variable counts only if no other name is given. */
  get(...names: string[]): Setting | undefined {
    const given = names.filter((name) => this.flags[name] !== undefined);
    for (const name of given) this.#read.add(name);
    const [first, ...others] = (given.length > 0 ? given : names).flatMap((name) => this.#one(name) ?? []);
    const other = others.find(({ text }) => text !== first?.text);
    if (first && other) {
      throw usageError(`${first.name} is ${quote(first.text)} but ${other.name} is ${quote(other.text)}; give one`);
    }
    if (first || given.length > 0) return first;
    const variable = readVariable(this.env, ...names.flatMap((name) => this.#torchrunVariables.get(name) ?? []));
    // Blanks matter in a label.
    return variable && { name: variable.name, text: this.env[variable.name] as string };
  }

  ignoreTorchrunVariables(...names: string[]): void {
    for (const name of names) this.#torchrunVariables.delete(name);
  }

  #one(name: string): Setting | undefined {
    const text = this.flags[name] === "" && MAY_BE_EMPTY.has(name) ? undefined : this.flags[name];
    const variable = this.nested ? undefined : readVariable(this.env, PADDLE_VARIABLES[name] ?? "");
    if (variable && text !== undefined && text !== variable.text) {
      this.warnings.add(`${variable.name}=${quote(variable.text)} overrides --${name} ${quote(text)}`);
    }
    return variable ?? (text === undefined ? undefined : { name: name === "nproc" ? "-n" : `--${name}`, text });
  }

  integer(names: string[], min: number, max?: number): number | undefined {
    const setting = this.get(...names);
    return setting && parseInteger(setting, min, max);
  }

  port(...names: string[]): number | undefined {
    return this.integer(names, 1, LAST_PORT);
  }

  isOn(name: string): boolean {
    const setting = this.get(name);
    if (!setting) return false;
    // torchrun reads its variables as integers.
    return setting.name.startsWith("PET_") && /^\d+$/.test(setting.text) ? +setting.text > 0 : parseBoolean(setting);
  }

  /** `job` describes the kind of job, such as "a collective job". */
  refuseUnread(job: string): void {
    const unread = Object.keys(this.flags).find((name) => !this.#read.has(name));
    if (unread) throw usageError(`${unread === "nproc" ? "-n" : `--${unread}`} does not apply to muster run in ${job}`);
  }
}
