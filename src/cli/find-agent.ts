/** How a command comes by its rank's agent: it is told, finds one that an earlier command started, or starts one. */
import { existsSync, rmSync } from "node:fs";
import { agentKey, findOwner, socketName } from "../agent/owner.ts";
import { recall } from "../agent/recall.ts";
import { identityOf } from "../agent/shell-protocol.ts";
import { effectiveEnvironment, isFromRun } from "../identity/launcher-mark.ts";
import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { badValue, ERROR_KINDS, type ErrorKind, MusterError, systemError } from "../util/errors.ts";
import { withUmask } from "../util/file-context.ts";
import { type Environment, type Flags, parseInteger, readVariable } from "../util/parse.ts";
import { isRunning, lineage, nameProcess, type ProcessName } from "../util/processes.ts";
import { refusePlanted, runtimeDirectory } from "../util/runtime-directory.ts";
import { AgentLink } from "./agent-link.ts";
import { JOB_FLAGS } from "./command.ts";
import { checkWholeJob } from "./enclosing-job.ts";

/** Carries to an agent what it cannot work out once it is detached: a job's name may come from its ancestors. */
export const HANDOVER = "MUSTER_HANDOVER";

const RIVAL_MILLISECONDS = 10_000;

export function readOwner(flags: Flags): ProcessName | undefined {
  if (flags.owner === undefined) return undefined;
  const owner = nameProcess(parseInteger({ name: "--owner", text: flags.owner }, 1, 2 ** 22));
  if (!isRunning(owner)) throw badValue("--owner", flags.owner, "the id of a running process");
  return owner;
}

async function startAgent(
  path: string,
  owner: ProcessName,
  role: Role,
  env: Environment,
  flags: Flags,
): Promise<AgentLink> {
  const passed = JOB_FLAGS.flatMap(({ name }) => (flags[name] === undefined ? [] : [`--${name}=${flags[name]}`]));
  const child = withUmask(undefined, () =>
    Bun.spawn([process.execPath, "agent", ...passed, `--owner=${owner.pid}`], {
      env: { ...env, MUSTER_SOCKET: path, [HANDOVER]: JSON.stringify({ job: role.job }) },
      stdio: ["ignore", "pipe", "pipe"],
      detached: true,
    }),
  );
  child.unref();
  const status = (await child.stdout.text()) === "" ? await child.exited : 0;
  if (status !== 0) {
    const kind = (Object.keys(ERROR_KINDS) as ErrorKind[]).find((each) => ERROR_KINDS[each].status === status);
    const reason = (await child.stderr.text()).replace(/^muster: /, "").trim();
    throw new MusterError(kind ?? "system", reason || `the agent ended at once, with status ${status}`);
  }
  const link = await openExisting(path);
  if (!link) throw deadAgent(role, path);
  return link;
}

/** A socket appears a moment before it is listened on. Its agent holds the lock from before that until it ends. */
async function openExisting(path: string): Promise<AgentLink | undefined> {
  for (const deadline = Date.now() + RIVAL_MILLISECONDS; ; await Bun.sleep(5)) {
    try {
      return await AgentLink.open(path);
    } catch (cause) {
      const { isLocked } = await import("../native/lifetime.ts");
      if (!isLocked(`${path}.lock`)) return undefined;
      if (Date.now() > deadline) throw systemError(`cannot reach the agent at ${path}`, cause);
    }
  }
}

/** A new agent would be a call out of step with its peers, or wait for a world that has long since formed. */
function deadAgent({ rank }: Role, path: string): MusterError {
  const advice = "to go on, every rank must leave and join again";
  return new MusterError("peer_lost", `the agent of rank ${rank}, at ${path}, has died; ${advice}`, [rank]);
}

/** `use` starts an agent if there is none, `join` also in place of a dead one, and `look` and `leave` never do. */
export type Intent = "use" | "join" | "look" | "leave";

async function reachNamed(
  path: string,
  role: Role,
  env: Environment,
  flags: Flags,
  intent: Intent,
): Promise<AgentLink | undefined> {
  if (!existsSync(path)) await recall(path);
  refusePlanted(path);
  let link = await openExisting(path);
  if (!link && intent === "leave") return undefined;
  if (!link && intent === "join")
    link = await startAgent(path, readOwner(flags) ?? findOwner(role, env, true), role, env, flags);
  if (!link && (role.launched || existsSync(path))) throw deadAgent(role, path);
  if (!link)
    throw new MusterError("system", `MUSTER_SOCKET is ${path}, where no agent is; run muster join, or unset it`);
  if (role.source !== "single") link.identity = identityOf(role);
  return link;
}

export async function findAgent(env: Environment, flags: Flags, intent: Intent): Promise<AgentLink | undefined> {
  const role = resolveRole(env, flags);
  const named = readVariable(effectiveEnvironment(env), "MUSTER_SOCKET")?.text;
  const isAnotherJob =
    isFromRun(env, "MUSTER_SOCKET") && (!role.launched || (flags.job ?? flags.rendezvous) !== undefined);
  if (named && !isAnotherJob) return reachNamed(named, role, env, flags, intent);
  if (intent === "use" || intent === "join") await checkWholeJob(role, env);

  const directory = runtimeDirectory(env);
  const key = agentKey(role, env, flags);
  const given = readOwner(flags);
  const paths = [...lineage(given?.pid)].map((candidate) => `${directory}/${socketName(candidate, key)}`);
  if (!paths.some((path) => existsSync(path))) await Promise.all(paths.map(recall));
  for (const path of paths) {
    if (!existsSync(path)) continue;
    const link = await openExisting(path);
    if (link) return link;
    if (intent === "use" && existsSync(path)) throw deadAgent(role, path);
    if (intent !== "look") for (const suffix of ["", ".http"]) rmSync(path + suffix, { force: true });
  }
  if (intent === "look" || intent === "leave") return undefined;
  const owner = given ?? findOwner(role, env, intent === "join");
  return startAgent(`${directory}/${socketName(owner, key)}`, owner, role, env, flags);
}
