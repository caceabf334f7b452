/** One generation of this node's children: starts them with their agents, watches them and stops them. */
import { closeSync, rmSync } from "node:fs";
import { launcherMark } from "../identity/launcher-mark.ts";
import type { Console } from "../native/console.ts";
import { ERRNO, SystemCallError } from "../native/errno.ts";
import { type Exit, NULL_DEVICE, spawn } from "../native/supervise.ts";
import { causePath, PRIVATE_SIGNAL, readCause } from "../util/dismissal.ts";
import { quote, toMusterError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import type { Environment } from "../util/parse.ts";
import { descendants, type ProcessInfo, startedWith } from "../util/processes.ts";
import { joinedPath, REPLACEMENT_VARIABLE, START_VARIABLE } from "../util/rank-ends.ts";
import { contactPath } from "../util/rank-notices.ts";
import { formatSeconds, listOf } from "../util/wording.ts";
import { AgentStarter } from "./agents.ts";
import { type Fault, firstCause, signalName, signalStatus } from "./blame.ts";
import type { Child } from "./child.ts";
import { watchPulse } from "./frozen-ranks.ts";
import type { Logs } from "./logs.ts";
import { type PromptRule, showPrompts } from "./prompts.ts";
import { endProcesses, type Reaper, sendSignal, UNKILLABLE_MILLISECONDS } from "./reaper.ts";
import { terminalVariable } from "./relayed-terminal.ts";
import type { Request } from "./request.ts";

/** Usually only agents are left at the end, and waiting for them is cheaper than listing every process. */
const AGENT_EXIT_MILLISECONDS = 100;
/** An agent that has not said by then what it knows of a failure is stopped. */
export const AGENT_WORD_MILLISECONDS = 1000;

/** As a shell reports a program that is missing, or cannot be run. */
const STATUS_OF_ERRNO: Record<number, number> = { [ERRNO.ENOENT]: 127, [ERRNO.EACCES]: 126 };

export interface Surroundings {
  request: Request;
  host: string;
  reaper: Reaper;
  console: Console;
  logs: Logs | undefined;
  prompts: PromptRule | undefined;
  warn(message: string): void;
}

export interface LocalRank {
  child: Child;
  env: Environment;
  /** Counts this rank's starts from 0. */
  start: number;
  /** Each is set while that process lives. */
  pid?: number;
  agent?: number;
  /** The process group that it led, which may outlive it. */
  group?: number;
  /** Its place among the console's relays, once started. */
  relay?: number;
  fault?: Fault;
  hasExited?: boolean;
  /** Set while it is taken for frozen. */
  frozenAt?: number;
  /** What becomes of its processes is no longer news. */
  isRetired?: boolean;
  onAgentEnd?: () => void;
}

/** What is done about the ends of ranks. It hears nothing once the attempt is frozen. */
export interface Policy {
  /** The child has ended, or could not start. Its `fault` says if that is a failure. */
  onEnd(rank: LocalRank): void;
  onAgentEnd?(): void;
  /** Without this, the account is only printed. */
  onFrozen?(rank: LocalRank, account: string): void;
  onWoken?(rank: LocalRank): void;
}

export class Attempt {
  /** Replacements follow the first starts. */
  readonly ranks: LocalRank[];
  /** The failure to write a child's output, if `drain` found one. */
  lostOutput: Fault | undefined;
  readonly #around: Surroundings;
  readonly #broken = Promise.withResolvers<void>();
  #policy: Policy | undefined;
  #stopping = false;
  #promptTimer: Timer | undefined;
  #onLastEnd: (() => void) | undefined;

  constructor(children: readonly Child[], inherited: Environment, around: Surroundings) {
    this.#around = around;
    this.ranks = children.map((child) => ({ child, env: { ...inherited, ...child.env }, start: 0 }));
  }

  get isStopping(): boolean {
    return this.#stopping;
  }

  /** Starts every child, and resolves when the policy says that it is over. */
  run(policy: Policy & { over: Promise<void> }): Promise<void> {
    this.#policy = policy;
    this.start(this.ranks);
    return Promise.race([policy.over, this.#broken.promise]);
  }

  start(ranks: readonly LocalRank[]): void {
    const { agentFlags, onFailure } = this.#around.request;
    const agents = new AgentStarter(agentFlags);
    for (const rank of ranks) {
      if (rank.child.env.MUSTER_SOCKET) this.#try(rank, () => this.#startAgent(rank, agents));
      else this.#try(rank, () => this.#startChild(rank));
      if (rank.fault && onFailure === "stop") break;
    }
    agents.announce().catch(this.#broken.reject);
  }

  /** For a rank that has been retired. The result is yet to be started. */
  addReplacement({ child, env: last, start }: LocalRank): LocalRank {
    const socket = last.MUSTER_SOCKET ?? "";
    for (const path of [causePath(socket), joinedPath(socket), contactPath(socket)]) rmSync(path, { force: true });
    const env = { ...last, [REPLACEMENT_VARIABLE]: "1", [START_VARIABLE]: `${start + 1}` };
    const rank = { child, env: { ...env, ...launcherMark(env) }, start: start + 1 };
    this.ranks.push(rank);
    return rank;
  }

  /**
   * Ends one rank while the others go on, and resolves when its agent has gone. With `isThorough` the child and all that
   * it started have gone too, and its fault has its tail.
   */
  async retire(rank: LocalRank, isThorough: boolean): Promise<void> {
    const { request, console, reaper } = this.#around;
    rank.isRetired = true;
    if (isThorough) await endProcesses(() => this.#processesOf(rank), request.graceSeconds, reaper);
    if (rank.agent !== undefined) {
      const gone = new Promise<void>((resolve) => {
        rank.onAgentEnd = resolve;
      });
      // An agent that does not listen yet has no handler for the signal, and dies of it.
      if (!rank.hasExited) sendSignal(rank.agent, PRIVATE_SIGNAL);
      await within(AGENT_WORD_MILLISECONDS, gone);
      if (rank.agent !== undefined) sendSignal(rank.agent, "SIGKILL");
      await within(UNKILLABLE_MILLISECONDS, gone);
    }
    if (rank.fault && rank.relay !== undefined) rank.fault.tail = await console.tailOf(rank.relay);
  }

  /** It is not woken first, since it might then save its old state over the others' work. Its failure dates from then. */
  killIfFrozen(rank: LocalRank): void {
    if (rank.frozenAt === undefined) return;
    for (const { pid } of this.#processesOf(rank)) sendSignal(pid, "SIGKILL");
    if (rank.agent !== undefined) sendSignal(rank.agent, "SIGKILL");
    const account = `${rank.child.name} on ${this.#around.host} was killed: it was frozen, and the other ranks have ended`;
    rank.fault = { account, status: signalStatus("SIGKILL"), at: rank.frozenAt, killed: true, final: true };
    this.#policy?.onEnd(rank);
  }

  #watchForFreezing(rank: LocalRank): void {
    const { host, warn } = this.#around;
    const isWatched = (): boolean => !this.#stopping && !rank.isRetired && !rank.hasExited;
    watchPulse(rank, isWatched, (freeze) => {
      rank.frozenAt = freeze?.at;
      if (!freeze) return this.#policy?.onWoken?.(rank);
      const account = `${rank.child.name} on ${host} is frozen: its agent has not run for ${formatSeconds(freeze.seconds)} (MUSTER_LIVENESS)`;
      if (this.#policy?.onFrozen) this.#policy.onFrozen(rank, account);
      else warn(account);
    });
  }

  /** A process that has left the child's group is known by the socket in its environment. */
  #processesOf({ group, agent, env }: LocalRank): ProcessInfo[] {
    const others = new Set([agent, ...this.ranks.flatMap((rank) => (rank.env === env ? [] : [rank.pid, rank.agent]))]);
    const socket = [`MUSTER_SOCKET=${env.MUSTER_SOCKET}`];
    return descendants().filter(
      (info) => !info.hasEnded && (info.group === group || (!others.has(info.group) && startedWith(info, socket))),
    );
  }

  /** As for any program, a reader that has gone is not worth a message. */
  isDueToReader({ status }: Pick<Fault, "status">): boolean {
    return status === signalStatus("SIGPIPE") && this.#around.console.readerLeft;
  }

  #try(rank: LocalRank, start: () => void): void {
    if (this.#stopping || rank.isRetired) return;
    try {
      start();
    } catch (cause) {
      const errno = cause instanceof SystemCallError ? cause.errno : 0;
      const what = `could not start: ${toMusterError(cause).message}`;
      this.#fail(rank, what, { status: STATUS_OF_ERRNO[errno] ?? 1 }, true);
    }
  }

  #startAgent(rank: LocalRank, agents: AgentStarter): void {
    rank.agent = agents.start(rank.env, () => this.#try(rank, () => this.#startChild(rank)));
    this.#around.reaper.watch(rank.agent, (exit) => {
      rank.agent = undefined;
      if (rank.fault) rank.fault.cause = readCause(rank.env.MUSTER_SOCKET ?? "");
      rank.onAgentEnd?.();
      if (this.#stopping || rank.isRetired) return;
      this.#policy?.onAgentEnd?.();
      if (rank.relay === undefined) {
        this.#fail(rank, `could not start: its agent ${describeExit(exit)}`, { status: exit.status || 1 }, true);
      } else if (rank.pid !== undefined && exit.status !== 0) {
        this.#around.warn(`the agent of ${rank.child.name} ${describeExit(exit)}`);
      }
    });
  }

  #startChild(rank: LocalRank): void {
    const { child, env } = rank;
    const { request, console, logs, reaper } = this.#around;
    const prompts = child.readsInput ? this.#around.prompts : undefined;
    const [program = ""] = child.argv;
    const path = program.includes("/") ? program : Bun.which(program, { PATH: env.PATH ?? "" });
    if (!path) throw new SystemCallError(`cannot find ${program} on the PATH`, ERRNO.ENOENT);
    const { index, output, error } = console.openRelay({
      label: child.label,
      log: logs?.open(child),
      shown: request.output.shown(child.localRank),
      mayPrompt: prompts !== undefined,
    });
    rank.relay = index;
    try {
      // A log would keep every drawing of a bar.
      const terminal = logs ? {} : terminalVariable(error, child.label);
      rank.pid = spawn({
        path,
        argv: child.argv,
        env: { ...env, ...terminal },
        stdio: [child.readsInput ? 0 : NULL_DEVICE, output, error],
      });
    } finally {
      closeSync(output);
      closeSync(error);
    }
    rank.group = rank.pid;
    if (rank.agent !== undefined) this.#watchForFreezing(rank);
    if (prompts) {
      clearInterval(this.#promptTimer);
      this.#promptTimer = showPrompts(console, index, rank.pid, prompts);
    }
    reaper.watch(rank.pid, (exit) => this.#ended(rank, exit));
  }

  #ended(rank: LocalRank, exit: Exit): void {
    rank.pid = undefined;
    rank.hasExited = true;
    // The end of its agent is how the rank's peers learn that it has gone.
    if (rank.agent !== undefined) sendSignal(rank.agent, PRIVATE_SIGNAL);
    if (this.#onLastEnd && this.ranks.every(({ pid }) => pid === undefined)) this.#onLastEnd();
    if (this.#stopping || rank.isRetired) return;
    if (exit.status !== 0) this.#fail(rank, describeExit(exit), exit);
    else this.#policy?.onEnd(rank);
  }

  #fail(rank: LocalRank, what: string, { status, signal }: Exit, final = false): void {
    const account = `${rank.child.name} on ${this.#around.host} ${what}`;
    // A shell reports a command that was killed as 128 plus the signal.
    rank.fault = { account, status, at: performance.now(), killed: signal !== undefined || status > 128, final };
    this.#policy?.onEnd(rank);
  }

  /** From here on, a child's end is the launcher's doing and no failure. */
  freeze(): void {
    this.#around.reaper.collect();
    this.#stopping = true;
    clearInterval(this.#promptTimer);
  }

  signalChildren(signal: NodeJS.Signals, whom: "process" | "group"): void {
    for (const { pid } of this.ranks) if (pid !== undefined) sendSignal(whom === "group" ? -pid : pid, signal);
  }

  /** The descendants that a signal to the living children's groups does not reach. */
  #signalOthers(): void {
    const reached = new Set([process.pid, ...this.ranks.flatMap(({ pid, agent }) => [pid, agent])]);
    for (const { pid, group } of descendants()) if (!reached.has(group)) sendSignal(pid, "SIGTERM");
  }

  /** Children, and commands that they started, that are still running. An agent only waits for its rank. */
  #nameStragglers(): string[] {
    const launchers = new Set([process.pid, ...this.ranks.map(({ agent }) => agent)]);
    const running = this.ranks.filter(({ pid }) => pid !== undefined);
    const others = descendants().filter(
      ({ group, hasEnded }) => !hasEnded && !launchers.has(group) && !running.some(({ pid }) => pid === group),
    );
    const nameOf = ({ pid, name, group }: ProcessInfo): string => {
      const starter = this.ranks.find((rank) => rank.group === group);
      return `process ${pid} (${quote(name)})${starter ? ` of ${starter.child.name}` : ""}`;
    };
    return [...running.map(({ child }) => child.name), ...others.map(nameOf)];
  }

  /**
   * Ends every descendant: by `signal`, and by SIGKILL after the grace or once `hurry` resolves. Resolves to a message
   * if that took SIGKILL. With `isSent` they have all had the signal. Another would kill what the children's traps have
   * started, so it goes only to what outlives the children.
   */
  async stop(signal: NodeJS.Signals, hurry: Promise<void>, isSent: boolean): Promise<string | undefined> {
    const { reaper, request, host, warn } = this.#around;
    if (!isSent) this.signalChildren(signal, "group");
    this.signalChildren("SIGCONT", "group");
    for (const { pid, agent } of this.ranks)
      if (pid === undefined && agent !== undefined) sendSignal(agent, PRIVATE_SIGNAL);
    if (this.ranks.every(({ pid }) => pid === undefined)) await within(AGENT_EXIT_MILLISECONDS, reaper.childless());
    if (!reaper.collect()) return undefined;
    if (isSent && this.ranks.some(({ pid }) => pid !== undefined)) this.#onLastEnd = () => this.#signalOthers();
    else this.#signalOthers();
    let why = `still running ${formatSeconds(request.graceSeconds)} after ${signal}; --grace TIME allows longer`;
    const hurried = hurry.then(() => {
      why = "a second signal cut the grace short";
    });
    await within(request.graceSeconds * 1000, Promise.race([reaper.childless(), hurried]));
    const stragglers = reaper.collect() ? this.#nameStragglers() : [];
    const message = stragglers.length > 0 ? `killed ${listOf(stragglers)} on ${host}: ${why}` : undefined;
    const survivors = await reaper.killAll();
    if (survivors.length > 0) warn(`SIGKILL did not end process ${survivors.join(", ")}`);
    return message;
  }

  get fault(): Fault | undefined {
    return firstCause(this.ranks.flatMap((rank) => rank.fault ?? []));
  }

  /** After `stop`: passes on the rest of the output, and gives each fault its tail. */
  async drain(giveUp: () => boolean): Promise<void> {
    const summaries = await this.#around.console.drain(giveUp);
    for (const rank of this.ranks) {
      const summary = rank.relay === undefined ? undefined : summaries[rank.relay];
      if (!summary) continue;
      if (rank.fault) rank.fault.tail = summary.tail;
      const errno = summary.logError || (summary.consoleError === ERRNO.EPIPE ? 0 : summary.consoleError);
      if (errno === 0) continue;
      const lost = summary.logError ? this.#around.logs?.pathOf(rank.child) : `the output of ${rank.child.name}`;
      const { message } = new SystemCallError(`cannot write ${lost}`, errno);
      rank.fault = { account: message, status: 1, at: rank.fault?.at ?? performance.now(), final: true };
      this.lostOutput ??= rank.fault;
    }
  }
}

function describeExit({ status, signal }: Exit): string {
  return signal === undefined ? `exited with status ${status}` : `was killed by ${signalName(signal)}`;
}
