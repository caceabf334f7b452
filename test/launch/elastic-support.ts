import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { scratch, until } from "../support/muster.ts";
import { launch } from "./support.ts";

/** Each rank notes the sum that all have made and its restart count, and then waits for the file `finish`. */
const SCRIPT = `echo "$(muster allreduce 1)/$WORLD_SIZE:$TORCHELASTIC_RESTART_COUNT" >>$NODE
  until [ -e finish ]; do sleep 0.1; done`;

/** Launchers of one job on loopback, each known by a name. What is left of them is ended with the test. */
export class ElasticJob {
  readonly directory = scratch();
  readonly #launchers: ReturnType<typeof launch>[] = [];

  constructor(
    readonly flags: string,
    readonly env: Record<string, string> = {},
  ) {}

  add(name: string, flags = "", script = SCRIPT): ReturnType<typeof launch> {
    const launcher = launch(`${this.flags} ${flags}`, script, {
      cwd: this.directory,
      env: { ...this.env, NODE: name },
    });
    this.#launchers.push(launcher);
    return launcher;
  }

  startsOf(name: string): string[] {
    const path = join(this.directory, name);
    return existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
  }

  /** Waits until these nodes run together, after so many restarts. */
  async untilRunning(names: string[], restarts: number): Promise<void> {
    const line = `${names.length}/${names.length}:${restarts}`;
    await until(() => names.every((name) => this.startsOf(name).at(-1) === line));
  }

  async finish(...launchers: ReturnType<typeof launch>[]): Promise<number[]> {
    await Bun.write(join(this.directory, "finish"), "");
    return (await Promise.all(launchers.map(({ done }) => done))).map(({ status }) => status);
  }

  [Symbol.dispose](): void {
    for (const { child } of this.#launchers) child.kill("SIGKILL");
  }
}
