import { formatEndpoint, isLoopback, LOOPBACK } from "../../util/addresses.ts";
import { MusterError, quote, systemReason, usageError } from "../../util/errors.ts";
import { backOff } from "../../util/pacing.ts";
import { slurmAddressOf } from "../slurm-address.ts";
import type { HttpLocation, StoreOptions } from "../store.ts";
import { jobSegment } from "../store-names.ts";
import { obtainSecret, UserCheckError } from "./admission.ts";
import { type Endpoint, PATIENCE_SECONDS } from "./endpoint.ts";
import { exchange, type Peer, StrangerError } from "./exchange.ts";
import { type Host, prepareHosting } from "./host.ts";
import { isThisMachine, literalAddresses, lookUp } from "./location-host.ts";
import { MusterEndpoint } from "./muster-endpoint.ts";
import { PaddleEndpoint } from "./paddle-endpoint.ts";
import { HEADERS } from "./protocol.ts";

const SHORTEST_PAUSE = 5;
const LONGEST_PAUSE = 500;
/** How long a store at a configured address has to answer before a rank serves its own as well. */
const GRACE_MILLISECONDS = 200;
/** How long a port may stay taken by something else, such as a program that is just ending. */
const TAKEN_MILLISECONDS = 2000;
const LOOK_UP_AGAIN_MILLISECONDS = 1000;

export interface Findings {
  /** A store at the location's own address, which ends the search. */
  named(endpoint: Endpoint, peer: Peer): void;
  /** This job's store on this machine, which has to do while the location's name leads nowhere. */
  nearby(endpoint: Endpoint): void;
  hosted(host: Host): void;
  failed(error: MusterError): void;
}

/**
 * Looks for the job's store at every address and port at once, so that no dead end delays the others, and starts one
 * if this rank may. It goes on until the signal aborts.
 */
export class Search {
  /** Resolves when every address has been tried once. */
  readonly triedAll: Promise<void>;
  readonly #location: HttpLocation;
  readonly #options: StoreOptions;
  readonly #findings: Findings;
  readonly #signal: AbortSignal;
  readonly #startedAt = performance.now();
  readonly #probing = new Set<string>();
  /** Why each of the location's addresses gave no store; undefined while its first try is under way. */
  readonly #outcomes = new Map<string, unknown>();
  readonly #slurmAddress: (() => Promise<string | undefined>) | undefined;
  #addresses: readonly string[];
  #lookUpAt = 0;
  #lookUpFailed = false;
  #hasTriedAll = false;
  #hasNearby: boolean;
  #serve: (() => Host | undefined) | undefined;
  #refusal: { message: string; since: number } | undefined;

