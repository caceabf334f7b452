/** Asking ranks what they are doing. It costs nothing until somebody waits long or asks for the status. */
import { type BlockedLink, blockedLinks, LARGEST_PROBED_WORLD, stillLinking } from "../membership/blocked-links.ts";
import type { LinksQuestion, PeerInfo, PeerRpc, Reply, Table, WaitReason } from "../membership/protocol.ts";
import { relay } from "../membership/relay.ts";
import { within } from "../util/pacing.ts";
import { formatSeconds, listOf, type Noun, nameRanks } from "../util/wording.ts";
import type { Activity, Doing } from "./activity.ts";

const PATIENCE_SECONDS = 1;
/** For a call that has timed out, and must end. */
const URGENT_PATIENCE_SECONDS = 0.45;
/** How long such a call leaves the asking to rank 0, which may itself be frozen. */
const DELEGATION_MILLISECONDS = 200;
const LIMIT_MILLISECONDS = 6000;

export interface RankState {
  rank: number;
  /** The collectives that it has begun in this world. */
  calls?: number;
  doing?: Doing;
  last?: Doing;
  unreached?: "gone" | "silent";
  /** The ranks whose loss it has seen for itself, and how many seconds ago. */
  losses?: [rank: number, seconds: number][];
}

export interface SurveyedWorld {
  readonly id: number;
  readonly rank: number;
  readonly size: number;
  readonly members: readonly number[];
  readonly peers: readonly PeerInfo[];
  readonly hasLeft: boolean;
  lossOf(rank: number): { at: number; witness: number } | undefined;
  readonly native: { readonly calls: number } | undefined;
}

/** What a survey needs of the control plane. */
export interface Surveyor {
  readonly noun: Noun;
  readonly endpoint: PeerRpc;
  readonly table: Table;
  readonly membership: { readonly member: number };
  readonly activity: Activity;
  readonly root: SurveyedWorld;
  readonly worlds: ReadonlyMap<number, SurveyedWorld>;
}

interface About {
  world: number;
  isUrgent: boolean;
}

/** Questions go by members' numbers, so that one that has freed the world can still pass them on. */
type Target = [rank: number, member: number];

export type SurveyQuestion =
  | ({ type: "survey"; rank: number; onward: Target[] } & About)
  | ({ type: "laggards"; call: number } & About)
  | { type: "blocked"; onward: number[] }
  | LinksQuestion;

function describeState({ unreached, doing, last }: RankState): string {
  if (unreached) return unreached === "gone" ? "has died or left" : "does not answer";
  if (doing) return `in ${doing.description} of the world ${doing.world} for ${formatSeconds(doing.seconds)}`;
  return last ? `last called ${last.description}, ${formatSeconds(last.seconds)} ago` : "has called nothing yet";
}

/** Alike ranks are named together. */
function describe(world: SurveyedWorld, states: readonly RankState[], noun: Noun): WaitReason {
  const kinds = Map.groupBy(
    states,
    (state) => `${state.unreached} ${state.doing?.description} ${state.last?.description}`,
  );
  const parts = [...kinds.values()].map((alike) => {
    const ranks = alike.map((state) => state.rank);
    const hosts = new Set(ranks.map((rank) => world.peers[rank]?.host ?? ""));
    return `${nameRanks(ranks, noun)} on ${listOf([...hosts])} (${describeState(alike[0] as RankState)})`;
  });
  return { ranks: states.map((state) => state.rank), text: listOf(parts) };
}

export class Survey {
  readonly #rounds = new Map<string, { underWay: Promise<RankState[]>; next?: Promise<RankState[]> }>();
  #probing: Promise<BlockedLink[]> | undefined;

  constructor(readonly plane: Surveyor) {}

