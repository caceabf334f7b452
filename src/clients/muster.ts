/**
 * A client for muster: one file, for Node 20 and Bun, with no dependencies.
 *
 *     import { connect } from "./muster.ts";
 *
 *     const job = await connect();
 *     const metrics = await job.allreduce({ loss: 0.25, seen: 128n });
 *     await job.allreduce(gradient, { op: "mean" });
 *
 * A value is a Buffer, a bigint, anything that JSON can hold, or a typed array. A typed array is reduced or broadcast
 * in place; other calls put theirs into `out`. What would arrive as something else, such as a Map, is a UsageError.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, ftruncateSync, mkdtempSync, openSync, readSync, rmSync, writeSync } from "node:fs";
import { createConnection, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { isAbsolute } from "node:path";

/** Any failure of muster. */
export abstract class MusterError extends Error {
  abstract readonly kind: "system" | "usage" | "timeout" | "peer_lost" | "mismatch" | "task_failed";
  /** The ranks at fault. */
  readonly ranks: number[];

  constructor(message: string, ranks: number[] = []) {
    super(message);
    this.name = new.target.name;
    this.ranks = ranks;
  }
}

/** A path, an address or a limit of the system was in the way. */
export class SystemError extends MusterError {
  readonly kind = "system";
}

/** An argument or a setting is wrong. */
export class UsageError extends MusterError {
  readonly kind = "usage";
}

/** Some ranks did not arrive in time. */
export class TimeoutError extends MusterError {
  readonly kind = "timeout";
}

/** A rank died, left or aborted. */
export class PeerLostError extends MusterError {
  readonly kind = "peer_lost";
}

/** The ranks did not make the same call. */
export class MismatchError extends MusterError {
  readonly kind = "mismatch";
}

/** Some items of a queue have failed. */
export class TaskFailedError extends MusterError {
  readonly kind = "task_failed";
}

/** In the order of their exit statuses, from 1. */
const ERRORS = {
  system: SystemError,
  usage: UsageError,
  timeout: TimeoutError,
  peer_lost: PeerLostError,
  mismatch: MismatchError,
  task_failed: TaskFailedError,
};

export type TypedArray =
  | Int8Array
  | Uint8Array
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | BigInt64Array
  | BigUint64Array
  | Float32Array
  | Float64Array;

export interface Options {
  /** worker, server, all, node, leaders, or the `world` of a client that `split` or `regroup` gave. */
  world?: string;
  /** Ranks that give a collective different names fail with a mismatch. */
  name?: string;
  /** Ends a recv, which then has consumed nothing. If it has already, it resolves as usual. */
  signal?: AbortSignal;
  /** Seconds, or a text such as "5m" or "none". */
  timeout?: number | string;
  op?: "sum" | "min" | "max" | "product" | "mean" | "all" | "any" | "band" | "bor" | "bxor";
  dtype?: string;
  /** The value is an object of numbers, whose keys may differ between ranks. */
  byKey?: boolean;
  root?: number;
  tag?: number;
  out?: TypedArray;
}

type With<Names extends keyof Options = never> = Pick<Options, Names | "timeout">;
/** The sum of 1 and 1 is a number, but no 1. */
type Reduced<Value> = Value extends number
  ? number
  : Value extends bigint
    ? bigint
    : Value extends boolean
      ? boolean | number
      : Value;
type Params = Record<string, unknown>;

interface Seat {
  rank: number;
  size: number;
  lost?: number[];
  isReplacement?: boolean;
}

/** Waits until the world, by default that of this process's role, has formed, and returns a client of it. */
export async function connect({ world, timeout, path }: With<"world"> & { path?: string } = {}): Promise<Client> {
  // An empty name is the agent's to refuse.
  const named = world ?? process.env.MUSTER_WORLD;
  return openClient(path ?? (await findAgent({ world: named, timeout })), named, timeout, false);
}

async function openClient(
  path: string,
  world: string | undefined,
  timeout: Options["timeout"],
  ownsWorld: boolean,
): Promise<Client> {
  const link = new Link(path);
  try {
    await link.call("join", { world, timeout });
    return new Client(link, world, (await link.call("role", { world })) as Seat, ownsWorld);
  } catch (cause) {
    link.close();
    throw cause;
  }
}

