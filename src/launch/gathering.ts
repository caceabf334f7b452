/**
 * How launchers that have no world come to be invited into one. While a job runs, its first launcher invites them. Otherwise
 * the first of those who wait does. It marks its entry before it reads the others' once more, so of two that try at once at
 * least one sees the other and stands back: the store needs no lock.
 */
import { MusterError } from "../util/errors.ts";
import { unlessAborted, within } from "../util/pacing.ts";
import { randomHex } from "../util/random.ts";
import { formatSeconds, listOf } from "../util/wording.ts";
import type { Invitation, Node, Registry, Sighting } from "./registry.ts";

/** The beats for which a job that has lost its store may be out of sight, and one that is ending may be in the way. */
const DOUBT_BEATS = 2;
const FIRST_NOTE_SECONDS = 10;
const NOTE_GROWTH = 3;

export interface Gathering {
  least: number;
  most: number;
  settleSeconds: number;
  timeoutSeconds: number;
  /** Whether the timeout also bounds the wait for a place in a job that runs. */
  boundsSpare: boolean;
  /** The worlds that have failed to form. */
  spent: ReadonlySet<string>;
  describeStore(): string;
  note(message: string): void;
  signal: AbortSignal;
}

export function invite(nodes: readonly { id: string }[]): Invitation {
  return { world: `launchers-${randomHex(4)}`, ids: nodes.map(({ id }) => id) };
}

function inOrder(a: Node, b: Node): number {
  const keys = (node: Node): number[] =>
    [node.isLeftOut ? 1 : 0, node.formerRank, node.servesStore ? 0 : 1, node.preferredRank].map(
      (key) => key ?? Number.MAX_SAFE_INTEGER,
    );
  const theirs = keys(b);
  return keys(a).reduce((order, key, at) => order || key - (theirs[at] as number), 0) || (a.id < b.id ? -1 : 1);
}

function isOfJob({ state, formerRank }: Node): boolean {
  return state === "running" || formerRank !== undefined;
}

/** Why a launcher cannot be part of a job that has started, if it cannot. */
function describeMisfit(node: Node, known: readonly Node[]): string | undefined {
  const members = known.filter(isOfJob);
  const [first] = members;
  if (!first || isOfJob(node)) return undefined;
  if (node.terms !== first.terms) return `this is ${node.terms}, but the job on ${first.host} is ${first.terms}`;
  if (members.some(({ command }) => command === node.command)) return undefined;
  return `the job on ${first.host} runs another command; give each job its own --job, or one --job if this is meant`;
}

/** Those who wait and would fit, in the order in which they get places. */
export function candidatesAmong(known: readonly Node[]): Node[] {
  const waiting = known.filter(({ state }) => state === "waiting" || state === "claiming");
  return waiting.filter((node) => !describeMisfit(node, known)).sort(inOrder);
}

function candidatesIn({ own, others }: Registry): Node[] {
  return candidatesAmong([own, ...others.filter(({ isAlive }) => isAlive)]);
}

function isInTheWay({ state }: Sighting): boolean {
  return state === "running" || state === "claiming";
}

class Wait {
  readonly #registry: Registry;
  readonly #gathering: Gathering;
  /** By the registry's time. */
  #enoughSince: number | undefined;
  #misfitSince: number | undefined;

  constructor(registry: Registry, gathering: Gathering) {
    this.#registry = registry;
    this.#gathering = gathering;
  }

  get runningJob(): Sighting | undefined {
    return this.#registry.others.find(({ state, isAlive }) => state === "running" && isAlive);
  }

  describe(): string {
    const { least, most, describeStore } = this.#gathering;
    const { runningJob } = this;
    if (runningJob) return `a place in the job that runs on ${runningJob.host}, at ${describeStore()}`;
    const hosts = candidatesIn(this.#registry).map(({ host }) => host);
    const here = `${hosts.length} ${hosts.length === 1 ? "is" : "are"} at ${describeStore()} (on ${listOf(hosts)})`;
    if (hosts.length < least) return `${least} nodes, of which ${here}`;
    if (this.#registry.own.isLeftOut) return `a node that was not cut off from the job; ${here}`;
    return `up to ${most} nodes, of which ${here}`;
  }

  /** Call after each reading. */
  async consider(): Promise<Invitation | { status: number } | undefined> {
    const { own, others, time, beat } = this.#registry;
    const { spent, signal } = this.#gathering;
    for (const { ending, invitation } of others) {
      if (ending?.ids.includes(own.id)) return ending;
      if (invitation?.ids.includes(own.id) && !spent.has(invitation.world)) return invitation;
    }
    const misfit = describeMisfit(
      own,
      others.filter(({ isAlive }) => isAlive),
    );
    this.#misfitSince = misfit ? (this.#misfitSince ?? time) : undefined;
    if (misfit && time - (this.#misfitSince as number) > DOUBT_BEATS * beat) throw new MusterError("mismatch", misfit);
    if (!this.#isDue()) return undefined;
    this.#registry.update({ state: "claiming" });
    await unlessAborted(this.#registry.nextRead(), signal);
    if (!this.#isDue()) {
      this.#registry.update({ state: "waiting" });
      // Two that stood back for each other must not try again in step.
      await Bun.sleep((Math.random() * beat) / 10);
      return undefined;
    }
    const invitation = invite(candidatesIn(this.#registry).slice(0, this.#gathering.most));
    this.#registry.update({ state: "running", invitation });
    return invitation;
  }

  /** Whether it is for this launcher to start the job now. */
  #isDue(): boolean {
    const { own, others, time, beat } = this.#registry;
    const { least, most, settleSeconds } = this.#gathering;
    const candidates = candidatesIn(this.#registry);
    if (candidates.length < least || this.runningJob) this.#enoughSince = undefined;
    else this.#enoughSince ??= time;
    if (this.#enoughSince === undefined || others.some(isInTheWay)) return false;
    if (candidates[0]?.id !== own.id || own.isLeftOut) return false;
    const settle = own.formerRank === undefined ? 1000 * settleSeconds : 0;
    return candidates.length >= most || time - this.#enoughSince >= Math.max(settle, DOUBT_BEATS * beat);
  }
}

/** Resolves to an invitation, or to the status of a job that has ended without needing this launcher. */
export async function awaitInvitation(
  registry: Registry,
  gathering: Gathering,
): Promise<Invitation | { status: number }> {
  const { timeoutSeconds, boundsSpare, note, signal } = gathering;
  const wait = new Wait(registry, gathering);
  const start = performance.now();
  let [unplacedSince, noteSeconds] = [start, FIRST_NOTE_SECONDS];
  registry.update({ state: "waiting", invitation: undefined });
  for (;;) {
    let hasRead = false;
    const reading = registry.nextRead().then(() => {
      hasRead = true;
    });
    await unlessAborted(within(registry.beat / 4, reading), signal);
    const outcome = hasRead && (await wait.consider());
    if (outcome) return outcome;
    const now = performance.now();
    if (wait.runningJob && !boundsSpare) unplacedSince = now;
    if (now - unplacedSince > 1000 * timeoutSeconds) {
      const message = `timed out after ${formatSeconds(timeoutSeconds)} waiting for ${wait.describe()}`;
      throw new MusterError("timeout", message);
    }
    if (now - start > 1000 * noteSeconds) {
      note(`after ${formatSeconds(noteSeconds)}, still waiting for ${wait.describe()}`);
      noteSeconds *= NOTE_GROWTH;
    }
  }
}
