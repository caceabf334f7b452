/** From the environment and the flags to a role: choose a source, read it, apply the overrides, check the result. */
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { type Environment, type Flags, readSetting, readVariable } from "../util/parse.ts";
import { type Choice, chooseSource, runSource } from "./choose-source.ts";
import { withoutSubmitter } from "./inherited.ts";
import { isFromRun, MARK, nestedSource } from "./launcher-mark.ts";
import { arrayNotice, undescribedPeers } from "./peer-signs.ts";
import { allLocal } from "./sources/enclosing.ts";
import type { Context, CountKey, Fact, Reading, Role, Source, StoreHosts, WorldName } from "./types.ts";
import { checkRank, digest, fact, parseRank, parseSize, readRank, readSize } from "./values.ts";
import { placeIn } from "./worlds.ts";

const LAYOUT_KEYS = ["localRank", "localSize", "nodeRank", "nodeNum", "hosts", "firstHost", "job"] as const;

type Seated = Reading & { rank: Fact<number>; size: Fact<number> };

function readOverrides({ source, env, forcedBy }: Choice, flags: Flags): Context["given"] {
  const visible = source.name === "user" || (source.name === "single" && forcedBy) ? {} : env;
  const rank = readSetting(flags, "rank", visible, "MUSTER_RANK");
  const size = readSetting(flags, "size", visible, "MUSTER_SIZE");
  return { rank: rank && parseRank(rank), size: size && parseSize(size) };
}

function readSource(source: Source, context: Context): Reading {
  const counts: Reading = {};
  for (const [key, names] of Object.entries(source.counts ?? {})) {
    counts[key as CountKey] = (/rank$/i.test(key) ? readRank : readSize)(context.env, ...names);
  }
  return { ...counts, ...source.read?.(context, counts) };
}

function missing(source: Source, key: "rank" | "size"): never {
  const own = `MUSTER_${key.toUpperCase()}`;
  const variable = source.counts?.[key]?.find((name) => name !== own && name !== "PMIX_SIZE");
  const cause = variable ? `${variable} is not set` : `the source ${source.name} gives no ${key}`;
  const meaning = key === "rank" ? "this process's rank" : "the number of ranks";
  const reason = source.name === "muster" ? `the ${key} is missing` : cause;
  throw usageError({ reason, advice: `set ${own} or --${key} to ${meaning}` });
}

function applyOverrides(source: Source, reading: Reading, given: Context["given"]): Seated {
  const rank = given.rank ?? reading.rank ?? missing(source, "rank");
  const size = given.size ?? reading.size ?? missing(source, "size");
  checkRank(rank, size);
  if (size.value > LIMITS.ranks) throw badValue(size.origin, `${size.value} ranks`, `at most ${LIMITS.ranks}`);
  const seated = { ...reading, rank, size };
  if (given.size) Object.assign(seated, { undescribedPeers: undefined, notice: undefined });
  if (!reading.size || size.value === reading.size.value) return seated;

  // The job is not the one that the source describes, so its layout says nothing of where the peers are.
  seated.oneHost = size.value < reading.size.value && (reading.oneHost ?? allLocal(reading));
  seated.alone = false;
  if (reading.alone && !reading.paddle) for (const key of LAYOUT_KEYS) seated[key] = undefined;
  if (given.rank && !reading.paddle) Object.assign(seated, { job: undefined, storeHosts: {}, oneHost: false });
  return seated;
}

function storeHostsOf({ storeHosts, firstHost }: Reading): StoreHosts {
  if (storeHosts || !firstHost) return storeHosts ?? {};
  return { worker: { host: firstHost.value, origin: `the first host of ${firstHost.origin}` } };
}

/** Each rank of one `muster run` may start a launcher of its own, and those would often pick the same job id. */
function nestedJob({ source, env }: Choice, job: Fact<string> | undefined, oneHost: boolean): Fact<string> | undefined {
  // A job that several launchers share has a different mark under each, but then it has an address to name it.
  const oneLauncher = source.name === "hydra" || (oneHost && source.name !== "paddle");
  if (!oneLauncher) return job;
  return fact(`${job?.value ?? source.name}-${digest(env[MARK])}`, job?.origin ?? source.name);
}

function readJobName(env: Environment, flags: Flags): Fact<string> | undefined {
  const setting = readSetting(flags, "job", env, "MUSTER_JOB");
  if (setting && !setting.text.trim()) throw badValue(setting.name, setting.text, "a name");
  return setting && fact(setting.text.trim(), setting.name);
}

