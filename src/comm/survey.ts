/** Asking every rank what it is doing. It costs nothing until somebody waits long or asks for the status. */

import { type BlockedLink, blockedLinks, LARGEST_PROBED_WORLD, stillLinking } from "../membership/blocked-links.ts";
import type { LinksQuestion, PeerInfo, Reply, WaitReason } from "../membership/protocol.ts";
import { relay } from "../membership/relay.ts";
import { formatSeconds, listOf, nameRanks } from "../util/wording.ts";
import type { Doing } from "./activity.ts";
import type { Group } from "./group.ts";

const PATIENCE_SECONDS = 1;
const LIMIT_MILLISECONDS = 6000;

export interface RankState {
  rank: number;
  /** The collectives that it has begun in this world. */
  calls?: number;
  doing?: Doing;
  last?: Doing;
  unreached?: "gone" | "silent";
}

export type SurveyQuestion =
  { type: "survey" | "blocked"; onward: number[] } | { type: "laggards"; call: number } | LinksQuestion;

function describeState({ unreached, doing, last }: RankState): string {
  if (unreached) return unreached === "gone" ? "has died or left" : "does not answer";
  if (doing) return `in ${doing.description} of the world ${doing.world} for ${formatSeconds(doing.seconds)}`;
  return last ? `last called ${last.description}, ${formatSeconds(last.seconds)} ago` : "has called nothing yet";
}

export class Survey {
  #underWay: Promise<RankState[]> | undefined;
  #next: Promise<RankState[]> | undefined;
  #probing: Promise<BlockedLink[]> | undefined;

  constructor(
    readonly group: Group,
    readonly ownState: () => RankState,
  ) {}

  #ask<Answer = RankState[]>(rank: number, question: SurveyQuestion): Promise<Answer> {
    const options = { patience: PATIENCE_SECONDS, signal: AbortSignal.timeout(LIMIT_MILLISECONDS) };
    return this.group.station.ask(this.group.table.peers[rank] as PeerInfo, question, options);
  }

  /** The states of these ranks, in no order. */
  async of(ranks: readonly number[]): Promise<RankState[]> {
    const others = await relay<number, RankState>(
      ranks.filter((rank) => rank !== this.group.rank),
      (rank, onward) =>
        this.#ask(rank, { type: "survey", onward }).catch(async (cause) => {
          if (!(cause instanceof DOMException)) throw cause;
          return [{ rank, unreached: "silent" as const }, ...(await this.of(onward))];
        }),
      (rank, { why }) => [{ rank, unreached: why === "refused" ? "gone" : "silent" }],
    );
    return ranks.includes(this.group.rank) ? [this.ownState(), ...others] : others;
  }

  /** All who ask during one survey share the next, so no answer is older than its question. */
  all(): Promise<RankState[]> {
    if (this.#underWay) {
      const again = (): Promise<RankState[]> => {
        this.#next = undefined;
        return this.all();
      };
      this.#next ??= this.#underWay.then(again, again);
      return this.#next;
    }
    this.#underWay = this.of([...this.group.table.peers.keys()])
      .then((states) => states.sort((a, b) => a.rank - b.rank))
      .finally(() => {
        this.#underWay = undefined;
      });
    return this.#underWay;
  }

  async #laggards(call: number): Promise<RankState[]> {
    return (await this.all()).filter((state) => (state.calls ?? -1) < call);
  }

  /** The links that this rank and those cannot make. */
  async #blockedOf(ranks: readonly number[]): Promise<BlockedLink[]> {
    const { station, table, rank: from } = this.group;
    const others = relay<number, BlockedLink>(
      ranks,
      (rank, onward) => this.#ask(rank, { type: "blocked", onward }),
      () => [],
    );
    return (await Promise.all([blockedLinks(station, table.peers, from), others.catch(() => [])])).flat();
  }

  async #probeLinks(): Promise<Reply> {
    const { table, rank } = this.group;
    this.#probing ??= this.#blockedOf([...table.peers.keys()].filter((other) => other !== rank)).finally(() => {
      this.#probing = undefined;
    });
    return { waitReason: stillLinking(await this.#probing, table.peers) };
  }

  /** Undefined unless some link is known to be blocked. Rank 0 can tell even while it still hands out the table. */
  async #blockedReason(): Promise<WaitReason | undefined> {
    const { rank, size, station } = this.group;
    if (size > LARGEST_PROBED_WORLD) return undefined;
    const fromFirst = rank === 0 ? undefined : this.#ask<Reply>(0, { type: "links", instance: station.peer.instance });
    const { waitReason } = (await fromFirst?.catch(() => undefined)) ?? (await this.#probeLinks());
    return waitReason?.ranks.length ? waitReason : undefined;
  }

  answer(question: SurveyQuestion): Promise<object> {
    if (question.type === "links") return this.#probeLinks();
    if (question.type === "laggards") return this.#laggards(question.call);
    return question.type === "survey"
      ? this.of([this.group.rank, ...question.onward])
      : this.#blockedOf(question.onward);
  }

  /** The ranks that have not begun a collective. All who wait want to know at about the same time, so rank 0 asks. */
  async absentFrom(call: number): Promise<WaitReason> {
    const fromFirst = this.group.rank === 0 ? undefined : this.#ask(0, { type: "laggards", call });
    const states = (await fromFirst?.catch(() => undefined)) ?? (await this.#laggards(call));
    if (states.length === 0) return { ranks: [], text: "data that is still on its way; all ranks have arrived" };
    // One rank can be through with forming while others still dial.
    const mayBeForming = states.every((state) => state.calls === 0 && state.doing);
    return (mayBeForming && (await this.#blockedReason())) || this.describe(states);
  }

  /** For a rank that has the table, so that all have arrived, but is not through with forming. */
  async absentFromForming(): Promise<WaitReason> {
    const waitReason = (await this.#blockedReason()) ?? (await this.absentFrom(0));
    return waitReason.ranks.length > 0 ? waitReason : stillLinking();
  }

  /** Alike ranks are named together. */
  describe(states: readonly RankState[]): WaitReason {
    const kinds = Map.groupBy(
      states,
      (state) => `${state.unreached} ${state.doing?.description} ${state.last?.description}`,
    );
    const parts = [...kinds.values()].map((alike) => {
      const ranks = alike.map((state) => state.rank);
      const hosts = new Set(ranks.map((rank) => this.group.table.peers[rank]?.host ?? ""));
      return `${nameRanks(ranks)} on ${listOf([...hosts])} (${describeState(alike[0] as RankState)})`;
    });
    return { ranks: states.map((state) => state.rank), text: listOf(parts) };
  }
}
