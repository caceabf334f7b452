/** From a list of members to the plan of their communicator: who shares memory with whom, and where. */
import type { PeerInfo, Table } from "../membership/protocol.ts";
import { COMM_SERIAL_BITS } from "../native/bindings.ts";
import { type CommPlan, segmentBytes } from "../native/communicator.ts";
import { tuningFor } from "./tuning.ts";

/** A member, with a number that it has given to no other communicator. */
export interface Entrant {
  member: number;
  serial: number;
}

function domainOf(peer: PeerInfo): string {
  return peer.sharesMemory ? peer.stackId : peer.instance;
}

/** Launchers pin each rank to a few CPUs, so it is all of a host's ranks together that have too few or enough. */
export function isCrowded(neighbours: readonly Pick<PeerInfo, "cpus">[], ownCount: number): boolean {
  if (neighbours.some(({ cpus }) => !cpus)) return neighbours.length > ownCount;
  const union = neighbours.reduce((mask, { cpus }) => mask | BigInt(`0x${cpus}`), 0n);
  return neighbours.length > union.toString(2).replaceAll("0", "").length;
}

export class Layout {
  /** The members that share memory with this one. */
  readonly #domain: number[];
  readonly #crowded: boolean;

  constructor(
    readonly table: Table,
    readonly member: number,
  ) {
    const { peers } = table;
    const own = peers[member] as PeerInfo;
    this.#domain = [...peers.keys()].filter((other) => domainOf(peers[other] as PeerInfo) === domainOf(own));
    this.#crowded = isCrowded(
      peers.filter(({ hostId }) => hostId === own.hostId),
      navigator.hardwareConcurrency,
    );
  }

  get segmentOwner(): number {
    return this.#domain[0] as number;
  }

  /** The members of `node`, and of `leaders`. */
  hostWorlds(): { node: number[]; leaders: number[] } {
    const { peers } = this.table;
    const hosts = Map.groupBy(peers.keys(), (other) => peers[other]?.hostId);
    return {
      node: hosts.get(peers[this.member]?.hostId) ?? [],
      leaders: [...hosts.values()].map(([first]) => first as number),
    };
  }

  /**
   * The first entrant's serial makes the id, and that of the first on this host the place of the segment. So neither
   * needs agreeing on, and neither is ever used twice. The host's file is sparse: places that nobody takes cost nothing.
   */
  plan(entrants: readonly Entrant[], sharesMemory = true): CommPlan {
    const { peers, terms } = this.table;
    const members = entrants.map(({ member }) => member);
    const numbers = new Map<string, number>();
    const hosts = members.map((member) => {
      const domain = sharesMemory ? domainOf(peers[member] as PeerInfo) : `${member}`;
      if (!numbers.has(domain)) numbers.set(domain, numbers.size);
      return numbers.get(domain) as number;
    });
    const rank = members.indexOf(this.member);
    const [founder, neighbour] = [entrants[0], entrants[hosts.indexOf(hosts[rank] as number)]] as [Entrant, Entrant];
    const place = neighbour.serial * this.#domain.length + this.#domain.indexOf(neighbour.member);
    return {
      id: founder.member * 2 ** COMM_SERIAL_BITS + founder.serial,
      rank,
      members,
      hosts,
      segmentOffset: place * segmentBytes(this.#domain.length),
      crowded: this.#crowded,
      tuning: tuningFor(terms.algorithm),
    };
  }
}
