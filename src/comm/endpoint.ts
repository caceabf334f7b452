import { type AskOptions, type PeerInfo, type PeerRpc, Unreached } from "../membership/protocol.ts";
import { type ControlEvent, NativeControl } from "../native/control.ts";
import { deviceAddresses } from "../native/device.ts";
import { ERRNO, errnoText, SystemCallError } from "../native/errno.ts";
import { formatEndpoint, isLoopback, LOOPBACK } from "../util/addresses.ts";
import { LIMITS } from "../util/limits.ts";
import { allowedCpus, hostName, networkStack } from "../util/machine.ts";
import { randomHex } from "../util/random.ts";
import type { Settings } from "./settings.ts";

const LOCAL_SOCKET = "@";
const CONNECT_SECONDS = 10;

function shortHash(text: string): string {
  return Bun.hash(text).toString(36);
}

function whyUnreached(errno: number): Unreached["why"] {
  if (errno === ERRNO.EKEYREJECTED) return "secret";
  if (errno === ERRNO.EPROTO) return "version";
  return errno === ERRNO.ECONNREFUSED || errno === ERRNO.ESRCH ? "refused" : "unreachable";
}

function describeHost(
  instance: string,
  offered: string[],
  settings: Settings,
): Omit<PeerInfo, "instance" | "port" | "sharesMemory"> {
  const [host, stack] = [hostName(), networkStack()];
  return {
    host,
    hostId: shortHash(`${stack} ${host}`),
    // Where nothing shows that two ranks share a stack, they use their ordinary addresses.
    // Machines cloned from one running image share a boot id, but not their addresses.
    stackId: stack ? shortHash(`${stack} ${offered.toSorted()}`) : instance,
    addresses: settings.addresses ?? offered,
    cpus: allowedCpus(),
  };
}

export interface EndpointListener {
  /** Another rank's question. */
  answer(question: never): Promise<object>;
  onEvent(event: Exclude<ControlEvent, { type: "question" | "answer" }>): void;
}

/** What a rank needs to know to listen. */
export interface Site {
  /** The most members that there may be. */
  size: number;
  settings: Settings;
  /** Nothing listens beyond loopback. */
  oneHost: boolean;
  /** How often its launcher had started this rank before. */
  start?: number;
}

/** Where this rank listens, how it reaches others, and the questions that it puts to them. */
export class PeerEndpoint implements PeerRpc {
  readonly native: NativeControl;
  readonly peer: PeerInfo;
  readonly #listener: EndpointListener;
  readonly #settings: Settings;
  #secret = "";
  readonly #ownAddresses: string[];
  readonly #asked = new Map<number, (errno: number, text: string) => void>();
  #key: Uint8Array = new Uint8Array(32);

  /** The members of an `earlier` endpoint's world know this rank by that one's host and addresses. */
  constructor(
    readonly site: Site,
    listener: EndpointListener,
    earlier?: PeerEndpoint,
  ) {
    const { size, settings, oneHost, start } = site;
    this.#listener = listener;
    const instance = randomHex(16);
    this.#settings = settings;
    this.native = new NativeControl(size, instance, settings.liveness, LIMITS.mailboxBytes, (event) =>
      this.#onEvent(event),
    );
    try {
      this.#ownAddresses = earlier ? earlier.#ownAddresses : oneHost ? [] : deviceAddresses();
      this.peer = {
        ...(earlier?.peer ?? describeHost(instance, this.#ownAddresses, settings)),
        instance,
        port: size > 1 ? this.#listen(oneHost) : 0,
        sharesMemory: size > 1 && settings.sharesMemory && this.native.listenLocally(),
        start,
      };
    } catch (cause) {
      this.native.close();
      throw cause;
    }
  }

  #onEvent(event: ControlEvent): void {
    if (event.type === "question") void this.#respond(event.id, event.text);
    else if (event.type === "answer") this.#asked.get(event.id)?.(event.errno, event.text);
    else this.#listener.onEvent(event);
    if (event.type === "overflow") for (const settle of this.#asked.values()) settle(ERRNO.ENOMEM, "");
  }

  /** The addresses that the user allowed, if not all. */
  get restrictedTo(): string[] | undefined {
    return this.#settings.addresses;
  }

  /** An address at which another host has reached this rank, if any has. */
  get provenAddress(): string | undefined {
    return this.native.reachedAt() || undefined;
  }

  #listen(oneHost: boolean): number {
    const { addresses, ports } = this.#settings;
    const only = addresses || oneHost ? [...new Set([...(addresses ?? []), LOOPBACK])] : [];
    let port = this.native.listen(only, ports?.first ?? 0, ports?.last ?? 0);
    // A fresh network namespace has no loopback address until someone brings it up.
    if (port === -ERRNO.EADDRNOTAVAIL) port = this.native.listen(addresses ?? [], ports?.first ?? 0, ports?.last ?? 0);
    if (port > 0) return port;
    const where = ports ? `any port of MUSTER_PORTS, ${ports.first}-${ports.last}` : "a port";
    throw new SystemCallError(`cannot listen on ${where}`, -port);
  }

  #keyFor(secret: string): Uint8Array {
    return new Bun.CryptoHasher("sha256", `muster ${this.#settings.token ?? ""}`).update(secret).digest();
  }

