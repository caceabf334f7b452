/** The command's side of ffi/os/task_slot.c: a process that runs one task after another. */
import * as C from "../native/bindings.ts";
import { libraryFile } from "../native/load.ts";
import { MusterError, systemError } from "../util/errors.ts";
import { withUmask } from "../util/file-context.ts";
import { frameReader } from "../util/frames.ts";
import { SLOT } from "../util/starting-context.ts";
import type { Stream } from "./spool.ts";

const REQUEST_BYTES = 20;
const LONGEST_SECONDS = 2 ** 32 - 1;

export interface TaskEnd {
  /** As a shell reports it. */
  status: number;
  /** Why it did not start, or 0. */
  errno: number;
  isOverdue: boolean;
  /** It was told to stop, or a scheduler's signal has reached it. */
  isInterrupted: boolean;
  /** It ended by itself, and what it left running had to be killed. */
  hasLeftProcesses: boolean;
}

/** Arguments and variables are Latin-1 text, a character a byte. */
export interface TaskCommand {
  argv: string[];
  variables: string[];
  seconds: number;
}

function encode({ argv, variables, seconds }: TaskCommand): Buffer {
  const strings = `${[...argv, ...variables].join("\0")}\0`;
  const request = Buffer.allocUnsafe(REQUEST_BYTES + strings.length);
  const whole = Math.floor(Math.min(seconds, LONGEST_SECONDS));
  const fields = [
    strings.length,
    argv.length,
    variables.length,
    whole,
    Math.min(Math.ceil(1000 * (seconds - whole)), 1000),
  ];
  for (const [index, field] of fields.entries()) request.writeUInt32LE(field, 4 * index);
  request.write(strings, REQUEST_BYTES, "latin1");
  return request;
}

export class Slot {
  readonly #child: Bun.Subprocess<"pipe", "pipe", "inherit">;
  #task: (PromiseWithResolvers<TaskEnd> & { onOutput(stream: Stream, bytes: Buffer): void }) | undefined;
  #loss: MusterError | undefined;

  constructor() {
    const library = libraryFile();
    if (!library) throw new MusterError("system", "map needs /proc and memfd_create, to run its tasks");
    try {
      const stdio: ["pipe", "pipe", "inherit", number] = ["pipe", "pipe", "inherit", library.descriptor];
      // In a session of its own, it outlives a SIGKILL for this process's group, and so can end the task.
      this.#child = withUmask(undefined, () =>
        Bun.spawn([process.execPath, "/proc/self/fd/3"], { argv0: SLOT, stdio, detached: true }),
      );
    } catch (cause) {
      throw systemError("cannot start a process for tasks", cause);
    }
    void this.#listen();
  }

  async #listen(): Promise<void> {
    const read = frameReader((type, payload) => {
      if (type !== C.TASK_END) return this.#task?.onOutput(type === C.TASK_OUTPUT ? 0 : 1, payload);
      const flags = payload.readInt32LE(8);
      this.#task?.resolve({
        status: payload.readInt32LE(0),
        errno: payload.readInt32LE(4),
        isOverdue: (flags & C.TASK_OVERDUE) !== 0,
        isInterrupted: (flags & C.TASK_INTERRUPTED) !== 0,
        hasLeftProcesses: (flags & C.TASK_LEFT_PROCESSES) !== 0,
      });
    });
    for await (const chunk of this.#child.stdout) read(Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length));
    const status = await this.#child.exited;
    this.#loss = new MusterError("system", `the process that runs this rank's tasks has ended, with status ${status}`);
    this.#task?.reject(this.#loss);
  }

  /** A write fails only if the process has ended, which `#listen` reports. */
  async #write(bytes: Buffer): Promise<void> {
    try {
      await Promise.all([this.#child.stdin.write(bytes), this.#child.stdin.flush()]);
    } catch {}
  }

  /** The bytes of output last only for the call. */
  run(command: TaskCommand, onOutput: (stream: Stream, bytes: Buffer) => void): Promise<TaskEnd> {
    if (this.#loss) return Promise.reject(this.#loss);
    this.#task = { ...Promise.withResolvers<TaskEnd>(), onOutput };
    void this.#write(encode(command));
    return this.#task.promise;
  }

  /** Ends the task with SIGTERM, and after a grace with SIGKILL. */
  stop(): void {
    void this.#write(Buffer.alloc(REQUEST_BYTES));
  }

  /** Kills any task at once, and resolves when all that it started has gone. */
  async close(): Promise<void> {
    await Promise.try(() => this.#child.stdin.end()).catch(() => {});
    await this.#child.exited;
  }
}
