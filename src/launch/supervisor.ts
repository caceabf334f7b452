/** The launcher's working half: runs a job's generations, and answers signals. See parent.ts for the other half. */
import { mkdirSync, write } from "node:fs";
import { join } from "node:path";
import { findSlurmTask } from "../identity/ancestors.ts";
import { Console } from "../native/console.ts";
import { PRIVATE_SIGNAL } from "../util/dismissal.ts";
import { type MusterError, toMusterError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { within } from "../util/pacing.ts";
import type { Environment } from "../util/parse.ts";
import { Attempt } from "./attempt.ts";
import { culpritWait, describeFault, type Fault, signalStatus } from "./blame.ts";
import { CarryOn } from "./carry-on.ts";
import { completeVariables } from "./child.ts";
import type { LauncherGroup, OfferMaker } from "./launcher-group.ts";
import { Logs, planBackups, writeBackups } from "./logs.ts";
import { describeOtherCommand, fixedPorts, makeOffer } from "./offer.ts";
import {
  endingSignals,
  JOB_SKEW_MILLISECONDS,
  NODE_SKEW_MILLISECONDS,
  NOTICE_SIGNALS,
  TERMINAL_SIGNALS,
} from "./parent.ts";
import { describeChildren, makePlan, type Plan } from "./plan.ts";
import { freePorts } from "./ports.ts";
import { promptRule } from "./prompts.ts";
import { Reaper } from "./reaper.ts";
import type { Request } from "./request.ts";
import { createRunDirectory, pathWithMuster, removeRunDirectory, runDirectoryOf } from "./run-directory.ts";
import { StopOnFailure } from "./stop-on-failure.ts";
import { useTorchBackend, writeTorchBackend } from "./torch-backend.ts";

/** Schedulers signal both halves of the launcher at once, so only a later signal counts as a second one. */
const REPEAT_MILLISECONDS = 500;
/** What a signalled launcher allows, beyond the grace, for its reader and for the other launchers. */
const PARTING_MILLISECONDS = 2000;

const NEVER = new Promise<never>(() => {});

export interface Duty {
  request: Request;
  env: Environment;
  parent: number;
  launchers: LauncherGroup;
  warn(message: string): void;
}

export class Supervisor {
  readonly #duty: Duty;
  readonly #reaper = new Reaper();
  readonly #directory: string;
  readonly #signalled = Promise.withResolvers<undefined>();
  readonly #hurry = Promise.withResolvers<void>();
  #signal: { name: NodeJS.Signals; at: number } | undefined;
  readonly #isUnderSlurm = findSlurmTask() !== undefined;
  /** Whether Slurm has sent SIGTERM to every process of the job. */
  #isSignalledBySlurm = false;
  /** Whether the parent was killed, so that this process is about to exit. */
  #isOrphaned = false;
  #restarts = 0;
  #reported: Promise<unknown> = Promise.resolve();
  #attempt: Attempt | undefined;
  #console: Console | undefined;
  #logs: Logs | undefined;
  /** Resolves when a signalled launcher has waited long enough since its children ended. */
  #outOfTime: Promise<void> = NEVER;

  constructor(duty: Duty) {
    this.#duty = duty;
    this.#directory = runDirectoryOf(duty.parent, duty.env);
    // A signal of its own, because it comes as the parent's main thread dies, while the parent still shows as the parent.
    process.on("SIGALRM", () => this.#onParentKilled());
    for (const name of endingSignals()) {
      process.on(name, () => {
        const isSlurms = name === "SIGTERM" && this.#isUnderSlurm;
        this.#isSignalledBySlurm ||= isSlurms;
        // At a time limit Slurm sends two, which is no call to hurry.
        if (!isSlurms || !this.#signal) this.#onEndingSignal(name);
      });
    }
    process.on(PRIVATE_SIGNAL, async () => {
      await Bun.sleep(NODE_SKEW_MILLISECONDS);
      if (!this.#isSignalledBySlurm) this.#onEndingSignal("SIGTERM");
    });
    for (const name of NOTICE_SIGNALS) {
      const stops = duty.request.stoppingSignals.includes(name);
      process.on(name, () => (stops ? this.#onEndingSignal(name) : this.#attempt?.signalChildren(name, "process")));
    }
    for (const name of TERMINAL_SIGNALS) process.on(name, () => this.#attempt?.signalChildren(name, "group"));
    process.on("SIGTSTP", () => this.#attempt?.signalChildren("SIGSTOP", "group"));
  }

  #onParentKilled(): void {
    this.#isOrphaned = true;
    this.#attempt?.freeze();
    // The other launchers hear of it no later than their ranks do.
    void Promise.allSettled([this.#cleanUp(), this.#duty.launchers.close()]).then(() =>
      process.exit(signalStatus("SIGKILL")),
    );
  }

  #onEndingSignal(name: NodeJS.Signals): void {
    if (!this.#signal) {
      this.#signal = { name, at: performance.now() };
      this.#signalled.resolve(undefined);
      if (this.#duty.request.onFailure !== "stop") return;
      const raiseAlarm = (): void => this.#duty.launchers.raiseAlarm(this.#signalFault() as Fault);
      if (this.#isSignalledBySlurm) setTimeout(raiseAlarm, JOB_SKEW_MILLISECONDS);
      else raiseAlarm();
    } else if (performance.now() - this.#signal.at > REPEAT_MILLISECONDS) {
      this.#hurry.resolve();
    }
  }

  async #cleanUp(): Promise<void> {
    await this.#reaper.killAll();
    removeRunDirectory(this.#directory);
  }

  /** Resolves to the launcher's exit status. */
  async run(): Promise<number> {
    const { request, launchers, warn } = this.#duty;
    const { logDirectory, overwrite, temporaryLogs } = request.output;
    let ending: MusterError | number | undefined;
    try {
      createRunDirectory(this.#directory);
      if (this.#duty.request.torch.replacesGloo) writeTorchBackend(this.#directory);
      this.#logs = logDirectory === undefined ? undefined : new Logs(logDirectory, overwrite, temporaryLogs);
      if (temporaryLogs) warn(`redirected output goes to ${logDirectory}`);
      const status = await this.#runGenerations();
      // A job may go on without a launcher that was signalled.
      if (!this.#signal) ending = status;
      return status;
    } catch (cause) {
      ending = toMusterError(cause);
      throw ending;
    } finally {
      this.#attempt?.freeze();
      await launchers.close(ending);
      await this.#cleanUp();
    }
  }

  async #runGenerations(): Promise<number> {
    const { request, warn } = this.#duty;
    for (let generation = 0; ; generation++) {
      const fault = await this.#runGeneration(generation).finally(() => this.#isOrphaned && NEVER);
      if (!fault) return 0;
      if (!this.#attempt?.isDueToReader(fault)) this.#report(describeFault(fault));
      if (fault.final || (!fault.isArrival && this.#restarts === request.maxRestarts)) return fault.status;
      if (!fault.isArrival) warn(`restarting the job (${++this.#restarts} of ${request.maxRestarts})`);
    }
  }

  #report(message: string): void {
    if (this.#console?.stalled) return;
    this.#console?.endErrorLine();
    this.#duty.warn(message);
  }

  /** The ranks' reader may have stalled, and the launcher must go on answering signals and the other launchers. */
  readonly #reportSoon = (message: string): void => {
    this.#reported = this.#reported.then(() => new Promise((resolve) => write(2, `muster: ${message}\n`, resolve)));
  };

  #signalFault(): Fault | undefined {
    if (!this.#signal) return undefined;
    const { name, at } = this.#signal;
    return {
      account: `the launcher on ${hostName()} got ${name}`,
      status: signalStatus(name),
      at,
      final: true,
      isSignal: true,
    };
  }

  async #runGeneration(generation: number): Promise<Fault | undefined> {
    const directory = join(this.#directory, `${generation}`);
    mkdirSync(directory);
    const { request, env, launchers } = this.#duty;
    const offer: OfferMaker = (launcher, address) =>
      makeOffer(request, launcher, request.placement?.address ?? address, freePorts(env, fixedPorts(request)));
    const agreement = await Promise.race([this.#signalled.promise, launchers.agree(offer, directory, this.#restarts)]);
    if (!agreement) return this.#signalFault();
    if ("status" in agreement) {
      const account = `the job has ended with status ${agreement.status}, and had no place for this node`;
      return { account, status: agreement.status, at: performance.now(), final: true };
    }
    this.#restarts = agreement.restarts;
    if (request.placement?.elastic && generation > 0) {
      const nodes = agreement.offers.length;
      this.#duty.warn(`starting the job on ${nodes} ${nodes > 1 ? "nodes" : "node"}`);
    }
    const metByAddress = request.placement?.master ?? request.placement?.backend.etcd ?? request.rendezvous;
    const doubt = metByAddress && !request.job && describeOtherCommand(agreement.offers, agreement.launcher);
    if (doubt && generation === 0) this.#duty.warn(doubt);
    const plan = makePlan(request, { ...agreement, directory });
    this.#attempt = this.#prepare(plan, directory);
    if (request.onFailure !== "stop") return this.#carryOn(this.#attempt, plan, agreement.launcher);
    const policy = new StopOnFailure(this.#attempt, request);
    const fault = await this.#supervise(this.#attempt, policy, plan).finally(() => policy.close());
    removeRunDirectory(directory);
    return fault;
  }

  #prepare(plan: Plan, directory: string): Attempt {
    const { request, env, parent, warn } = this.#duty;
    const backups = planBackups(plan.children, env, request.output.logDirectory, directory);
    if (request.torch.replacesGloo) useTorchBackend(plan.children, this.#directory, env);
    const inherited = completeVariables(plan, env, pathWithMuster(this.#directory, env), request);
    writeBackups(backups);
    this.#logs?.record(plan);
    if (request.output.verbosity === "plan") warn(`starting\n${describeChildren(plan.children).trimEnd()}`);
    else if (request.shape.kind === "ipu") warn(`starting\n${request.argv.join("\n")}`);
    // A job of one process has nobody to take turns with, so its prompts need not wait for a newline.
    this.#console ??= new Console(plan.peers.length > 1);
    const prompts = plan.peers.length > 1 ? promptRule(request.inputRank !== undefined, parent) : undefined;
    const around = {
      prompts,
      request,
      host: hostName(),
      reaper: this.#reaper,
      console: this.#console,
      logs: this.#logs,
      warn: this.#reportSoon,
    };
    return new Attempt(plan.children, inherited, around);
  }

  /** Ends this node's children, and passes on the rest of their output. */
  async #stop(attempt: Attempt): Promise<void> {
    const killed = await attempt.stop(this.#signal?.name ?? "SIGTERM", this.#hurry.promise, this.#isSignalledBySlurm);
    let isOutOfTime = false;
    this.#outOfTime = this.#signalled.promise
      .then(() => within(PARTING_MILLISECONDS, this.#hurry.promise))
      .then(() => {
        isOutOfTime = true;
      });
    await attempt.drain(() => isOutOfTime);
    await Promise.race([this.#reported, this.#outOfTime]);
    if (killed) this.#report(killed);
  }

  /** Each failure is named as it comes. A signal ends only this node's part. */
  async #carryOn(attempt: Attempt, plan: Plan, launcher: number): Promise<Fault | undefined> {
    const { request, launchers } = this.#duty;
    const policy = new CarryOn(attempt, { request, plan, launchers, launcher, report: this.#reportSoon });
    await Promise.race([attempt.run(policy), this.#signalled.promise]);
    attempt.freeze();
    const signal = this.#signalFault();
    const told = signal && policy.leave(signal);
    await this.#stop(attempt);
    await Promise.race([Promise.all([told, this.#reported]), this.#outOfTime]);
    const { verdict } = policy;
    // A signal that came only while the output drained has cut that short.
    const own = signal ?? (this.#console?.stalled ? this.#signalFault() : undefined) ?? attempt.lostOutput;
    if (own || !verdict) return own;
    const account = `no rank ended well after the last failure; the first: ${verdict.account}`;
    return { account, status: verdict.status, at: verdict.at, final: true };
  }

  async #supervise(attempt: Attempt, policy: StopOnFailure, plan: Plan): Promise<Fault | undefined> {
    const { launchers, request } = this.#duty;
    await Promise.race([attempt.run(policy), launchers.alarm(), this.#signalled.promise]);
    attempt.freeze();
    if (this.#isUnderSlurm && attempt.fault) await within(NODE_SKEW_MILLISECONDS, this.#signalled.promise);
    let alarmTimer: Timer | undefined;
    const raiseAlarm = (): void => {
      const { fault } = attempt;
      clearTimeout(alarmTimer);
      if (fault && !this.#isSignalledBySlurm)
        alarmTimer = setTimeout(
          () => launchers.raiseAlarm(fault),
          Math.max(0, culpritWait(fault, request.graceSeconds)),
        );
    };
    raiseAlarm();
    // A failure that came before the signal is still the job's first. One that came after may be the signal's work.
    const ownFault = (): Fault | undefined => {
      const [fault, signal] = [attempt.fault, this.#signalFault()];
      return fault && signal && signal.at - fault.at > REPEAT_MILLISECONDS
        ? { ...fault, final: true, isSignal: !fault.final }
        : (signal ?? fault);
    };
    await this.#stop(attempt);
    // Output that could not be written is a failure that shows only now.
    raiseAlarm();
    const outcome = { fault: ownFault, hasSucceeded: policy.hasSucceeded, childrenOf: plan.childrenOf };
    const fault = await Promise.race([launchers.conclude(outcome), this.#outOfTime.then(ownFault)]);
    clearTimeout(alarmTimer);
    if (!fault || !this.#signal) return fault;
    return fault.isArrival ? this.#signalFault() : { ...fault, final: true };
  }
}
