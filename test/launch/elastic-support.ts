import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { childrenOf } from "../../src/util/processes.ts";
import { MUSTER, scratch, start, until } from "../support/muster.ts";
import { words } from "./support.ts";

type Launcher = ReturnType<typeof start>;

/** Each rank notes the sum that all have made and its restart count, and then waits for the file `finish`. */
const SCRIPT = `sum=$(muster allreduce 1) && echo "$sum/$WORLD_SIZE:$TORCHELASTIC_RESTART_COUNT" >>$NODE
  until [ -e finish ]; do sleep 0.1; done`;

/** The launchers of one job, each known by a name. What is left of them is ended with the test. */
export class ElasticJob {
  readonly directory = scratch();
  readonly #launchers: Launcher[] = [];

  constructor(
    readonly flags: string,
    readonly env: Record<string, string> = {},
  ) {}

  /** Its standard error goes to a file, where it can be read while it runs. */
  add(name: string, flags = "", { script = SCRIPT, host = { start }, env = {} } = {}): Launcher {
    const run = [MUSTER, "run", ...words(`${this.flags} ${flags}`), "sh", "-c", script];
    const options = { cwd: this.directory, env: { ...this.env, ...env, NODE: name } };
    const { done, ...rest } = host.start(["sh", "-c", 'exec "$@" 2>$NODE.said', "sh", ...run], options);
    this.#launchers.push({ ...rest, done: done.then((result) => ({ ...result, stderr: this.#read(`${name}.said`) })) });
    return this.#launchers.at(-1) as Launcher;
  }

  #read(file: string): string {
    const path = join(this.directory, file);
    return existsSync(path) ? readFileSync(path, "utf8") : "";
  }

  startsOf(name: string): string[] {
    return this.#read(name).split("\n").slice(0, -1);
  }

  /** Waits until these nodes run together, after so many restarts. */
  async untilRunning(names: string[], restarts: number): Promise<void> {
    const line = `${names.length}/${names.length}:${restarts}`;
    await until(() => names.every((name) => this.startsOf(name).at(-1) === line));
  }

  async untilSaid(name: string, text: string): Promise<void> {
    await until(() => this.#read(`${name}.said`).includes(text));
  }

  async finish(...launchers: Launcher[]): Promise<number[]> {
    await Bun.write(join(this.directory, "finish"), "");
    return (await Promise.all(launchers.map(({ done }) => done))).map(({ status }) => status);
  }

  async killSupervisors(): Promise<void> {
    for (const { pid } of this.#launchers.flatMap((each) => childrenOf(each.pid))) process.kill(pid, "SIGKILL");
    await Promise.all(this.#launchers.map(({ done }) => done));
  }

  [Symbol.dispose](): void {
    for (const { child } of this.#launchers) child.kill("SIGKILL");
  }
}
