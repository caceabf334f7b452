/**
 * A replacement's search for the members. It tries those that its rank has known, and then the other replacements, which
 * may have become members since. It goes to the rendezvous only if no member is left and none can arise: nobody would
 * meet it there, and the members would wait for it.
 *
 * A replacement notes where it listens before it asks for a place, and the launchers pass that on no later than the end
 * of the member that gave it one. So the ends that a round of questions starts from come with all who may be members.
 */
import { type PeerInfo, Unreached, type WaitReason } from "../membership/protocol.ts";
import { ROOT_COMM } from "../native/bindings.ts";
import { sleep } from "../util/pacing.ts";
import { type RankEnd, readEndsOfRole, startKey } from "../util/rank-ends.ts";
import { readNotices } from "../util/rank-notices.ts";
import type { PeerEndpoint, Site } from "./endpoint.ts";
import { type KnownLineage, type KnownWorld, readLineage } from "./known-worlds.ts";
import { type Admission, type Contact, type Entrance, type Supervision, successorSecret } from "./lineage.ts";
import { LOOK_MILLISECONDS, NEWS_MILLISECONDS, type ReplaceQuestion, type ReplaceReply } from "./replacement.ts";

const ASK_SECONDS = 2;

/** Why no member has replied. With `refused`, one has stopped listening, and its launcher has not said that it has ended. */
type Absence = "unreached" | "refused" | "ended";

function shuffled<Item>(items: readonly Item[]): Item[] {
  const drawn = items.map((item) => ({ item, lot: Math.random() }));
  return drawn.sort((a, b) => a.lot - b.lot).map(({ item }) => item);
}

class Search implements Entrance {
  readonly #worlds: KnownWorld[];
  /** By generation. */
  readonly #secrets: string[];
  #denials = 0;

  constructor(
    readonly site: Site,
    readonly origin: number,
    readonly supervision: Supervision,
    { secret, worlds }: KnownLineage,
  ) {
    this.#worlds = worlds;
    this.#secrets = [secret];
  }

  onDenied(): void {
    this.#denials++;
  }

  waitReason(): WaitReason {
    return { ranks: [], text: "the other ranks to call regroup, and so take it in" };
  }

  #secretOf(endpoint: PeerEndpoint, generation: number): string {
    const secrets = this.#secrets;
    while (secrets.length <= generation) secrets.push(successorSecret(endpoint, ROOT_COMM, secrets.at(-1)));
    return secrets[generation] as string;
  }

  /** Those of the latest world come first and in order, as they would coordinate its `regroup`. */
  #possibleMembers(isGone: (end: RankEnd) => boolean): Contact[] {
    const { endsPath, role } = this.supervision;
    const ends = readEndsOfRole(endsPath, role).filter(isGone);
    const gone = new Set(ends.map(({ rank, start }) => startKey(rank, start)));
    const known = this.#worlds.flatMap(({ generation, peers }) =>
      peers.map((peer, member): Contact => ({ generation, peer: { origin: member, ...peer } })),
    );
    const replacements = readNotices<Contact>(endsPath, role).flatMap(({ contact }) => contact ?? []);
    return [...known, ...replacements].filter(
      ({ peer: { origin = 0, start = 0 } }) => origin !== this.origin && !gone.has(startKey(origin, start)),
    );
  }

  /** One that has no news may have been left out without knowing it, so another is asked too, but none on a silent node. */
  async #askForNews(
    endpoint: PeerEndpoint,
    question: ReplaceQuestion,
    signal: AbortSignal,
  ): Promise<ReplaceReply | Absence> {
    const inOrder = this.#possibleMembers(({ hasEnded }) => hasEnded);
    const first = await this.#askInTurn(inOrder, endpoint, question, signal);
    if (typeof first === "string" || first.admission || first.later) return first;
    const second = await this.#askInTurn(shuffled(this.#possibleMembers(() => true)), endpoint, question, signal);
    return typeof second === "string" ? first : second;
  }

  /** The reply of the first that takes itself for a member. */
  async #askInTurn(
    contacts: readonly Contact[],
    endpoint: PeerEndpoint,
    question: ReplaceQuestion,
    signal: AbortSignal,
  ): Promise<ReplaceReply | Absence> {
    let absence: Absence = "ended";
    for (const { peer, generation } of contacts) {
      const denials = this.#denials;
      try {
        const reply = await endpoint.ask<ReplaceReply>(peer, question, {
          secret: this.#secretOf(endpoint, generation),
          patience: ASK_SECONDS,
          signal: AbortSignal.any([signal, AbortSignal.timeout(2000 * ASK_SECONDS)]),
        });
        // Whoever has just been told that this rank is no member relies on that, unless the one that replied still lives.
        if (!reply.isOut) return reply.admission && denials !== this.#denials ? {} : reply;
      } catch (cause) {
        signal.throwIfAborted();
        const why = cause instanceof Unreached ? cause.why : "unreachable";
        // Only a replacement that has no place yet changes its secret.
        if (why !== "secret" && absence !== "unreached") absence = why === "refused" ? "refused" : "unreached";
      }
    }
    return absence;
  }

  async enter(endpoint: PeerEndpoint, signal: AbortSignal): Promise<Admission | undefined> {
    const peer: PeerInfo = { ...endpoint.peer, origin: this.origin };
    for (let signOfLife = performance.now(); ; ) {
      const [{ generation }] = this.#worlds as [KnownWorld];
      const next = this.#secretOf(endpoint, generation + 1);
      if (next !== endpoint.secret) {
        // The members dial as soon as they have decided, which is before this rank hears of it.
        endpoint.useSecret(next);
        this.supervision.onListening({ peer, generation: generation + 1 });
      }
      const found = await this.#askForNews(endpoint, { type: "replace", peer, generation }, signal);
      if (found !== "refused") signOfLife = performance.now();
      if (found === "ended" || performance.now() - signOfLife > NEWS_MILLISECONDS) return undefined;
      const { admission, later }: ReplaceReply = typeof found === "string" ? {} : found;
      if (admission) return admission;
      if (later) this.#worlds.unshift(later);
      else await sleep(LOOK_MILLISECONDS, signal);
    }
  }
}

/** For a rank that has been started again. Undefined if none before it was in a world, or it has had its place and left. */
export function replacementEntrance(site: Site, origin: number, supervision: Supervision): Entrance | undefined {
  const lineage = supervision.hasJoined() ? undefined : readLineage(supervision.worldsPath);
  return lineage && new Search(site, origin, supervision, lineage);
}
