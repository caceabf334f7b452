/**
 * What one member knows of who is lost and what has failed, in a root world and all that are split from it. A member
 * keeps its number in all of them. A world's members never change: one that has failed is given up for another, and so
 * a world's id is also its epoch.
 *
 * This is a pure state machine. Events go in, actions come out, and it has no clock, link or callback.
 */
import type { Failure } from "../util/errors.ts";

/** What a failure ends besides the world's collectives: no messages, those of one member, or all. */
export type Scope = "collectives" | "member" | "all";

export interface Loss {
  member: number;
  kind: "closed" | "refused" | "freed" | "silent" | "unreachable";
  witness: number;
  errno: number;
  /** Whether it is known not to be going on elsewhere. */
  hasEnded: boolean;
  /** When it was heard of, in milliseconds. */
  at: number;
}

export type Origin = "collective" | "other" | "abort";

export interface Cause {
  failure: Failure;
  scope: Scope;
}

export type MembershipEvent =
  | { type: "joined"; world: number; members: readonly number[] }
  | { type: "left"; world: number }
  /** Of all worlds, unless the member has only freed this one. */
  | { type: "lost"; world: number; loss: Loss }
  | { type: "heard"; world: number; member: number; cause: Cause }
  /** This member's own finding. A collective's adds nothing to a failure that is known already. */
  | { type: "found"; world: number; cause: Cause; origin: Origin };

export type MembershipAction = { type: "announce"; world: number; cause: Cause } | { type: "changed"; world: number };

interface View {
  /** Undefined for a world that has been heard of but not joined: it may be another's, or still being made. */
  members?: ReadonlySet<number>;
  first?: Cause;
  ofMessages?: Failure;
  ofMembers: Map<number, Failure>;
  freed: Map<number, Loss>;
}

/** As many as the C library keeps. */
const KEPT_VIEWS = 1024;

/** A world of one does not stay failed, unless it was aborted. Its last failure is only for the calls that it has ended. */
function isPassing({ members, first }: View): boolean {
  return members?.size === 1 && first?.scope !== "all";
}

export class Membership {
  /** This one's, once the table has come. */
  member = -1;
  readonly #losses = new Map<number, Loss>();
  readonly #views = new Map<number, View>();
  /** The worlds that are not joined, the oldest first. */
  readonly #foreign = new Set<number>();

  #viewOf(world: number): View {
    const known = this.#views.get(world);
    if (known) return known;
    const [oldest = -1] = this.#foreign;
    if (this.#foreign.size >= KEPT_VIEWS) this.#forget(oldest);
    const view: View = { ofMembers: new Map(), freed: new Map() };
    this.#views.set(world, view);
    this.#foreign.add(world);
    return view;
  }

  #forget(world: number): void {
    this.#views.delete(world);
    this.#foreign.delete(world);
  }

  #note(world: number, member: number, cause: Cause): MembershipAction {
    const view = this.#viewOf(world);
    const { failure, scope } = cause;
    if (isPassing(view)) view.first = view.ofMessages = undefined;
    view.first ??= cause;
    if (scope === "all" || (scope === "member" && member === this.member)) view.ofMessages ??= failure;
    else if (scope === "member" && !view.ofMembers.has(member)) view.ofMembers.set(member, failure);
    return { type: "changed", world };
  }

  #lose(world: number, loss: Loss): MembershipAction[] {
    const losses = loss.kind === "freed" ? this.#viewOf(world).freed : this.#losses;
    const known = losses.get(loss.member);
    if (known && (known.hasEnded || !loss.hasEnded)) return [];
    losses.set(loss.member, known ? { ...known, hasEnded: true } : loss);
    if (loss.kind === "freed") return [{ type: "changed", world }];
    const concerned = [...this.#views].filter(([, view]) => view.members?.has(loss.member));
    return concerned.map(([each]) => ({ type: "changed", world: each }));
  }

  apply(event: MembershipEvent): MembershipAction[] {
    const { world } = event;
    switch (event.type) {
      case "joined":
        this.#viewOf(world).members = new Set(event.members);
        this.#foreign.delete(world);
        return [{ type: "changed", world }];
      case "left":
        this.#forget(world);
        return [];
      case "lost":
        return this.#lose(world, event.loss);
      case "heard":
        return [this.#note(world, event.member, event.cause)];
      case "found": {
        const known = event.origin === "collective" ? this.failureOf(world) : undefined;
        const isAlone = this.#viewOf(world).members?.size === 1 && event.origin !== "abort";
        const own: Cause = isAlone ? { ...event.cause, scope: "member" } : event.cause;
        // It is announced all the same, since this member may have completed fewer calls than the first to fail.
        const cause: Cause = known ? { failure: known, scope: "collectives" } : own;
        return [{ type: "announce", world, cause }, this.#note(world, this.member, cause)];
      }
    }
  }

  /** Of members that are lost to all worlds. */
  get losses(): Loss[] {
    return [...this.#losses.values()];
  }

  lossOf(world: number, member: number): Loss | undefined {
    return this.#losses.get(member) ?? this.#views.get(world)?.freed.get(member);
  }

  /** The first failure, which is what has ended any collective. */
  causeOf(world: number): Cause | undefined {
    return this.#views.get(world)?.first;
  }

  /** What later collectives end with. */
  failureOf(world: number): Failure | undefined {
    const view = this.#views.get(world);
    return !view || isPassing(view) ? undefined : view.first?.failure;
  }

  /** What has ended the messages to and from a member, or all messages. */
  messageFailureOf(world: number, member?: number): Failure | undefined {
    const view = this.#views.get(world);
    return view?.ofMessages ?? (member === undefined ? undefined : view?.ofMembers.get(member));
  }
}
