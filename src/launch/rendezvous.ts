/** Where a job's launchers meet, and how they come to form a world. */

import { chooseUserCheck, readAuthSettings, type UserCheck } from "../auth/user-check.ts";
import { FORMING_SECONDS } from "../comm/deadline.ts";
import { type JoinRequest, joinWorld } from "../comm/join.ts";
import type { World } from "../comm/world.ts";
import { resolveRole } from "../identity/role.ts";
import { adviceOnEndedLaunchers, isStartedTogether } from "../identity/started-together.ts";
import { digest } from "../identity/values.ts";
import { ownWorld } from "../identity/worlds.ts";
import { ANY_RANK } from "../membership/protocol.ts";
import { deviceAddresses } from "../native/device.ts";
import { chooseLocation } from "../store/choose-location.ts";
import { HttpStore } from "../store/http/http-store.ts";
import type { StoreLocation } from "../store/location.ts";
import { openStore } from "../store/open-store.ts";
import type { Store } from "../store/store.ts";
import { readToken } from "../store/token.ts";
import { formatEndpoint, LOOPBACK } from "../util/addresses.ts";
import { MusterError, usageError } from "../util/errors.ts";
import { LONGEST_TIMER_MILLISECONDS } from "../util/pacing.ts";
import { type Environment, type Flags, readTimeout } from "../util/parse.ts";
import { formatSeconds } from "../util/wording.ts";
import { hasEndpoint, hostingWithoutRank } from "./endpoint-host.ts";
import type { Master } from "./master.ts";
import type { Placement } from "./placement.ts";
import { freePorts } from "./ports.ts";
import type { Request } from "./request.ts";

const NOTE_MILLISECONDS = 10_000;

export interface RendezvousRequest {
  request: Request;
  placement: Placement;
  env: Environment;
  flags: Flags;
  warn(message: string): void;
}

export interface Rendezvous {
  store: Store;
  location: StoreLocation;
  /** This launcher's, where it is known before they meet. */
  rank: number | undefined;
  /** The seconds to wait for the others, and those that the user gave for that. */
  timeout: number;
  givenTimeout: number | undefined;
  /** Whether the location's store is this launcher's own, which shows that the location's host is this one. */
  hosted: boolean;
  userCheck: UserCheck | undefined;
}

function locationAt({ port, origin, ...master }: Master, job = "default"): StoreLocation {
  const host = master.listensEverywhere ? undefined : master.host;
  return { kind: "http", job, origin, host, ports: [port], configured: true, paddle: false };
}

function chooseRendezvous({ request, placement, env, warn }: RendezvousRequest): {
  location: StoreLocation;
  rank?: number;
} {
  const { count, rank, master, scheduler, backend } = placement;
  const { job, shape } = request;
  const rendezvous = backend.etcd?.text ?? request.rendezvous;
  if (master) return { location: locationAt(master, job), rank };
  if (scheduler) {
    return {
      location: chooseLocation({ ...scheduler, gloo: undefined }, ownWorld(scheduler), env, { rendezvous }, "node"),
      rank,
    };
  }
  if (rendezvous || (rank !== undefined && (shape.nodes || job))) {
    const name = job ?? (shape.nodes && `nodes-${digest(JSON.stringify([shape.nodes.hosts, shape.slots[0]]))}`);
    const role = resolveRole({}, { rank: `${rank ?? 0}`, size: `${count}`, job: name });
    const first = shape.nodes && { host: shape.nodes.hosts[0], origin: `the first host of ${shape.nodes.origin}` };
    return {
      location: chooseLocation({ ...role, storeHosts: { worker: first } }, "worker", env, { rendezvous }, "node"),
      rank,
    };
  }
  if (rank) throw usageError(`node ${rank} of ${count} needs --master HOST:PORT, an address of node 0`);
  const own = {
    origin: "--master",
    host: placement.address ?? deviceAddresses()[0] ?? LOOPBACK,
    port: freePorts(env)(),
  };
  warn(`waiting for the other nodes; run the same there, with --master ${formatEndpoint(own.host, own.port)}`);
  return { location: locationAt(own, job), rank: 0 };
}

/** Waits until the store is up, which shows whether this process is the one that serves it. */
async function servesStore(store: HttpStore, seconds: number, signal: AbortSignal, meeting: RendezvousRequest) {
  const { placement, warn: note } = meeting;
  const limit = AbortSignal.timeout(Math.min(seconds * 1000, LONGEST_TIMER_MILLISECONDS));
  const timer = setTimeout(() => note(`still waiting for node 0 to open ${store.describe()}`), NOTE_MILLISECONDS);
  try {
    await store.watch("launchers/probe", "never written", AbortSignal.any([signal, limit]));
    if (!placement.backend.c10d || !placement.master || placement.rank !== undefined) return store.hosted;
    return await hasEndpoint(store, placement.master.host, AbortSignal.any([signal, limit]));
  } catch (cause) {
    const message = `timed out after ${formatSeconds(seconds)} waiting for node 0 to open ${store.describe()}`;
    await store.close(AbortSignal.abort());
    throw limit.aborted ? new MusterError("timeout", message, [0]) : cause;
  } finally {
    clearTimeout(timer);
  }
}

/** A launcher without a rank serves the store if it gets to bind the master's port. */
export async function openRendezvous(meeting: RendezvousRequest, signal: AbortSignal): Promise<Rendezvous> {
  const { placement, env, flags } = meeting;
  const { location, rank } = chooseRendezvous(meeting);
  const limit =
    placement.scheduler && isStartedTogether(placement.scheduler) ? Number.POSITIVE_INFINITY : FORMING_SECONDS;
  const givenTimeout = readTimeout({}, flags) ?? placement.backend.joinSeconds ?? readTimeout(env, {});
  const timeout = givenTimeout ?? limit;
  const hostRank = location.kind === "http" ? (location.hostRank ?? 0) : 0;
  const host = rank === undefined ? hostingWithoutRank(placement) : rank === hostRank ? "yes" : "no";
  const token = readToken(env);
  // The key of an enclosing launcher is for its own ranks' store.
  const auth = { ...readAuthSettings(env, flags), launcherKey: undefined };
  const userCheck = await chooseUserCheck({ token, auth }, location);
  const store = await openStore(location, { token, userCheck, host });
  const hosted = store instanceof HttpStore && host !== "no" && (await servesStore(store, timeout, signal, meeting));
  return { store, location, rank, timeout, givenTimeout, hosted, userCheck };
}

export function joinLaunchers(
  { env, flags }: RendezvousRequest,
  { store, location }: Rendezvous,
  world: Pick<JoinRequest, "name" | "seat" | "caller" | "adviceOnMissing">,
): Promise<World> {
  return joinWorld({ ...world, noun: "node", store, env, flags, advice: location.advice });
}

/** For a fixed number of launchers. Without ranks, the one that serves the store is first, and the rest go by arrival. */
export function joinAll(meeting: RendezvousRequest, rendezvous: Rendezvous, signal: AbortSignal): Promise<World> {
  const { placement, warn } = meeting;
  const { rank, hosted, timeout } = rendezvous;
  return joinLaunchers(meeting, rendezvous, {
    name: placement.scheduler?.role === "server" ? "server-launchers" : "launchers",
    seat: { rank: rank ?? (hosted ? 0 : ANY_RANK), size: placement.count },
    caller: { timeout, signal, note: warn },
    adviceOnMissing: adviceOnEndedLaunchers(placement.scheduler),
  });
}