function isLaunched(env: Environment, choice: Choice, { role, rank, size }: Seated): boolean {
  if (!isFromRun(env, "MUSTER_RANK") || !isFromRun(env, "MUSTER_SIZE")) return false;
  if (choice.source.name !== "muster" && nestedSource(env)) return false;
  const run = runSource(env);
  const sameRole = run?.name === "muster" ? (role?.value ?? "worker") === "worker" : choice.source === run;
  return sameRole && rank.value === Number(env.MUSTER_RANK) && size.value === Number(env.MUSTER_SIZE);
}

function identityVariables({ source, env, forcedBy }: Choice, { rank, size }: Seated): string[] {
  const { when, counts, launch = [], identity = [] } = source;
  const names = [...when.flat(), ...(counts?.rank ?? []), ...(counts?.size ?? []), ...launch, ...identity];
  return [...new Set([...names, rank.origin, size.origin, forcedBy ?? ""])].filter((name) => readVariable(env, name));
}

function originsOf({ source, env, forcedBy }: Choice, reading: Seated): Record<string, string> {
  const detected = source.when.find((group) => group.every((name) => readVariable(env, name)))?.join(", ");
  const origins: Record<string, string> = { ...reading.paddleOrigins, index: reading.rank.origin };
  origins.source = forcedBy ?? detected ?? reading.rank.origin;
  for (const key of ["role", "rank", "size", "workerNum", "serverNum", ...LAYOUT_KEYS] as const) {
    const origin = reading[key]?.origin;
    if (origin) origins[key] = origin;
  }
  return origins;
}

export function resolveRole(original: Environment, flags: Flags): Role {
  const own = readSetting(flags, "source", original, "MUSTER_SOURCE") ? original : withoutSubmitter(original);
  const choice = chooseSource(own, flags);
  const { source, env } = choice;
  const given = readOverrides(choice, flags);
  const reading = applyOverrides(source, readSource(source, { env, flags, given }), given);

  const role = reading.role?.value ?? "worker";
  if (role === "worker") reading.workerNum = reading.size;
  if (role === "server") reading.serverNum = reading.size;
  const [workerNum, serverNum] = [reading.workerNum?.value ?? 0, reading.serverNum?.value ?? 0];
  const oneHost = workerNum + serverNum === 1 || (reading.oneHost ?? allLocal(reading));
  const launched = isLaunched(original, choice, reading);
  const named = readJobName(launched ? original : env, flags);
  reading.job = named ?? (choice.nested ? nestedJob(choice, reading.job, oneHost) : reading.job);

  const storeHosts = storeHostsOf(reading);
  if (named && storeHosts.worker) storeHosts.worker = { ...storeHosts.worker, job: undefined };
  const index = reading.rank.value + (reading.indexOffset ?? 0);
  const isOneByDefault = workerNum + serverNum === 1 && !given.size && !choice.forcedBy;
  // In a job that a rank has submitted, the signs are those of the submitter's peers.
  const mayHavePeers = isOneByDefault && reading.alone && !choice.nested && own === original;
  const signs = mayHavePeers ? undescribedPeers(env, source.name !== "single") : undefined;
  const ofArray = isOneByDefault ? arrayNotice(env) : undefined;
  return {
    source: source.name,
    role,
    index,
    rank: reading.rank.value,
    size: reading.size.value,
    workerNum,
    serverNum,
    isFirstWorker: role === "worker" && index === 0,
    distributed: !reading.alone,
    localRank: reading.localRank?.value,
    localSize: reading.localSize?.value,
    nodeRank: reading.nodeRank?.value,
    nodeNum: reading.nodeNum?.value,
    hosts: reading.hosts?.value,
    firstHost: reading.firstHost?.value,
    job: reading.job?.value,
    paddle: reading.paddle,
    origins: originsOf(choice, reading),
    variables: identityVariables(choice, reading),
    launched,
    oneHost,
    storeHosts,
    gloo: reading.gloo,
    undescribedPeers: reading.undescribedPeers ?? signs,
    notice: ofArray ?? reading.notice,
    isArrayTask: ofArray !== undefined,
  };
}

/** The public keys that are known, with the rank and size counted within `world` if one is given. */
export function roleReport(role: Role, world?: WorldName): Record<string, unknown> {
  const { rank, size } = world ? placeIn(role, world) : role;
  const { source, index, workerNum, serverNum, isFirstWorker, distributed } = role;
  const layout = Object.fromEntries(
    LAYOUT_KEYS.filter((key) => role[key] !== undefined).map((key) => [key, role[key]]),
  );
  return {
    source,
    role: role.role,
    index,
    rank,
    size,
    workerNum,
    serverNum,
    isFirstWorker,
    distributed,
    ...layout,
    ...role.paddle,
  };
}