/** Only muster can tell whether $MUSTER_SOCKET is still ours: the children of a nested launcher all inherit one. */
async function findAgent(options: With<"world">): Promise<string> {
  const flags = Object.entries({ owner: process.pid, ...options }).filter(([, value]) => value !== undefined);
  const join = spawn("muster", ["join", ...flags.map(([name, value]) => `--${name}=${value}`)], {
    stdio: ["ignore", "pipe", "pipe"],
  });
  let [path, said, shown] = ["", "", 0];
  join.stdout.setEncoding("utf8").on("data", (text) => (path += text));
  join.stderr.setEncoding("utf8").on("data", (text) => (said += text));
  const passOnNotes = (end = said.length): void => {
    if (end > shown) process.stderr.write(said.slice(shown, end));
    shown = end;
  };
  const timer = setInterval(() => passOnNotes(), 1000);
  let status: number;
  try {
    [status] = await once(join, "close");
  } catch (cause) {
    if (process.env.MUSTER_SOCKET) return process.env.MUSTER_SOCKET;
    throw new UsageError(`cannot start muster from the PATH (${reasonOf(cause)}), and MUSTER_SOCKET is not set`);
  } finally {
    clearInterval(timer);
  }
  if (status !== 0) {
    const Kind = Object.values(ERRORS)[status - 1] ?? SystemError;
    // Notes of whom it waited for come before its error.
    const notesEnd = said.lastIndexOf("\nmuster: ") + 1;
    passOnNotes(notesEnd);
    const reason = said.slice(notesEnd).replace(/^muster: /, "");
    throw new Kind(reason.trim() || `muster join ended with ${status ?? join.signalCode}`);
  }
  passOnNotes();
  return path.slice(0, -1);
}

export type { Client };

/** This rank in one world. Its collectives run in the order of the calls, and an idle client keeps no process alive. */
class Client {
  readonly rank: number;
  readonly size: number;
  /** Undefined for the world of this process's role. */
  readonly world: string | undefined;
  /** In a world from `regroup`, the old world's ranks that were lost. */
  readonly lost: number[];
  /** Whether this rank has come into the world in the place of a lost one. */
  readonly isReplacement: boolean;
  readonly #link: Link;
  readonly #ownsWorld: boolean;
  readonly #files = new StagingFiles();

  constructor(link: Link, world: string | undefined, seat: Seat, ownsWorld: boolean) {
    this.#link = link;
    this.#ownsWorld = ownsWorld;
    this.world = world;
    this.rank = seat.rank;
    this.size = seat.size;
    this.lost = seat.lost ?? [];
    this.isReplacement = seat.isReplacement ?? false;
  }

  /** Resolves when every rank has arrived. */
  async barrier(name?: string, options: With = {}): Promise<void> {
    await this.call("barrier", { name, ...options });
  }

  /** Combines every rank's numbers. */
  allreduce<Value>(value: Value, options: With<"op" | "dtype" | "byKey" | "name"> = {}): Promise<Reduced<Value>> {
    return this.#reduce("allreduce", value, options);
  }

  /** Like `allreduce`, but ranks other than `root` get null. */
  reduce<Value>(
    value: Value,
    options: With<"op" | "dtype" | "byKey" | "root" | "name"> = {},
  ): Promise<Reduced<Value> | null> {
    return this.#reduce("reduce", value, options);
  }

  /** Like `allreduce`, but gives only this rank's slice. */
  reduceScatter<Values extends TypedArray | unknown[]>(
    values: Values,
    options: With<"op" | "dtype" | "name"> = {},
  ): Promise<Values> {
    return this.#reduce("reduce_scatter", values, options);
  }

  /** Gives the value of `root`. If that is a typed array, every rank passes one of its size, to be filled. */
  async broadcast<Value>(value?: Value, options: With<"root" | "name"> = {}): Promise<Value> {
    const isRoot = this.#isRoot(options);
    if (!isTypedArray(value)) return this.#move("broadcast", isRoot ? value : null, options);
    const result = await this.#callWithArray<TypedArray>("broadcast", value, options);
    if (result === value) return value;
    throw new MismatchError(`the root broadcast ${result.byteLength} bytes, but this array has ${value.byteLength}`);
  }

  /** Gives every rank's value, in rank order. Typed arrays go end to end into `out`. */
  allgather<Out extends TypedArray>(value: Out, options: With<"name"> & { out: Out }): Promise<Out>;
  allgather<Value>(value: Value, options?: With<"name">): Promise<Value[]>;
  allgather(value: unknown, options: With<"out" | "name"> = {}): Promise<unknown> {
    return this.#move("allgather", value, options);
  }

