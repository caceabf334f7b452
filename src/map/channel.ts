/** Calls in both directions between `muster map` and its agent. A message is a line of JSON, and then any bytes. */
import type { Task, TaskResult } from "../coordination/queue.ts";
import type { QueueStatus } from "../status/report.ts";
import { type Failure, MusterError, toMusterError } from "../util/errors.ts";
import type { Stream } from "./spool.ts";

/** Bytes last only until the function first waits. */
export interface AgentCalls {
  /** The bytes are the items, a line of JSON each. Gives whether more are wanted. */
  add(given: { isLast: boolean }, bytes: Buffer): Promise<{ wantsMore: boolean; status?: QueueStatus }>;
  /** For --keep-order, before the task is finished. */
  output(given: { ticket: number; stream: Stream }, bytes: Buffer): void;
  next(given: { result?: TaskResult }): Promise<Task | undefined>;
  fail(failure: Failure): Promise<void>;
  leave(given: null): Promise<void>;
}

export interface CommandCalls {
  joined(given: { isRoot: boolean; name: string }): void;
  print(given: { stream: Stream }, bytes: Buffer): Promise<void>;
  progress(status: QueueStatus): void;
  report(message: string): Promise<void>;
}

type Calls<Table> = { [Name in keyof Table]: (given: never, bytes: Buffer) => unknown };

/** With a name it is a call, and without one the reply to a call. */
interface Head {
  id: number;
  name?: string;
  value?: unknown;
  failure?: Failure;
}

export class Channel<Own extends Calls<Own>, Other extends Calls<Other>> {
  readonly #waiting = new Map<number, PromiseWithResolvers<unknown>>();
  #lastId = 0;
  #closing: MusterError | undefined;

  constructor(
    readonly own: Own,
    readonly send: (message: Uint8Array | string) => void,
  ) {}

  call<Name extends keyof Other & string>(
    name: Name,
    value: Parameters<Other[Name]>[0],
    bytes?: Buffer,
  ): Promise<Awaited<ReturnType<Other[Name]>>> {
    if (this.#closing) return Promise.reject(this.#closing);
    const reply = Promise.withResolvers<unknown>();
    this.#waiting.set(++this.#lastId, reply);
    this.#write({ id: this.#lastId, name, value }, bytes);
    return reply.promise as Promise<Awaited<ReturnType<Other[Name]>>>;
  }

  #write(head: Head, bytes?: Buffer): void {
    const line = `${JSON.stringify(head)}\n`;
    if (!this.#closing) this.send(bytes ? Buffer.concat([Buffer.from(line), bytes]) : line);
  }

  readonly receive = async (message: Buffer): Promise<void> => {
    const end = message.indexOf(10);
    const { id, name, value, failure } = JSON.parse(message.toString("utf8", 0, end)) as Head;
    if (name === undefined) {
      if (failure) this.#waiting.get(id)?.reject(MusterError.from(failure));
      else this.#waiting.get(id)?.resolve(value);
      this.#waiting.delete(id);
      return;
    }
    try {
      this.#write({ id, value: await this.own[name as keyof Own](value as never, message.subarray(end + 1)) });
    } catch (cause) {
      this.#write({ id, failure: toMusterError(cause).toJSON() });
    }
  };

  close(): void {
    this.#closing = new MusterError("system", "the map has ended");
    for (const { reject } of this.#waiting.values()) reject(this.#closing);
    this.#waiting.clear();
  }
}
