/** A rank's part in one world, from forming it to failing or leaving it. */

import { Leader } from "../membership/leader.ts";
import { Member } from "../membership/member.ts";
import type { Formation, FormationPlan, Question, WaitReason } from "../membership/protocol.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import type { Activity } from "./activity.ts";
import { type AddressQuestion, probeAddresses } from "./address.ts";
import { Group } from "./group.ts";
import { Mail } from "./mail.ts";
import type { Settings } from "./settings.ts";
import { PeerEndpoint } from "./station.ts";
import { Survey, type SurveyQuestion } from "./survey.ts";

export interface WorldPlan extends Omit<FormationPlan, "world" | "terms" | "rpc"> {
  settings: Settings;
  oneHost: boolean;
}

export interface Formed {
  group: Group;
  mail: Mail;
  survey: Survey;
}

export class Membership {
  /** Answers the questions of type `agent`, which mean nothing to the world itself. */
  onAgentQuestion: (question: never) => Promise<object> = async () => ({});
  /** The first cause, once a call of this rank has met it. Every later call repeats it. */
  failure: MusterError | undefined;
  /** The collectives that this rank has begun. */
  protected calls = 0;
  #formed: Formed | undefined;
  #forming: Promise<Formed> | undefined;
  #isReady = false;
  #station: PeerEndpoint | undefined;
  #formation: Formation | undefined;
  #rank: number | undefined;

  constructor(
    readonly name: string,
    readonly activity: Activity,
    /** Called on first use. It may wait for the parent to form. */
    readonly prepare: () => Promise<WorldPlan>,
    readonly parent?: Membership,
  ) {}

  /** Undefined until every rank has its links. */
  get formed(): Formed | undefined {
    return this.#isReady ? this.#formed : undefined;
  }

  /** Its peers can no longer wait for it to come, only for its links. */
  get hasTable(): boolean {
    return this.#formed !== undefined;
  }

  protected get heardFailure(): MusterError | undefined {
    return this.#formed?.group.heardFailure;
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
      // Ranks that have the table would find this one alive, and wait for it. Their links now tell them why not to.
      this.#station?.native.fail(JSON.stringify(this.failure));
      throw this.failure ?? error;
    });
    return this.#forming;
  }

  async #form(): Promise<Formed> {
    const { settings, oneHost, store, ...seat } = await this.prepare();
    try {
      if (this.failure) throw this.failure;
      this.#station = new PeerEndpoint(seat.size, settings, oneHost);
    } catch (cause) {
      await store?.close(AbortSignal.abort());
      throw cause;
    }
    const terms = { algorithm: settings.algorithm, liveness: settings.liveness };
    const plan = { ...seat, world: this.name, terms, rpc: this.#station };
    const formation = seat.rank === 0 || !store ? new Leader({ ...plan, store }) : new Member({ ...plan, store });
    if (formation instanceof Member) formation.onLateFailure = (error) => this.#formed?.group.fail(error);
    this.#formation = formation;
    this.#rank = seat.rank;
    this.#station.responder = (question) => this.#answer(question);

    const { table, rank } = await formation.outcome;
    const group = new Group(this.#station, table, rank);
    group.backstory = () => this.activity.failureOutside(this.name);
    group.watchers.add(() => group.heardFailure && this.activity.noteFailure(this.name, group.heardFailure.message));
    const survey = new Survey(group, () => ({ rank, calls: this.calls, ...this.activity.report() }));
    this.#rank = rank;
    this.#formed = { group, mail: new Mail(group), survey };
    if (this.failure) throw group.fail(this.failure);
    // Once this is through, no rank needs another for its table, its shared segment or its first links.
    await group.run({ collective: "barrier" }, "join", 0);
    this.#isReady = true;
    return this.#formed;
  }

  async #answer(question: Question | SurveyQuestion | AddressQuestion | { type: "agent" }): Promise<object> {
    if (question.type === "survey" || question.type === "laggards" || question.type === "blocked") {
      if (!this.#formed) throw new Error("not formed yet");
      return this.#formed.survey.answer(question);
    }
    if (question.type === "links" && this.#formed) return this.#formed.survey.answer(question);
    if (question.type === "address") return probeAddresses((await this.form()).group, question);
    if (question.type === "agent") return this.onAgentQuestion(question as never);
    return (this.#formation as Formation).answer(question as Question);
  }

  /** Whom forming waits for. */
  async waitReason(): Promise<WaitReason> {
    if (this.#formed) return this.#formed.survey.absentFromForming();
    if (this.parent && !this.parent.formed) return this.parent.waitReason();
    return this.#formation?.waitReason() ?? { ranks: [], text: "the rendezvous to open" };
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

  /** This rank's own reason to fail the world. */
  blameSelf(reason: string): MusterError {
    const who = this.#rank === undefined ? "this rank" : `rank ${this.#rank} on ${this.#station?.peer.host}`;
    return new MusterError("peer_lost", `${who} ${reason}`, this.#rank === undefined ? [] : [this.#rank]);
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
