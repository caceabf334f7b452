/** The real programs that scripts/install-programs installs. One that is missing fails the test. */
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { until } from "../../support/muster.ts";

const PROGRAMS = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "muster");

/** `installed("mpich", "bin/mpiexec")` is the path of that file. */
export function installed(name, file) {
  if (!existsSync(join(PROGRAMS, name, ".complete"))) {
    throw new Error(`${name} is not in ${PROGRAMS}: run scripts/install-programs ${name}`);
  }
  return join(PROGRAMS, name, file);
}

/** Like `until`, but fails with the output of any of these started programs that ends first. */
export function untilServing(servers, condition) {
  return until(async () => {
    const ended = servers.find(({ child }) => child.exitCode !== null || child.signalCode !== null);
    if (!ended) return condition();
    const { status, stdout, stderr } = await ended.done;
    throw new Error(`a server ended with status ${status}:\n${stdout}${stderr}`);
  });
}