  get secret(): string {
    return this.#secret;
  }

  useSecret(secret: string): void {
    this.#secret = secret;
    this.#key = this.#keyFor(secret);
    this.native.setKey(this.#key);
  }

  /** A secret that every rank of this generation can work out, so that it need not cross the wire. */
  deriveSecret(purpose: string, from = this.#secret): string {
    return new Bun.CryptoHasher("sha256", this.#keyFor(from)).update(`muster secret for ${purpose}`).digest("hex");
  }

  sharesStackWith(peer: PeerInfo): boolean {
    return peer.stackId === this.peer.stackId;
  }

  #addressesOf(peer: PeerInfo): string[] {
    if (this.sharesStackWith(peer)) {
      return peer.sharesMemory && this.peer.sharesMemory ? [LOCAL_SOCKET] : [LOOPBACK];
    }
    // An address that this host has too, as every host has Docker's bridge, leads back here.
    const foreign = peer.addresses.filter((address) => !this.#ownAddresses.includes(address));
    if (foreign.length > 0) return foreign;
    // The two may share a stack after all, though nothing showed it.
    return peer.addresses.length > 0 ? peer.addresses : [LOOPBACK];
  }

  routeTo(peer: PeerInfo): string {
    return `${peer.instance} ${peer.port} ${this.#addressesOf(peer).join(" ")}`;
  }

  /** For messages: where a rank was sought, and what the system said. */
  describeAttempt(peer: PeerInfo, errno: number, addresses = this.#addressesOf(peer)): string {
    const places = addresses.map((address) =>
      address === LOCAL_SOCKET ? "its local socket" : formatEndpoint(address, peer.port),
    );
    const reason = errno === ERRNO.ESRCH ? "another program answers" : errnoText(errno);
    return `${places.join(", ")}: ${reason}${this.#explain(peer, errno)}`;
  }

  #explain(peer: PeerInfo, errno: number): string {
    if (errno === ERRNO.EMFILE) return "; raise ulimit -Hn";
    if (this.sharesStackWith(peer)) return "";
    if (peer.addresses.every(isLoopback)) return `; ${peer.host} offers no address but loopback`;
    return this.peer.addresses.every(isLoopback) ? `; ${this.peer.host} offers no address but loopback` : "";
  }

  ask<Answer>(peer: PeerInfo, question: object, { signal, patience, secret }: AskOptions = {}): Promise<Answer> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const key = secret === undefined ? this.#key : this.#keyFor(secret);
      const seconds = patience ?? Math.min(CONNECT_SECONDS, this.#settings.liveness);
      const id = this.native.ask(this.routeTo(peer), key, JSON.stringify(question), seconds);
      const abort = (): void => {
        this.#asked.delete(id);
        this.native.withdraw(id);
        reject(signal?.reason);
      };
      signal?.addEventListener("abort", abort);
      this.#asked.set(id, (errno, text) => {
        this.#asked.delete(id);
        signal?.removeEventListener("abort", abort);
        if (errno === 0) resolve(JSON.parse(text));
        else reject(new Unreached(whyUnreached(errno), this.describeAttempt(peer, errno)));
      });
    });
  }

  async #respond(id: number, text: string): Promise<void> {
    try {
      this.native.answer(id, JSON.stringify(await this.#listener.answer(JSON.parse(text) as never)));
    } catch {
      this.native.withdraw(id);
    }
  }

  close(): void {
    this.native.close();
    for (const settle of this.#asked.values()) settle(ERRNO.EPIPE, "");
  }
}
