/** A root world that a rendezvous has formed, and those that `regroup` has made of it, each with its own control plane. */
import type { Snapshot } from "../coordination/state.ts";
import type { PeerInfo, Table, WaitReason } from "../membership/protocol.ts";
import { startKey } from "../util/rank-ends.ts";
import type { PeerEndpoint, Site } from "./endpoint.ts";

/** A rank's place in a world that the members of another have agreed on. */
export interface Admission {
  table: Table;
  rank: number;
  /** The other world's ranks that were lost. */
  lost: number[];
  /** How many root worlds have come before it, unless it comes from a split. */
  generation?: number;
  isReplacement?: boolean;
  /** For a replacement, which has no shared state of its own to hand on. */
  state?: Snapshot;
}

/** Where a process listens, and the world whose secret it takes there. */
export interface Contact {
  peer: PeerInfo;
  generation: number;
}

/** The way into such a world, in place of a rendezvous. */
export interface Entrance {
  site: Site;
  /** Undefined if there is no world to enter, so that one must be formed. */
  enter(endpoint: PeerEndpoint, signal: AbortSignal): Promise<Admission | undefined>;
  /** Called when this rank tells a replacement that it is no member. */
  onDenied?(): void;
  waitReason(): WaitReason;
}

/** Given where the ranks' launcher goes on without one that ends. */
export interface Supervision {
  /** The file in which it lists their ends. */
  endsPath: string;
  role: string;
  /** Where this rank notes its worlds, for a replacement to find. */
  worldsPath: string;
  /** Called before this rank, as a replacement, asks for a place in a world. */
  onListening(contact: Contact): void;
  /** Called when this rank has become a member of a world. */
  onJoined(): void;
  /** Whether it has, since its launcher last started it. */
  hasJoined(): boolean;
  /** Called before this rank goes on without one that is not known to have ended. */
  onExcluded(key: string): void;
}

export class Lineage<Plane> {
  /** Those that are open, the first one first. */
  readonly planes = new Set<Plane>();
  /** The last in the line of root worlds, which is the one that replacements come into. */
  latest: Plane | undefined;
  /** The replacements that wait for a place in its successor, by their ranks at launch. */
  readonly replacements = new Map<number, PeerInfo>();
  /** Called when `latest` has changed. */
  readonly watchers = new Set<() => void>();

  constructor(
    /** The first world's, which begins the names of all that are made from it. */
    readonly name: string,
    readonly supervision?: Supervision,
  ) {}

  advanceTo(plane: Plane): void {
    this.latest = plane;
    this.replacements.clear();
    for (const watcher of this.watchers) watcher();
  }

  /** Serials start again in each control plane, and a name that is left over from one must not mean a world of another. */
  nameFor(founder: PeerInfo, member: number, serial: number): string {
    return `${this.name}-${member}-${serial}-${founder.instance.slice(0, 8)}`;
  }
}

/** A member's rank in the world that the rendezvous formed. */
export function originOf({ peers }: Table, member: number): number {
  return peers[member]?.origin ?? member;
}

/** How the launcher knows a member. */
export function startKeyOf(table: Table, member: number): string {
  return startKey(originOf(table, member), table.peers[member]?.start ?? 0);
}

export function successorSecret(endpoint: PeerEndpoint, world: number, secret = endpoint.secret): string {
  return endpoint.deriveSecret(`the successor of the world ${world}`, secret);
}
