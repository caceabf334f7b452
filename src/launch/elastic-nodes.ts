/**
 * The launchers of an elastic job. After a loss they regroup, for which they need no store. To take in a newcomer they form
 * a new world through the rendezvous. If too few are left, or that fails, they wait there as newcomers do.
 */
import { FORMING_SECONDS } from "../comm/deadline.ts";
import { allgatherAs } from "../comm/join.ts";
import { readSettings } from "../comm/settings.ts";
import type { Plane, World } from "../comm/world.ts";
import { PROTOCOL_VERSION } from "../membership/protocol.ts";
import type { Store } from "../store/store.ts";
import { MusterError, toMusterError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { unlessAborted, within } from "../util/pacing.ts";
import { openContact, tryContact } from "./contact.ts";
import { awaitInvitation, candidatesAmong, invite } from "./gathering.ts";
import type { Assembly, Nodes } from "./nodes.ts";
import { summariseCommand } from "./offer.ts";
import { type Invitation, type Node, Registry } from "./registry.ts";
import { joinLaunchers, type Rendezvous, type RendezvousRequest } from "./rendezvous.ts";
import { isBroken, regroupLaunchers } from "./survivors.ts";

/** All who are invited were alive a moment ago, so a world that takes more beats than this to form has lost one. */
const FORMING_BEATS = 15;
/** Failures to form in a row that end a launcher. One from outside the job is the likelier cause, and so goes first. */
const OUTSIDER_TRIES = 2;
const MEMBER_TRIES = 4;
/** An entry that has just been left behind leads nowhere either, so only this many failed contacts are worth a warning. */
const CONTACT_TRIES = 8;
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
  #failures = 0;
  readonly #failedContacts = new Map<string, number>();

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
    const { placement, warn, env, flags } = this.#wish;
    const contact = openContact(readSettings(env, flags));
    this.#registry.update({ contact: contact.text });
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
    }).finally(contact.close);
  }

  /** Leaves this launcher without a world if it is worth another try. */
  async #form({ world: name, ids }: Invitation): Promise<void> {
    const registry = this.#registry;
    registry.update({ state: "running", contact: undefined });
    this.#spent.add(name);
    const rendezvous = { ...this.#rendezvous, store: keptOpen(this.#rendezvous.store) };
    const seat = { rank: ids.indexOf(registry.own.id), size: ids.length };
    const caller = { timeout: (FORMING_BEATS * registry.beat) / 1000, signal: this.#signal };
    try {
      this.world = await joinLaunchers(this.#wish, rendezvous, { name, seat, caller });
      this.#plane = this.world.plane;
      this.#failures = 0;
    } catch (cause) {
      const { kind, message } = toMusterError(cause);
      const isMember = this.#ids.length > 0 && !registry.own.isLeftOut;
      const mayPass = isMember || kind === "timeout" || kind === "peer_lost";
      if (this.#signal.aborted || !mayPass || ++this.#failures === (isMember ? MEMBER_TRIES : OUTSIDER_TRIES))
        throw cause;
      this.#wish.warn(`the nodes have to meet again: ${message}`);
    }
  }

  /** A member's entry may have been read before it took its place. */
  get #waiting(): Node[] {
    const { own, others } = this.#registry;
    return candidatesAmong([own, ...others]).filter(({ id }) => !this.#ids.includes(id));
  }

  async #isReachable({ plane }: World, { id, host, contact }: Node): Promise<boolean> {
    const obstacle = await tryContact(plane.endpoint, contact);
    if (obstacle === undefined) return true;
    this.#failedContacts.set(id, (this.#failedContacts.get(id) ?? 0) + 1);
    const isAlive = this.#registry.others.some((other) => other.id === id && other.isAlive);
    if (this.#failedContacts.get(id) === CONTACT_TRIES && isAlive) {
      this.#wish.warn(`a node waits on ${host}, but cannot be reached (${obstacle})`);
    }
    return false;
  }

  /** Those that the job has room for, as of the last reading. */
  async #arrivals(world: World): Promise<Node[]> {
    const room = this.#wish.placement.count - world.size;
    const waiting = room > 0 && world.rank === 0 ? this.#waiting : [];
    const reached = await Promise.all(waiting.map((node) => this.#isReachable(world, node)));
    return waiting.filter((_, at) => reached[at]).slice(0, room);
  }

  /** A launcher that has only now become the first has yet to read who waits. The store may be gone, though. */
  async #findArrivals(world: World): Promise<Node[]> {
    if (world.size === this.#wish.placement.count) return [];
    this.#registry.update({});
    await within(this.#registry.beat / 4, this.#nextRead());
    return this.#arrivals(world);
  }

  /** Only a launcher that waits for a place fails with its store. */
  #nextRead(): Promise<void> {
    return this.#registry.nextRead().catch(() => new Promise(() => {}));
  }

  async awaitArrivals(signal: AbortSignal): Promise<string[]> {
    for (;;) {
      await unlessAborted(this.#nextRead(), signal);
      const arrivals = await unlessAborted(this.#arrivals(this.world as World), signal);
      if (arrivals.length > 0) return arrivals.map(({ host }) => host);
    }
  }

  get spares(): string[] {
    return this.#waiting.map(({ id }) => id);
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
