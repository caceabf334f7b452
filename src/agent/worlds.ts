/** A rank's worlds, each made on first use, and how each finds its peers. */

import { Activity } from "../comm/activity.ts";
import type { Group } from "../comm/group.ts";
import type { WorldPlan } from "../comm/membership.ts";
import type { Settings } from "../comm/settings.ts";
import { World } from "../comm/world.ts";
import type { Role, RoleWorld, Seat, WorldName } from "../identity/types.ts";
import { ownWorld, requireWholeJob, seatIn } from "../identity/worlds.ts";
import type { StoreLocation } from "../store/location.ts";
import { openStore } from "../store/open-store.ts";
import type { StoreOptions } from "../store/store.ts";
import { hostOf } from "../util/addresses.ts";
import {
  type InnerQuestion,
  type InnerWorldName,
  innerMembers,
  Summons,
  summon,
  watchForming,
} from "./inner-worlds.ts";

export interface Situation {
  role: Role;
  settings(): Settings;
  location(world: RoleWorld): StoreLocation;
  onForming?(world: World): void;
}

function isInner(name: WorldName): name is InnerWorldName {
  return name === "node" || name === "leaders";
}

/** Whether this rank serves an HTTP store. The location's host may turn out to be another rank's than rank 0's. */
function hosting(role: Role, world: RoleWorld, seat: Seat, location: StoreLocation): Omit<StoreOptions, "token"> {
  if (location.kind !== "http") return { host: seat.rank === 0 ? "yes" : "no" };
  if (location.paddle) {
    if (role.role !== "server" || role.rank !== 0) return { host: "no" };
    return { host: "yes", awaitWorld: world === "server" && role.workerNum > 0 ? "worker" : undefined };
  }
  if (seat.rank === (location.hostRank ?? 0)) return { host: "yes" };
  const mayBeThere = location.configured ? role.rank === 0 : location.hostRank === undefined && role.localRank === 0;
  return { host: mayBeThere ? "if-local" : "no" };
}

/** Only where the environment says so for certain. */
function knownHost({ paddle, workerNum, hosts, size, role }: Role, world: RoleWorld, rank: number): string | undefined {
  const serverRank = world === "server" ? rank : rank - workerNum;
  const endpoint = serverRank >= 0 ? paddle?.serverEndpoints[serverRank] : paddle?.workerEndpoints[rank];
  if (paddle) return endpoint && hostOf(endpoint);
  if (world !== role) return undefined;
  return hosts?.length === 1 ? hosts[0] : hosts?.length === size ? hosts[rank] : undefined;
}

export class Worlds {
  readonly #situation: Situation;
  readonly #activity = new Activity();
  readonly #worlds = new Map<WorldName, World>();
  readonly #summonses = new Map<InnerWorldName, Summons>();

  constructor(situation: Situation) {
    this.#situation = situation;
  }

  /** Throws for a world that this process does not belong to. */
  get(name: WorldName = ownWorld(this.#situation.role)): World {
    let world = this.#worlds.get(name);
    if (!world) {
      requireWholeJob(this.#situation.role);
      world = isInner(name) ? this.#makeInner(name) : this.#makeOuter(name);
      this.#worlds.set(name, world);
    }
    return world;
  }

  started(name: WorldName = ownWorld(this.#situation.role)): World | undefined {
    return this.#worlds.get(name);
  }

  knownSeat(name: WorldName = ownWorld(this.#situation.role)): Seat | undefined {
    return isInner(name) ? this.get(name).formed?.group : seatIn(this.#situation.role, name);
  }

  #makeOuter(name: RoleWorld): World {
    const { role } = this.#situation;
    const seat = seatIn(role, name);
    const settings = this.#situation.settings();
    const location = this.#situation.location(name);
    const isPaddles = location.kind === "http" && location.paddle;
    // Server 0 serves Paddle's store until the workers have formed, so they do that first, as under Paddle.
    const first = isPaddles && name === "all" ? this.get() : undefined;
    const prepare = async (): Promise<WorldPlan> => {
      this.#situation.onForming?.(world);
      await first?.form();
      const options = { ...hosting(role, name, seat, location), token: settings.token };
      const needsStore = seat.size > 1 || (isPaddles && (name === "worker" || options.awaitWorld !== undefined));
      return {
        ...seat,
        settings,
        oneHost: seat.size === 1 || (location.kind === "file" && location.local),
        store: needsStore ? await openStore(location, options) : undefined,
        advice: location.advice,
        hostOf: (rank) => knownHost(role, name, rank),
      };
    };
    const world = new World(name, this.#activity, prepare, first);
    return this.#answering(world);
  }

  #summons(group: Group, name: InnerWorldName): Summons {
    const summons = this.#summonses.get(name) ?? new Summons(group, name);
    this.#summonses.set(name, summons);
    return summons;
  }

  #makeInner(name: InnerWorldName): World {
    const parent = this.get();
    const prepare = async (): Promise<WorldPlan> => {
      const { group } = await parent.form();
      const members = innerMembers(group, name);
      watchForming(world, group, members);
      return {
        rank: members.indexOf(group.rank),
        size: members.length,
        settings: { ...this.#situation.settings(), ...(name === "node" && { ports: undefined }) },
        oneHost: name === "node" || members.length === 1,
        store: members.length > 1 ? this.#summons(group, name) : undefined,
        hostOf: (rank) => group.table.peers[members[rank] ?? 0]?.host,
      };
    };
    const world = new World(name, this.#activity, prepare, parent);
    return this.#answering(world);
  }

  #answering(world: World): World {
    world.onAgentQuestion = async (question: InnerQuestion) => {
      const { group } = await world.form();
      const inner = this.get(question.world);
      if (question.topic === "summons") this.#summons(group, question.world).receive(question.entry);
      inner.form().catch(() => {});
      if (question.topic === "convene") return { failure: inner.failure };
      return summon(group, question.world, question.entry, question.onward);
    };
    return world;
  }

  async close(): Promise<void> {
    await Promise.all([...this.#worlds.values()].map((world) => world.close()));
  }
}
