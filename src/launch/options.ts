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

export class Options {
  readonly flags: Flags;
  readonly env: Environment;
  readonly warnings = new Set<string>();
  /** Whether a launcher, Paddle's or muster's, started this one. Paddle's variables then describe that job. */
  readonly nested: boolean;
  readonly #read = new Set<string>();

  constructor(flags: Flags, env: Environment) {
    this.flags = flags;
    this.env = env;
    this.nested = readVariable(env, "PADDLE_RANK_IN_NODE", "PADDLE_ROLE") !== undefined;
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
    return first;
  }

  #one(name: string): Setting | undefined {
    const text = this.flags[name];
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
    return setting !== undefined && parseBoolean(setting);
  }

  /** `job` describes the kind of job, such as "a collective job". */
  refuseUnread(job: string): void {
    const unread = Object.keys(this.flags).find((name) => !this.#read.has(name));
    if (unread) throw usageError(`${unread === "nproc" ? "-n" : `--${unread}`} does not apply to muster run in ${job}`);
  }
}
