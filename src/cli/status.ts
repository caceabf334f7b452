import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { readWorld } from "../identity/world-names.ts";
import { ownWorld, requireWholeJob } from "../identity/worlds.ts";
import { type Status, worldsInUse } from "../status/report.ts";
import { MusterError, quote, usageError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { readSetting, readTimeout } from "../util/parse.ts";
import { countOf, rankRanges } from "../util/wording.ts";
import type { Command, Invocation } from "./command.ts";
import { findAgent } from "./find-agent.ts";
import { describeMethod } from "./method-command.ts";
import { print, warn } from "./output.ts";
import { askStatus, glanceAt, localJobs, torchGroupOf, type Witness } from "./status-agents.ts";
import { renderStatus } from "./status-view.ts";
import { isTerminal, painter, printable, terminalSize } from "./style.ts";

const REFRESH_MILLISECONDS = 1000;
/** A survey gives up on silent ranks well before this. */
const ANSWER_SECONDS = 60;

type Job = Witness[];

function nameOf([first]: Job): string {
  return (first && torchGroupOf(first)?.job) ?? first?.glance.job ?? first?.glance.rendezvous ?? "";
}

function listJobs(jobs: Job[]): string {
  const lines = jobs.map((job) => {
    const { size = 1, state, rendezvous } = (job[0] as Witness).glance;
    const isShared = jobs.some((other) => other !== job && nameOf(other) === nameOf(job));
    const here = rankRanges([...new Set(job.map(({ glance }) => glance.seenFrom.rank))], 8);
    const choice = `--job ${quote(nameOf(job))}${isShared && rendezvous ? ` --rendezvous ${quote(rendezvous)}` : ""}`;
    return `\n  ${printable(choice)}  (${countOf(size, "rank")}, ${state}; here: ${here})`;
  });
  return lines.sort().join("");
}

/** A name may be cut short, as a Slurm job's id is of its step's. */
function jobsNamed(jobs: Job[], name: string): Job[] {
  const exact = jobs.filter((job) => nameOf(job) === name);
  return exact.length > 0 ? exact : jobs.filter((job) => nameOf(job).includes(name));
}

/** The agents to ask, best first. None if this is a rank, or a lone process, whose job has none here. */
async function findJob({ env, flags }: Invocation, role: Role): Promise<Job> {
  const link = await findAgent(env, flags, "look").catch(() => undefined);
  link?.close();
  const isOwn = ({ glance }: Witness): boolean => flags.job === undefined || glance.job === flags.job;
  const own = (await glanceAt(link ? [link.path] : [])).filter(isOwn);
  // The agent of a lone shell is no reason to overlook the job that its user is asking about.
  const isRank = role.distributed || own.some(({ glance }) => glance.size !== 1 || glance.job !== undefined);
  if (isRank && own.some(({ glance }) => worldsInUse(glance).length > 0)) return own;

  const rendezvous = own[0]?.glance.rendezvous ?? readSetting(flags, "rendezvous", env, "MUSTER_RENDEZVOUS")?.text;
  const all = (await localJobs(env)).filter((job) => nameOf(job) !== "" || job[0]?.glance.size !== 1);
  const there = all.filter(([first]) => rendezvous === undefined || first?.glance.rendezvous === rendezvous);
  if (isRank && (flags.job === undefined || own.length > 0)) {
    const ownName = own[0]?.glance.job ?? role.job;
    const job = [...there, ...all.filter(([first]) => first && torchGroupOf(first))].find(
      ([first]) => first && (torchGroupOf(first)?.outer ?? first.glance.job) === ownName,
    );
    if (job?.[0] && torchGroupOf(job[0])) return job;
    if (!job && own.length === 0 && all.length > 0) warn(`other jobs on this host:${listJobs(all)}`);
    return [...own, ...(job ?? [])];
  }
  const name = readSetting(flags, "job", env, "MUSTER_JOB");
  const candidates = flags.rendezvous === undefined && flags.job !== undefined ? all : there;
  const matches = name ? jobsNamed(candidates, name.text.trim()) : candidates;
  if (matches.length > 1) throw usageError(`${matches.length} jobs are on this host; choose one:${listJobs(matches)}`);
  if (matches[0] || flags.job === undefined || role.distributed) return matches[0] ?? own;
  const others = all.length > 0 ? `; there are:${listJobs(all)}` : ", nor any other of this user";
  throw usageError(`--job is ${quote(flags.job)}, but no such job is on this host${others}`);
}

/** The default group comes first, and the others are its other worlds. */
async function surveyTorch(job: Job, seconds: number): Promise<Status | undefined> {
  const groups = [...Map.groupBy(job, (witness) => torchGroupOf(witness)?.group ?? "")];
  groups.sort(([a], [b]) => a.length - b.length || a.localeCompare(b));
  const ask = async ([group, [witness]]: [string, Job]): Promise<Status> => ({
    ...(await askStatus((witness as Witness).path, {}, seconds)),
    world: `torch-group-${group}`,
  });
  const [first, ...others] = await Promise.all(groups.map(ask));
  return first && { ...first, job: nameOf(job), rendezvous: undefined, otherWorlds: others.flatMap(worldsInUse) };
}

/** One agent for each role that has a world in use, since servers know nothing of the workers' world. */
async function survey(job: Job, world: string | undefined, seconds: number): Promise<Status | undefined> {
  if (job[0] && torchGroupOf(job[0])) return surveyTorch(job, seconds);
  const knowing = job.filter(({ glance }) => worldsInUse(glance).some((each) => !world || each.world === world));
  const byRole = [...Map.groupBy(knowing, ({ glance }) => glance.seenFrom.role).values()].flatMap(
    ([first]) => first ?? [],
  );
  const asked = byRole.length > 0 ? byRole : job.slice(0, 1);
  const [first, ...others] = await Promise.all(asked.map(({ path }) => askStatus(path, { world }, seconds)));
  for (const other of others.flatMap(worldsInUse)) {
    if (first && !worldsInUse(first).some((known) => known.world === other.world)) first.otherWorlds.push(other);
  }
  return first;
}

function unusedStatus(role: Role, world: string | undefined): Status {
  requireWholeJob(role);
  const seenFrom = { role: role.role, rank: role.rank, host: hostName() };
  const size = world === undefined || world === role.role ? role.size : undefined;
  return {
    job: role.job,
    seenFrom,
    world: world ?? ownWorld(role),
    size,
    state: "unused",
    late: [],
    lost: [],
    ranks: [],
    otherWorlds: [],
  };
}

/** Draws over the last picture, and cuts what would wrap or scroll. */
function redraw(lines: string[], isFirst: boolean): string {
  const shown = lines.slice(0, terminalSize(1).rows - 1).map((line) => `\x1b[K${line}\n`);
  return `${isFirst ? "\x1b[2J" : ""}\x1b[H\x1b[?7l${shown.join("")}\x1b[?7h\x1b[J`;
}

async function run(invocation: Invocation): Promise<number> {
  const { env, flags } = invocation;
  const [role, world] = [resolveRole(env, flags), readWorld(flags, {})];
  const seconds = readTimeout(env, flags) || ANSWER_SECONDS;
  const watches = flags.watch === "true";
  const show = (status: Status, isFirst: boolean): void => {
    const lines = flags.json === "true" ? [JSON.stringify(status)] : renderStatus(status, painter(1, env));
    const redraws = watches && flags.json !== "true" && isTerminal(1, env);
    print(redraws ? redraw(lines, isFirst) : `${isFirst || flags.json === "true" ? "" : "\n"}${lines.join("\n")}\n`);
  };

  let job = await findJob(invocation, role);
  const status = await survey(job, world, seconds);
  if (status || role.distributed || flags.json === "true") show(status ?? unusedStatus(role, world), true);
  else print("No job of this user is on this host.\n");
  if (!watches || !status) return 0;
  for (;;) {
    await Bun.sleep(REFRESH_MILLISECONDS);
    job = await glanceAt(job.map(({ path }) => path));
    if (job.length === 0) break;
    const next = await survey(job, world, seconds).catch((cause) => {
      if (!(cause instanceof MusterError && cause.kind === "peer_lost")) throw cause;
    });
    if (next) show(next, false);
  }
  warn("no agent of the job answers on this host any more");
  return 0;
}

export const statusCommand: Command = {
  ...describeMethod("status", run),
  flags: [{ name: "watch", aliases: ["w"], help: "show it again every second, until the job ends" }],
};
