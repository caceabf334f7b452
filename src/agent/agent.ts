/** A rank's agent, apart from its sockets: its state, and the way from a method's name to its handler. */

import { procedure } from "../comm/describe.ts";
import { interruption } from "../comm/faults.ts";
import { readSettings, type Settings } from "../comm/settings.ts";
import type { Role } from "../identity/types.ts";
import type { Params } from "../methods/parameters.ts";
import { METHODS, type Method, type MethodName, parametersOf } from "../methods/table.ts";
import { validate } from "../methods/validate.ts";
import type { Arena } from "../native/memory.ts";
import { chooseLocation } from "../store/choose-location.ts";
import { toMusterError, usageError } from "../util/errors.ts";
import { type Environment, type Flags, readTimeout } from "../util/parse.ts";
import { watchAbsentees } from "./absentees.ts";
import { bench } from "./handlers/bench.ts";
import { alltoall, barrier, broadcast, gather, once, scatter, split } from "./handlers/collectives.ts";
import { abort, address, join, leave, port, role, shard } from "./handlers/control.ts";
import { moveByLayout } from "./handlers/layouts.ts";
import { recv, send, sendrecv } from "./handlers/messages.ts";
import { reduce } from "./handlers/reductions.ts";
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

export interface AgentOptions {
  role: Role;
  env: Environment;
  flags: Flags;
  socketPath: string;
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
        this.#settings ??= readSettings(env, flags);
        return this.#settings;
      },
      location: (world) => chooseLocation(role, world, env, flags),
      onForming: role.launched ? (plane) => watchAbsentees(plane, role, this.socketPath) : undefined,
    });
  }

  defaultTimeout(): number | undefined {
    this.#timeout ??= { seconds: readTimeout(this.env, this.flags) };
    return this.#timeout.seconds;
  }

  /** The process ends just after the arena's release, and so after the reply. One that `muster run` provides stays. */
  async leave(arena: Arena): Promise<void> {
    const exit = this.#options.retire?.();
    if (exit) arena.defer(() => setTimeout(exit, 1));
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
      outcome = await (params.layout ? moveByLayout : HANDLERS[name])(request);
    } catch (cause) {
      if (method.order === "collectives" && client.signal?.aborted) this.#abandon(request, cause);
      throw cause;
    } finally {
      request.releaseTurn();
      if (!client.dialect.mapsFiles && params.file !== undefined) this.files.forgetAll();
    }
    return deliver(outcome);
  }
}
