/** A rank's agent, apart from its sockets: its state, and the way from a method's name to its handler. */

import { existsSync, writeFileSync } from "node:fs";
import { awaitFormed } from "../comm/calls.ts";
import { procedure } from "../comm/describe.ts";
import { interruption } from "../comm/faults.ts";
import type { Supervision } from "../comm/lineage.ts";
import { readSettings, type Settings } from "../comm/settings.ts";
import { Neighbours } from "../identity/neighbours.ts";
import { adviceOnEndedRanks } from "../identity/started-together.ts";
import type { Role } from "../identity/types.ts";
import type { Params } from "../methods/parameters.ts";
import { METHODS, type Method, type MethodName, parametersOf } from "../methods/table.ts";
import { validate } from "../methods/validate.ts";
import type { Arena } from "../native/memory.ts";
import { chooseLocation } from "../store/choose-location.ts";
import type { KnownCause } from "../util/dismissal.ts";
import { MusterError, toMusterError, usageError } from "../util/errors.ts";
import { type Environment, type Flags, readTimeout } from "../util/parse.ts";
import { ENDS_VARIABLE, joinedPath, noteExclusion, START_VARIABLE, worldsPath } from "../util/rank-ends.ts";
import { noteContact } from "../util/rank-notices.ts";
import { STARTING_LIMITS } from "../util/starting-context.ts";
import { watchNeighbours } from "./ended-ranks.ts";
import { bench } from "./handlers/bench.ts";
import { alltoall, barrier, broadcast, gather, once, scatter, split } from "./handlers/collectives.ts";
import { abort, address, join, leave, port, regroup, role, shard } from "./handlers/control.ts";
import { add, get, remove, set } from "./handlers/keys.ts";
import { moveByLayout } from "./handlers/layouts.ts";
import { lock, unlock } from "./handlers/locks.ts";
import { map, next, queue } from "./handlers/map.ts";
import { recv, send, sendrecv } from "./handlers/messages.ts";
import { reduce } from "./handlers/reductions.ts";
import { checkStagingParameters } from "./handlers/staged-paths.ts";
import { status } from "./handlers/status.ts";
import type { AgentLookupCache } from "./lookup-cache.ts";
import { MappedFiles } from "./mapped-files.ts";
import { type AgentState, type Client, type Outcome, Request } from "./request.ts";
import { Worlds } from "./worlds.ts";

/** `cancel` is about a connection, and never comes this far. */
const HANDLERS: Record<MethodName, (request: Request) => Promise<Outcome> | Outcome> = {
  barrier,
  allreduce: reduce,
  reduce,
  reduce_scatter: reduce,
  broadcast,
  allgather: gather,
  gather,
  scatter,
  alltoall,
  send,
  recv,
  sendrecv,
  once,
  split,
  regroup,
  set,
  get,
  add,
  delete: remove,
  lock,
  unlock,
  map,
  queue,
  next,
  abort,
  address,
  port,
  role,
  shard,
  status,
  join,
  leave,
  cancel: () => undefined,
  bench,
};

/** Ranks that a launcher has started together usually make their first calls within this long of each other. */
const REFUSING_SECONDS = 5;

/** With fewer, an agent could not even take the connection of the command that it would have to tell. */
const LEAST_DESCRIPTORS = 24;

function requireDescriptors(): void {
  const { mostDescriptors = LEAST_DESCRIPTORS } = STARTING_LIMITS;
  if (mostDescriptors >= LEAST_DESCRIPTORS) return;
  const limit = `the limit on descriptors, ulimit -n, is ${mostDescriptors}`;
  throw new MusterError("system", `${limit}; a rank needs at least ${LEAST_DESCRIPTORS}`);
}

export interface AgentOptions {
  role: Role;
  env: Environment;
  flags: Flags;
  socketPath: string;
  /** An agent that `muster run` provides has none. */
  ownerPid: number | undefined;
  lookupCache: AgentLookupCache;
  /** Stops new callers from finding this agent, and returns the function that ends its process. */
  retire: (() => () => void) | undefined;
}

export class Agent implements AgentState {
  readonly files = new MappedFiles();
  readonly role: Role;
  readonly env: Environment;
  readonly flags: Flags;
  readonly socketPath: string;
  readonly lookupCache: AgentLookupCache;
  worlds: Worlds;
  readonly #options: AgentOptions;
  #causeOfLeaving: KnownCause | undefined;
  #settings: Settings | undefined;
  #timeout: { seconds: number | undefined } | undefined;

