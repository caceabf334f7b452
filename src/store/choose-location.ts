/** Where a world meets. Every rank must reach the same answer from its own environment, without talking. */
import { join, resolve } from "node:path";
import { effectiveEnvironment, isFromRun } from "../identity/launcher-mark.ts";
import type { GlooSettings, Role, RoleWorld } from "../identity/types.ts";
import { withoutBrackets } from "../util/addresses.ts";
import { quote, usageError } from "../util/errors.ts";
import { type Environment, type Flags, readSetting, readVariable } from "../util/parse.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";
import type { Noun } from "../util/wording.ts";
import type { StoreLocation } from "./location.ts";
import { type Location, parseHostPort, parsePath, parseRendezvous } from "./location-url.ts";
import { readPortRange } from "./ports.ts";

/** For ranks that share a rendezvous and nothing else. */
const UNNAMED_JOB = "default";

/** Below Kubernetes' node ports and the ephemeral range, and clear of PyTorch's 29400 and 29500. */
const DEFAULT_PORTS = { first: 20_000, last: 28_999 };
const CANDIDATE_PORTS = 5;

function setRendezvous(noun: Noun): string {
  return `set MUSTER_RENDEZVOUS to a directory that all ranks share, or to host:port on ${noun} 0's host`;
}

function derivePorts(job: string, world: RoleWorld, env: Environment): number[] {
  const { first, last } = readPortRange(env) ?? DEFAULT_PORTS;
  const span = last - first + 1;
  const count = Math.min(CANDIDATE_PORTS, span);
  const start = Number(Bun.hash(`${world} ${job}`) % BigInt(span));
  // Spread out, because busy ports come in runs.
  return Array.from({ length: count }, (_, step) => first + ((start + step * Math.floor(span / count)) % span));
}

function configuredLocation(location: Location, job: string, origin: string): StoreLocation {
  if (location.kind === "file") return { ...location, job, origin, local: false };
  if (location.kind !== "http") return { ...location, job, origin };
  return { kind: "http", job, origin, host: location.host, ports: [location.port], configured: true, paddle: false };
}

function glooLocation(gloo: GlooSettings, job: string, env: Environment): StoreLocation {
  if (gloo.kind === "path") {
    const location = configuredLocation(parsePath(gloo.path, env), job, "PADDLE_GLOO_FS_PATH");
    return location.kind === "hdfs" ? { ...location, name: gloo.name, ugi: gloo.ugi } : location;
  }
  const { value: text, origin: name } = gloo.endpoint;
  const location = configuredLocation(parseHostPort({ name, text }), job, name);
  return location.kind === "http" ? { ...location, paddle: gloo.hostedByServer, sharedWithPaddle: true } : location;
}

function requireJob(role: Role, noun: Noun): string {
  if (role.job !== undefined) return role.job;
  if (role.workerNum + role.serverNum === 1) return UNNAMED_JOB;
  const cause = role.source === "muster" ? "ranks set by hand name" : `the source ${role.source} names`;
  throw usageError({
    reason: `${cause} no job`,
    advice: `set MUSTER_JOB (--job) to the same name on all ranks, or ${setRendezvous(noun)}`,
  });
}

function homeLocation(job: string, env: Environment, noun: Noun): StoreLocation {
  const home = readVariable(env, "HOME");
  if (!home)
    throw usageError({ reason: "the ranks' hosts are unknown and HOME is not set", advice: setRendezvous(noun) });
  return {
    kind: "file",
    job,
    directory: join(resolve(home.text), ".muster/rendezvous"),
    local: false,
    origin: "the home directory",
    advice: `if the hosts do not share the home directory, ${setRendezvous(noun)}`,
  };
}

function defaultLocation(role: Role, world: RoleWorld, env: Environment, noun: Noun): StoreLocation {
  const job = requireJob(role, noun);
  if (role.oneHost) {
    const directory = join(runtimeDirectory(env), "rendezvous");
    const advice = `if the ranks do not share ${directory}, as in separate containers, ${setRendezvous(noun)}`;
    return { kind: "file", job, directory, local: true, origin: "all ranks being on this host", advice };
  }
  const firstRole = world !== "all" ? world : role.workerNum > 0 ? "worker" : "server";
  const store = role.storeHosts[firstRole];
  if (!store) return homeLocation(job, env, noun);
  return {
    kind: "http",
    job: store.job ?? job,
    host: store.host && withoutBrackets(store.host),
    isSlurmNode: role.origins.hosts?.startsWith("SLURM_") && role.hosts?.some((host) => host === store.host),
    hostRank: store.rank,
    needsOwnHost: store.job !== undefined && role.nodeRank !== 0 && role.rank !== (store.rank ?? 0),
    ports: derivePorts(store.job ?? job, world, env),
    configured: false,
    paddle: false,
    origin: store.origin,
    advice: `if ${noun} ${store.rank ?? 0} is on another host, or a firewall is in the way, ${setRendezvous(noun)}`,
  };
}

function adviceOnConfigured(role: Role, isRuns: boolean, noun: Noun): string | undefined {
  if (role.launched) return undefined;
  if (isRuns) return "MUSTER_RENDEZVOUS is that of the muster run around this process; unset it to meet others";
  if (role.storeHosts.worker?.job === undefined) return undefined;
  return `this ${noun}'s job is ${quote(role.job ?? "")}; if others spell the master's host differently, set MUSTER_JOB`;
}

export function chooseLocation(
  role: Role,
  world: RoleWorld,
  original: Environment,
  flags: Flags,
  noun: Noun = "rank",
): StoreLocation {
  const env = role.launched ? original : effectiveEnvironment(original);
  const setting = readSetting(flags, "rendezvous", env, "MUSTER_RENDEZVOUS");
  if (setting) {
    const location = configuredLocation(parseRendezvous(setting, env), role.job ?? UNNAMED_JOB, setting.name);
    const isRuns = flags.rendezvous === undefined && isFromRun(env, "MUSTER_RENDEZVOUS");
    const advised = { ...location, advice: adviceOnConfigured(role, isRuns, noun) };
    return advised.kind === "file" ? { ...advised, local: role.launched && isRuns && role.oneHost } : advised;
  }
  return role.gloo ? glooLocation(role.gloo, role.job ?? UNNAMED_JOB, env) : defaultLocation(role, world, env, noun);
}
