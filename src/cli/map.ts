import { constants } from "node:os";
import { endingSignals } from "../launch/parent.ts";
import { type AgentCalls, Channel, type CommandCalls } from "../map/channel.ts";
import type { Ending } from "../map/member.ts";
import type { Stream } from "../map/spool.ts";
import { fixedProgram, Workers } from "../map/workers.ts";
import { describeQueue, type QueueStatus } from "../status/report.ts";
import { badValue, ERROR_KINDS, MusterError, toMusterError } from "../util/errors.ts";
import { parseDuration, parseInteger } from "../util/parse.ts";
import { wasIgnored } from "../util/starting-context.ts";
import { countOf } from "../util/wording.ts";
import { operandBytes } from "./arguments.ts";
import type { Command, Invocation } from "./command.ts";
import type { FlagSpec } from "./flags.ts";
import { readItems } from "./map-items.ts";
import { callAgent, describeMethod, shellRequest } from "./method-command.ts";
import { print, printPiece, warn } from "./output.ts";
import { type ProgressLine, progressLine } from "./progress.ts";

const MOST_SLOTS = 4096;
/** From a signal: the grace of the tasks, and time for the agent to write and print what is left. */
const LEAVING_MILLISECONDS = 5000;

const FLAGS: FlagSpec[] = [
  { name: "items", value: "FILE", help: "the root's items, a line each (default: its standard input)" },
  { name: "null", aliases: ["0"], help: "items end in zero bytes, as from find -print0" },
  { name: "jobs", aliases: ["j"], value: "N", help: "tasks at a time on this rank (default 1)" },
  { name: "task-timeout", value: "TIME", help: "end a task that runs for longer, with all that it started" },
];

function readTaskSeconds(text = "none"): number {
  const seconds = parseDuration({ name: "--task-timeout", text });
  if (seconds === 0) throw badValue("--task-timeout", text, "a time above 0, or none");
  return seconds;
}

/** One rank's `muster map`, from the moment that its agent has joined the queue. */
class MapRun implements CommandCalls {
  /** The signal that has interrupted it. */
  signal: NodeJS.Signals | undefined;
  /** What has made this rank alone give up. */
  problem: unknown;
  readonly #slots: number;
  readonly #taskSeconds: number;
  readonly #bar: ProgressLine | undefined;
  #agent: Channel<CommandCalls, AgentCalls> | undefined;
  #workers: Workers | undefined;
  #printing: Promise<unknown> = Promise.resolve();
  #unprinted = 0;
  #isOver = false;

  constructor(readonly invocation: Invocation) {
    const { flags, env } = invocation;
    this.#slots = parseInteger({ name: "-j", text: flags.jobs ?? "1" }, 1, MOST_SLOTS);
    this.#taskSeconds = readTaskSeconds(flags["task-timeout"]);
    this.#bar = progressLine(env, true);
  }

  readonly onMessage = (message: Buffer, send: (message: Uint8Array | string) => void): void => {
    this.#agent ??= new Channel<CommandCalls, AgentCalls>(this, send);
    void this.#agent.receive(message);
  };

