/** The same JSON-RPC as `POST /`, for curl. */
import { Hono } from "hono/tiny";
import { Arena } from "../native/memory.ts";
import { LIMITS } from "../util/limits.ts";
import type { Agent } from "./agent.ts";
import { answer, tooLongReply } from "./rpc.ts";
import { RpcCalls } from "./rpc-calls.ts";

const JSON_TYPE = { "Content-Type": "application/json" };

async function readBody(request: Request): Promise<Buffer | undefined> {
  if (Number(request.headers.get("Content-Length")) > LIMITS.rpcLineBytes) return undefined;
  const chunks: Uint8Array[] = [];
  let length = 0;
  for await (const chunk of request.body ?? []) {
    length += chunk.length;
    if (length > LIMITS.rpcLineBytes) return undefined;
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export function httpApp(agent: Agent): Hono {
  const app = new Hono();
  app.post("/", async (context) => {
    const body = await readBody(context.req.raw);
    if (body === undefined) return context.body(`${tooLongReply()}\n`, 413, JSON_TYPE);
    const arena = new Arena();
    const reply = await answer(agent, body, new RpcCalls(context.req.raw.signal), arena);
    setImmediate(() => arena.release());
    return reply === undefined ? context.body(null, 204) : context.body(`${reply}\n`, 200, JSON_TYPE);
  });
  app.all("/", (context) => context.text("POST a JSON-RPC request here\n", 405, { Allow: "POST" }));
  app.onError((error, context) => context.text(`${error.message}\n`, 400));
  return app;
}
