/** A command that has lost its variables, to `env -i` or `sudo`, is still part of the job that it runs in. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { startingEnvironment } from "../identity/ancestors.ts";
import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { requireWholeJob } from "../identity/worlds.ts";
import { usageError } from "../util/errors.ts";
import type { Environment } from "../util/parse.ts";
import { lineage, type ProcessInfo, processTag } from "../util/processes.ts";
import { warn } from "./output.ts";

const REMEDY = "pass the job's variables on, or set MUSTER_SOURCE=single (--source single) to run alone";

/** Flux is started as the tasks of a job, and then rightly hides that from what it runs. */
function enclosingProcesses(): ProcessInfo[] {
  const chain = [...lineage()];
  const broker = chain.findIndex(({ name }) => name.startsWith("flux-broker"));
  return broker < 0 ? chain : chain.slice(0, broker);
}

function roleAtStart(env: Environment): Role | undefined {
  try {
    return resolveRole(env, {});
  } catch {
    // That process may never have meant to call muster.
    return undefined;
  }
}

function namesIn(directory: string, recursive = false): string[] {
  try {
    return readdirSync(directory, { recursive, encoding: "utf8" });
  } catch {
    return [];
  }
}

/** The agents that these processes own, and those that a launcher among them has provided. */
function socketsOf(chain: ProcessInfo[], environments: Environment[]): { owned: string[]; provided: string[] } {
  const parents = new Set(environments.map((env) => env.MUSTER_RUNTIME_DIR || "/tmp"));
  const tags = chain.map(processTag);
  const [owned, provided]: [string[], string[]] = [[], []];
  for (const directory of [...parents].map((parent) => join(parent, `muster-${process.geteuid?.()}`))) {
    for (const name of namesIn(directory)) {
      const path = join(directory, name);
      if (!name.includes(".") && tags.some((tag) => name.startsWith(`agent-${tag}-`))) owned.push(path);
      if (!tags.some((tag) => name === `run-${tag}`)) continue;
      const first = namesIn(path, true).find((file) => file.endsWith(".sock"));
      if (first) provided.push(join(path, first));
    }
  }
  return { owned, provided };
}

async function sizeOfJob(sockets: string[]): Promise<number> {
  if (sockets.length === 0) return 1;
  const witnesses = await (await import("./status-agents.ts")).glanceAt(sockets);
  return Math.max(1, ...witnesses.map(({ glance }) => glance.size ?? 1));
}

async function checkEnclosingJob(env: Environment): Promise<void> {
  const chain = enclosingProcesses();
  const environments = chain.map(startingEnvironment);
  for (const [at, { pid, name }] of chain.entries()) {
    const role = at > 0 ? roleAtStart(environments[at] ?? {}) : undefined;
    if (!role || role.size === 1) continue;
    throw usageError(
      `this command runs under rank ${role.rank} of ${role.size} (${name}, process ${pid}), but lacks its ` +
        `${role.variables.join(", ")}; ${REMEDY}`,
    );
  }
  // A script's last command often replaces the script, which leaves only the agents to tell.
  const { owned, provided } = socketsOf(chain, [env, ...environments]);
  const replaced = owned.filter((path) => path.includes(`/agent-${process.pid}-`));
  const size = await sizeOfJob([...provided, ...replaced]);
  if (size > 1) throw usageError(`this command runs in a job of ${size} ranks, but lacks its variables; ${REMEDY}`);
  // A shell in which ranks were set by hand may well go on to other work.
  const byHand = await sizeOfJob(owned);
  if (byHand > 1) warn(`running alone, though an earlier command joined a job of ${byHand} ranks; ${REMEDY}`);
}

/** Refuses to let one process pass for a whole job, or says on standard error why it runs alone. */
export async function checkWholeJob(role: Role, env: Environment): Promise<void> {
  const notice = requireWholeJob(role);
  if (role.source === "single" && role.origins.source === "default") await checkEnclosingJob(env);
  if (notice) warn(notice);
}
