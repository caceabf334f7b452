/** Where a world meets. Every rank must reach the same answer from its own environment, without talking. */
import { join, resolve } from "node:path";
import { withoutBrackets } from "../addresses.ts";
import { usageError } from "../errors.ts";
import { effectiveEnvironment, isFromRun } from "../identity/launcher-mark.ts";
import type { GlooSettings, Role, RoleWorld } from "../identity/types.ts";
import { type Environment, type Flags, readSetting, readVariable } from "../parse.ts";
import { runtimeDirectory } from "../runtime-directory.ts";
import { readPortRange } from "./ports.ts";
import type { Venue } from "./venue.ts";
import { type Location, parseHostPort, parsePath, parseRendezvous } from "./venue-url.ts";

/** For ranks that share a rendezvous and nothing else. */
const UNNAMED_JOB = "default";

/** Below Kubernetes' node ports and the ephemeral range, and clear of PyTorch's 29400 and 29500. */
const DEFAULT_PORTS = { first: 20_000, last: 28_999 };
const CANDIDATE_PORTS = 5;

const SET_RENDEZVOUS = "set MUSTER_RENDEZVOUS to a directory that all ranks share, or to host:port on rank 0's host";

function derivePorts(job: string, world: RoleWorld, env: Environment): number[] {
  const { first, last } = readPortRange(env) ?? DEFAULT_PORTS;
  const span = last - first + 1;
  const count = Math.min(CANDIDATE_PORTS, span);
  const start = Number(Bun.hash(`${world} ${job}`) % BigInt(span));
  // Spread out, because busy ports come in runs.
  return Array.from({ length: count }, (_, step) => first + ((start + step * Math.floor(span / count)) % span));
}

function configuredVenue(location: Location, job: string, origin: string): Venue {
  if (location.kind === "file") return { ...location, job, origin, local: false };
  if (location.kind === "hdfs") return { ...location, job, origin };
  return { kind: "http", job, origin, host: location.host, ports: [location.port], configured: true, paddle: false };
}

function glooVenue(gloo: GlooSettings, job: string, env: Environment): Venue {
  if (gloo.kind === "path") {
    const venue = configuredVenue(parsePath(gloo.path, env), job, "PADDLE_GLOO_FS_PATH");
    return venue.kind === "hdfs" ? { ...venue, name: gloo.name, ugi: gloo.ugi } : venue;
  }
  const { value: text, origin: name } = gloo.endpoint;
  const venue = configuredVenue(parseHostPort({ name, text }), job, name);
  return venue.kind === "http" ? { ...venue, paddle: gloo.hostedByServer } : venue;
}

function requireJob(role: Role): string {
  if (role.job !== undefined) return role.job;
  if (role.workerNum + role.serverNum === 1) return UNNAMED_JOB;
  const cause = role.source === "muster" ? "ranks set by hand name" : `the source ${role.source} names`;
  throw usageError(`${cause} no job; set MUSTER_JOB (--job) to the same name on all ranks, or ${SET_RENDEZVOUS}`);
}

function homeVenue(job: string, env: Environment): Venue {
  const home = readVariable(env, "HOME");
  if (!home) throw usageError(`the ranks' hosts are unknown and HOME is not set; ${SET_RENDEZVOUS}`);
  return {
    kind: "file",
    job,
    directory: join(resolve(home.text), ".muster/rendezvous"),
    local: false,
    origin: "the home directory",
    advice: `if the hosts do not share the home directory, ${SET_RENDEZVOUS}`,
  };
}

function defaultVenue(role: Role, world: RoleWorld, env: Environment): Venue {
  const job = requireJob(role);
  if (role.oneHost) {
    const directory = join(runtimeDirectory(env), "rendezvous");
    const advice = `if the ranks do not share ${directory}, as in separate containers, ${SET_RENDEZVOUS}`;
    return { kind: "file", job, directory, local: true, origin: "all ranks being on this host", advice };
  }
  const firstRole = world !== "all" ? world : role.workerNum > 0 ? "worker" : "server";
  const store = role.storeHosts[firstRole];
  if (!store) return homeVenue(job, env);
  return {
    kind: "http",
    job: store.job ?? job,
    host: store.host && withoutBrackets(store.host),
    hostRank: store.rank,
    ports: derivePorts(store.job ?? job, world, env),
    configured: false,
    paddle: false,
    origin: store.origin,
    advice: `if rank ${store.rank ?? 0} is on another host, or a firewall is in the way, ${SET_RENDEZVOUS}`,
  };
}

export function chooseVenue(role: Role, world: RoleWorld, original: Environment, flags: Flags): Venue {
  const env = role.launched ? original : effectiveEnvironment(original);
  const setting = readSetting(flags, "rendezvous", env, "MUSTER_RENDEZVOUS");
  if (setting) {
    const venue = configuredVenue(parseRendezvous(setting, env), role.job ?? UNNAMED_JOB, setting.name);
    const chosenByRun = role.launched && flags.rendezvous === undefined && isFromRun(env, "MUSTER_RENDEZVOUS");
    return venue.kind === "file" ? { ...venue, local: chosenByRun && role.oneHost } : venue;
  }
  return role.gloo ? glooVenue(role.gloo, role.job ?? UNNAMED_JOB, env) : defaultVenue(role, world, env);
}
