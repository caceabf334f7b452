/** `--on-failure stop`: decides when this node's children have succeeded, or a failure calls for stopping them. */
import { AGENT_WORD_MILLISECONDS, type Attempt, type LocalRank, type Policy } from "./attempt.ts";
import { culpritWait } from "./blame.ts";
import type { Request } from "./request.ts";
import { StandIns } from "./stand-ins.ts";

export class StopOnFailure implements Policy {
  readonly #attempt: Attempt;
  readonly #graceSeconds: number;
  readonly #standIns: StandIns;
  readonly #over = Promise.withResolvers<void>();
  #awaited: number;
  #timer: Timer | undefined;

  constructor(attempt: Attempt, { graceSeconds, agentFlags }: Request) {
    this.#attempt = attempt;
    this.#graceSeconds = graceSeconds;
    this.#standIns = new StandIns(agentFlags);
    this.#awaited = attempt.ranks.filter(({ child }) => child.awaited).length;
  }

  get over(): Promise<void> {
    return this.#over.promise;
  }

  /** Whether every child that the job waits for has ended well. */
  get hasSucceeded(): boolean {
    return this.#awaited === 0 && !this.#attempt.fault;
  }

  onEnd({ child, env, fault, hasExited }: LocalRank): void {
    if (!fault && child.env.MUSTER_SOCKET) this.#standIns.add(child.seat, env);
    if (child.awaited && hasExited) this.#awaited--;
    this.#judge();
  }

  onAgentEnd(): void {
    this.#judge();
  }

  /** The milliseconds until this rank's fault should stop the job. */
  #patience({ fault, agent, relay, child }: LocalRank): number {
    if (!fault) return Number.POSITIVE_INFINITY;
    const isAgentToTell = agent !== undefined && relay !== undefined && !fault.killed && !fault.final;
    if (isAgentToTell) return fault.at + AGENT_WORD_MILLISECONDS - performance.now();
    // Any culprit is on another node, and it is the alarm that waits for it.
    if (this.#awaited === 0) return 0;
    const hasEnded = (rank: number): boolean =>
      this.#attempt.ranks.some(
        ({ child: { seat }, pid: living }) =>
          seat.role === child.seat.role && seat.rank === rank && living === undefined,
      );
    // A culprit that has ended is no longer cleaning up.
    if (fault.cause?.culprits.length && fault.cause.culprits.every(hasEnded)) fault.cause.isAnnounced = false;
    return culpritWait(fault, this.#graceSeconds);
  }

  #judge(): void {
    clearTimeout(this.#timer);
    if (this.#attempt.isStopping) return;
    const wait = Math.min(...this.#attempt.ranks.map((rank) => this.#patience(rank)));
    if (wait <= 0 || this.hasSucceeded) this.#over.resolve();
    else if (Number.isFinite(wait)) this.#timer = setTimeout(() => this.#judge(), wait);
  }

  close(): Promise<void> {
    return this.#standIns.close();
  }
}