  joined({ isRoot, name }: { isRoot: boolean; name: string }): void {
    const agent = this.#agent as Channel<CommandCalls, AgentCalls>;
    this.#work(agent, isRoot, name).catch(async (cause) => {
      if (this.#isOver || this.problem) return;
      this.problem = cause;
      await this.#workers?.close();
      await this.#leave();
    });
  }

  async #work(agent: Channel<CommandCalls, AgentCalls>, isRoot: boolean, name: string): Promise<void> {
    const { operands, flags, env } = this.invocation;
    try {
      const program = fixedProgram(operands);
      // Whatever else is wrong with the program shows when it is first run.
      if (program !== undefined && !program.includes("/") && env.PATH && !Bun.which(program, { PATH: env.PATH }))
        throw new MusterError("system", `${name}: cannot find ${program} on the PATH`);
      if (isRoot) await this.#giveItems(agent);
    } catch (cause) {
      return agent.call("fail", toMusterError(cause).toJSON());
    }
    const work = {
      command: operandBytes(operands),
      slots: this.#slots,
      taskSeconds: this.#taskSeconds,
      keepsOrder: flags["keep-order"] === "true",
      name,
      print: (pieces: Iterable<[Stream, Buffer]>) => this.#print(pieces),
      onInterrupt: () => this.signal ?? void this.#interrupt("SIGTERM"),
    };
    this.#workers = new Workers(work, agent);
    // Not before now, since reading the items may block.
    for (const signal of endingSignals())
      if (!wasIgnored(constants.signals[signal])) process.on(signal, () => void this.#interrupt(signal));
    await this.#workers.run();
  }

  async #giveItems(agent: Channel<CommandCalls, AgentCalls>): Promise<void> {
    const { flags } = this.invocation;
    for (const batch of readItems(flags.items, flags.null === "true")) {
      if (!(await agent.call("add", { isLast: false }, batch)).wantsMore) return;
    }
    const { status } = await agent.call("add", { isLast: true });
    if (status?.skipped)
      warn(`skipping ${status.skipped} of ${countOf(status.items, "item")}, which the log shows done`);
  }

  #leave(): Promise<unknown> {
    return Promise.resolve(this.#agent?.call("leave", null)).catch(() => {});
  }

  /** Neither a reader that has stalled nor an agent that is frozen may keep it from ending. */
  async #interrupt(signal: NodeJS.Signals): Promise<void> {
    if (this.signal) return;
    this.signal = signal;
    setTimeout(() => dieOf(signal), LEAVING_MILLISECONDS);
    await this.#workers?.stop();
    await this.#leave();
  }

  /** Each call's pieces stay together. */
  #print(pieces: Iterable<[Stream, Buffer]>): Promise<void> {
    this.#unprinted++;
    const printing = this.#printing.then(async () => {
      this.#bar?.erase();
      for (const [stream, bytes] of pieces) await printPiece(stream === 0 ? 1 : 2, bytes);
    });
    this.#printing = printing.catch(() => {}).then(() => this.#unprinted--);
    return printing;
  }

  print({ stream }: { stream: Stream }, bytes: Buffer): Promise<void> {
    return this.#print([[stream, Buffer.from(bytes)]]);
  }

  progress(status: QueueStatus): void {
    const { items, skipped, done, failed } = status;
    if (this.#unprinted === 0 && !this.signal) this.#bar?.draw(skipped + done + failed, items, describeQueue(status));
  }

  report(message: string): Promise<void> {
    return this.#print([[1, Buffer.from(`muster: ${message}\n`)]]);
  }

  async end(): Promise<void> {
    this.#isOver = true;
    this.#agent?.close();
    await this.#workers?.close();
    this.#bar?.erase();
  }
}

/** A shell stops its script after Ctrl-C only if the command has died of it. */
function dieOf(signal: NodeJS.Signals): never {
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
  process.exit(128 + constants.signals[signal]);
}

async function run(invocation: Invocation): Promise<number> {
  const request = { ...shellRequest("map", { ...invocation, operands: [] }), json: false };
  const map = new MapRun(invocation);
  const printed: Buffer[] = [];
  try {
    await callAgent(invocation, request, {
      output: (bytes) => printed.push(Buffer.from(bytes)),
      message: map.onMessage,
    });
  } catch (cause) {
    if (!map.signal) throw map.problem ?? cause;
  } finally {
    await map.end();
  }
  if (map.signal) dieOf(map.signal);
  const { status, failure } = JSON.parse(Buffer.concat(printed).toString()) as Ending;
  const { items, skipped, done, failed } = status;
  const hasRun = !failure || failure.kind === "task_failed";
  if (hasRun && invocation.flags.json === "true") print(`${JSON.stringify({ items, skipped, done, failed })}\n`);
  return failure ? ERROR_KINDS[failure.kind].status : 0;
}

const described = describeMethod("map", run);

export const mapCommand: Command = { ...described, flags: [...FLAGS, ...(described.flags ?? [])], wrapsProgram: true };
