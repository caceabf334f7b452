/** Starts the ranks' agents and tells when each is ready. */
import { closeSync } from "node:fs";
import { NULL_DEVICE, openPipe, spawn } from "../native/supervise.ts";
import type { Environment, Flags } from "../util/parse.ts";

/** An agent prints its socket's path once it listens. All print into one pipe, which saves a descriptor a rank. */
export class AgentStarter {
  readonly #flags: readonly string[];
  readonly #pipe = openPipe();
  readonly #waiting = new Map<string, () => void>();

  constructor(flags: Flags) {
    this.#flags = Object.entries(flags).map(([name, text]) => `--${name}=${text}`);
  }

  /** Returns the agent's pid. It leads its own process group, out of reach of the signals meant for its rank. */
  start(env: Environment, onReady: () => void): number {
    this.#waiting.set(`${env.MUSTER_SOCKET}\n`, onReady);
    const argv = [process.execPath, "agent", ...this.#flags];
    return spawn({ path: process.execPath, argv, env, stdio: [NULL_DEVICE, this.#pipe[1], 2] });
  }

  /** Call after the last `start`. Resolves once every agent is ready or gone. */
  async announce(): Promise<void> {
    const [read, write] = this.#pipe;
    closeSync(write);
    const decoder = new TextDecoder();
    let line = "";
    for await (const chunk of Bun.file(read).stream()) {
      for (const piece of decoder.decode(chunk, { stream: true }).split(/(?<=\n)/)) {
        line += piece;
        if (!line.endsWith("\n")) continue;
        this.#waiting.get(line)?.();
        line = "";
      }
    }
    closeSync(read);
  }
}