  /** Like `allgather`, but ranks other than `root` get null. */
  gather<Out extends TypedArray>(
    value: Out,
    options: With<"root" | "name"> & { out: Out | undefined },
  ): Promise<Out | null>;
  gather<Value>(value: Value, options?: With<"root" | "name">): Promise<Value[] | null>;
  gather(value: unknown, options: With<"root" | "out" | "name"> = {}): Promise<unknown> {
    return this.#move("gather", value, this.#isRoot(options) ? options : { ...options, out: undefined });
  }

  /** Rank i gets item i of the root's list, or in `out` slice i of its typed array. */
  scatter<Out extends TypedArray>(values: Out | undefined, options: With<"root" | "name"> & { out: Out }): Promise<Out>;
  scatter<Value>(values?: readonly Value[], options?: With<"root" | "name">): Promise<Value>;
  scatter(values?: unknown, { out, ...options }: With<"root" | "out" | "name"> = {}): Promise<unknown> {
    if (this.#isRoot(options)) return this.#move("scatter", values, { ...options, out });
    return out ? this.#callWithArray("scatter", out, options) : this.call("scatter", options);
  }

  /** Rank i gets item i of every rank's list, or in `out` slice i of every rank's typed array. */
  alltoall<Out extends TypedArray>(values: Out, options: With<"name"> & { out: Out }): Promise<Out>;
  alltoall<Value>(values: readonly Value[], options?: With<"name">): Promise<Value[]>;
  alltoall(values: unknown, options: With<"out" | "name"> = {}): Promise<unknown> {
    return this.#move("alltoall", values, options);
  }

  /** Resolves once the agent of `rank` has the value. */
  async send(rank: number, value: unknown, options: With<"tag"> = {}): Promise<void> {
    await this.#move("send", value, { to: rank, ...options });
  }

  /** Gives the next value that `rank` sent with this tag. A typed array goes into `out`. */
  recv<Out extends TypedArray>(rank: number, options: With<"tag" | "signal"> & { out: Out }): Promise<Out>;
  recv<Value = unknown>(rank: number, options?: With<"tag" | "signal">): Promise<Value>;
  recv(rank: number, { out, ...options }: With<"tag" | "signal" | "out"> = {}): Promise<unknown> {
    const params = { from: rank, ...options };
    return out ? this.#callWithArray("recv", out, params) : this.call("recv", params);
  }

  /** Like `recv`, but from whichever rank has sent something with this tag first. */
  recvAny<Out extends TypedArray>(
    options: With<"tag" | "signal"> & { out: Out },
  ): Promise<{ from: number; value: Out }>;
  recvAny<Value = unknown>(options?: With<"tag" | "signal">): Promise<{ from: number; value: Value }>;
  async recvAny({ out, ...options }: With<"tag" | "signal" | "out"> = {}): Promise<unknown> {
    const params = { from: "any", ...options };
    if (!out) return this.call("recv", params);
    const { value, reply } = await this.#exchangeArray("recv", out, params);
    return { from: reply?.from, value };
  }

  /**
   * Gives a client of a new world of the ranks that give the same colour, in the order of their keys and then of their
   * ranks; or null, for the colour null. Closing that client frees the world.
   */
  split(color: string | number | boolean, options?: With<"name"> & { key?: number }): Promise<Client>;
  split(color: string | number | boolean | null, options?: With<"name"> & { key?: number }): Promise<Client | null>;
  async split(color: unknown, options: With<"name"> & { key?: number } = {}): Promise<Client | null> {
    if (color === undefined) throw new UsageError("color is undefined; pass null for no world");
    const world = await this.call<string | null>("split", { color, ...options });
    return world === null ? null : openClient(this.#link.path, world, options.timeout, true);
  }

  /**
   * Gives a client of a new world of the ranks that still live, in their old order, once all have called it. From then on
   * this world's calls throw a PeerLostError on every rank. Closing the new client frees its world.
   */
  async regroup({ minSize, timeout }: With & { minSize?: number } = {}): Promise<Client> {
    const { world } = await this.call<{ world: string }>("regroup", { min: minSize, timeout });
    return openClient(this.#link.path, world, timeout, true);
  }

  /** Sets a key that all ranks share. Gives whether it did, which `ifAbsent` or `expect` may prevent. */
  async set(
    key: string,
    value: unknown,
    { ifAbsent, ...options }: With & { ifAbsent?: boolean; expect?: unknown } = {},
  ): Promise<boolean> {
    return (await this.call("set", { key, value, if_absent: ifAbsent, ...options })) !== false;
  }

  /** Waits until the key is set, unless there is a default. It throws if the rank `from` is lost before that. */
  get<Value = unknown>(key: string, options: With<"signal"> & { default?: Value; from?: number } = {}): Promise<Value> {
    return this.call("get", { key, ...options });
  }

  /** Adds to a shared integer, which starts at 0, and gives the sum. */
  add(key: string, amount: number | bigint = 1, options: With = {}): Promise<number | bigint> {
    return this.call("add", { key, value: amount, ...options });
  }

  async delete(key: string, options: With = {}): Promise<void> {
    await this.call("delete", { key, ...options });
  }

  /** Runs `work` while holding the lock, and throws a PeerLostError afterwards if this rank has lost touch meanwhile. */
  async lock<Result>(
    name: string,
    work: () => Result | Promise<Result>,
    options: With & { slots?: number } = {},
  ): Promise<Result> {
    // The agent releases the lock when this ends.
    const link = new Link(this.#link.path);
    try {
      const token = await link.call("lock", { world: this.world, name, ...options });
      const result = await work();
      await link.call("unlock", { token });
      return result;
    } finally {
      link.close();
    }
  }

  /**
   * For a loop on every rank: gives each of the root's items to whichever rank is free. An item is done when the loop
   * asks for the next, and goes to another rank if the loop is left. `log` records what is done, and a rerun skips that.
   */
  async *queue<Item>(
    items: Iterable<Item> = [],
    { log, root = 0, timeout }: With<"root"> & { log?: string } = {},
  ): AsyncGenerator<Item, void> {
    // The rank is in the queue for as long as this lasts.
    const link = new Link(this.#link.path);
    const path = log === undefined || isAbsolute(log) ? log : `${process.cwd()}/${log}`;
    const give = (batch: Item[], more: boolean) =>
      link.call("queue", { world: this.world, log: path, root, timeout, items: batch, more });
    try {
      const batch: Item[] = [];
      await give(batch, true);
      let length = 0;
      for (const item of this.rank === root ? items : []) {
        length += toJson(item, ["items", batch.length], true).length;
        batch.push(item);
        if (length < BATCH_CHARACTERS) continue;
        length = 0;
        await give(batch.splice(0), true);
      }
      const status = (await give(batch, false)) as { items: number; skipped: number };
      if (status.skipped > 0 && this.rank === root)
        console.error(`muster: skipping ${status.skipped} of ${status.items} items, which the log shows done`);
      for (;;) {
        const task = (await link.call("next", { timeout: "none" })) as { item: Item } | null;
        if (!task) return;
        yield task.item;
      }
    } finally {
      link.close();
    }
  }

  /** Gives this rank's share of the items. */
  async shard<Item>(items: Iterable<Item>, { cyclic }: { cyclic?: boolean } = {}): Promise<Item[]> {
    const listed = Array.from(items);
    const share = await this.call<number[]>("shard", { items: listed.map((_, index) => index), cyclic });
    return share.map((index) => listed[index] as Item);
  }

  /** Fails the world, so that every rank's calls throw a PeerLostError with this message. */
  async abort(message?: string): Promise<void> {
    await this.call("abort", { message });
  }

  /** Calls any JSON-RPC method, such as `role`, `status`, `address`, `port` or `leave`. */
  async call<Result = unknown>(method: string, params: object = {}): Promise<Result> {
    const { file, out }: Params = { ...params };
    return this.#call(method, params, out != null || (file != null && method !== "send"));
  }

  /** Hangs up, which abandons the calls that still wait. The rank stays in the job, but leaves a world that it made. */
  close(): void {
    this.#link.close(this.#ownsWorld ? { method: "leave", params: { world: this.world } } : undefined);
    this.#files.close();
  }

  #isRoot({ root = 0 }: Options): boolean {
    return root === this.rank;
  }

  async #reduce<Result>(method: string, value: unknown, { byKey, ...options }: Options): Promise<Result> {
    if (isTypedArray(value) && !byKey) return this.#callWithArray(method, value, options);
    const result = await this.call(method, { value, ...options, by_key: byKey });
    if (method !== "reduce_scatter" || !Array.isArray(value)) return withTypesOf(value, result) as Result;
    const start = this.rank * Math.floor(value.length / this.size) + Math.min(this.rank, value.length % this.size);
    return withTypesOf(value.slice(start), result) as Result;
  }

  async #move<Result>(method: string, value: unknown, options: Options & { to?: number }): Promise<Result> {
    if (isTypedArray(value)) return this.#callWithArray(method, value, options);
    if (options.out) throw new UsageError(`out is for typed arrays, but ${method} was given none`);
    if (value === undefined) throw refusal(["value"], "is undefined", "pass null");
    return this.call(method, { value, ...options });
  }

  async #call<Result>(method: string, params: object, lendsFiles: boolean): Promise<Result> {
    const { signal, ...all }: Params = { world: this.world, ...params };
    for (const name of ["file", "out", "into"]) {
      const path = all[name];
      // The agent has another working directory.
      if (typeof path === "string" && !isAbsolute(path)) all[name] = `${process.cwd()}/${path}`;
    }
    return (await this.#link.call(method, all, signal as AbortSignal | undefined, lendsFiles)) as Result;
  }

  async #callWithArray<Result>(method: string, array: TypedArray, options: Options): Promise<Result> {
    return (await this.#exchangeArray(method, array, options)).value as Result;
  }

  /** Names a copy of `array` as the call's file. Gives the part of it, or of `out`, that has the result. */
  async #exchangeArray(
    method: string,
    array: TypedArray,
    { out, ...options }: Options,
  ): Promise<{ value: TypedArray | null; reply: ArrayReply | null }> {
    const dtype = dtypeOf(array);
    const other = out ? dtypeOf(out) : (options.dtype ?? dtype);
    if (other !== dtype)
      throw new UsageError(`${out ? "out holds" : "dtype is"} ${other}, but the value holds ${dtype}`);
    const staged: number[] = [];
    const stage = (each: TypedArray): string => {
      staged.unshift(this.#files.take(each));
      return `/proc/${process.pid}/fd/${staged[0]}`;
    };
    const { hangUps } = this.#link;
    try {
      const params = { ...options, dtype, count: array.length, file: stage(array), out: out && stage(out) };
      const reply = await this.#call<ArrayReply | null>(method, params, false);
      return { value: reply && collect(out ?? array, staged[0] as number, reply.offset ?? 0, reply.bytes), reply };
    } finally {
      // The agent may yet open the files of an abandoned call, so their descriptors must never mean other files.
      if (this.#link.hangUps === hangUps) this.#files.release(staged);
    }
  }
}

interface ArrayReply {
  bytes: number;
  offset?: number;
  from?: number;
}

/** The connection to the agent, on which replies come in any order. */
class Link {
  readonly path: string;
  /** How often it has hung up on calls that still waited. */
  hangUps = 0;
  /** Undefined from a hang-up to the next call. */
  #socket: Socket | undefined;
  readonly #waiting = new Map<number, Waiting>();
  #ending: MusterError | undefined;
  #watch: ReturnType<typeof setInterval> | undefined;
  #lastId = 0;
  #received = "";

  constructor(path: string) {
    this.path = path;
  }

  #connect(): Socket {
    const O_PATH = 0o10000000;
    const unreached = (cause: unknown) => new SystemError(`cannot reach the agent at ${this.path}: ${reasonOf(cause)}`);
    let handle: number | undefined;
    try {
      // By way of a descriptor, since a socket's address has room for only 107 bytes.
      handle = openSync(this.path, O_PATH);
    } catch (cause) {
      throw unreached(cause);
    }
    const socket = createConnection(`/proc/self/fd/${handle}`).setEncoding("utf8");
    const closeHandle = (): void => {
      if (handle !== undefined) closeSync(handle);
      handle = undefined;
    };
    const lost = (cause: unknown): void => {
      const hasConnected = handle === undefined;
      closeHandle();
      if (socket !== this.#socket) return;
      this.#end(hasConnected ? new PeerLostError(`this rank's agent, at ${this.path}, has ended`) : unreached(cause));
    };
    socket.on("connect", closeHandle).on("error", lost).on("close", lost);
    return socket.on("data", (text: string) => socket === this.#socket && this.#receive(text));
  }

  /** A call that `lendsFiles` for writing ends only with the agent's reply. */
  async call(method: string, params: Params, signal?: AbortSignal, lendsFiles = false): Promise<unknown> {
    signal?.throwIfAborted();
    const id = ++this.#lastId;
    // Only the call's own reply can say whether it had finished.
    const cancel = (): void => void this.call("cancel", { id }).catch(() => {});
    signal?.addEventListener("abort", cancel);
    try {
      return await this.#request(id, method, params, lendsFiles);
    } catch (cause) {
      throw signal?.aborted ? signal.reason : cause;
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  #request(id: number, method: string, params: Params, lendsFiles = false): Promise<unknown> {
    return new Promise((resolve, reject) => {
      if (this.#ending) throw this.#ending;
      const line = requestLine(id, method, params);
      // The agent would refuse it with a reply that has no id.
      if (Buffer.byteLength(line) > LONGEST_LINE_BYTES) {
        throw new UsageError(`a message may have ${LONGEST_LINE_BYTES} bytes; pass large data in a typed array`);
      }
      if (line.length > MOST_VALUES && countValues(line) > MOST_VALUES) {
        throw new UsageError(`a message may hold ${MOST_VALUES} values; pass large data in a typed array`);
      }
      this.#socket ??= this.#connect();
      const limit = lendsFiles ? Infinity : secondsOf(params.timeout ?? process.env.MUSTER_TIMEOUT);
      this.#waiting.set(id, { resolve, reject, method, limit, waited: 0 });
      this.#socket.ref().write(line);
      if (method !== "cancel" && limit < Infinity) this.#watch ??= this.#watchAgent();
    });
  }

  /**
   * An agent that runs ends a call itself, in better words. For one that does not, hanging up is the only way to be sure
   * that a recv consumes nothing. That ends every call, so all must be past their timeouts.
   */
  #watchAgent(): ReturnType<typeof setInterval> {
    let last = performance.now();
    const step = (): void => {
      const now = performance.now();
      // A suspension counts as little more than one step.
      const seconds = Math.min((now - last) / 1000, 1.5 * STEP_SECONDS);
      last = now;
      const calls = [...this.#waiting.values()];
      for (const call of calls) call.waited += seconds;
      const timed = calls.filter(({ method, limit }) => method !== "cancel" && limit < Infinity);
      if (timed.length === 0) {
        clearInterval(this.#watch);
        this.#watch = undefined;
      } else if (
        calls.every(({ method, limit, waited }) => method === "cancel" || waited >= limit + LATENESS_SECONDS)
      ) {
        const ping = this.#waiting.get(PING_ID);
        if (!ping) this.#request(PING_ID, "cancel", {}).catch(() => {});
        else if (ping.waited >= SILENCE_SECONDS) {
          const agent = `this rank's agent, at ${this.path}, does not answer`;
          this.#hangUp(({ method, limit }) => new TimeoutError(`${method} timed out after ${limit} s, and ${agent}`));
        }
      }
    };
    return setInterval(step, 1000 * STEP_SECONDS).unref();
  }

  /** `last` is a request to send first, which needs no reply. */
  close(last?: object): void {
    if (last && !this.#ending) this.#socket?.write(`${JSON.stringify({ jsonrpc: "2.0", ...last })}\n`);
    this.#end(new UsageError("the client is closed"));
  }

  #receive(text: string): void {
    const lines = text.split("\n");
    lines[0] = this.#received + lines[0];
    this.#received = lines.pop() ?? "";
    for (const line of lines) {
      const { id, result, error } = fromJson(line) as Reply;
      const failure = error && new (ERRORS[error.data.kind] ?? SystemError)(error.message, error.data.ranks);
      // There is no telling which call the agent could not read.
      if (failure && id === null) this.#end(failure);
      else if (failure) this.#waiting.get(id)?.reject(failure);
      else this.#waiting.get(id)?.resolve(result);
      this.#waiting.delete(id);
    }
    if (this.#waiting.size === 0) this.#socket?.unref();
  }

  #end(reason: MusterError): void {
    const ending = this.#ending ?? reason;
    this.#ending = ending;
    this.#hangUp(() => ending);
  }

  #hangUp(reasonFor: (call: Waiting) => MusterError): void {
    this.#socket?.destroy();
    this.#socket = undefined;
    this.#received = "";
    if (this.#waiting.size > 0) this.hangUps++;
    for (const call of this.#waiting.values()) call.reject(reasonFor(call));
    this.#waiting.clear();
  }
}

interface Waiting {
  resolve(result: unknown): void;
  reject(error: Error): void;
  method: string;
  /** These two are seconds. */
  limit: number;
  waited: number;
}

const PING_ID = 0;
const STEP_SECONDS = 0.1;
/** How long after a timeout the agent is asked whether it runs at all, and how long it has to answer. */
const LATENESS_SECONDS = 0.15;
const SILENCE_SECONDS = 0.55;
const SECONDS_PER_UNIT: Record<string, number> = { ms: 0.001, m: 60, min: 60, h: 3600, d: 86400 };

/** The agent refuses a timeout that cannot be read. */
function secondsOf(timeout: unknown): number {
  const [, number, unit = ""] = /^\s*([\d.e+-]+) *([a-z]*)\s*$/.exec(String(timeout).toLowerCase()) ?? [];
  const seconds = Number(number) * (SECONDS_PER_UNIT[unit] ?? 1);
  return seconds >= 0 ? seconds : Infinity;
}

const LONGEST_LINE_BYTES = 2 ** 26;
const MOST_VALUES = 2 ** 21;
const DEEPEST_JSON = 128;

interface Reply {
  id: number;
  result?: unknown;
  error?: { message: string; data: { kind: keyof typeof ERRORS; ranks: number[] } };
}

/** Node cannot map memory, so typed arrays are copied through nameless files, which are used again and again. */
class StagingFiles {
  readonly #idle: number[] = [];
  #isClosed = false;

  /** The descriptor of a file that holds just this array. */
  take(array: TypedArray): number {
    let reason = "";
    // A container's /dev/shm may be tiny.
    for (const directory of ["/dev/shm", tmpdir()]) {
      let file = reason ? undefined : this.#idle.pop();
      try {
        file ??= namelessFile(directory);
        ftruncateSync(file, array.byteLength);
        copyAll(writeSync, file, array, 0);
        return file;
      } catch (cause) {
        if (file !== undefined) closeSync(file);
        reason = `cannot write ${array.byteLength} bytes in ${directory}: ${reasonOf(cause)}`;
      }
    }
    throw new SystemError(reason);
  }

  release(files: number[]): void {
    this.#idle.push(...files);
    if (this.#isClosed) this.close();
  }

  close(): void {
    this.#isClosed = true;
    for (const file of this.#idle.splice(0)) closeSync(file);
  }
}

function namelessFile(directory: string): number {
  const own = mkdtempSync(`${directory}/muster-client-`);
  try {
    return openSync(`${own}/array`, "w+");
  } finally {
    rmSync(own, { recursive: true });
  }
}

type Copy = (file: number, array: TypedArray, offset: number, length: number, position: number) => number;

function copyAll(copy: Copy, file: number, array: TypedArray, position: number): void {
  for (let done = 0; done < array.byteLength; ) {
    done += copy(file, array, done, Math.min(array.byteLength - done, 2 ** 30), position + done);
  }
}

/** The part of `target` that a call has filled, read back from its file. */
function collect(target: TypedArray, file: number, offset: number, bytes: number): TypedArray {
  const width = target.BYTES_PER_ELEMENT;
  if (bytes > target.byteLength || bytes % width !== 0) {
    throw new MismatchError(
      `the result has ${bytes} bytes, which do not fit ${target.length} ${dtypeOf(target)} elements`,
    );
  }
  const part = bytes === target.byteLength ? target : target.subarray(offset / width, (offset + bytes) / width);
  copyAll(readSync, file, part, offset);
  return part;
}

function isTypedArray(value: unknown): value is TypedArray {
  return ArrayBuffer.isView(value) && !Buffer.isBuffer(value);
}

function dtypeOf(array: TypedArray): string {
  if (!ArrayBuffer.isView(array) || array instanceof DataView) throw new UsageError("expected a typed array");
  return array[Symbol.toStringTag].replace(/Big|Clamped|Array/g, "").toLowerCase();
}

function reasonOf(cause: unknown): string {
  return (cause as { code?: string }).code ?? String(cause);
}

/** With one more item of the greatest size, still far from a message's limits on bytes and on values. */
const BATCH_CHARACTERS = 2 ** 18;

const REDUCTIONS = ["allreduce", "reduce", "reduce_scatter"];

function requestLine(id: number, method: string, params: Params): string {
  const fields = definedEntries(params).map(([name, value]) => {
    const isMoved = ["value", "items", "expect", "default"].includes(name) && !REDUCTIONS.includes(method);
    return `${JSON.stringify(name)}:${toJson(value, [name], isMoved)}`;
  });
  return `{"jsonrpc":"2.0","id":${id},"method":${JSON.stringify(method)},"params":{${fields.join(",")}}}\n`;
}

/** As the agent counts them. */
function countValues(json: string): number {
  let [count, inString] = [0, false];
  for (const [token] of json.matchAll(/\\.|["[{,]/g)) {
    if (token === '"') inString = !inString;
    else if (!inString) count++;
  }
  return count;
}

/** The keys that lead from a request's parameters to a part of a value. */
type Place = (string | number)[];

/**
 * Unlike JSON.stringify, it keeps bigints and bytes, and refuses what would arrive as something else. A value that
 * `isMoved` reaches other ranks as it is written here; the agent itself reads the rest.
 */
function toJson(value: unknown, place: Place, isMoved: boolean): string {
  if (typeof value === "number") return numberToJson(value, place, isMoved);
  if (typeof value === "bigint" || typeof value === "boolean" || value === null) return String(value);
  if (typeof value === "string") return JSON.stringify(value);
  if (value === undefined) throw refusal(place, "is undefined", "pass null");
  if (typeof value !== "object") throw refusal(place, `is a ${typeof value}`, "leave it out");
  // The request itself is two levels.
  if (place.length + 1 >= DEEPEST_JSON) {
    throw new UsageError(`the value is circular, or nested more than ${DEEPEST_JSON} deep`);
  }
  if (Buffer.isBuffer(value)) return `{"base64":"${value.toString("base64")}"}`;
  const partToJson = (part: unknown, key: string | number): string => {
    place.push(key);
    const text = toJson(part, place, isMoved);
    place.pop();
    return text;
  };
  if (isTypedArray(value) && "length" in value) return `[${Array.from<unknown, string>(value, partToJson).join(",")}]`;
  if (!isPlain(value)) {
    const name = value.constructor?.name || "a class";
    throw refusal(place, `is an instance of ${name}`, "convert it to a plain object, an array, a string or a Buffer");
  }
  if (Object.getOwnPropertySymbols(value).some((key) => Object.prototype.propertyIsEnumerable.call(value, key))) {
    throw refusal(place, "has a symbol as a key", "use a string");
  }
  if (Array.isArray(value)) {
    const items = Array.from(value, partToJson);
    if (Object.keys(value).length > items.length) {
      throw refusal(place, "is an array with named properties", "copy its items with [...array]");
    }
    return `[${items.join(",")}]`;
  }
  const entries = definedEntries(value);
  if (entries.length === 1 && entries[0]?.[0] === "base64") {
    throw refusal(
      place,
      'is an object whose one key is "base64"',
      "that stands for bytes: rename it, or pass a Buffer",
    );
  }
  return `{${entries.map(([key, part]) => `${JSON.stringify(key)}:${partToJson(part, key)}`).join(",")}}`;
}

function numberToJson(value: number, place: Place, isMoved: boolean): string {
  if (Object.is(value, -0)) return "-0.0";
  // Bare digits would pass for an exact integer.
  if (Number.isFinite(value)) return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
  if (!isMoved) return `"${value}"`;
  if (Number.isNaN(value)) throw refusal(place, "is NaN", "pass null, or a Float64Array as the whole value");
  // JSON has no word for infinity, but a number too large for a float64 is read as one.
  return value > 0 ? "1e999" : "-1e999";
}

/** A property that is left out reads as undefined too. */
function definedEntries(object: object): [string, unknown][] {
  return Object.entries(object).filter(([, value]) => value !== undefined);
}

/** Whether a literal could have made it, here or in another realm, such as a test runner's, with prototypes of its own. */
function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  if (Array.isArray(value)) return Array.isArray(prototype);
  return prototype === null || (Object.getPrototypeOf(prototype) === null && prototype.constructor?.name === "Object");
}

function refusal([name, ...keys]: Place, fault: string, advice: string): UsageError {
  const place = keys.map((key) => `[${JSON.stringify(key)}]`).join("");
  return new UsageError(`${name}${place} ${fault}, which would not arrive as it is; ${advice}`);
}

/** Node 20 cannot show a reviver a number's text, so long integers go by as strings with a mark that no text has. */
function fromJson(line: string): unknown {
  if (!/\d{16}|"base64"/.test(line)) return JSON.parse(line);
  const mark = `${Math.random()}${Math.random()}:`;
  let inString = false;
  const marked = line.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    return !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token;
  });
  return JSON.parse(marked, (_, value) => {
    if (typeof value === "string" && value.startsWith(mark)) return BigInt(value.slice(mark.length));
    const isBytes = typeof value?.base64 === "string" && Object.keys(value).length === 1;
    return isBytes ? Buffer.from(value.base64, "base64") : value;
  });
}

/** A reduction gives a bigint for a bigint, and its only strings are NaN and the infinities. */
function withTypesOf(given: unknown, result: unknown): unknown {
  if (typeof result === "string") return Number(result);
  if (typeof given === "bigint" && Number.isInteger(result)) return BigInt(result as number);
  if (typeof result !== "object" || result === null) return result;
  const parts = Object(given) as Params;
  if (Array.isArray(result)) return result.map((item, index) => withTypesOf(parts[index], item));
  return Object.fromEntries(Object.entries(result).map(([key, item]) => [key, withTypesOf(parts[key], item)]));
}
