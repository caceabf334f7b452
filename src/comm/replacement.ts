/**
 * How a rank that its launcher has started again gets its place back. Each rank notes the tables of its worlds in a
 * file, from which its replacement finds the members. The replacement then waits at the lowest living one, which
 * coordinates their next `regroup`.
 */
import { appendFileSync, readFileSync } from "node:fs";
import { type PeerInfo, Unreached, type WaitReason } from "../membership/protocol.ts";
import { ROOT_COMM } from "../native/bindings.ts";
import { sleep, within } from "../util/pacing.ts";
import { readRankEnds } from "../util/rank-ends.ts";
import { nameRanks } from "../util/wording.ts";
import type { PeerEndpoint, Site } from "./endpoint.ts";
import { type Admission, type Entrance, type Lineage, originOf, type Supervision, successorSecret } from "./lineage.ts";
import { existingSharedState } from "./shared-state.ts";
import type { Plane, World } from "./world.ts";

const LOOK_MILLISECONDS = 10;
/** A member whose agent has ended may have only left. If its launcher says nothing in this time, that is assumed. */
const NEWS_MILLISECONDS = 5000;
const HOLD_MILLISECONDS = 1000;
const ASK_SECONDS = 2;

interface KnownWorld {
  generation: number;
  peers: PeerInfo[];
  /** Never crosses the wire: each generation's follows from the last. */
  secret: string;
}

export interface ReplaceQuestion {
  type: "replace";
  peer: PeerInfo;
  /** The world for whose successor it listens. */
  generation: number;
}

interface ReplaceReply {
  admission?: Admission;
  /** The member's latest world, if that is a later one. */
  later?: Omit<KnownWorld, "secret">;
  /** The member has no say in the next world. */
  isOut?: boolean;
}

export function noteWorld({ lineage, generation, table, endpoint }: Plane): void {
  if (!lineage.supervision || generation === undefined) return;
  const known: KnownWorld = { generation, peers: table.peers, secret: endpoint.secret };
  appendFileSync(lineage.supervision.worldsPath, `${JSON.stringify(known)}\n`, { mode: 0o600 });
  lineage.supervision.onJoined();
}

/** The latest first. */
function readWorlds(path: string): KnownWorld[] {
  const lines = Bun.file(path).size > 0 ? readFileSync(path, "utf8").split("\n") : [];
  return lines.reverse().flatMap((line) => {
    try {
      return [JSON.parse(line) as KnownWorld];
    } catch {
      // Its writer was killed.
      return [];
    }
  });
}

// ---- The members' side ----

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

  /** Undefined while any is still to come. */
  find(survivors: readonly number[]): PeerInfo[] | undefined {
    const { world, supervision } = this;
    const { table, lineage } = world.plane;
    const ends = (readRankEnds(supervision.endsPath)?.ends ?? []).filter(({ role }) => role === supervision.role);
    const lastEnds = new Map(ends.sort((a, b) => a.start - b.start).map((end) => [end.rank, end]));
    const [living, found] = [new Set(survivors), [] as PeerInfo[]];
    this.#awaited = [];
    for (const [rank, { start = 0 }] of world.peers.entries()) {
      const [origin, loss] = [originOf(table, rank), world.lossOf(rank)];
      const isReported = (lastEnds.get(origin)?.start ?? -1) >= start;
      if (living.has(rank) || !isReported) lastEnds.delete(origin);
      if (living.has(rank) || isReported || loss?.kind === "silent" || loss?.kind === "freed") continue;
      // If only others have seen the loss, this makes it known here too, with a time.
      world.plane.endpoint.native.watch(rank);
      if (!loss || performance.now() - loss.at < NEWS_MILLISECONDS) this.#awaited.push(origin);
    }
    for (const { rank, start, isReplaced } of lastEnds.values()) {
      const replacement = lineage.replacements.get(rank);
      if (isReplaced && replacement?.start === start + 1) found.push(replacement);
      else if (isReplaced) this.#awaited.push(rank);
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

// ---- The replacement's side ----

/** The reply of the lowest member that has a say. Undefined if all have ended or left. */
async function askMembers(
  endpoint: PeerEndpoint,
  worlds: readonly KnownWorld[],
  question: ReplaceQuestion,
  signal: AbortSignal,
): Promise<ReplaceReply | undefined> {
  let mayLive = false;
  for (const { peers, secret } of worlds) {
    for (const peer of peers) {
      const limit = AbortSignal.any([signal, AbortSignal.timeout(2000 * ASK_SECONDS)]);
      try {
        const reply = await endpoint.ask<ReplaceReply>(peer, question, {
          secret,
          patience: ASK_SECONDS,
          signal: limit,
        });
        if (!reply.isOut) return reply;
      } catch (cause) {
        signal.throwIfAborted();
        mayLive ||= !(cause instanceof Unreached && cause.why === "refused");
      }
    }
  }
  return mayLive ? {} : undefined;
}

/** For a rank that has been started again. Undefined if none before it was a member of a world. */
export function replacementEntrance(site: Site, origin: number, { worldsPath }: Supervision): Entrance | undefined {
  const worlds = readWorlds(worldsPath);
  const enter = async (endpoint: PeerEndpoint, signal: AbortSignal): Promise<Admission | undefined> => {
    for (;;) {
      const [{ generation, secret }] = worlds as [KnownWorld];
      // The members dial as soon as they have decided, which is before this rank hears of it.
      let next = successorSecret(endpoint, ROOT_COMM, secret);
      endpoint.useSecret(next);
      const question: ReplaceQuestion = { type: "replace", peer: { ...endpoint.peer, origin }, generation };
      const reply = await askMembers(endpoint, worlds, question, signal);
      if (!reply || reply.admission) return reply?.admission;
      if (reply.later) {
        for (let each = generation + 1; each < reply.later.generation; each++)
          next = successorSecret(endpoint, ROOT_COMM, next);
        worlds.unshift({ ...reply.later, secret: next });
      } else {
        await sleep(LOOK_MILLISECONDS, signal);
      }
    }
  };
  const waitReason = (): WaitReason => ({ ranks: [], text: "the other ranks to call regroup, and so take it in" });
  return worlds.length > 0 ? { site, enter, waitReason } : undefined;
}
