/** The launchers of a job on several nodes. They form one world, which lasts through the job's restarts. */

import { writeLauncherKey } from "../auth/launcher-key.ts";
import { addressForPeers } from "../comm/address.ts";
import { allgatherAs } from "../comm/join.ts";
import { digest } from "../identity/values.ts";
import type { UserGuard } from "../store/http/guard.ts";
import { listeningAddress } from "../store/http/location-host.ts";
import type { StoreServer } from "../store/http/server.ts";
import { readPortRange } from "../store/ports.ts";
import { readToken } from "../store/token.ts";
import { formatEndpoint } from "../util/addresses.ts";
import { ERROR_KINDS, MusterError, toMusterError } from "../util/errors.ts";
import { within } from "../util/pacing.ts";
import { Alarm } from "./alarm.ts";
import { type Fault, firstCause, isConsequence } from "./blame.ts";
import type { EventLog, EventReader } from "./event-log.ts";
import type { Agreement, LauncherGroup, OfferMaker } from "./launcher-group.ts";
import { LinkedEventLog } from "./linked-event-log.ts";
import { havePortClash, type Offer } from "./offer.ts";
import { meet, type Rendezvous, type RendezvousRequest } from "./rendezvous.ts";

/** Launchers on one host may pick the same free ports. A clash that stays is one of ports that the user fixed. */
const OFFER_ROUNDS = 4;
/** How long a launcher that leaves a half-formed meeting takes to tell the others. */
const LEAVING_MILLISECONDS = 1000;

interface Joined extends Rendezvous {
  /** This node's, as the others reach it. */
  address: string;
}

export class LinkedGroup implements LauncherGroup {
  readonly #wish: RendezvousRequest;
  readonly #leaving = new AbortController();
  #joining: Promise<Joined> | undefined;
  #meeting: Rendezvous | undefined;
  #store: StoreServer | undefined;
  #alarm: Alarm | undefined;
  #brokenAt: number | undefined;

  constructor(wish: RendezvousRequest) {
    this.#wish = wish;
  }

  async #join(): Promise<Joined> {
    this.#meeting = await meet(this.#wish, this.#leaving.signal);
    const { world } = this.#meeting;
    world.watchers.add(() => {
      this.#brokenAt ??= performance.now();
    });
    // Launchers that differ in their terms find out here.
    await allgatherAs(world, this.#terms(), null);
    const address = this.#wish.placement.address ?? (await addressForPeers(world));
    return { ...this.#meeting, address };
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
    return `run (${kind}${mode}, --max-restarts ${request.maxRestarts + request.maxReplacements}${order}${rendezvous}${lists})`;
  }

  async agree(makeOffer: OfferMaker, directory: string): Promise<Agreement> {
    const { request, placement } = this.#wish;
    this.#joining ??= this.#join();
    const { world, location, hosted, address, userCheck } = await this.#joining;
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
      const master = items[0]?.hosted ? placement.master : undefined;
      return {
        offers,
        launcher: rank,
        rendezvous: given ?? (items[0]?.store as string),
        master,
        storeLauncher: given ? undefined : 0,
      };
    }
  }

  alarm(): Promise<void> {
    return (this.#alarm as Alarm).rung;
  }

  raiseAlarm(fault: Fault): void {
    this.#alarm?.raise(fault);
  }

  async conclude(
    ownFault: () => Fault | undefined,
    childrenOf: (launcher: number) => string,
  ): Promise<Fault | undefined> {
    const { world } = this.#meeting as Rendezvous;
    try {
      // Hosts' clocks differ, but all leave this first exchange together, so the faults' ages can be compared.
      await allgatherAs(world, "the end of the job", null);
      const [fault, now] = [ownFault(), performance.now()];
      const faults = await allgatherAs(world, "the job's failures", fault ? { ...fault, at: fault.at - now } : null);
      const reported = faults.filter((each) => each !== null);
      const first = firstCause(reported);
      return first && { ...first, final: reported.some(({ final }) => final) };
    } catch (cause) {
      const at = this.#brokenAt ?? performance.now();
      const known = [ownFault(), this.#alarm?.cause].filter((fault) => fault !== undefined);
      const earlier = firstCause(known.filter((fault) => fault.at < at && !isConsequence(fault)));
      if (earlier) return { ...earlier, final: true };
      const { kind, message, ranks } = toMusterError(cause);
      const [lost] = ranks;
      const account =
        kind === "peer_lost" && lost !== undefined ? `lost the launcher of ${childrenOf(lost)}: ${message}` : message;
      return { account, status: ERROR_KINDS[kind].status, at, final: true };
    }
  }

  openEventLog(reader: EventReader): EventLog {
    return new LinkedEventLog((this.#meeting as Rendezvous).world, this.#alarm as Alarm, reader);
  }

  async close(error?: MusterError): Promise<void> {
    this.#leaving.abort();
    this.#alarm = undefined;
    if (this.#joining) await within(LEAVING_MILLISECONDS, Promise.allSettled([this.#joining]));
    const world = this.#meeting?.world;
    if (error && world && !world.failure) {
      world.failAll(new MusterError(error.kind, `${world.nameOf(world.rank)}: ${error.message}`));
    }
    await Promise.all([world?.plane.close(), this.#store?.stop()]);
  }
}
