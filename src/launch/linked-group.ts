/** The launchers of a job on several nodes. Their world lasts through restarts, unless the job changes its size. */

import { writeLauncherKey } from "../auth/launcher-key.ts";
import { addressForPeers } from "../comm/address.ts";
import { allgatherAs } from "../comm/join.ts";
import type { World } from "../comm/world.ts";
import { digest } from "../identity/values.ts";
import type { UserGuard } from "../store/http/guard.ts";
import { listeningAddress } from "../store/http/location-host.ts";
import type { StoreServer } from "../store/http/server.ts";
import { readPortRange } from "../store/ports.ts";
import { readToken } from "../store/token.ts";
import { formatEndpoint } from "../util/addresses.ts";
import { ERROR_KINDS, MusterError, toMusterError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import { listOf } from "../util/wording.ts";
import { Alarm } from "./alarm.ts";
import { type Fault, firstCause, isConsequence } from "./blame.ts";
import type { EventLog, EventReader } from "./event-log.ts";
import type { Agreement, LauncherGroup, OfferMaker, Outcome } from "./launcher-group.ts";
import { LinkedEventLog } from "./linked-event-log.ts";
import { fixedNodes, type Nodes } from "./nodes.ts";
import { havePortClash, type Offer } from "./offer.ts";
import { joinAll, openRendezvous, type Rendezvous, type RendezvousRequest } from "./rendezvous.ts";
import { endsJob, judge } from "./verdict.ts";

/** Launchers on one host may pick the same free ports. A clash that stays is one of ports that the user fixed. */
const OFFER_ROUNDS = 4;
/** How long a launcher that leaves a half-formed meeting takes to tell the others. */
const LEAVING_MILLISECONDS = 1000;

interface Meeting {
  rendezvous: Rendezvous;
  nodes: Nodes;
}

export class LinkedGroup implements LauncherGroup {
  readonly #wish: RendezvousRequest;
  readonly #leaving = new AbortController();
  #joining: Promise<Meeting> | undefined;
  #nodes: Nodes | undefined;
  /** The world of the last agreement, and this node's address as its launchers reach it. */
  #world: World | undefined;
  #address = "";
  #store: StoreServer | undefined;
  #alarm: Alarm | undefined;
  #brokenAt: number | undefined;
  #awaitingArrivals = new AbortController();
  #arrival: Fault | undefined;
  /** Those that waited before the job ended. One that comes later may belong to the next job. */
  #spares: string[] = [];

  constructor(wish: RendezvousRequest) {
    this.#wish = wish;
  }

  async #join(): Promise<Meeting> {
    const { signal } = this.#leaving;
    const { elastic, master } = this.#wish.placement;
    const rendezvous = await openRendezvous(this.#wish, signal);
    // Without ranks or a master, nothing but the registry can tell which launcher is to be the first.
    if (elastic || (rendezvous.rank === undefined && !master)) {
      const { ElasticNodes } = await import("./elastic-nodes.ts");
      this.#nodes = new ElasticNodes(this.#wish, rendezvous, this.#terms(), signal);
    } else {
      this.#nodes = fixedNodes(await joinAll(this.#wish, rendezvous, signal));
    }
    return { rendezvous, nodes: this.#nodes };
  }

  async #adopt(world: World): Promise<void> {
    if (world === this.#world) return;
    this.#world = world;
    this.#brokenAt = undefined;
    world.watchers.add(() => {
      if (world === this.#world) this.#brokenAt ??= performance.now();
    });
    // Its key is the old world's.
    await this.#store?.stop();
    this.#store = undefined;
    // Launchers that differ in their terms find out here.
    await allgatherAs(world, this.#terms(), null);
    this.#address = this.#wish.placement.address ?? (await addressForPeers(world));
  }

  /** The first launcher serves the ranks' store: the master's port must be left to the framework. */
  async #serveRanks(host: string, userGuard: UserGuard | undefined): Promise<string> {
    const { serveStore } = await import("../store/http/server.ts");
    const { first, last } = readPortRange(this.#wish.env) ?? { first: 0, last: 0 };
    const [address, token] = [listeningAddress(host), readToken(this.#wish.env)];
    for (let port = last; !this.#store; port--) {
      try {
        this.#store = serveStore(address, port, undefined, token, userGuard);
      } catch (cause) {
        if (port === first) throw cause;
      }
    }
    return `http://${formatEndpoint(host, this.#store.port)}`;
  }

  /** What the launchers must have in common. It names their collective, so a difference is a mismatch that shows it. */
  #terms(): string {
    const { request, placement } = this.#wish;
    const { kind, nodes, slots } = request.shape;
    const lists = nodes ? `, endpoints ${digest(JSON.stringify([nodes.hosts, slots]))}` : "";
    const order = placement.sortByAddress ? ", --sort-ip" : "";
    const rendezvous = request.rendezvous ? ", --rendezvous" : "";
    const mode = request.onFailure === "stop" ? "" : `, --on-failure ${request.onFailure}`;
    const range = placement.elastic ? `, --nnodes ${placement.elastic.least}:${placement.count}` : "";
    return `run (${kind}${mode}${range}, --max-restarts ${request.maxRestarts + request.maxReplacements}${order}${rendezvous}${lists})`;
  }

  async agree(makeOffer: OfferMaker, directory: string, used: number): Promise<Agreement | { status: number }> {
    this.#joining ??= this.#join();
    const { rendezvous, nodes } = await this.#joining;
    for (let restarts = used; ; ) {
      const assembly = await nodes.assemble(restarts);
      if ("status" in assembly) return assembly;
      restarts = assembly.restarts;
      try {
        const agreement = await this.#agreeIn(assembly.world, rendezvous, makeOffer, directory);
        if (this.#wish.placement.elastic) this.#watchArrivals(nodes);
        return { ...agreement, restarts };
      } catch (cause) {
        // No rank has started, so this loss uses no restart.
        if (!this.#outlives(cause)) throw cause;
      }
    }
  }

  #outlives(cause: unknown): boolean {
    const isLoss = toMusterError(cause).kind === "peer_lost";
    return isLoss && this.#wish.placement.elastic !== undefined && !this.#leaving.signal.aborted;
  }

  #watchArrivals(nodes: Nodes): void {
    this.#awaitingArrivals = new AbortController();
    this.#arrival = undefined;
    const raise = (hosts: string[]): void => {
      if (this.#alarm?.cause) return;
      const account = `${hosts.length > 1 ? "nodes have" : "a node has"} arrived on ${listOf(hosts)}`;
      this.#arrival = { account, status: 0, at: performance.now(), isArrival: true };
      this.raiseAlarm(this.#arrival);
    };
    nodes.awaitArrivals(this.#awaitingArrivals.signal).then(raise, () => {});
  }

  async #agreeIn(
    world: World,
    { location, hosted, userCheck }: Rendezvous,
    makeOffer: OfferMaker,
    directory: string,
  ): Promise<Omit<Agreement, "restarts">> {
    const { request, placement } = this.#wish;
    await this.#adopt(world);
    const address = this.#address;
    const { rank } = world;
    this.#alarm?.discard();
    this.#alarm = await Alarm.set(world);

    // A shared directory serves the ranks as well as it did the launchers, and keeps their secret.
    const given = request.rendezvous ?? (location.kind === "file" ? location.directory : undefined);
    const provenHost =
      hosted && location.kind === "http" && !world.plane.endpoint.restrictedTo ? location.host : undefined;
    const key = world.plane.endpoint.deriveSecret("the ranks' store");
    const userGuard = userCheck?.kind === "munge" && !given ? { munge: userCheck.munge, key } : undefined;
    const store = rank === 0 && !given ? await this.#serveRanks(provenHost ?? address, userGuard) : undefined;

    for (let round = 1; ; round++) {
      const item = { offer: makeOffer(rank, address), store, hosted, isGuarded: userGuard !== undefined };
      const items = await allgatherAs(world, "the launchers' offers", item);
      const offers: Offer[] = items.map(({ offer }) => offer);
      if (round < OFFER_ROUNDS && havePortClash(offers)) continue;
      if (items[0]?.isGuarded) writeLauncherKey(directory, key);
      // An elastic job keeps the master's port, for newcomers.
      const master = items[0]?.hosted && !placement.elastic ? placement.master : undefined;
      return {
        offers,
        launcher: rank,
        rendezvous: given ?? (items[0]?.store as string),
        master,
      };
    }
  }

  alarm(): Promise<void> {
    return (this.#alarm as Alarm).rung;
  }

  raiseAlarm(fault: Fault): void {
    this.#alarm?.raise(fault);
  }

  async conclude(own: Outcome): Promise<Fault | undefined> {
    const world = this.#world as World;
    const isElastic = this.#wish.placement.elastic !== undefined;
    this.#awaitingArrivals.abort();
    this.#spares = [];
    try {
      // Hosts' clocks differ, but all leave this first exchange together, so the faults' ages can be compared.
      await allgatherAs(world, "the end of the job", null);
      const now = performance.now();
      const faults = [own.fault(), this.#arrival].flatMap((fault) => (fault ? { ...fault, at: fault.at - now } : []));
      const spares = world.rank === 0 ? (this.#nodes as Nodes).spares : [];
      const all = await allgatherAs(world, "the job's failures", { faults, hasSucceeded: own.hasSucceeded, spares });
      this.#spares = all[0]?.spares ?? [];
      return judge(all, isElastic);
    } catch (cause) {
      const at = this.#brokenAt ?? performance.now();
      const known = [own.fault(), this.#alarm?.cause].filter((fault) => fault !== undefined);
      const final = !this.#outlives(cause) || known.some((fault) => endsJob(fault, isElastic));
      const earlier = firstCause(known.filter((fault) => fault.at < at && !fault.isArrival && !isConsequence(fault)));
      if (earlier) return { ...earlier, final };
      const { kind, message, ranks } = toMusterError(cause);
      const [lost] = ranks;
      const isLoss = kind === "peer_lost" && lost !== undefined;
      const account = isLoss ? `lost the launcher of ${own.childrenOf(lost)}: ${message}` : message;
      return { account, status: ERROR_KINDS[kind].status, at, final };
    }
  }

  openEventLog(reader: EventReader): EventLog {
    return new LinkedEventLog(this.#world as World, this.#alarm as Alarm, reader);
  }

  async close(reason?: MusterError | number): Promise<void> {
    this.#leaving.abort();
    this.#awaitingArrivals.abort();
    this.#alarm = undefined;
    if (this.#joining) await within(LEAVING_MILLISECONDS, Promise.allSettled([this.#joining]));
    const world = this.#nodes?.world;
    if (reason instanceof MusterError && world && !world.failure) {
      world.failAll(new MusterError(reason.kind, `${world.nameOf(world.rank)}: ${reason.message}`));
    }
    const ending = typeof reason === "number" ? { status: reason, ids: this.#spares } : undefined;
    await Promise.all([this.#nodes?.close(ending), this.#store?.stop()]);
  }
}
