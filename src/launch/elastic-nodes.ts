/**
 * The launchers of an elastic job. After a loss they regroup, for which they need no store. To take in a newcomer they form
 * a new world through the rendezvous. If too few are left, or that fails, they wait there as newcomers do.
 */
import { FORMING_SECONDS } from "../comm/deadline.ts";
import { allgatherAs } from "../comm/join.ts";
import type { Plane, World } from "../comm/world.ts";
import { PROTOCOL_VERSION } from "../membership/protocol.ts";
import type { Store } from "../store/store.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { unlessAborted, within } from "../util/pacing.ts";
import { awaitInvitation, candidatesIn, invite } from "./gathering.ts";
import type { Assembly, Nodes } from "./nodes.ts";
import { summariseCommand } from "./offer.ts";
import { type Invitation, type Node, Registry } from "./registry.ts";
import { joinLaunchers, type Rendezvous, type RendezvousRequest } from "./rendezvous.ts";
import { isBroken, regroupLaunchers } from "./survivors.ts";

/** All who are invited were alive a moment ago, so a world that takes more beats than this to form has lost one. */
const FORMING_BEATS = 15;
/** A launcher that cannot be reached must not stop a running job again and again. */
const FORMING_TRIES = 2;
/** How long a job that is over waits for its spares to hear of that. */
const PARTING_BEATS = 3;

/** Forming closes its store, but the registry goes on using this one. */
function keptOpen(store: Store): Store {
  return {
    isSlow: store.isSlow,
    describe: () => store.describe(),
    put: (...args) => store.put(...args),
    watch: (...args) => store.watch(...args),
    list: (prefix) => store.list(prefix),
    remove: (key) => store.remove(key),
    async close() {},
  };
}

export class ElasticNodes implements Nodes {
  world: World | undefined;
  readonly #wish: RendezvousRequest;
  readonly #rendezvous: Rendezvous;
  readonly #signal: AbortSignal;
  readonly #registry: Registry;
  readonly #least: number;
  readonly #spent = new Set<string>();
  /** The control plane that this launcher formed last. To close it closes those that regrouping has made. */
  #plane: Plane | undefined;
  /** The launchers at the last count. */
  #ids: string[] = [];

  constructor(wish: RendezvousRequest, rendezvous: Rendezvous, terms: string, signal: AbortSignal) {
    const { request, placement } = wish;
    this.#wish = wish;
    this.#rendezvous = rendezvous;
    this.#signal = signal;
    this.#least = placement.elastic?.least ?? placement.count;
    const own = {
      host: hostName(),
      terms: `${terms} of protocol ${PROTOCOL_VERSION}`,
      command: request.job ? undefined : summariseCommand(request.argv).digest,
      preferredRank: placement.preferredRank ?? rendezvous.rank,
      servesStore: rendezvous.hosted,
    };
    this.#registry = new Registry(rendezvous.store, own, placement.count);
  }