  #ask<Answer = RankState[]>(member: number, question: SurveyQuestion): Promise<Answer> {
    const patience = "isUrgent" in question && question.isUrgent ? URGENT_PATIENCE_SECONDS : PATIENCE_SECONDS;
    const options = { patience, signal: AbortSignal.timeout(LIMIT_MILLISECONDS) };
    return this.plane.endpoint.ask(this.plane.table.peers[member] as PeerInfo, question, options);
  }

  #ownState(rank: number, id: number): RankState {
    const world = this.plane.worlds.get(id);
    if (!world || world.hasLeft) return { rank, unreached: "gone" };
    const lost = [...world.members.keys()].filter((other) => world.lossOf(other)?.witness === world.members[rank]);
    const losses = lost.map((other): [number, number] => [
      other,
      (performance.now() - (world.lossOf(other)?.at ?? 0)) / 1000,
    ]);
    return { rank, calls: world.native?.calls ?? 0, ...this.plane.activity.report(), losses };
  }

  /** The states of these ranks, in no order. */
  async #statesOf(targets: readonly Target[], about: About): Promise<RankState[]> {
    const isOwn = ([, member]: Target): boolean => member === this.plane.membership.member;
    const others = await relay<Target, RankState>(
      targets.filter((target) => !isOwn(target)),
      ([rank, member], onward) =>
        this.#ask(member, { type: "survey", rank, onward, ...about }).catch(async (cause) => {
          if (!(cause instanceof DOMException)) throw cause;
          return [{ rank, unreached: "silent" as const }, ...(await this.#statesOf(onward, about))];
        }),
      ([rank], { why }) => [{ rank, unreached: why === "refused" ? "gone" : "silent" }],
    );
    return [...targets.filter(isOwn).map(([rank]) => this.#ownState(rank, about.world)), ...others];
  }

  /** All who ask during one survey share the next, so no answer is older than its question. */
  all(world: SurveyedWorld, isUrgent = false): Promise<RankState[]> {
    const key = `${world.id} ${isUrgent}`;
    const round = this.#rounds.get(key);
    if (round) {
      const again = (): Promise<RankState[]> => this.all(world, isUrgent);
      round.next ??= round.underWay.then(again, again);
      // An urgent asker cannot sit out two surveys that each wait for a frozen rank.
      return isUrgent ? firstOf(round.next, () => round.underWay) : round.next;
    }
    const underWay = this.#statesOf([...world.members.entries()], { world: world.id, isUrgent })
      .then((states) => states.sort((a, b) => a.rank - b.rank))
      .finally(() => this.#rounds.delete(key));
    this.#rounds.set(key, { underWay });
    return underWay;
  }

  async #laggards(world: SurveyedWorld, call: number, isUrgent: boolean): Promise<RankState[]> {
    return (await this.all(world, isUrgent)).filter((state) => (state.calls ?? -1) < call);
  }

  /** The links that this member and those cannot make. */
  async #blockedOf(members: readonly number[]): Promise<BlockedLink[]> {
    const { endpoint, table, membership } = this.plane;
    const others = relay<number, BlockedLink>(
      members,
      (member, onward) => this.#ask(member, { type: "blocked", onward }),
      () => [],
    );
    return (await Promise.all([blockedLinks(endpoint, table.peers, membership.member), others.catch(() => [])])).flat();
  }

  async #probeLinks(): Promise<Reply> {
    const { table, membership } = this.plane;
    this.#probing ??= this.#blockedOf([...table.peers.keys()].filter((other) => other !== membership.member)).finally(
      () => {
        this.#probing = undefined;
      },
    );
    return { waitReason: stillLinking(this.plane.noun, await this.#probing, table.peers) };
  }

  /** Undefined unless some link is known to be blocked. Rank 0 can tell even while it still hands out the table. */
  async #blockedReason(): Promise<WaitReason | undefined> {
    const { root, endpoint } = this.plane;
    if (root.size > LARGEST_PROBED_WORLD) return undefined;
    const fromFirst =
      root.rank === 0 ? undefined : this.#ask<Reply>(0, { type: "links", instance: endpoint.peer.instance });
    const { waitReason } = (await fromFirst?.catch(() => undefined)) ?? (await this.#probeLinks());
    return waitReason?.ranks.length ? waitReason : undefined;
  }

  async answer(question: SurveyQuestion): Promise<object> {
    if (question.type === "links") return this.#probeLinks();
    if (question.type === "blocked") return this.#blockedOf(question.onward);
    const { world: id, isUrgent } = question;
    if (question.type === "survey") {
      return this.#statesOf([[question.rank, this.plane.membership.member], ...question.onward], {
        world: id,
        isUrgent,
      });
    }
    const world = this.plane.worlds.get(id);
    if (!world) throw new Error("this rank has freed that world");
    return this.#laggards(world, question.call, isUrgent);
  }

  async describeRanks(world: SurveyedWorld, ranks: readonly number[], isUrgent: boolean): Promise<WaitReason> {
    const targets = ranks.map((rank): Target => [rank, world.members[rank] ?? 0]);
    const states = await this.#statesOf(targets, { world: world.id, isUrgent });
    return describe(
      world,
      states.sort((a, b) => a.rank - b.rank),
      this.plane.noun,
    );
  }

  /** The ranks that have not begun a collective. All who wait want to know at about the same time, so rank 0 asks. */
  async absentFrom(world: SurveyedWorld, call: number, isUrgent: boolean): Promise<WaitReason> {
    let own: Promise<RankState[]> | undefined;
    const askAll = (): Promise<RankState[]> => {
      own ??= this.#laggards(world, call, isUrgent);
      return own;
    };
    const question: SurveyQuestion = { type: "laggards", call, world: world.id, isUrgent };
    const asking = world.rank === 0 ? askAll() : this.#ask(world.members[0] ?? 0, question).catch(askAll);
    const states = await (isUrgent && world.size <= LARGEST_PROBED_WORLD ? firstOf(asking, askAll) : asking);
    if (states.length === 0) return { ranks: [], text: "data that is still on its way; all ranks have arrived" };
    // One rank can be through with forming while others still dial.
    const mayBeForming = world === this.plane.root && states.every((state) => state.calls === 0 && state.doing);
    const blocked = mayBeForming ? this.#blockedReason() : undefined;
    return (await blocked) ?? describe(world, states, this.plane.noun);
  }

  /** For a rank that has the table, so that all have arrived, but is not through with forming. */
  async absentFromForming(isUrgent: boolean): Promise<WaitReason> {
    const reason = (await this.#blockedReason()) ?? (await this.absentFrom(this.plane.root, 0, isUrgent));
    return reason.ranks.length > 0 ? reason : stillLinking(this.plane.noun);
  }
}

/** The first, or if that takes more than a moment, whichever of the two comes sooner. */
async function firstOf<Result>(first: Promise<Result>, second: () => Promise<Result>): Promise<Result> {
  let hasCome = false;
  await within(
    DELEGATION_MILLISECONDS,
    first.then(() => {
      hasCome = true;
    }),
  );
  return hasCome ? first : Promise.race([first, second()]);
}
