/** One world as a rank's calls see it: their order, their numbers and their waiting. */

import type { WaitReason } from "../membership/protocol.ts";
import type { EngineCall } from "../native/world.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import type { Group } from "./group.ts";
import { type Formed, Membership } from "./membership.ts";
import { Queue, type Turn } from "./queue.ts";
import { type Caller, Vigil } from "./vigil.ts";

/** What the body of a collective works with. */
export interface Call {
  readonly group: Group;
  readonly rank: number;
  readonly size: number;
  /** Counted from 1, and known once the first step has been made. */
  number(): number;
  /** One call of the engine. All ranks must make the same ones. */
  step(call: EngineCall): Promise<void> | undefined;
  /** Waits for something of this rank's own, but not past the call's end. */
  wait<Result>(promise: Promise<Result>): Promise<Result>;
}

export interface Attendance {
  /** Whom the call waits for, once the world has formed. */
  waitReason?(formed: Formed): Promise<WaitReason>;
  /** Its timeout, or its caller's going, does not fail the world. */
  harmless?: boolean;
  number?(): number;
}

export class World extends Membership {
  readonly collectives = new Queue();
  /** A send or recv holds its turn only until the mailbox knows of it. */
  readonly messages = new Queue();

  /** Runs a call that may wait, once the world has formed. */
  async attend<Result>(
    description: string,
    caller: Caller,
    { waitReason, harmless, number }: Attendance,
    body: (formed: Formed, vigil: Vigil) => Promise<Result> | Result,
  ): Promise<Result> {
    if (this.failure) throw this.failure;
    const end = this.activity.begin(this.name, description);
    const vigil = new Vigil(caller, {
      describe: () => (this.formed && number ? `call ${number()}, ${description},` : description),
      isForming: () => !this.formed,
      waitReason: () => (this.formed && waitReason?.(this.formed)) || this.waitReason(),
      abandonment: () => this.abandonment(description),
      giveUp: async (error) => (harmless ? error : this.fail(error)),
    });
    try {
      return await body(this.formed ?? (await vigil.wait(this.form())), vigil);
    } catch (cause) {
      if (cause === this.heardFailure) this.failure ??= toMusterError(cause);
      throw cause;
    } finally {
      vigil.end();
      end();
    }
  }

  abandonment(description: string): MusterError {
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
      number: () => number || this.calls + 1,
      waitReason: ({ survey }) => survey.absentFrom(number || this.calls + Number(hasTurn)),
    };
    return this.attend(description, caller, attendance, async ({ group }, vigil) => {
      if (turn.ready) await vigil.wait(turn.ready);
      hasTurn = true;
      if (this.failure) throw this.failure;
      const step = (call: EngineCall): Promise<void> | undefined => {
        number ||= ++this.calls;
        const pending = group.run(call, description, number);
        // An interruption fails the world, which ends the step; until then C has the buffers.
        if (pending) void vigil.arm();
        return pending;
      };
      try {
        const { rank, size } = group;
        return await body({ group, rank, size, number: () => number, step, wait: (promise) => vigil.wait(promise) });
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

  /** For a caller that has nothing to prepare between taking its turn and making the call. */
  nextCollective<Result>(description: string, caller: Caller, body: (call: Call) => Promise<Result>): Promise<Result> {
    const turn = this.collectives.takeTurn();
    return this.collective(turn, description, caller, body).finally(turn.release);
  }
}
