/** A real MUNGE daemon on a test host. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { untilServing } from "./programs.ts";

/** Its key is new, and lies in `directory` with its other files. */
export async function startMunge(host, directory, socket = join(directory, "munge.socket")) {
  await host.shell("mungekey --create --keyfile munge.key", { cwd: directory });
  const files = ["key", "pid", "seed"].map((kind) => `--${kind}-file=${directory}/munge.${kind}`);
  // Forced, because munged wants its socket in a directory that every user can reach.
  const server = host.start(["munged", "--foreground", "--force", `--socket=${socket}`, ...files]);
  await untilServing([server], () => existsSync(join(directory, "munge.pid")));
  return { server, socket };
}
