/** A rank's worlds by their names, and how each root world finds its peers. */

import { chooseUserCheck } from "../auth/user-check.ts";
import { Activity } from "../comm/activity.ts";
import { ControlPlane, type WorldPlan } from "../comm/control-plane.ts";
import { FORMING_SECONDS } from "../comm/deadline.ts";
import { originOf, type Supervision } from "../comm/lineage.ts";
import { replacementEntrance } from "../comm/replacement-entrance.ts";
import type { Settings } from "../comm/settings.ts";
import type { World } from "../comm/world.ts";
import { isStartedTogether } from "../identity/started-together.ts";
import type { Role, RoleWorld, Seat, SplitName, WorldName } from "../identity/types.ts";
import { isSplitName } from "../identity/world-names.ts";
import { ownWorld, requireWholeJob, seatIn } from "../identity/worlds.ts";
import type { StoreLocation } from "../store/location.ts";
import { openStore } from "../store/open-store.ts";
import type { StoreOptions } from "../store/store.ts";
import { hostOf } from "../util/addresses.ts";
import type { KnownCause } from "../util/dismissal.ts";
import { type MusterError, usageError } from "../util/errors.ts";

export interface Situation {
  role: Role;
  settings(): Settings;
  location(world: RoleWorld): StoreLocation;
  /** What to do about a rank that is missing. */
  adviceOnMissing?: string;
  /** Given where this process only stands in for a rank that has ended: what it tells the others. */
  ending?(world: RoleWorld, rank: number): MusterError;
  supervision?: Supervision;
  /** How often the launcher had started this rank before. */
  start?: number;
  onForming?(plane: ControlPlane): void;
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
  /** One for the role's world, and in a job with servers perhaps one for `all`. */
  readonly #planes = new Map<RoleWorld, ControlPlane>();
  #isClosed = false;

  constructor(situation: Situation) {
    this.#situation = situation;
  }

  /** Throws for a world that this process does not belong to. */
  get(name: WorldName | SplitName = ownWorld(this.#situation.role)): World {
    if (name === "node" || name === "leaders") return this.#planeOf(ownWorld(this.#situation.role))[name];
    if (!isSplitName(name)) return this.#planeOf(name).root;
    const world = this.started(name);
    if (!world) throw usageError(`this rank has no world ${name}: it is not among its ranks, or has freed it`);
    return world;
  }

  /** Those that exist, whether or not they have formed. */
  all(): World[] {
    const planes = [...this.#planes.values()];
    const named = planes.flatMap(({ root, node, leaders }) =>
      this.#isOwn(root.name) ? [root, node, leaders] : [root],
    );
    const made = planes.flatMap(({ lineage }) => [...lineage.planes].flatMap(({ worlds }) => [...worlds.values()]));
    return [...named, ...made.filter((world) => world.isMade && !world.hasLeft)];
  }

  started(name: WorldName | SplitName = ownWorld(this.#situation.role)): World | undefined {
    // A replacement's own world is the one that the others have from `regroup`.
    const isAlias = ({ plane, peers: [founder] }: World): boolean =>
      plane.admission?.isReplacement === true && founder !== undefined && plane.lineage.nameFor(founder, 0, 0) === name;
    const all = this.all();
    return all.find((world) => world.name === name) ?? all.find(isAlias);
  }

  knownSeat(name: WorldName | SplitName = ownWorld(this.#situation.role)): Seat | undefined {
    const isFixed = name !== "node" && name !== "leaders" && !isSplitName(name);
    if (isFixed && !(this.#situation.start && this.#isOwn(name))) return seatIn(this.#situation.role, name);
    const world = this.get(name);
    return world.isFormed ? world : undefined;
  }

  /** Undefined unless the first failure has a culprit. A rank that is only late is none. */
  firstCause(): KnownCause | undefined {
    const { role } = this.#situation;
    const failed = this.all().filter((each) => !each.successor && (each.failure ?? each.plane.failure));
    const world = failed.find(({ name }) => name === this.#activity.firstFailedWorld) ?? failed[0];
    const failure = world?.failure ?? world?.plane.failure;
    if (!world || !failure || failure.kind === "timeout" || failure.ranks.length === 0) return undefined;
    const offset = seatIn(role, world.plane.lineage.name as RoleWorld).rank - role.rank;
    const culprits = failure.ranks.map(
      (rank) => (world.isSeated ? originOf(world.plane.table, world.members[rank] ?? rank) : rank) - offset,
    );
    const scope = world.isSeated ? world.plane.membership.causeOf(world.id)?.scope : undefined;
    return {
      message: failure.message,
      culprits: culprits.filter((rank) => rank >= 0 && rank < role.size),
      isVictim: !culprits.includes(role.rank),
      isAnnounced: world.isFormed && (scope === "all" || scope === "member"),
    };
  }

  #isOwn(name: string): boolean {
    return name === this.#situation.role.role;
  }

  #planeOf(name: RoleWorld): ControlPlane {
    const known = this.#planes.get(name);
    if (known) return known;
    const { role } = this.#situation;
    requireWholeJob(role);
    const seat = seatIn(role, name);
    const settings = this.#situation.settings();
    const location = this.#situation.location(name);
    const isPaddles = location.kind === "http" && location.paddle;
    // Server 0 serves Paddle's store until the workers have formed, so they do that first, as under Paddle.
    const first = isPaddles && name === "all" ? this.get().plane : undefined;
    const { start } = this.#situation;
    const supervision = this.#isOwn(name) ? this.#situation.supervision : undefined;
    const oneHost = seat.size === 1 || (location.kind === "file" && location.local);
    const site = { size: seat.size, settings, oneHost, start };
    const prepare = async (): Promise<WorldPlan> => {
      this.#situation.onForming?.(plane);
      await first?.form();
      const options = { ...hosting(role, name, seat, location), token: settings.token };
      const needsStore = seat.size > 1 || (isPaddles && (name === "worker" || options.awaitWorld !== undefined));
      return {
        ...seat,
        ...site,
        store: needsStore
          ? await openStore(location, { ...options, userCheck: await chooseUserCheck(settings, location) })
          : undefined,
        advice: location.advice,
        adviceOnMissing: this.#situation.adviceOnMissing,
        ending: this.#situation.ending?.(name, seat.rank),
        hostOf: (rank) => knownHost(role, name, rank),
      };
    };
    const plane: ControlPlane = new ControlPlane({
      name,
      noun: "rank",
      formingSeconds: isStartedTogether(role) ? Number.POSITIVE_INFINITY : FORMING_SECONDS,
      activity: this.#activity,
      prepare,
      supervision,
      entrance: supervision && start ? replacementEntrance(site, seat.rank, supervision) : undefined,
      first,
      splitsByHost: this.#isOwn(name),
    });
    if (this.#isClosed) void plane.close();
    this.#planes.set(name, plane);
    return plane;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#planes.values()].map((plane) => plane.close()));
  }
}
