/** A rank that ends well stops no job, so the launcher answers for it to ranks that still want to form a world. */

import type { RoleName } from "../identity/types.ts";
import { FIRST_LOOK_MILLISECONDS } from "../membership/stand-in.ts";
import { within } from "../util/pacing.ts";
import type { Environment, Flags } from "../util/parse.ts";
import type { Child } from "./child.ts";

const CLOSING_MILLISECONDS = 500;

export class StandIns {
  readonly #roles = new Set<RoleName>();
  readonly #timers: Timer[] = [];
  readonly #started: Promise<{ close(): Promise<void> } | undefined>[] = [];

  /** `flags` are the agents'. */
  constructor(readonly flags: Flags) {}

  /** One of a role is enough to tell its rank 0, but nobody else can speak for rank 0. */
  add({ role, rank }: Child["seat"], env: Environment): void {
    if ((role !== "worker" && role !== "server") || (rank > 0 && this.#roles.has(role))) return;
    this.#roles.add(role);
    const start = async () => {
      const [{ standIn }, { resolveRole }] = [
        await import("../agent/ended-ranks.ts"),
        await import("../identity/role.ts"),
      ];
      return standIn({ role: resolveRole(env, {}), env, flags: this.flags }, [role, "all"]);
    };
    // Settings that are wrong are for the ranks' own calls to report.
    this.#timers.push(setTimeout(() => this.#started.push(start().catch(() => undefined)), FIRST_LOOK_MILLISECONDS));
  }

  async close(): Promise<void> {
    for (const timer of this.#timers) clearTimeout(timer);
    const closing = this.#started.map(async (started) => (await started)?.close());
    await within(CLOSING_MILLISECONDS, Promise.allSettled(closing));
  }
}
