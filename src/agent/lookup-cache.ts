/** The environments whose commands have found their way to this agent, and may come straight here next time. */
import { existsSync, readlinkSync, rmSync, symlinkSync } from "node:fs";
import { dirname } from "node:path";
import { lineage } from "../util/processes.ts";
import { siblingSocket } from "./owner.ts";
import type { CallerKey } from "./shell-protocol.ts";

/** A script may set one of the variables afresh for every call. */
const KEPT = 8;

export class AgentLookupCache {
  /** Each fingerprint's link to the socket, if it needs one. The oldest first. */
  readonly #links = new Map<string, string | undefined>();

  constructor(
    readonly socketPath: string,
    readonly ownerPid: number | undefined,
  ) {}

  /** Another script may have the very same environment, but not be this agent's owner, or have a nearer agent. */
  knows({ fingerprint, link, pid }: CallerKey): boolean {
    if (!this.#links.has(fingerprint)) return false;
    if (link === undefined) return true;
    for (const ancestor of lineage(pid)) {
      if (ancestor.pid === this.ownerPid) return true;
      if (existsSync(siblingSocket(this.socketPath, ancestor))) return false;
    }
    return false;
  }

  meet({ fingerprint, link }: CallerKey): void {
    if (link !== undefined && dirname(link) !== dirname(this.socketPath)) return;
    const [oldest = ""] = this.#links.keys();
    if (this.#links.size >= KEPT) this.#forget(oldest);
    this.#links.set(fingerprint, link);
    if (link === undefined) return;
    try {
      rmSync(link, { force: true });
      symlinkSync(this.socketPath, link);
    } catch {
      // Without the link, its commands go the long way.
    }
  }

  #forget(fingerprint: string): void {
    const link = this.#links.get(fingerprint);
    this.#links.delete(fingerprint);
    try {
      if (link !== undefined && readlinkSync(link) === this.socketPath) rmSync(link);
    } catch {
      // Another agent has taken it over, or swept it.
    }
  }

  forgetAll(): void {
    for (const fingerprint of this.#links.keys()) this.#forget(fingerprint);
  }
}
