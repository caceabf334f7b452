/** Runs the parts that the command line names, or all, and prints their tables. Progress goes to standard error. */
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { createNetwork } from "../test/system/support/hosts.ts";
import { CONTESTS, contestTables, runContests } from "./collectives.ts";
import { buildPeers } from "./contenders.ts";
import { memory, shellCall, startUp } from "./costs.ts";
import type { Host } from "./host.ts";
import { acrossHosts } from "./link.ts";
import { handingOut } from "./map.ts";
import { plot } from "./plot.ts";
import { recovery } from "./recovery.ts";
import { besideRelease } from "./release.ts";
import { scale } from "./scale.ts";
import { archiveRerun } from "./staging.ts";
import { training } from "./training.ts";

const { values, positionals } = parseArgs({
  options: { rounds: { type: "string", default: "5" }, plot: { type: "string" } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);

const PARTS: Record<string, (host: Host, rounds: number) => Promise<string>> = {
  training,
  hosts: acrossHosts,
  startup: startUp,
  shell: shellCall,
  memory,
  map: handingOut,
  recovery,
  release: besideRelease,
  archive: archiveRerun,
  scale,
};

const NAMES = Object.keys({ ...CONTESTS, ...PARTS });

function chosen<Part>(parts: Record<string, Part>): Part[] {
  return Object.entries(parts).flatMap(([name, part]) =>
    positionals.length === 0 || positionals.includes(name) ? [part] : [],
  );
}

if (!Number.isInteger(rounds) || rounds < 1 || positionals.some((name) => !NAMES.includes(name))) {
  console.error(`usage: scripts/bench [--rounds N] [--plot FILE] [${NAMES.join(" | ")}]…`);
  process.exit(2);
}
buildPeers();
const directory = mkdtempSync("/var/tmp/muster-bench-");
process.env.TEST_SCRATCH = directory;
try {
  // A host of its own keeps the peers' daemons off the machine's network.
  await using network = await createNetwork(["bench"]);
  const [host] = network.hosts;
  const results = await runContests(host, chosen(CONTESTS), rounds);
  if (results.length > 0) process.stdout.write(contestTables(results));
  if (values.plot) writeFileSync(values.plot, plot(results));
  for (const part of chosen(PARTS)) process.stdout.write(await part(host, rounds));
} finally {
  rmSync(directory, { recursive: true, force: true });
}
