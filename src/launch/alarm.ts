import { nextSplit } from "../comm/split.ts";
import type { World } from "../comm/world.ts";
import { MusterError } from "../util/errors.ts";
import type { Fault } from "./blame.ts";
import { isBroken } from "./survivors.ts";

/**
 * How one launcher calls all the others, once. It is a world of all launchers that has no other use than to be failed. So
 * the news spreads as any failure does, and the launchers' own world stays fit for their next agreement. It also rings
 * when a launcher is lost.
 */
export class Alarm {
  /** The fault that set it off here, with the time at which it did. */
  cause: Fault | undefined;
  readonly #rung = Promise.withResolvers<void>();
  readonly #launchers: World;
  readonly #world: World;
  #isHeard = false;

  private constructor(launchers: World, world: World) {
    this.#launchers = launchers;
    this.#world = world;
    launchers.watchers.add(this.#rung.resolve);
    world.watchers.add(() => this.#hear());
    this.#hear();
    if (isBroken(launchers)) this.#rung.resolve();
  }

  /** A collective. */
  static async set(launchers: World): Promise<Alarm> {
    return new Alarm(launchers, (await nextSplit(launchers, "alarm", 0, {})) as World);
  }

  #hear(): void {
    const heard = this.#world.plane.membership.messageFailureOf(this.#world.id);
    if (!heard) return;
    this.#isHeard = true;
    if (heard.data) this.cause ??= { ...(heard.data as Fault), at: performance.now() };
    this.#rung.resolve();
  }

  get rung(): Promise<void> {
    return this.#rung.promise;
  }

  raise(fault?: Fault): void {
    if (this.#isHeard) return;
    this.#isHeard = true;
    this.cause = fault;
    this.#rung.resolve();
    this.#world.failAll(new MusterError("peer_lost", fault?.account ?? "a launcher has news", [], fault));
  }

  discard(): void {
    this.#launchers.watchers.delete(this.#rung.resolve);
    void this.#world.leave();
  }
}