  constructor(
    location: HttpLocation,
    options: StoreOptions,
    hasNearby: boolean,
    findings: Findings,
    signal: AbortSignal,
  ) {
    this.#location = location;
    this.#options = options;
    // A launcher's store is up before its ranks are, and one that stood in for it would not be guarded by its key.
    this.#hasNearby = hasNearby || options.userCheck?.kind === "launcher";
    this.#findings = findings;
    this.#signal = signal;
    this.#slurmAddress = location.isSlurmNode && location.host ? slurmAddressOf(location.host) : undefined;
    const literal = literalAddresses(location.host ?? "localhost");
    this.#addresses = literal ?? [];
    if (literal) this.#lookUpAt = Number.POSITIVE_INFINITY;
    this.triedAll = this.#round().then(() => {
      this.#hasTriedAll = true;
    });
    this.#repeat().catch((cause) => {
      if (!signal.aborted) findings.failed(new MusterError("system", systemReason(cause)));
    });
  }

  /** Why no store has been found, as far as is known. */
  obstacles(): string[] {
    const reasons = [...this.#outcomes].map(([name, cause]) => {
      if (cause instanceof UserCheckError) return cause.message;
      if (cause instanceof StrangerError) return `${name} is no store of this job: ${cause.message}`;
      return `${name}: ${cause === undefined ? "no answer" : systemReason(cause)}`;
    });
    if (this.#addresses.length === 0) {
      const state = this.#lookUpFailed ? "does not resolve" : "is still being looked up";
      reasons.push(`the name ${quote(this.#location.host ?? "")} ${state}`);
    }
    return this.#refusal ? [this.#refusal.message, ...reasons] : reasons;
  }

  async #repeat(): Promise<void> {
    for (const pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE); ; void this.#round()) {
      if (this.#shouldHost()) await this.#host();
      await pause(this.#signal);
    }
  }

  async #round(): Promise<void> {
    const probeAll = (addresses: readonly string[], named: boolean): Promise<unknown> =>
      Promise.all(
        addresses.flatMap((address) => this.#location.ports.map((port) => this.#probe({ address, port }, named))),
      );
    const mayBeNearby = !this.#location.needsOwnHost || this.#lookUpFailed || this.#isAtLocation();
    const tryLoopback = mayBeNearby && !this.#hasNearby && !this.#addresses.some(isLoopback);
    await Promise.all([
      probeAll(this.#addresses, true),
      this.#lookUp().then((fresh) => probeAll(fresh, true)),
      tryLoopback && probeAll([LOOPBACK], false),
    ]);
  }

  async #resolve(): Promise<string[]> {
    try {
      return await lookUp(this.#location.host ?? "");
    } catch (cause) {
      const address = await this.#slurmAddress?.();
      if (address === undefined) throw cause;
      return literalAddresses(address) ?? lookUp(address);
    }
  }

  /** Resolves with the addresses that are new. */
  async #lookUp(): Promise<string[]> {
    if (performance.now() < this.#lookUpAt) return [];
    this.#lookUpAt = Number.POSITIVE_INFINITY;
    const before = this.#addresses;
    this.#addresses = await this.#resolve().catch(() => before);
    this.#lookUpFailed = this.#addresses.length === 0;
    this.#lookUpAt = this.#lookUpFailed ? 0 : performance.now() + LOOK_UP_AGAIN_MILLISECONDS;
    return this.#addresses.filter((address) => !before.includes(address));
  }

  async #probe(peer: Peer, named: boolean): Promise<void> {
    const name = formatEndpoint(peer.address, peer.port);
    const attempt = `${name} ${named}`;
    if (this.#probing.has(attempt)) return;
    this.#probing.add(attempt);
    if (named && !this.#outcomes.has(name)) this.#outcomes.set(name, undefined);
    try {
      const endpoint = await this.#identify(peer, named && this.#location.configured);
      if (this.#signal.aborted) return;
      if (named) this.#findings.named(endpoint, peer);
      else if (!this.#hasNearby) this.#findings.nearby(endpoint);
      this.#hasNearby = true;
    } catch (cause) {
      if (this.#signal.aborted) return;
      if (cause instanceof MusterError) this.#findings.failed(cause);
      else if (cause instanceof UserCheckError && this.#mustPassCheck(named))
        this.#findings.failed(usageError(cause.explanation));
      else if (named) this.#outcomes.set(name, cause);
    } finally {
      this.#probing.delete(attempt);
    }
  }

  /**
   * Whether a failed MUNGE check ends the search. At a derived port it must not, or another user could stop the job by
   * serving a store there first; the job's own then comes on the next port.
   */
  #mustPassCheck(named: boolean): boolean {
    const { userCheck } = this.#options;
    return userCheck?.kind !== "munge" || userCheck.isOutsider || (named && this.#location.configured);
  }

  /** Any store will do at an address that the user chose; elsewhere only one that a rank of this job serves. */
  async #identify(peer: Peer, chosen: boolean): Promise<Endpoint> {
    const scope = jobSegment(this.#location.job);
    const question = { method: "GET", target: `/${scope}/_probe`, patience: PATIENCE_SECONDS } as const;
    const answer = await exchange(peer, question, this.#signal);
    if (answer.headers.has(HEADERS.instance)) {
      if (!chosen && answer.headers.get(HEADERS.job) !== scope) throw new StrangerError("it is another job's");
      return new MusterEndpoint(peer, answer, await obtainSecret(peer, answer, this.#options, this.#signal));
    }
    if (!chosen || answer.status !== 404) throw new StrangerError("it is some other HTTP server");
    const { token, userCheck } = this.#options;
    if (userCheck && userCheck.kind !== "none")
      throw new UserCheckError(peer, "it is not muster's, and cannot use MUNGE");
    return new PaddleEndpoint(peer, token);
  }

  #isAtLocation(): boolean {
    if (this.#addresses.length === 0 && !this.#lookUpFailed) return false;
    return isThisMachine(this.#location.host ?? "localhost", this.#addresses);
  }

  #shouldHost(): boolean {
    if (this.#options.host === "no" || this.#hasNearby) return false;
    if (this.#options.host === "if-local") return this.#isAtLocation();
    // At the location itself, binding the port shows whether a store is there.
    if (!this.#location.configured || this.#hasTriedAll || this.#isAtLocation()) return true;
    return performance.now() - this.#startedAt > GRACE_MILLISECONDS;
  }

  async #host(): Promise<void> {
    this.#serve ??= await prepareHosting(this.#location, this.#options);
    if (this.#signal.aborted) return;
    try {
      const host = this.#serve();
      this.#refusal = undefined;
      if (!host) return;
      this.#hasNearby = true;
      this.#findings.hosted(host);
    } catch (cause) {
      this.#refusal = { message: systemReason(cause), since: this.#refusal?.since ?? performance.now() };
      if (performance.now() - this.#refusal.since > TAKEN_MILLISECONDS && this.#isHopeless()) {
        const advice = "free the port, or name another in MUSTER_RENDEZVOUS";
        const reason = `cannot serve the store of ${this.#location.origin} (${this.obstacles().join("; ")})`;
        this.#findings.failed(new MusterError("system", { reason, advice }));
      }
    }
  }

  /** A silent listener may be a busy store, and another machine may yet start one. */
  #isHopeless(): boolean {
    return this.#isAtLocation() && ![...this.#outcomes.values()].includes(undefined);
  }
}
