import { nextSplit } from "../comm/split.ts";
import type { World } from "../comm/world.ts";
import { MusterError } from "../util/errors.ts";
import type { Fault } from "./blame.ts";

/**
 * One generation's alarm. It is a world of all launchers that has no other use than to be failed, with a child's fault as
 * the cause. So the news spreads as any failure does, and the launchers' own world stays fit for their next agreement.
 */
export class Alarm {
  /** The fault that set it off here, with the time at which it did. */
  cause: Fault | undefined;
  readonly #rung = Promise.withResolvers<void>();

  private constructor(readonly world: World) {
    world.watchers.add(() => this.#hear());
    this.#hear();
  }

  /** A collective. */
  static async set(launchers: World): Promise<Alarm> {
    return new Alarm((await nextSplit(launchers, "alarm", 0, {})) as World);
  }

  #hear(): void {
    const heard = this.world.plane.membership.messageFailureOf(this.world.id);
    if (!heard?.data) return;
    this.cause ??= { ...(heard.data as Fault), at: performance.now() };
    this.ringHere();
  }

  get rung(): Promise<void> {
    return this.#rung.promise;
  }

  /** For a lost launcher, of which the launchers' own world tells everyone. */
  readonly ringHere = (): void => this.#rung.resolve();

  raise(fault: Fault): void {
    if (this.cause) return;
    this.cause = fault;
    this.ringHere();
    this.world.failAll(new MusterError("peer_lost", fault.account, [], fault));
  }
}
