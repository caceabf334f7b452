import { bind } from "../../native/load.ts";
import { formatEndpoint } from "../../util/addresses.ts";
import { errorCode, MusterError, systemReason } from "../../util/errors.ts";
import { resourceLimit } from "../../util/processes.ts";
import type { UserGuard } from "./guard.ts";
import { storeRoutes } from "./routes.ts";
import { Table } from "./table.ts";

/** A connection that says nothing for this long is dropped, which gives its descriptor back. */
const IDLE_SECONDS = 8;
/** Left to the runtime and a rank's links before any waiting read gets one. */
const RESERVED_DESCRIPTORS = 48;
const USUAL_DESCRIPTORS = 1024;

const native = bind("muster_port_widen_queue", "muster_port_reset_on_close");

export interface StoreServer {
  table: Table;
  instance: string;
  port: number;
  /** Drops every connection; the port is free afterwards, even for a program that does not set SO_REUSEADDR. */
  stop(): Promise<void>;
}

export function serveStore(
  address: string,
  port: number,
  job: string | undefined,
  token?: string,
  userGuard?: UserGuard,
): StoreServer {
  const table = new Table();
  const instance = crypto.randomUUID();
  const waitingReads = ((resourceLimit("open files", "soft") ?? USUAL_DESCRIPTORS) - RESERVED_DESCRIPTORS) / 2;
  const keepOpen = (request: Request): void => server.timeout(request, 0);
  const app = storeRoutes({ table, instance, job, token, userGuard, waitingReads, keepOpen });
  let server: Bun.Server<undefined>;
  try {
    server = Bun.serve({
      hostname: address,
      port,
      reusePort: false,
      development: false,
      idleTimeout: IDLE_SECONDS,
      // The routes refuse a large body themselves, before reading it, and say what the limit is.
      maxRequestBodySize: Number.MAX_SAFE_INTEGER,
      fetch: (request) => app.fetch(request),
    });
  } catch (cause) {
    const reason = errorCode(cause) === "EADDRINUSE" ? "address already in use" : systemReason(cause);
    throw new MusterError("system", `cannot listen on ${formatEndpoint(address, port)}: ${reason}`);
  }
  const bound = server.port ?? port;
  // Bun queues 512 connections, and each rank past that would wait a second to repeat its SYN.
  native.muster_port_widen_queue(bound);
  function stop(): Promise<void> {
    native.muster_port_reset_on_close(bound);
    return server.stop(true);
  }
  return { table, instance, port: bound, stop };
}
