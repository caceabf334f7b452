/** The tasks of one rank's `muster map`: each slot asks for an item, runs its command, and passes on its output. */
import type { Task, TaskResult } from "../coordination/queue.ts";
import { ERRNO, startError } from "../native/errno.ts";
import { MusterError, toMusterError, usageError } from "../util/errors.ts";
import { systemPath } from "../util/path-bytes.ts";
import type { AgentCalls, Channel, CommandCalls } from "./channel.ts";
import { Slot, type TaskCommand, type TaskEnd } from "./slot.ts";
import { emptyOutput, type Output, piecesOf, releaseOutput, type Stream } from "./spool.ts";
import { nameItem } from "./summary.ts";

const PLACEHOLDER = "{}";
/** As timeout(1) and shells report these. */
const STATUS = { overdue: 124, unrunnable: 126, missing: 127 };
/** These are about the host, and would fail one item after another. */
const SHORTAGES: number[] = [ERRNO.EAGAIN, ERRNO.ENOMEM, ERRNO.EMFILE];

export interface Work {
  /** As Latin-1 text, a character a byte. If it is empty, each item is a shell's command line. */
  command: string[];
  slots: number;
  taskSeconds: number;
  keepsOrder: boolean;
  /** Of this rank, for messages. */
  name: string;
  /** Prints all the pieces together. */
  print(pieces: Iterable<[Stream, Buffer]>): Promise<void>;
  /** A signal for the whole job has reached a task before it has reached this process. */
  onInterrupt(): void;
}

/** Undefined if each item chooses its own. */
export function fixedProgram([program = "/bin/sh"]: string[]): string | undefined {
  return program.includes(PLACEHOLDER) ? undefined : program;
}

function commandFor({ item }: Task, slot: number, { command, taskSeconds }: Work): TaskCommand {
  // A client's queue may have items that are no text.
  const text: string = item.json.startsWith('"') ? JSON.parse(item.json) : item.json;
  if (text.includes("\0"))
    throw usageError(`the item ${nameItem(item.json)} holds a zero byte, which no command can take`);
  const bytes = Buffer.from(systemPath(text)).toString("latin1");
  const words = command.length > 0 ? command : ["/bin/sh", "-c", "--"];
  const argv = words.some((word) => word.includes(PLACEHOLDER))
    ? words.map((word) => word.replaceAll(PLACEHOLDER, () => bytes))
    : [...words, bytes];
  const variables = [`MUSTER_ITEM=${bytes}`, `MUSTER_ITEM_INDEX=${item.index}`, `MUSTER_SLOT=${slot}`];
  return { argv, variables, seconds: taskSeconds };
}

export class Workers {
  readonly #slots = new Set<Slot>();
  readonly #running = new Set<Promise<unknown>>();
  #isStopping = false;

  constructor(
    readonly work: Work,
    readonly agent: Channel<CommandCalls, AgentCalls>,
  ) {}

  /** Resolves when there are no more items, or after `stop`. */
  async run(): Promise<void> {
    await Promise.all(Array.from({ length: this.work.slots }, (_, number) => this.#serve(number)));
  }

  async #serve(number: number): Promise<void> {
    let slot: Slot | undefined;
    for (let task = await this.agent.call("next", {}); task && !this.#isStopping; ) {
      slot ??= new Slot();
      this.#slots.add(slot);
      const running = this.#perform(task, slot, number);
      this.#running.add(running);
      const result = await running.finally(() => this.#running.delete(running));
      task = result && (await this.agent.call("next", { result }));
    }
  }

  #fail(cause: unknown): Promise<void> {
    const { kind, message } = toMusterError(cause);
    return this.agent.call("fail", new MusterError(kind, `${this.work.name}: ${message}`).toJSON());
  }

  /** Resolves to nothing for a task that was interrupted, whose status says nothing of its work. */
  async #perform(task: Task, slot: Slot, number: number): Promise<TaskResult | undefined> {
    const command = commandFor(task, number, this.work);
    const output = emptyOutput();
    const [start, began] = [Date.now() / 1000, performance.now()];
    let problem: unknown;
    const keep = (stream: Stream, bytes: Buffer): void => {
      try {
        if (!problem) output[stream].append(bytes);
      } catch (cause) {
        problem = cause;
      }
    };
    try {
      const end = await slot.run(command, keep);
      const seconds = (performance.now() - began) / 1000;
      if (end.errno !== 0) {
        const error = startError(`cannot run ${Buffer.from(command.argv[0] ?? "", "latin1")}`, end.errno);
        const isFixed = fixedProgram(this.work.command) !== undefined && end.errno !== ERRNO.E2BIG;
        if (isFixed || SHORTAGES.includes(end.errno)) problem = error;
        else keep(1, Buffer.from(`muster: ${error.message}\n`));
      }
      if (end.hasLeftProcesses) {
        const advice = "a task must wait for what it starts";
        keep(1, Buffer.from(`muster: killed what the task for ${nameItem(task.item.json)} left running; ${advice}\n`));
      }
      const status = statusOf(end);
      const willRunAgain = end.isInterrupted || (status !== 0 && !task.isLast);
      if (end.isInterrupted && !this.#isStopping) this.work.onInterrupt();
      await this.#passOn(task, output, willRunAgain, end.isInterrupted).catch((cause) => {
        problem ??= cause;
      });
      if (end.isInterrupted) return undefined;
      // An item whose output is lost is not done.
      if (problem) await this.#fail(problem);
      const cause = end.isOverdue ? "timeout" : undefined;
      return { ticket: task.ticket, status: status || (problem ? 1 : 0), start, seconds, cause };
    } finally {
      releaseOutput(output);
    }
  }

  /** Standard output gets one attempt of each item, so all that the others printed goes to standard error. */
  async #passOn({ ticket }: Task, output: Output, willRunAgain: boolean, isLeaving: boolean): Promise<void> {
    if (output[0].length + output[1].length === 0) return;
    const pieces = piecesOf(output).map(([stream, bytes]): [Stream, Buffer] => [willRunAgain ? 1 : stream, bytes]);
    if (!this.work.keepsOrder || isLeaving) return this.work.print(pieces);
    for (const [stream, bytes] of pieces) await this.agent.call("output", { ticket, stream }, bytes);
  }

  /** Ends the tasks, with a grace, and starts no more. */
  async stop(): Promise<void> {
    this.#isStopping = true;
    for (const slot of this.#slots) slot.stop();
    await Promise.allSettled(this.#running);
    // A task that had just ended has yet to be reported.
    await new Promise(setImmediate);
  }

  /** Kills the tasks at once. */
  async close(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(Array.from(this.#slots, (slot) => slot.close()));
  }
}

function statusOf({ status, errno, isOverdue }: TaskEnd): number {
  if (errno !== 0) return errno === ERRNO.ENOENT ? STATUS.missing : STATUS.unrunnable;
  return isOverdue ? STATUS.overdue : status;
}
