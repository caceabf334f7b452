/** One generation of this node's children: starts them with their agents, watches them and stops them. */
import { closeSync } from "node:fs";
import type { Console } from "../native/console.ts";
import { ERRNO, SystemCallError } from "../native/errno.ts";
import { type Exit, NULL_DEVICE, spawn } from "../native/supervise.ts";
import { PRIVATE_SIGNAL, readCause } from "../util/dismissal.ts";
import { quote, toMusterError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import type { Environment } from "../util/parse.ts";
import { descendants, type ProcessInfo } from "../util/processes.ts";
import { formatSeconds, listOf } from "../util/wording.ts";
import { AgentStarter } from "./agents.ts";
import { culpritWait, type Fault, firstCause, signalName } from "./blame.ts";
import type { Child } from "./child.ts";
import type { Logs } from "./logs.ts";
import { type PromptRule, showPrompts } from "./prompts.ts";
import { type Reaper, sendSignal } from "./reaper.ts";
import type { Request } from "./request.ts";
import type { StandIns } from "./stand-ins.ts";

/** Usually only agents are left at the end, and waiting for them is cheaper than listing every process. */
const AGENT_EXIT_MILLISECONDS = 100;
/** An agent that has not said by then what it knows of a failure is stopped. */
const AGENT_WORD_MILLISECONDS = 1000;

/** As a shell reports a program that is missing, or cannot be run. */
const STATUS_OF_ERRNO: Record<number, number> = { [ERRNO.ENOENT]: 127, [ERRNO.EACCES]: 126 };

export interface Surroundings {
  request: Request;
  host: string;
  reaper: Reaper;
  console: Console;
  logs: Logs | undefined;
  prompts: PromptRule | undefined;
  standIns: StandIns;
  warn(message: string): void;
}

interface Member {
  child: Child;
  env: Environment;
  /** Each is set while that process lives. */
  pid?: number;
  agent?: number;
  /** The process group that it led, which may outlive it. */
  group?: number;
  /** Its place among the console's relays, once started. */
  relay?: number;
  fault?: Fault;
}

export class Attempt {
  readonly #around: Surroundings;
  readonly #members: Member[];
  readonly #over = Promise.withResolvers<void>();
  #awaited: number;
  #stopping = false;
  #promptTimer: Timer | undefined;
  #judgeTimer: Timer | undefined;
  #onLastEnd: (() => void) | undefined;

  constructor(children: readonly Child[], inherited: Environment, around: Surroundings) {
    this.#around = around;
    this.#members = children.map((child) => ({ child, env: { ...inherited, ...child.env } }));
    this.#awaited = children.filter((child) => child.awaited).length;
  }

  /** Resolves when the children have succeeded, or a failure calls for stopping them. */
  run(): Promise<void> {
    const agents = new AgentStarter(this.#around.request.agentFlags);
    for (const member of this.#members) {
      if (member.child.env.MUSTER_SOCKET) this.#try(member, () => this.#startAgent(member, agents));
      else this.#try(member, () => this.#startChild(member));
      if (member.fault) break;
    }
    agents.announce().catch(this.#over.reject);
    return this.#over.promise;
  }

  #try(member: Member, start: () => void): void {
    if (this.#stopping) return;
    try {
      start();
    } catch (cause) {
      const errno = cause instanceof SystemCallError ? cause.errno : 0;
      const what = `could not start: ${toMusterError(cause).message}`;
      this.#fail(member, what, { status: STATUS_OF_ERRNO[errno] ?? 1 }, true);
    }
  }

  #startAgent(member: Member, agents: AgentStarter): void {
    member.agent = agents.start(member.env, () => this.#try(member, () => this.#startChild(member)));
    this.#around.reaper.watch(member.agent, (exit) => {
      member.agent = undefined;
      if (member.fault) member.fault.cause = readCause(member.env.MUSTER_SOCKET ?? "");
      if (this.#stopping) return;
      this.#judge();
      if (member.relay === undefined) {
        this.#fail(member, `could not start: its agent ${describeExit(exit)}`, { status: exit.status || 1 }, true);
      } else if (member.pid !== undefined && exit.status !== 0) {
        this.#around.warn(`the agent of ${member.child.name} ${describeExit(exit)}`);
      }
    });
  }

  #startChild(member: Member): void {
    const { child, env } = member;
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
    member.relay = index;
    try {
      member.pid = spawn({ path, argv: child.argv, env, stdio: [child.readsInput ? 0 : NULL_DEVICE, output, error] });
    } finally {
      closeSync(output);
      closeSync(error);
    }
    member.group = member.pid;
    if (prompts) this.#promptTimer = showPrompts(console, index, member.pid, prompts);
    reaper.watch(member.pid, (exit) => this.#ended(member, exit));
  }

  #ended(member: Member, exit: Exit): void {
    member.pid = undefined;
    // The end of its agent is how the rank's peers learn that it has gone.
    if (member.agent !== undefined) sendSignal(member.agent, PRIVATE_SIGNAL);
    if (this.#onLastEnd && this.#members.every(({ pid }) => pid === undefined)) this.#onLastEnd();
    if (this.#stopping) return;
    if (exit.status !== 0) this.#fail(member, describeExit(exit), exit);
    else if (member.child.env.MUSTER_SOCKET) this.#around.standIns.add(member.child.seat, member.env);
    if (member.child.awaited) this.#awaited--;
    this.#judge();
  }

  #fail(member: Member, what: string, { status, signal }: Exit, final = false): void {
    const account = `${member.child.name} on ${this.#around.host} ${what}`;
    // A shell reports a command that was killed as 128 plus the signal.
    member.fault = { account, status, at: performance.now(), killed: signal !== undefined || status > 128, final };
    this.#judge();
  }

  /** The milliseconds until this member's fault should stop the job. */
  #patience({ fault, agent, relay, child }: Member): number {
    if (!fault) return Number.POSITIVE_INFINITY;
    const isAgentToTell = agent !== undefined && relay !== undefined && !fault.killed && !fault.final;
    if (isAgentToTell) return fault.at + AGENT_WORD_MILLISECONDS - performance.now();
    // Any culprit is on another node, and it is the alarm that waits for it.
    if (this.#awaited === 0) return 0;
    const hasEnded = (rank: number): boolean =>
      this.#members.some(
        ({ child: { seat }, pid: living }) =>
          seat.role === child.seat.role && seat.rank === rank && living === undefined,
      );
    // A culprit that has ended is no longer cleaning up.
    if (fault.cause?.culprits.length && fault.cause.culprits.every(hasEnded)) fault.cause.isAnnounced = false;
    return culpritWait(fault, this.#around.request.graceSeconds);
  }

  #judge(): void {
    clearTimeout(this.#judgeTimer);
    const wait = Math.min(...this.#members.map((member) => this.#patience(member)));
    if (wait <= 0 || (this.#awaited === 0 && !this.fault)) this.#over.resolve();
    else if (Number.isFinite(wait)) this.#judgeTimer = setTimeout(() => this.#judge(), wait);
  }

  /** From here on, a child's end is the launcher's doing and no failure. */
  freeze(): void {
    this.#around.reaper.collect();
    this.#stopping = true;
    clearInterval(this.#promptTimer);
    clearTimeout(this.#judgeTimer);
  }

  signalChildren(signal: NodeJS.Signals, whom: "process" | "group"): void {
    for (const { pid } of this.#members) if (pid !== undefined) sendSignal(whom === "group" ? -pid : pid, signal);
  }

  /** The descendants that a signal to the living children's groups does not reach. */
  #signalOthers(): void {
    const reached = new Set([process.pid, ...this.#members.flatMap(({ pid, agent }) => [pid, agent])]);
    for (const { pid, group } of descendants()) if (!reached.has(group)) sendSignal(pid, "SIGTERM");
  }

  /** Children, and commands that they started, that are still running. An agent only waits for its rank. */
  #nameStragglers(): string[] {
    const launchers = new Set([process.pid, ...this.#members.map(({ agent }) => agent)]);
    const running = this.#members.filter(({ pid }) => pid !== undefined);
    const others = descendants().filter(
      ({ group, hasEnded }) => !hasEnded && !launchers.has(group) && !running.some(({ pid }) => pid === group),
    );
    const nameOf = ({ pid, name, group }: ProcessInfo): string => {
      const starter = this.#members.find((member) => member.group === group);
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
    for (const { pid, agent } of this.#members)
      if (pid === undefined && agent !== undefined) sendSignal(agent, PRIVATE_SIGNAL);
    if (this.#members.every(({ pid }) => pid === undefined)) await within(AGENT_EXIT_MILLISECONDS, reaper.childless());
    if (!reaper.collect()) return undefined;
    if (isSent && this.#members.some(({ pid }) => pid !== undefined)) this.#onLastEnd = () => this.#signalOthers();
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
    return firstCause(this.#members.flatMap((member) => member.fault ?? []));
  }

  /** After `stop`: passes on the rest of the output, and gives each fault its tail. */
  async drain(giveUp: () => boolean): Promise<void> {
    const summaries = await this.#around.console.drain(giveUp);
    for (const member of this.#members) {
      const summary = member.relay === undefined ? undefined : summaries[member.relay];
      if (!summary) continue;
      if (member.fault) member.fault.tail = summary.tail;
      const errno = summary.logError || (summary.consoleError === ERRNO.EPIPE ? 0 : summary.consoleError);
      if (errno === 0) continue;
      const lost = summary.logError ? this.#around.logs?.pathOf(member.child) : `the output of ${member.child.name}`;
      const { message } = new SystemCallError(`cannot write ${lost}`, errno);
      member.fault = { account: message, status: 1, at: member.fault?.at ?? performance.now(), final: true };
    }
  }
}

function describeExit({ status, signal }: Exit): string {
  return signal === undefined ? `exited with status ${status}` : `was killed by ${signalName(signal)}`;
}