  async assemble(used: number): Promise<Assembly | { status: number }> {
    // A job of a fixed size needs the registry only to start.
    if (this.world && !this.#wish.placement.elastic) return { world: this.world, restarts: used };
    let restarts = used;
    for (let isNew = false; ; ) {
      this.#signal.throwIfAborted();
      if (this.world && isBroken(this.world)) await this.#regroup(this.world);
      if (!this.world) {
        const outcome = await this.#wait();
        if ("status" in outcome) return outcome;
        await this.#form(outcome);
        isNew = true;
        continue;
      }
      const { world } = this;
      const arrivals = world.rank === 0 && !isNew ? await this.#findArrivals(world) : [];
      const own = { id: this.#registry.own.id, restarts, next: arrivals.length > 0 ? invite(arrivals) : undefined };
      const all = await allgatherAs(world, "the count of nodes", own).catch((cause) => {
        if (toMusterError(cause).kind !== "peer_lost") throw cause;
      });
      if (!all) continue;
      restarts = Math.max(...all.map((each) => each.restarts));
      this.#count(
        world,
        all.map(({ id }) => id),
      );
      const next = all[0]?.next;
      if (!next && world.size >= this.#least) return { world, restarts };
      await this.#leaveWorld();
      isNew = true;
      if (!next) {
        this.#noteShortage(world.size);
        continue;
      }
      const invitation = { world: next.world, ids: [...this.#ids, ...next.ids] };
      if (world.rank === 0) this.#registry.update({ invitation });
      await this.#form(invitation);
    }
  }

  #count(world: World, ids: string[]): void {
    const isFirst = world.rank === 0;
    if (isFirst) void this.#registry.remove(this.#ids.filter((id) => !ids.includes(id)));
    this.#ids = ids;
    this.#registry.update({ formerRank: world.rank, isLeftOut: false, invitation: undefined }, isFirst);
  }

  #noteShortage(size: number): void {
    const { placement, warn } = this.#wish;
    const shortage = `the job needs ${this.#least} nodes, and has ${size} left`;
    if (placement.elastic?.isClosed && this.#rendezvous.givenTimeout === undefined) {
      const advice = "a node from outside the scheduler's step would need --master or --rendezvous to find it";
      throw new MusterError("peer_lost", { reason: shortage, advice });
    }
    warn(`${shortage}; waiting for more`);
  }

  async #regroup(world: World): Promise<void> {
    const survivors = await regroupLaunchers(world);
    if (survivors) {
      this.world = survivors;
      return;
    }
    this.#signal.throwIfAborted();
    const why = "this node is cut off from those that may go on with the job";
    if (this.#wish.placement.elastic?.isClosed) throw new MusterError("peer_lost", why);
    this.#wish.warn(`${why}; waiting to be taken in again`);
    this.#registry.update({ isLeftOut: true });
    await this.#leaveWorld();
  }

  async #leaveWorld(): Promise<void> {
    const plane = this.#plane;
    this.world = this.#plane = undefined;
    await plane?.close();
  }

  #wait(): Promise<Invitation | { status: number }> {
    const { placement, warn } = this.#wish;
    const { store, givenTimeout, timeout } = this.#rendezvous;
    return awaitInvitation(this.#registry, {
      least: this.#least,
      most: placement.count,
      settleSeconds: placement.elastic?.settleSeconds ?? 0,
      timeoutSeconds: this.#ids.length === 0 ? timeout : (givenTimeout ?? FORMING_SECONDS),
      boundsSpare: givenTimeout !== undefined || !placement.elastic,
      spent: this.#spent,
      describeStore: () => store.describe(),
      note: warn,
      signal: this.#signal,
    });
  }

  /** Leaves this launcher without a world if it is worth another try. */
  async #form({ world: name, ids }: Invitation): Promise<void> {
    const registry = this.#registry;
    registry.update({ state: "running" });
    this.#spent.add(name);
    const rendezvous = { ...this.#rendezvous, store: keptOpen(this.#rendezvous.store) };
    const seat = { rank: ids.indexOf(registry.own.id), size: ids.length };
    const caller = { timeout: (FORMING_BEATS * registry.beat) / 1000, signal: this.#signal };
    try {
      this.world = await joinLaunchers(this.#wish, rendezvous, { name, seat, caller });
      this.#plane = this.world.plane;
    } catch (cause) {
      const { kind, message } = toMusterError(cause);
      const mayPass = (kind === "timeout" || kind === "peer_lost") && this.#spent.size < FORMING_TRIES;
      if (this.#signal.aborted || (this.#ids.length === 0 && !mayPass)) throw cause;
      this.#wish.warn(`the nodes have to meet again: ${message}`);
    }
  }

  #arrivals(world: World): Node[] {
    // A member's entry may have been read before it took its place.
    const newcomers = candidatesIn(this.#registry).filter(({ id }) => !this.#ids.includes(id));
    return newcomers.slice(0, this.#wish.placement.count - world.size);
  }

  /** A launcher that has only now become the first has yet to find out who waits. The store may be gone, though. */
  async #findArrivals(world: World): Promise<Node[]> {
    const registry = this.#registry;
    if (world.size === this.#wish.placement.count) return [];
    const isInDoubt = (): boolean => registry.others.some(({ state, isAlive }) => state === "waiting" && !isAlive);
    registry.update({});
    await within(registry.beat / 4, this.#nextRead());
    for (const deadline = performance.now() + 1.5 * registry.beat; isInDoubt() && performance.now() < deadline; ) {
      await within(deadline - performance.now(), this.#nextRead());
    }
    return this.#arrivals(world);
  }

  /** A job that runs can do without its store, and so outlives that store's failure. */
  #nextRead(): Promise<void> {
    return this.#registry.nextRead().catch(() => new Promise(() => {}));
  }

  async awaitArrivals(signal: AbortSignal): Promise<string[]> {
    for (;;) {
      await unlessAborted(this.#nextRead(), signal);
      const arrivals = this.world?.rank === 0 ? this.#arrivals(this.world) : [];
      if (arrivals.length > 0) return arrivals.map(({ host }) => host);
    }
  }

  get spares(): string[] {
    return candidatesIn(this.#registry).map(({ id }) => id);
  }

  async close(ending?: Node["ending"]): Promise<void> {
    const registry = this.#registry;
    await this.#leaveWorld();
    if (ending?.ids.length) {
      registry.update({ state: "over", ending });
      const deadline = performance.now() + PARTING_BEATS * registry.beat;
      do await within(deadline - performance.now(), this.#nextRead());
      while (performance.now() < deadline && registry.others.some(({ id }) => ending.ids.includes(id)));
    }
    await registry.close();
  }
}
