/** This rank's part in one queue, from joining it until it is over or the rank leaves, for a command or a client's loop. */
import { betweenAgents } from "../comm/calls.ts";
import type { Caller } from "../comm/deadline.ts";
import { procedure } from "../comm/describe.ts";
import { type Replica, sharedStateOf } from "../comm/shared-state.ts";
import type { World } from "../comm/world.ts";
import type { Queue, QueueStep, Rules, Task, TaskResult, Terms } from "../coordination/queue.ts";
import type { Effect } from "../coordination/state.ts";
import type { WaitReason } from "../membership/protocol.ts";
import type { QueueStatus } from "../status/report.ts";
import { type Failure, MusterError, toMusterError, usageError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import { within } from "../util/pacing.ts";
import { listOf } from "../util/wording.ts";
import { LogFile } from "./log-file.ts";
import { OrderedOutput } from "./ordered-output.ts";
import { type Display, Reporter } from "./reporter.ts";
import type { Output } from "./spool.ts";
import { errorOf, progressOf } from "./summary.ts";
import { Upload } from "./upload.ts";

/** A rank that leaves waits only so long for each of its last two steps, since the others may be on their way out too. */
const FLUSHING_MILLISECONDS = 2000;
const LEAVING_MILLISECONDS = 1000;

export interface MemberOptions extends Terms, Omit<Rules, "skipped"> {
  /** What messages call it. */
  title: string;
  /** Its timeout bounds each wait for ranks to arrive, and none for tasks. */
  caller: Pick<Caller, "timeout" | "note" | "hasGone">;
  /** Aborts when the caller has gone. */
  connection: AbortSignal;
  display: Display;
  files?: FileContext;
}

export interface Ending {
  status: QueueStatus;
  /** The same on every rank, and the reporter has shown it. */
  failure?: Failure;
}

interface History {
  /** How many queues this rank has joined. */
  count: number;
  members: Set<QueueMember>;
  /** Those that it has left, and that others may still be working on. */
  left: Queue[];
}

const histories = new WeakMap<World, History>();

export function queueStatusOf(world: World): QueueStatus | undefined {
  const [member] = histories.get(world)?.members ?? [];
  return member?.status;
}

export class QueueMember {
  readonly #replica: Replica;
  readonly #history: History;
  readonly #number: number;
  readonly #joined = Promise.withResolvers<void>();
  readonly #ended = Promise.withResolvers<Ending>();
  readonly #asking: PromiseWithResolvers<Task | undefined>[] = [];
  readonly #endActivity: () => void;
  #queue: Queue | undefined;
  #reporter: Reporter | undefined;
  #output: OrderedOutput | undefined;
  #upload: Promise<Upload> | undefined;
  /** Ends the watch over a wait for other ranks. */
  #endWait: (() => void) | undefined;
  #leaving: Promise<void> | undefined;
  #isOver = false;

  /** For a world that has formed. A rank's k-th queue is every other's k-th, so it can be in only one at a time. */
  static async join(world: World, options: MemberOptions): Promise<QueueMember> {
    const history = histories.get(world) ?? { count: 0, members: new Set(), left: [] };
    histories.set(world, history);
    for (const earlier of [...history.members]) {
      if (earlier.#leaving || earlier.options.caller.hasGone?.()) await earlier.leave();
    }
    if (world.size > 1 && history.members.size > 0) {
      const advice = "run one after the other, or in worlds from split";
      throw usageError(`this rank is in another map or queue of the world ${world.name}; ${advice}`);
    }
    const member = new QueueMember(world, options, history);
    await Promise.race([member.#joined.promise, member.ended]);
    return member;
  }

  private constructor(
    readonly world: World,
    readonly options: MemberOptions,
    history: History,
  ) {
    this.#replica = sharedStateOf(world);
    this.#history = history;
    this.#number = history.count++;
    this.#endActivity = world.plane.activity.begin(world.name, procedure(options.title));
    this.ended.catch(() => {});
    world.isUsed = true;
    history.members.add(this);
    this.#replica.earlyListeners.add(this.#onEffect);
    this.#replica.onFailure.add(this.#abandon);
    const { root, keepsOrder, connection } = options;
    void this.#submit({ step: "join", host: world.peers[world.rank]?.host ?? "", root, keepsOrder });
    connection.addEventListener("abort", () => void this.leave());
    if (connection.aborted) void this.leave();
  }

  /** Rejects if this rank leaves, or cannot go on. */
  get ended(): Promise<Ending> {
    return this.#ended.promise;
  }

  get isRoot(): boolean {
    return this.world.rank === this.options.root;
  }

  get status(): QueueStatus | undefined {
    return this.#queue && { ...progressOf(this.#queue), waitingFor: this.#waitReason()?.text };
  }

  #submit(step: QueueStep): Promise<void> {
    return this.#replica.submit({ type: "queue", queue: this.#number, ...step }).then(() => {}, this.#abandon);
  }

  /** Hands out no more, and ends the map on every rank with this error. */
  readonly fail = async (cause: unknown): Promise<void> => {
    // What goes wrong once the caller has gone is no fault of the map.
    if (this.#leaving || this.options.connection.aborted) return;
    await this.#submit({ step: "fail", failure: toMusterError(cause).toJSON() });
  };

  async #beginUpload(): Promise<Upload> {
    const { log, files } = this.options;
    if (log === undefined) return new Upload(undefined);
    const isInTheWay = ({ isOver, rules }: Queue): boolean => !isOver && rules?.log === log;
    while (this.#history.left.some(isInTheWay) && !this.#isOver) await Bun.sleep(10);
    const [file, done] = await LogFile.resume(log, files);
    if (this.#reporter) this.#reporter.useLog(file);
    else file.close();
    return new Upload(done);
  }

  /**
   * For the root, with each item as JSON. Resolves, once every rank has them, to whether more are wanted. A problem
   * with them fails the map.
   */
  async add(items: readonly string[], isLast: boolean): Promise<boolean> {
    const isWanted = (): boolean => !this.#isOver && !this.#queue?.failure && !this.#queue?.rules;
    try {
      if (!isWanted()) return false;
      this.#upload ??= this.#beginUpload();
      const upload = await this.#upload;
      for (const step of upload.steps(items)) await this.#submit(step);
      if (!isLast || !isWanted()) return isWanted();
      const { retries, halts, log } = this.options;
      this.#upload = undefined;
      await this.#submit({ step: "start", at: now(), rules: { skipped: upload.skipped, retries, halts, log } });
    } catch (cause) {
      await this.fail(cause);
    }
    return false;
  }

  /** Finishes a task, if there is one, and asks for another. Resolves to nothing when the queue is over. */
  async next(result?: TaskResult, output?: Output): Promise<Task | undefined> {
    if (result && output) result = await this.#withOutput(result, output);
    if (this.#isOver) return this.ended.then(() => undefined);
    const asking = Promise.withResolvers<Task | undefined>();
    this.#asking.push(asking);
    void this.#submit({ step: "next", at: now(), result });
    return asking.promise;
  }

  async #withOutput(result: TaskResult, output: Output): Promise<TaskResult> {
    try {
      return { ...result, output: await this.#output?.send(result.ticket, output) };
    } catch (cause) {
      await this.fail(cause);
      return { ...result, status: result.status || 1 };
    }
  }

  readonly #onEffect = (effect: Effect): void => {
    if (effect.type !== "queue" || effect.queue.number !== this.#number) return;
    const { queue, rank, task } = effect;
    if (task && rank === this.world.rank) this.#asking.shift()?.resolve(task);
    if (task || !queue.hosts.has(this.world.rank)) return;
    if (!this.#queue) this.#onJoined(queue);
    if (queue.isOver && !this.#leaving) return void this.#conclude(queue);
    if (queue.reporter === this.world.rank && !this.#reporter) this.#becomeReporter(queue);
    this.#output?.onChanged();
    this.#reporter?.onChanged();
    this.#watchWait();
  };

  #onJoined(queue: Queue): void {
    this.#queue = queue;
    const events = { onArrival: () => this.#reporter?.onChanged(), onError: this.fail };
    if (this.options.keepsOrder) this.#output = new OrderedOutput(this.world, queue, events);
    this.#joined.resolve();
  }

  #becomeReporter(queue: Queue): void {
    const { display, log, files, connection } = this.options;
    const submit = (step: QueueStep): Promise<void> => this.#submit(step);
    const status = (): QueueStatus => this.status as QueueStatus;
    this.#reporter = new Reporter({
      queue,
      display,
      connection,
      output: this.#output,
      submit,
      fail: this.fail,
      status,
    });
    if (queue.rules?.log !== undefined) this.#reporter.takeOverLog(log ?? queue.rules.log, files);
  }

  /** Undefined unless the queue stands still for ranks that have yet to come to it, or for the reporter. */
  #waitReason(): WaitReason | undefined {
    const { world, options } = this;
    const { awaited, rules, failure, running, unprinted, reporter = options.root } = this.#queue as Queue;
    if (!rules && !failure)
      return this.isRoot ? undefined : { ranks: [options.root], text: `the items of ${world.nameOf(options.root)}` };
    if (running > 0) return undefined;
    if (awaited.size === 0) {
      const text = `${world.nameOf(reporter)} to print the output`;
      return unprinted.turns.size > 0 ? { ranks: [reporter], text } : undefined;
    }
    const names = listOf(Array.from(awaited, (rank) => world.nameOf(rank)));
    return { ranks: [...awaited], text: `${names} to call ${options.title}` };
  }

  #watchWait(): void {
    const { awaited, rules, failure, running } = this.#queue as Queue;
    const isWaiting = rules || failure ? running === 0 && awaited.size > 0 : !this.isRoot;
    if (isWaiting === (this.#endWait !== undefined)) return;
    this.#endWait?.();
    this.#endWait = undefined;
    if (!isWaiting) return;
    const { promise, resolve } = Promise.withResolvers<void>();
    const { title, caller } = this.options;
    const reason = async (): Promise<WaitReason> => this.#waitReason() ?? { ranks: [], text: "the other ranks" };
    this.#endWait = resolve;
    betweenAgents(this.world, title, caller, reason, (deadline) => deadline.wait(promise)).catch(this.#abandon);
  }

  /** This rank may end at once afterwards, so the others must have the close too. The outcome stands even if they do not. */
  async #conclude(queue: Queue): Promise<void> {
    this.#stop();
    await this.#replica.submit({ type: "confirm" }).catch(() => {});
    this.#ended.resolve({ status: progressOf(queue), failure: errorOf(queue)?.toJSON() });
    for (const { resolve } of this.#asking.splice(0)) resolve(undefined);
  }

  readonly #abandon = (error: MusterError): void => {
    if (!this.#isOver) void this.leave(error);
  };

  /** Its tasks go back, as though the rank were lost. */
  leave(error = new MusterError("usage", `this rank has left the ${this.options.title}`)): Promise<void> {
    if (this.#isOver) return this.#leaving ?? Promise.resolve();
    this.#leaving ??= Promise.resolve().then(async () => {
      if (this.#reporter) await within(FLUSHING_MILLISECONDS, this.#reporter.flush());
      this.#stop();
      if (this.#queue) this.#history.left = [...this.#history.left.filter(({ isOver }) => !isOver), this.#queue];
      await within(LEAVING_MILLISECONDS, this.#submit({ step: "leave" }));
      this.#ended.reject(error);
      for (const { reject } of this.#asking.splice(0)) reject(error);
    });
    return this.#leaving;
  }

  #stop(): void {
    this.#isOver = true;
    this.#replica.earlyListeners.delete(this.#onEffect);
    this.#replica.onFailure.delete(this.#abandon);
    this.#history.members.delete(this);
    this.#reporter?.stop();
    this.#output?.close();
    this.#endWait?.();
    this.#endActivity();
  }
}

function now(): number {
  return Date.now() / 1000;
}
