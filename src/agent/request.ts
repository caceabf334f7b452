/** One call as its handler sees it, whichever socket it came in on. */

import { Queue, type Turn } from "../comm/queue.ts";
import type { Value } from "../comm/values.ts";
import type { Caller } from "../comm/vigil.ts";
import type { Call, World } from "../comm/world.ts";
import type { Seat } from "../identity/types.ts";
import type { ParameterName, Params } from "../methods/parameters.ts";
import { METHODS, type Method, type MethodName } from "../methods/table.ts";
import type { Arena } from "../native/memory.ts";
import { usageError } from "../util/errors.ts";
import { countOf } from "../util/wording.ts";
import type { Operands } from "../values/operands.ts";
import type { Agent } from "./agent.ts";
import type { Routine } from "./routines.ts";

/** A caller's own values. They are read only when asked for, since a rank may have no use for its standard input. */
export interface Inputs {
  readonly given: boolean;
  one(): Promise<Value> | Value;
  /** One for each of so many ranks. */
  many(count: number): Promise<Value[]> | Value[];
  numbers(): Promise<Operands> | Operands;
}

export function checkCount(method: MethodName, given: number, ranks: number): void {
  if (given === ranks) return;
  throw usageError(`${method} was given ${countOf(given, "value")}; expected ${ranks}, one for each rank`);
}

export type Outcome =
  | undefined
  /** `plain` is what a command prints without --json. */
  | { json: string; plain: string }
  | { value: Value }
  | { values: Value[] };

export function jsonOutcome(value: unknown, plain: string): Outcome {
  return { json: JSON.stringify(value), plain };
}

/** Who is calling, and in what manner. */
export interface Client extends Caller {
  isShell: boolean;
  arena: Arena;
  inputs(params: Params, method: MethodName): Inputs;
  /** Takes a short way to make this same call again. */
  remember?(routine: Routine): void;
  /** Work done and work in all, in bytes, for a progress bar. */
  progress?(done: number, total: number): void;
}

export class Request {
  readonly inputs: Inputs;
  readonly caller: Caller;
  /** Set once the result has been handed to a caller that was still there. */
  delivered = false;
  #turn: Turn | undefined;

  constructor(
    readonly agent: Agent,
    readonly method: MethodName,
    readonly params: Params,
    readonly client: Client,
  ) {
    this.inputs = client.inputs(params, method);
    this.caller = {
      timeout: params.timeout ?? (client.isShell ? undefined : agent.defaultTimeout()),
      signal: client.signal,
      note: client.note,
    };
  }

  get arena(): Arena {
    return this.client.arena;
  }

  get world(): World {
    return this.agent.worlds.get(this.params.world);
  }

  /** Whether the call is about a part of `file`. */
  get hasRange(): boolean {
    return this.params.offset !== undefined || this.params.count !== undefined;
  }

  /** A parameter as this caller writes it. */
  spell(name: ParameterName): string {
    return this.client.isShell ? `--${name}` : name;
  }

  /** Must be called before the handler first waits, since calls keep the order in which they were received. */
  takeTurn(): Turn {
    // Commands are separate processes, which have no order, and one may read its input for as long as it likes.
    const { order } = METHODS[this.method] as Method;
    const queue = order === "messages" && this.client.isShell ? new Queue() : this.world[order ?? "collectives"];
    this.#turn ??= queue.takeTurn();
    return this.#turn;
  }

  releaseTurn(): void {
    this.#turn?.release();
  }

  /** Known at once for a role's world, so that bad input is refused without waiting for anyone. */
  seat(): Seat | Promise<Seat> {
    const known = this.agent.worlds.knownSeat(this.params.world);
    return (
      known ?? this.world.attend(this.method, this.caller, { harmless: this.method === "recv" }, ({ group }) => group)
    );
  }

  rankIn({ size }: Seat, name: "root" | "to" | "from"): number {
    const rank = this.params[name] ?? 0;
    if (rank < size) return rank;
    const written = this.client.isShell && name !== "root" && this.method !== "sendrecv" ? "RANK" : this.spell(name);
    throw usageError(`${written} is ${rank}; expected a rank of the world ${this.world.name}, from 0 to ${size - 1}`);
  }

  collective<Result>(description: string, body: (call: Call) => Promise<Result>): Promise<Result> {
    return this.world.collective(this.takeTurn(), description, this.caller, body);
  }
}
