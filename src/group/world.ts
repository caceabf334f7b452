/** One world as a rank's calls see it, from forming to failing: their order, their numbers and their waiting. */
import { MusterError, toMusterError } from "../errors.ts";
import type { EngineCall } from "../native/world.ts";
import { Leader } from "../rendezvous/formation/leader.ts";
import { Member } from "../rendezvous/formation/member.ts";
import type { Absence, Formation, FormationPlan, Question } from "../rendezvous/formation/protocol.ts";
import type { Activity } from "./activity.ts";
import { Group } from "./group.ts";
import { Mail } from "./mail.ts";
import type { Settings } from "./settings.ts";
import { Station } from "./station.ts";
import { Survey, type SurveyQuestion } from "./survey.ts";
import { type Caller, Vigil } from "./vigil.ts";

export interface WorldPlan extends Omit<FormationPlan, "world" | "terms" | "courier"> {
  settings: Settings;
  oneHost: boolean;
}

export interface Formed {
  group: Group;
  mail: Mail;
  survey: Survey;
}

/** What the body of a collective works with. */
export interface Call {
  readonly group: Group;
  readonly rank: number;
  readonly size: number;
  /** One call of the engine. All ranks must make the same ones. */
  step(call: EngineCall): Promise<void> | undefined;
  /** Waits for something of this rank's own, but not past the call's end. */
  wait<Result>(promise: Promise<Result>): Promise<Result>;
}

/** A place in an order. It must be released, whether or not it was used. */
export interface Turn {
  ready: Promise<void> | undefined;
  release(): void;
}

export class Queue {
  #last: Promise<void> | undefined;

  takeTurn(): Turn {
    const ready = this.#last;
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#last = promise;
    const pass = (): void => {
      if (this.#last === promise) this.#last = undefined;
      resolve();
    };
    return { ready, release: () => (ready ? void ready.then(pass) : pass()) };
  }
}

export interface Attendance {
  /** Whom the call waits for, once the world has formed. */
  absence?(formed: Formed): Promise<Absence>;
  /** Its timeout, or its caller's going, does not fail the world. */
  harmless?: boolean;
  number?(): number;
}

export class World {
  readonly collectives = new Queue();
  /** A send or recv holds its turn only until the mailbox knows of it. */
  readonly messages = new Queue();
  /** Answers the questions of type `agent`, which mean nothing to the world itself. */
  onAgentQuestion: (question: never) => Promise<object> = async () => ({});
  /** The first cause, once a call of this rank has met it. Every later call repeats it. */
  failure: MusterError | undefined;
  #formed: Formed | undefined;
  #forming: Promise<Formed> | undefined;
  #isReady = false;
  #station: Station | undefined;
  #formation: Formation | undefined;
  #rank: number | undefined;
  #calls = 0;

  constructor(
    readonly name: string,
    readonly activity: Activity,
    /** Called on first use. It may wait for the parent to form. */
    readonly prepare: () => Promise<WorldPlan>,
    readonly parent?: World,
  ) {}

  /** Undefined until every rank has its links. */
  get formed(): Formed | undefined {
    return this.#isReady ? this.#formed : undefined;
  }

  get isStarted(): boolean {
    return this.#forming !== undefined;
  }

  /** Starts forming, if nothing has yet. It goes on whether or not any call waits for it. */
  form(): Promise<Formed> {
    this.#forming ??= this.#form().catch((cause) => {
      const error = toMusterError(cause);
      // That this rank is no member is its own affair, and no failure of the world.
      if (error.kind === "usage" && !this.#station) this.#forming = undefined;
      else this.failure ??= error;
      throw this.failure ?? error;
    });
    return this.#forming;
  }

