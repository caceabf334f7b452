/**
 * The worlds `node` and `leaders`, which form over the links of the role's world and need no store. A rank that wants
 * one asks its rank 0 to convene it, and that summons the members' agents, whatever their scripts are doing.
 */

import type { Group } from "../comm/group.ts";
import type { Membership } from "../comm/membership.ts";
import { type PeerInfo, Unreached, unreachedError } from "../membership/protocol.ts";
import { relay } from "../membership/relay.ts";
import type { Store } from "../store/store.ts";
import { type Failure, MusterError, usageError } from "../util/errors.ts";
import { unlessAborted } from "../util/pacing.ts";

const WATCH_MILLISECONDS = 250;

export type InnerWorldName = "node" | "leaders";

export type InnerQuestion = { type: "agent"; world: InnerWorldName } & (
  | { topic: "convene" }
  | { topic: "summons"; entry: string; onward: number[] }
);

/** The members' ranks in the role's world. */
export function innerMembers({ table, station, rank }: Group, world: InnerWorldName): number[] {
  const ranks = [...table.peers.keys()];
  const hosts = Map.groupBy(ranks, (other) => table.peers[other]?.hostId);
  const neighbours = hosts.get(station.peer.hostId) ?? [];
  if (world === "node") return neighbours;
  if (neighbours[0] === rank) return [...hosts.values()].map(([first]) => first as number);
  throw usageError(`rank ${rank} is not the first on its host, so it does not belong to the world leaders`);
}

/** A rank that has gone may have been the victim of another's failure, which is then the cause. */
function unreachedMember(group: Group, members: number[], rank: number, world: string, cause: Unreached): Failure {
  if (group.heardFailure) return group.heardFailure.toJSON();
  const index = members.indexOf(rank);
  const { kind, message } = unreachedError(index, group.table.peers[rank] as PeerInfo, cause);
  return { kind, message: `in the world ${world}, ${message}`, ranks: [index] };
}

/**
 * No other process can take a lost member's place, so forming must not wait for one. The delay
 * leaves time for a better reason to arrive.
 */
export function watchForming(world: Membership, group: Group, members: number[]): void {
  let lost: number | undefined;
  const timer = setInterval(() => {
    if (world.hasTable || world.failure || lost !== undefined) clearInterval(timer);
    if (world.hasTable || world.failure) return;
    if (lost === undefined) {
      lost = group.lostRanks.find((rank) => members.includes(rank));
      return;
    }
    const { kind, message } = group.lossOf(lost);
    const error = new MusterError(kind, `the world ${world.name} cannot form: ${message}`, [members.indexOf(lost)]);
    void world.fail(group.heardFailure ?? error);
  }, WATCH_MILLISECONDS);
}

export function summon(group: Group, world: InnerWorldName, entry: string, ranks: number[]): Promise<Failure[]> {
  const members = innerMembers(group, world);
  return relay<number, Failure>(
    ranks,
    (rank, onward) =>
      group.station.ask(group.table.peers[rank] as PeerInfo, { type: "agent", topic: "summons", world, entry, onward }),
    (rank, cause) => [unreachedMember(group, members, rank, world, cause)],
  );
}

/** Stands in for a store: rank 0's first `put` is the summons, and a member's `watch` waits for that. */
export class Summons implements Store {
  readonly isSlow = true;
  readonly #entry = Promise.withResolvers<string>();
  #hasEntry = false;

  constructor(
    readonly group: Group,
    readonly world: InnerWorldName,
  ) {}

  describe(): string {
    return "the links of its role";
  }

  receive(entry: string): void {
    this.#hasEntry = true;
    this.#entry.resolve(entry);
  }

  async put(key: string, value: string): Promise<void> {
    if (!key.endsWith("/leader")) return;
    const [failure] = await summon(this.group, this.world, value, innerMembers(this.group, this.world).slice(1));
    if (failure) throw MusterError.from(failure);
  }

  async watch(_key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    if (known !== undefined) return unlessAborted(new Promise(() => {}), signal);
    if (!this.#hasEntry) await this.#convene(signal);
    return unlessAborted(this.#entry.promise, signal);
  }

  async #convene(signal: AbortSignal): Promise<void> {
    const { group, world } = this;
    const members = innerMembers(group, world);
    const first = members[0] as number;
    try {
      const peer = group.table.peers[first] as PeerInfo;
      const { failure } = await group.station.ask<{ failure?: Failure }>(
        peer,
        { type: "agent", topic: "convene", world },
        { signal },
      );
      if (failure) throw MusterError.from(failure);
    } catch (cause) {
      throw cause instanceof Unreached ? MusterError.from(unreachedMember(group, members, first, world, cause)) : cause;
    }
  }

  async list(): Promise<string[]> {
    return [];
  }

  async remove(): Promise<void> {}

  async close(): Promise<void> {}
}
