/** An etcd as a whole. Any member will do, so requests stay with one until it fails. */
import { MusterError, systemReason } from "../../util/errors.ts";
import type { EtcdMember } from "../location.ts";
import { type Answer, call, EtcdError, nameOf, STATUS } from "./gateway.ts";

/** Longer than an election. It grows while no member answers in time, for an etcd that is merely slow. */
export const PATIENCE_MILLISECONDS = 3000;
const LONGEST_PATIENCE_MILLISECONDS = 12_000;

export class Cluster {
  readonly #members: EtcdMember[];
  /** Why members failed, since the last answer from any. */
  readonly #troubles = new Map<EtcdMember, string>();
  #current = 0;
  #patience = PATIENCE_MILLISECONDS;

  constructor(members: EtcdMember[]) {
    this.#members = members;
  }

  /** The member that answered last, or is tried next. */
  get member(): EtcdMember {
    return this.#members[this.#current] as EtcdMember;
  }

  troubles(): string[] {
    const isAlone = this.#members.length === 1;
    return [...this.#troubles].map(([member, reason]) => (isAlone ? reason : `${nameOf(member)}: ${reason}`));
  }

  /** Tries each member once, and rejects with a MusterError if one gave such a refusal and none answered. */
  async ask(path: string, request: object, signal: AbortSignal): Promise<Answer> {
    const [first, patience] = [this.#current, this.#patience];
    let failure: unknown;
    let timeouts = 0;
    for (let step = 0; step < this.#members.length; step++) {
      const index = (first + step) % this.#members.length;
      const member = this.#members[index] as EtcdMember;
      const limit = AbortSignal.timeout(patience);
      try {
        const answer = await call(member, path, request, AbortSignal.any([signal, limit]));
        this.#current = index;
        this.#troubles.clear();
        return answer;
      } catch (cause) {
        // A caller whose own limit is shorter than the patience must get past a silent member too.
        if (this.#current === index) this.#current = (index + 1) % this.#members.length;
        signal.throwIfAborted();
        if (cause instanceof EtcdError && cause.status === STATUS.notFound) throw cause;
        if (limit.aborted) timeouts++;
        this.#troubles.set(member, limit.aborted ? "it does not answer" : systemReason(cause));
        if (!(failure instanceof MusterError)) failure = cause;
      }
    }
    if (timeouts > 0) this.#patience = Math.min(2 * patience, LONGEST_PATIENCE_MILLISECONDS);
    throw failure;
  }
}