  constructor(options: AgentOptions) {
    this.#options = options;
    ({
      role: this.role,
      env: this.env,
      flags: this.flags,
      socketPath: this.socketPath,
      lookupCache: this.lookupCache,
    } = options);
    this.worlds = this.#freshWorlds();
  }

  #freshWorlds(): Worlds {
    const { role, env, flags } = this.#options;
    return new Worlds({
      role,
      settings: () => {
        requireDescriptors();
        this.#settings ??= readSettings(env, flags);
        return this.#settings;
      },
      location: (world) => chooseLocation(role, world, env, flags),
      adviceOnMissing: adviceOnEndedRanks(role),
      supervision: this.#supervision(),
      start: (role.launched && Number(env[START_VARIABLE])) || undefined,
      onForming: (plane) => void watchNeighbours(plane, () => this.#neighbours(), this.#options),
    });
  }

  #supervision(): Supervision | undefined {
    const { role, env, socketPath } = this.#options;
    const endsPath = env[ENDS_VARIABLE];
    if (!endsPath || !role.launched) return undefined;
    return {
      endsPath,
      role: role.role,
      worldsPath: worldsPath(socketPath),
      onListening: (contact) => noteContact(socketPath, contact),
      onJoined: () => writeFileSync(joinedPath(socketPath), ""),
      hasJoined: () => existsSync(joinedPath(socketPath)),
      onExcluded: (key) => noteExclusion(socketPath, key),
    };
  }

  #neighbours(): Neighbours | undefined {
    return Neighbours.of(this.role, this.env, this.#options.ownerPid ?? process.pid);
  }

  /** A script often ends on a call's error. Only in a world that has formed will ranks on other hosts see that. */
  async #formBeforeRefusing({ method, params, worlds, caller }: Request): Promise<void> {
    const world = worlds.started(params.world);
    if (!world || world.plane.isStarted || this.role.launched || !this.#neighbours()) return;
    const timeout = Math.min(caller.timeout ?? REFUSING_SECONDS, REFUSING_SECONDS);
    await awaitFormed(world, method, { timeout, signal: caller.signal }, true).catch(() => {});
  }

  /** A rank often leaves on its way out. Only one that joins again has put the failure behind it. */
  firstCause(): KnownCause | undefined {
    return this.worlds.all().some(({ plane }) => plane.isStarted) ? this.worlds.firstCause() : this.#causeOfLeaving;
  }

  defaultTimeout(): number | undefined {
    this.#timeout ??= { seconds: readTimeout(this.env, this.flags) };
    return this.#timeout.seconds;
  }

  /** The process ends just after the arena's release, and so after the reply. One that `muster run` provides stays. */
  async leave(arena: Arena): Promise<void> {
    const exit = this.#options.retire?.();
    if (exit) arena.defer(() => setTimeout(exit, 1));
    this.#causeOfLeaving = this.firstCause();
    const left = this.worlds;
    this.worlds = this.#freshWorlds();
    await left.close();
  }

  /** A caller that is killed while it still gives its input has missed a call all the same. */
  #abandon({ method, params, worlds }: Request, cause: unknown): void {
    const world = worlds.started(params.world);
    if (!world?.plane.isStarted || world.plane.failure || toMusterError(cause).kind !== "system") return;
    const error = interruption(world, procedure(method));
    if (world.isFormed) world.fail(error, "member");
    else if (!world.plane.isFormed) void world.plane.failForming(error);
  }

  /** Runs a method and hands its outcome to `deliver`, while the memory that it points into is still there. */
  async call<Reply>(
    name: MethodName,
    given: Record<string, unknown>,
    client: Client,
    deliver: (outcome: Outcome) => Promise<Reply> | Reply,
  ): Promise<Reply> {
    const method: Method = METHODS[name];
    const params: Params = validate(name, parametersOf(name), given);
    const lacking = method.required?.find((parameter) => params[parameter] === undefined);
    if (lacking) throw usageError(`${name} needs the parameter ${lacking}`);
    const request = new Request(this, name, params, client);
    let outcome: Outcome;
    try {
      // A command takes its turn once it has its input, which may be the output of the collective before it.
      if (method.order && client.dialect.isOrdered) request.takeTurn();
      checkStagingParameters(request);
      outcome = await (params.layout ? moveByLayout : HANDLERS[name])(request);
    } catch (cause) {
      if (method.order === "collectives" && client.signal?.aborted) this.#abandon(request, cause);
      else if (method.order) await this.#formBeforeRefusing(request);
      throw cause;
    } finally {
      request.releaseTurn();
      if (!client.dialect.mapsFiles && params.file !== undefined) this.files.forgetAll();
    }
    return deliver(outcome);
  }
}