  async #form(): Promise<Formed> {
    const { settings, oneHost, store, ...seat } = await this.prepare();
    try {
      if (this.failure) throw this.failure;
      this.#station = new Station(seat.size, settings, oneHost);
    } catch (cause) {
      await store?.close(AbortSignal.abort());
      throw cause;
    }
    const terms = { algorithm: settings.algorithm, liveness: settings.liveness };
    const plan = { ...seat, world: this.name, terms, courier: this.#station };
    const formation = seat.rank === 0 || !store ? new Leader({ ...plan, store }) : new Member({ ...plan, store });
    if (formation instanceof Member) formation.onLateFailure = (error) => this.#formed?.group.fail(error);
    this.#formation = formation;
    this.#rank = seat.rank;
    this.#station.responder = (question) => this.#answer(question);

    const { table, rank } = await formation.outcome;
    const group = new Group(this.#station, table, rank);
    const survey = new Survey(group, () => ({ rank, calls: this.#calls, ...this.activity.report() }));
    this.#rank = rank;
    this.#formed = { group, mail: new Mail(group), survey };
    if (this.failure) throw group.fail(this.failure);
    // Once this is through, no rank needs another for its table, its board or its first links.
    await group.run({ collective: "barrier" }, "join", 0);
    this.#isReady = true;
    return this.#formed;
  }

  async #answer(question: Question | SurveyQuestion | { type: "agent" }): Promise<object> {
    if (question.type === "survey" || question.type === "laggards") {
      if (!this.#formed) throw new Error("not formed yet");
      return this.#formed.survey.answer(question);
    }
    if (question.type === "agent") return this.onAgentQuestion(question as never);
    return (this.#formation as Formation).answer(question);
  }

  /** Whom forming waits for. */
  async absence(): Promise<Absence> {
    if (this.#formed) return this.#formed.survey.absentFrom(0);
    if (this.parent && !this.parent.formed) return this.parent.absence();
    return this.#formation?.absence() ?? { ranks: [], text: "the rendezvous to open" };
  }

  /** Fails the world on every rank that can be told, and resolves to the first cause. */
  async fail(error: MusterError): Promise<MusterError> {
    if (!this.#formed && this.#formation) {
      await this.#formation.fail(error);
      // The table may have come first after all.
      const cause = await this.#formation.outcome.then(() => error, toMusterError);
      if (!this.#formed) this.failure ??= cause;
    } else if (!this.#formed && this.parent?.isStarted && !this.parent.formed) {
      this.failure ??= await this.parent.fail(error);
    }
    const first = this.#formed?.group.fail(error) ?? error;
    this.failure ??= first;
    return this.failure;
  }

  /** Runs a call that may wait, once the world has formed. */
  async attend<Result>(
    description: string,
    caller: Caller,
    { absence, harmless, number }: Attendance,
    body: (formed: Formed, vigil: Vigil) => Promise<Result> | Result,
  ): Promise<Result> {
    if (this.failure) throw this.failure;
    const end = this.activity.begin(this.name, description);
    const vigil = new Vigil(caller, {
      describe: () => (this.#isReady && number ? `call ${number()}, ${description},` : description),
      isForming: () => !this.#isReady,
      absence: () => (this.formed && absence?.(this.formed)) || this.absence(),
      abandonment: () => this.#abandonment(description),
      giveUp: async (error) => (harmless ? error : this.fail(error)),
    });
    try {
      return await body(this.formed ?? (await vigil.wait(this.form())), vigil);
    } catch (cause) {
      if (cause === this.#formed?.group.heardFailure) this.failure ??= toMusterError(cause);
      throw cause;
    } finally {
      vigil.end();
      end();
    }
  }

  /** This rank's own reason to fail the world. */
  blameSelf(reason: string): MusterError {
    const who = this.#rank === undefined ? "this rank" : `rank ${this.#rank} on ${this.#station?.card.host}`;
    return new MusterError("peer_lost", `${who} ${reason}`, this.#rank === undefined ? [] : [this.#rank]);
  }

  #abandonment(description: string): MusterError {
    return this.blameSelf(`has left its call: the caller of ${description} was killed or disconnected`);
  }

  /**
   * Runs a collective in its turn. Ranks agree if their descriptions do. An error of the body fails the world if
   * anything has been sent, except a usage error, which the body must then raise on every rank alike.
   */
  collective<Result>(
    turn: Turn,
    description: string,
    caller: Caller,
    body: (call: Call) => Promise<Result>,
  ): Promise<Result> {
    let number = 0;
    let hasTurn = false;
    const attendance: Attendance = {
      number: () => number || this.#calls + 1,
      absence: ({ survey }) => survey.absentFrom(number || this.#calls + Number(hasTurn)),
    };
    return this.attend(description, caller, attendance, async ({ group }, vigil) => {
      if (turn.ready) await vigil.wait(turn.ready);
      hasTurn = true;
      if (this.failure) throw this.failure;
      const step = (call: EngineCall): Promise<void> | undefined => {
        number ||= ++this.#calls;
        const pending = group.run(call, description, number);
        // An interruption fails the world, which ends the step; until then C has the buffers.
        if (pending) void vigil.arm();
        return pending;
      };
      try {
        return await body({ group, rank: group.rank, size: group.size, step, wait: (promise) => vigil.wait(promise) });
      } catch (cause) {
        const error = toMusterError(cause);
        if (number === 0 || error.kind === "usage") throw error;
        const named = error.ranks.length > 0 || error === group.heardFailure;
        throw group.fail(
          named ? error : new MusterError(error.kind, `${group.name(group.rank)}: ${error.message}`, [group.rank]),
        );
      }
    });
  }

  /** Leaves the world. Calls that still wait end with an error. */
  async close(): Promise<void> {
    const reason = this.blameSelf("has left");
    if (!this.#formed && this.#forming) await this.fail(reason);
    this.failure ??= reason;
    while (this.#formed?.mail.hasLent) await Bun.sleep(10);
    this.#formed?.group.close(reason);
    this.#station?.close();
  }
}
