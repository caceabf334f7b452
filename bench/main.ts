/** Runs the parts that the command line names, or all, and prints their tables. Progress goes to standard error. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { createNetwork } from "../test/system/support/hosts.ts";
import { CONTESTS, contestTables, runContest } from "./collectives.ts";
import { buildPeers } from "./contenders.ts";
import { memory, shellCall, startUp } from "./costs.ts";
import type { Host } from "./host.ts";
import { acrossHosts } from "./link.ts";
import { handingOut } from "./map.ts";
import { plot } from "./plot.ts";
import { scale } from "./scale.ts";
import { archiveRerun } from "./staging.ts";
import { training } from "./training.ts";

const { values, positionals } = parseArgs({
  options: { rounds: { type: "string", default: "5" }, plot: { type: "string" } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);

const contests = Object.entries(CONTESTS).map(([name, contest]) => [
  name,
  async (host: Host) => {
    const times = await runContest(host, contest, rounds);
    if (name === "allreduce" && values.plot) writeFileSync(values.plot, plot(times));
    return contestTables(contest, times);
  },
]);
const PARTS: Record<string, (host: Host, rounds: number) => Promise<string>> = {
  ...Object.fromEntries(contests),
  training,
  hosts: acrossHosts,
  startup: startUp,
  shell: shellCall,
  memory,
  map: handingOut,
  archive: archiveRerun,
  scale,
};

if (!Number.isInteger(rounds) || rounds < 1 || positionals.some((name) => !(name in PARTS))) {
  console.error(`usage: scripts/bench [--rounds N] [--plot FILE] [${Object.keys(PARTS).join(" | ")}]…`);
  process.exit(2);
}
buildPeers();
const directory = mkdtempSync("/var/tmp/muster-bench-");
process.env.TEST_SCRATCH = directory;
try {
  // A host of its own keeps the peers' daemons off the machine's network.
  await using network = await createNetwork(["bench"]);
  for (const [name, part] of Object.entries(PARTS)) {
    if (positionals.length === 0 || positionals.includes(name))
      process.stdout.write(await part(network.hosts[0], rounds));
  }
} finally {
  rmSync(directory, { recursive: true, force: true });
}
