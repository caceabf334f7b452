/** The store that a rank serves for its job. */
import { errorCode } from "../../util/errors.ts";
import { randomHex } from "../../util/random.ts";
import type { HttpLocation, StoreOptions } from "../store.ts";
import { jobSegment } from "../store-names.ts";
import { type Endpoint, ownEndpoint } from "./endpoint.ts";
import { listeningAddress } from "./location-host.ts";
import { digest } from "./protocol.ts";
import type { StoreServer } from "./server.ts";

/** Live ranks keep reading, so an entry that nobody has touched for this long was left by a dead one. */
const ABANDONED_MILLISECONDS = 5000;
const PADDLE_ENTRY = /_(worker|server|all)\/\d+$/i;

type Release = () => void;

/**
 * The right to serve this location on this network stack, unless another rank has it. It is an abstract socket, which
 * the kernel takes back from a killed process. Where those are forbidden, only binding the port decides. Under MUNGE
 * each user has a right of their own, since one's store is of no use to another.
 */
function claim({ job, ports }: HttpLocation, uid: number | undefined): Release | undefined {
  try {
    const lock = Bun.listen({
      unix: `\0muster-store-${digest(`${ports} ${job}`)}${uid ?? ""}`,
      socket: { open: (socket) => socket.terminate(), data() {} },
    });
    return () => lock.stop(true);
  } catch (cause) {
    return errorCode(cause) === "EADDRINUSE" ? undefined : () => {};
  }
}

export class Host {
  readonly endpoint: Endpoint;
  readonly #server: StoreServer;
  readonly #scope: string;
  readonly #release: Release;
  readonly #removed = new Set<string>();

  constructor(server: StoreServer, scope: string, release: Release) {
    this.endpoint = ownEndpoint(server);
    this.#server = server;
    this.#scope = scope;
    this.#release = release;
    server.table.onDelete = (path) => {
      if (this.#isLeader(path)) this.#removed.add(path);
    };
  }

  get port(): number {
    return this.#server.port;
  }

  /** Whether one of the job's worlds, or one of Paddle's, is forming through entries other than `own`. */
  isNeeded(own: ReadonlyMap<string, string>): boolean {
    for (const path of this.#server.table.inUse(ABANDONED_MILLISECONDS)) {
      if (!own.has(path) && (this.#isLeader(path) || PADDLE_ENTRY.test(path))) return true;
    }
    return false;
  }

  hasFormed(world: string): boolean {
    return this.#removed.has(`${this.#scope}/${world}.leader`);
  }

  async stop(): Promise<void> {
    await this.#server.stop();
    this.#release();
  }

  #isLeader(path: string): boolean {
    // This rank belongs to `all`, which would wait for it in turn. It serves again when it joins that world.
    return path.startsWith(`${this.#scope}/`) && path.endsWith(".leader") && !path.endsWith("/all.leader");
  }
}

/** Makes a function that serves on the first free port, returns undefined if another rank here does, or throws. */
export async function prepareHosting(
  location: HttpLocation,
  { token, userCheck }: StoreOptions,
): Promise<() => Host | undefined> {
  const { serveStore } = await import("./server.ts");
  const scope = jobSegment(location.job);
  const address = listeningAddress(location.host);
  const userGuard = userCheck?.kind === "munge" ? { munge: userCheck.munge, key: randomHex(32) } : undefined;
  return () => {
    const release = claim(location, userGuard?.munge.uid);
    if (!release) return undefined;
    let refusal: unknown;
    for (const port of location.ports) {
      try {
        return new Host(serveStore(address, port, scope, token, userGuard), scope, release);
      } catch (cause) {
        refusal = cause;
      }
    }
    release();
    throw refusal;
  };
}
