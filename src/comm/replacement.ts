/**
 * How the members give a rank that its launcher has started again its place back. The replacement waits at the lowest
 * living one, which coordinates their next `regroup`.
 */
import type { PeerInfo, WaitReason } from "../membership/protocol.ts";
import { within } from "../util/pacing.ts";
import { readEndsOfRole, readRankEnds, startKey } from "../util/rank-ends.ts";
import { readNotices } from "../util/rank-notices.ts";
import { nameRanks } from "../util/wording.ts";
import type { KnownWorld } from "./known-worlds.ts";
import { type Admission, type Lineage, originOf, type Supervision, startKeyOf } from "./lineage.ts";
import { existingSharedState } from "./shared-state.ts";
import type { Plane, World } from "./world.ts";

export const LOOK_MILLISECONDS = 10;
/** However a member was lost, it may or may not have failed. If its launcher says nothing in this time, it has not. */
export const NEWS_MILLISECONDS = 5000;
const HOLD_MILLISECONDS = 1000;

export interface ReplaceQuestion {
  type: "replace";
  peer: PeerInfo;
  /** The world for whose successor it listens. */
  generation: number;
}

export interface ReplaceReply {
  admission?: Admission;
  /** The member's latest world, if that is a later one. */
  later?: KnownWorld;
  /** The member has no say in the next world. */
  isOut?: boolean;
}

function replyTo({ latest }: Lineage<Plane>, { peer, generation }: ReplaceQuestion): ReplaceReply | undefined {
  if (!latest || latest.root.hasLeft || latest.root.lossOf(latest.root.rank)) return { isOut: true };
  const { admission, table } = latest;
  const rank = table.peers.findIndex(({ instance }) => instance === peer.instance);
  if (admission && rank >= 0) {
    // Nothing can have changed it, since the world does not form without the replacement.
    const state = existingSharedState(latest.root)?.state.snapshot([...table.peers.keys()]);
    return { admission: { ...admission, rank, isReplacement: true, state } };
  }
  const own = latest.generation as number;
  return own > generation ? { later: { generation: own, peers: table.peers } } : undefined;
}

export async function answerReplacement(lineage: Lineage<Plane>, question: ReplaceQuestion): Promise<ReplaceReply> {
  const known = replyTo(lineage, question);
  if (known) return known;
  if (lineage.latest?.generation === question.generation)
    lineage.replacements.set(question.peer.origin as number, question.peer);
  const { promise, resolve } = Promise.withResolvers<void>();
  lineage.watchers.add(resolve);
  await within(HOLD_MILLISECONDS, promise);
  lineage.watchers.delete(resolve);
  return replyTo(lineage, question) ?? {};
}

/** The replacements that a `regroup` of one world must wait for. */
export class AwaitedReplacements {
  readonly #missedSince = new Map<number, number>();
  #awaited: number[] = [];
  #timer: Timer | undefined;

  private constructor(
    readonly world: World,
    readonly supervision: Supervision,
    readonly lookAgain: () => void,
  ) {}

  static of(world: World, lookAgain: () => void): AwaitedReplacements | undefined {
    const { lineage, root } = world.plane;
    const supervision = world === root && world.plane === lineage.latest ? lineage.supervision : undefined;
    return supervision && readRankEnds(supervision.endsPath)?.replaces
      ? new AwaitedReplacements(world, supervision, lookAgain)
      : undefined;
  }

  get mostRanks(): number {
    return this.world.plane.endpoint.site.size;
  }

  /** Whether the launcher may yet tell of the end of a member that is lost. */
  #mayHaveFailed(rank: number, ending: ReadonlySet<string>): boolean {
    const { world } = this;
    // If only others have seen the loss, it has no time here.
    const since = this.#missedSince.get(rank) ?? world.lossOf(rank)?.at ?? performance.now();
    this.#missedSince.set(rank, since);
    return performance.now() - since < NEWS_MILLISECONDS || ending.has(startKeyOf(world.plane.table, rank));
  }

  /** Undefined while any is still to come. */
  find(survivors: readonly number[]): PeerInfo[] | undefined {
    const { world } = this;
    const { endsPath, role } = this.supervision;
    const { table, lineage } = world.plane;
    const ends = readEndsOfRole(endsPath, role);
    const lastEnds = new Map(ends.sort((a, b) => a.start - b.start).map((end) => [end.rank, end]));
    const notices = readNotices(endsPath, role).filter(({ isEnding }) => isEnding);
    const ending = new Set(notices.map(({ rank, start }) => startKey(rank, start)));
    const [living, found] = [new Set(survivors), [] as PeerInfo[]];
    this.#awaited = [];
    for (const [rank, { start = 0 }] of world.peers.entries()) {
      const origin = originOf(table, rank);
      const isReported = (lastEnds.get(origin)?.start ?? -1) >= start;
      if (living.has(rank) || !isReported) lastEnds.delete(origin);
      if (!living.has(rank) && !isReported && this.#mayHaveFailed(rank, ending)) this.#awaited.push(origin);
    }
    for (const { rank, start, isReplaced, knowsWorld } of lastEnds.values()) {
      if (!isReplaced) continue;
      const replacement = lineage.replacements.get(rank);
      if (replacement?.start === start + 1) found.push(replacement);
      else if (knowsWorld && !table.former?.includes(startKey(rank, start + 1))) this.#awaited.push(rank);
    }
    this.stop();
    if (this.#awaited.length === 0) return found;
    this.#timer = setTimeout(this.lookAgain, LOOK_MILLISECONDS);
    return undefined;
  }

  waitReason(): WaitReason | undefined {
    const ranks = this.#awaited.toSorted((a, b) => a - b);
    return ranks.length > 0 ? { ranks, text: `the replacement of ${nameRanks(ranks, "rank")} to call` } : undefined;
  }

  stop(): void {
    clearTimeout(this.#timer);
  }
}
