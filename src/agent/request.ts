/** One call as its handler sees it, whichever socket it came in on. */
import { awaitFormed, type Call, collective } from "../comm/calls.ts";
import type { Caller } from "../comm/deadline.ts";
import { Queue, type Turn } from "../comm/queue.ts";
import type { Value } from "../comm/values.ts";
import type { World } from "../comm/world.ts";
import type { Role, Seat } from "../identity/types.ts";
import type { ParameterName, Params } from "../methods/parameters.ts";
import { METHODS, type Method, type MethodName } from "../methods/table.ts";
import type { Arena } from "../native/memory.ts";
import type { Descriptor } from "../native/records.ts";
import { usageError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { countOf } from "../util/wording.ts";
import type { Keyed } from "../values/keyed.ts";
import type { Operands } from "../values/operands.ts";
import type { MappedFiles } from "./mapped-files.ts";
import type { Worlds } from "./worlds.ts";

/** What handlers need of the agent. */
export interface AgentState {
  readonly role: Role;
  readonly env: Environment;
  readonly flags: Flags;
  readonly socketPath: string;
  readonly files: MappedFiles;
  readonly worlds: Worlds;
  leave(arena: Arena): Promise<void>;
  /** Seconds, for callers that bring no default of their own. */
  defaultTimeout(): number | undefined;
}

/** A caller's own values. They are read only when asked for, since a rank may have no use for its standard input. */
export interface Inputs {
  readonly given: boolean;
  /** A stream is given up once it has more than `mostBytes`, so that the value shows only that it is too long. */
  one(mostBytes?: number): Promise<Value> | Value;
  /** One for each of so many ranks. */
  many(count: number): Promise<Value[]> | Value[];
  numbers(): Promise<Operands> | Operands;
  keyed(): Promise<Keyed> | Keyed;
}

export function checkCount(method: MethodName, given: number, ranks: number): void {
  if (given === ranks) return;
  throw usageError(`${method} was given ${countOf(given, "value")}; expected ${ranks}, one for each rank`);
}

export type Outcome =
  | undefined
  /** `plain` is what a command prints without --json. */
  | { json: string; plain: string }
  /** `from` is set where the caller did not say whom it was to come from. */
  | { value: Value; from?: number }
  | { values: Value[] };

export function jsonOutcome(value: unknown, plain: string): Outcome {
  return { json: JSON.stringify(value), plain };
}

/** How a kind of caller writes things, and what can be assumed of it. */
export interface Dialect {
  spell(name: ParameterName, method: MethodName): string;
  /** What errors call its value, where one is missing and where one is wrong. */
  value: { wanted: string; given: string };
  /** Its calls come on one connection, and keep their order. */
  isOrdered: boolean;
  /** It may have mapped the files that it names, which must then be filled in place. Arrays never go to it inline. */
  mapsFiles: boolean;
  /** A float keeps its point, for languages that tell by it. */
  marksFloats: boolean;
}

/** Who is calling, and in what manner. */
export interface Client extends Caller {
  dialect: Dialect;
  /** Its result goes into JSON, which has a limit. */
  takesJson: boolean;
  /** For JSON-RPC: aborts when the connection ends, which may be long after the call. */
  connection?: AbortSignal;
  files?: FileContext;
  arena: Arena;
  inputs(params: Params, method: MethodName): Inputs;
  /** Work done and work in all, in bytes, for a progress bar. */
  progress?(done: number, total: number): void;
  /** To and from a command. A message that comes lasts only for the listener's call. */
  messages?: { send(message: Uint8Array | string): void; listen(listener: (message: Buffer) => void): void };
}

export class Request {
  readonly inputs: Inputs;
  readonly caller: Caller;
  /** Those of the moment at which the call came, so that one sent before a `leave` never runs after it. */
  readonly worlds: Worlds;
  #world: World | undefined;
  #turn: Turn | undefined;
  readonly #preparations: (() => void)[] = [];

  constructor(
    readonly agent: AgentState,
    readonly method: MethodName,
    readonly params: Params,
    readonly client: Client,
  ) {
    this.worlds = agent.worlds;
    this.inputs = client.inputs(params, method);
    this.caller = {
      timeout: params.timeout ?? client.timeout,
      signal: client.signal,
      hasGone: client.hasGone,
      note: client.note,
    };
  }

  get arena(): Arena {
    return this.client.arena;
  }

  get dialect(): Dialect {
    return this.client.dialect;
  }

  get world(): World {
    this.#world ??= this.worlds.get(this.params.world);
    return this.#world;
  }

  /** Whether the call is about a part of `file`. */
  get hasRange(): boolean {
    return this.params.offset !== undefined || this.params.count !== undefined;
  }

  /** A parameter as this caller writes it. */
  spell(name: ParameterName): string {
    return this.dialect.spell(name, this.method);
  }

  /** Must be called before the handler first waits, since calls keep the order in which they were received. */
  takeTurn(): Turn {
    if ((METHODS[this.method] as Method).order === "collectives") this.#turn ??= this.world.takeTurn();
    // Commands are separate processes, which have no order, and one may read its input for as long as it likes.
    else this.#turn ??= (this.dialect.isOrdered ? this.world.messages : new Queue()).takeTurn();
    return this.#turn;
  }

  /** For reading a collective's input, which the collectives before it may have yet to write. */
  inTurn(prepare: () => void): void {
    if ((METHODS[this.method] as Method).order === "collectives") this.#preparations.push(prepare);
    else prepare();
  }

  releaseTurn(): void {
    this.#turn?.release();
  }

  /** Known at once for a role's world, so that bad input is refused without waiting for anyone. */
  seat(): Seat | Promise<Seat> {
    const known = this.worlds.knownSeat(this.params.world);
    return known ?? awaitFormed(this.world, this.method, this.caller, this.method === "recv").then(() => this.world);
  }

  rankIn({ size }: Seat, name: "root" | "to" | "from"): number {
    const rank = this.params[name] ?? 0;
    if (rank !== "any" && rank < size) return rank;
    const expected = `a rank of the world ${this.world.name}, from 0 to ${size - 1}`;
    throw usageError(`${this.spell(name)} is ${rank}; expected ${expected}`);
  }

  collective<Result>(descriptor: Descriptor, body: (call: Call) => Promise<Result>): Promise<Result> {
    return collective(this.world, this.takeTurn(), { ...descriptor, name: this.params.name }, this.caller, (call) => {
      for (const prepare of this.#preparations.splice(0)) prepare();
      return body(call);
    });
  }
}
