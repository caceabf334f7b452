import { type Context, Hono } from "hono";
import { LIMITS } from "../../util/limits.ts";
import { Challenges, demandProof, demandUser, type StoreContext, type UserGuard } from "./guard.ts";
import { digest, HEADERS } from "./protocol.ts";
import { unseal } from "./sealing.ts";
import { PRIVATE, type Table, textOf } from "./table.ts";

/** All the bodies that are on their way in may together hold this much memory. */
const UPLOAD_BYTES = 4 * LIMITS.storeValueBytes;
const LONGEST_WAIT_SECONDS = 3600;
const ENTRY_TARGET = /^\/([^/?]*\/[^/?]*)(?:\?(.*))?$/;

export interface RouteOptions {
  table: Table;
  instance: string;
  /** The job's segment, if one of its ranks hosts the store. */
  job: string | undefined;
  token: string | undefined;
  userGuard: UserGuard | undefined;
  /** Each waiting read holds a descriptor. Past this many, reads are answered at once and their clients poll. */
  waitingReads: number;
  /** Exempts a request from the server's limit on silence. */
  keepOpen(request: Request): void;
}

type Call = Context<StoreContext>;

/** Paddle's protocol, with `wait`, `unless` and `list` on GET. */
export function storeRoutes(options: RouteOptions): Hono<StoreContext> {
  const { table, instance, job, token, userGuard, waitingReads, keepOpen } = options;
  let waiting = 0;
  let uploadBytes = 0;

  async function list(call: Call, path: string): Promise<Response> {
    const values = table.children(path);
    if (values.reduce((bytes, { size }) => bytes + size, 0) > LIMITS.storeValueBytes) {
      return call.text(`a list may have ${LIMITS.storeValueBytes} bytes\n`, 507);
    }
    return call.json(await Promise.all(values.map(textOf)));
  }

  async function read(call: Call, path: string, query: URLSearchParams): Promise<Response> {
    if (query.has("list")) return list(call, path);
    const seconds = Number(query.get("wait") ?? 0);
    if (!(seconds >= 0)) return call.text("wait is a number of seconds\n", 400);
    let value = table.get(path);
    if (seconds > 0 && waiting < waitingReads && (value ? digest(value) : null) === query.get("unless")) {
      keepOpen(call.req.raw);
      waiting++;
      await table.nextChange(path, Math.min(seconds, LONGEST_WAIT_SECONDS) * 1000, call.req.raw.signal);
      waiting--;
      value = table.get(path);
    }
    if (!value) return call.body(null, 404);
    call.header("content-type", "application/octet-stream");
    return new Response(value, { headers: call.body(null).headers });
  }

  /** Memory is counted as it arrives, so that a stranger who only announces a large body holds none. */
  async function receive(request: Request): Promise<Blob | "busy"> {
    const chunks: Uint8Array[] = [];
    try {
      for await (const chunk of request.body ?? []) {
        chunks.push(chunk);
        uploadBytes += chunk.length;
        if (uploadBytes > UPLOAD_BYTES) return "busy";
      }
      return new Blob(chunks);
    } finally {
      for (const chunk of chunks) uploadBytes -= chunk.length;
    }
  }

  async function write(call: Call, path: string): Promise<Response> {
    const length = Number(call.req.header("content-length"));
    const full = (): Response => call.text(`the store is at its limit of ${LIMITS.storeTotalBytes} bytes\n`, 507);
    if (Number.isNaN(length)) return call.text("PUT needs a Content-Length\n", 400);
    if (length > LIMITS.storeValueBytes) {
      return call.text(`a value may have ${LIMITS.storeValueBytes} bytes, not ${length}\n`, 413);
    }
    if (!table.hasRoom(path, length)) return full();
    const value = await receive(call.req.raw).catch(() => undefined);
    if (value === "busy") return call.text("too many large values are arriving at once\n", 503);
    if (value?.size !== length) return call.body(null, 404);
    const { bodyDigest } = call.var;
    if (bodyDigest !== undefined && digest(value) !== bodyDigest) {
      return call.text("the proof is for another body\n", 400);
    }
    const plain = userGuard && bodyDigest ? new Blob([await unseal(userGuard.key, await value.text())]) : value;
    if (!table.hasRoom(path, length)) return full();
    table.set(path, plain);
    return call.body(null, 200);
  }

  // Keys are opaque, so the router must not decode them; and an HTTP/1.0 request without a Host has no whole URL.
  const app = new Hono<StoreContext>({ getPath: () => "/" });
  app.use((call, next) => {
    call.set("target", call.req.url.replace(/^https?:\/\/[^/]*/, ""));
    call.header(HEADERS.instance, instance);
    call.header(HEADERS.job, job);
    return next();
  });
  if (token !== undefined) app.use(demandProof({ kind: "token", text: token }, new Challenges(instance)));
  else if (userGuard) app.use(demandUser(userGuard, new Challenges(instance)));
  app.all("/", (call) => {
    const { method } = call.req.raw;
    if (!["GET", "PUT", "DELETE"].includes(method)) return call.text("the methods are GET, PUT and DELETE\n", 501);
    const [, named, query] = ENTRY_TARGET.exec(call.var.target) ?? [];
    if (named === undefined) return call.text("this is a muster store; its paths are /SCOPE/KEY\n", 400);
    const path = userGuard?.servesAnyone && call.var.bodyDigest !== undefined ? PRIVATE + named : named;
    if (method === "GET") return read(call, path, new URLSearchParams(query));
    if (method === "PUT") return write(call, path);
    table.delete(path);
    return call.body(null, 200);
  });
  return app;
}
