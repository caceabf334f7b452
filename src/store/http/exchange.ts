/**
 * One HTTP request on a connection of its own. This is not `fetch`, which queues requests past 256, so that waiting
 * reads could hold up the write that they wait for, and which gives no say in how a connection ends. Ending it from
 * here with a reset leaves no TIME_WAIT on the store's port, so any program can bind that as soon as the store closes.
 */
import { connect } from "node:net";
import { formatEndpoint } from "../../util/addresses.ts";
import { errorCode } from "../../util/errors.ts";
import { LIMITS } from "../../util/limits.ts";

/** Long enough for the kernel to repeat a dropped SYN twice. A fresh try then beats its ever longer pauses. */
const CONNECT_MILLISECONDS = 4000;
const HEAD_BYTES = 16_384;
const BODY_BYTES = 2 * LIMITS.storeValueBytes;

const REASONS: Readonly<Record<string, string>> = {
  ECONNREFUSED: "connection refused",
  EHOSTUNREACH: "no route to the host",
  ENETUNREACH: "the network is unreachable",
  EMFILE: "too many open files",
};

export interface Peer {
  address: string;
  port: number;
}

export interface Question {
  method: "GET" | "PUT" | "DELETE";
  target: string;
  headers?: Record<string, string>;
  body?: string;
  /** How long the peer may stay silent once connected, in seconds. */
  patience: number;
}

export interface Answer {
  status: number;
  headers: Map<string, string>;
  body: Buffer;
}

/** Something took the connection, but did not behave as a store does. */
export class StrangerError extends Error {}

function parseHead(head: string): Omit<Answer, "body"> {
  const [first = "", ...lines] = head.split("\r\n");
  const headers = new Map<string, string>();
  for (const line of lines) {
    const colon = line.indexOf(":");
    headers.set(line.slice(0, colon).toLowerCase(), line.slice(colon + 1).trim());
  }
  return { status: Number(first.split(" ")[1]), headers };
}

/** Takes an answer's bytes as they come, then undefined at their end; returns the answer once it is whole. */
function answerReader(): (chunk: Buffer | undefined) => Answer | undefined {
  let head: Omit<Answer, "body"> | undefined;
  let chunks: Buffer[] = [];
  let length = 0;
  return (chunk) => {
    if (chunk) chunks.push(chunk);
    length += chunk?.length ?? 0;
    if (!head) {
      const bytes = Buffer.concat(chunks);
      const end = bytes.indexOf("\r\n\r\n");
      if (!"HTTP/1.".startsWith(bytes.toString("latin1", 0, 7)) || (end < 0 && length > HEAD_BYTES)) {
        throw new StrangerError("it does not speak HTTP");
      }
      if (end < 0) return undefined;
      head = parseHead(bytes.toString("latin1", 0, end));
      chunks = [bytes.subarray(end + 4)];
      length -= end + 4;
    }
    if (length > BODY_BYTES) throw new StrangerError("its answer is too long");
    if (head.headers.has("transfer-encoding")) throw new StrangerError("it is some other HTTP server");
    const expected = head.headers.get("content-length");
    const whole = expected === undefined ? chunk === undefined : length >= Number(expected);
    return whole ? { ...head, body: Buffer.concat(chunks) } : undefined;
  };
}

function formatRequest({ address, port }: Peer, { method, target, headers, body }: Question): string {
  const lines = [`${method} ${target} HTTP/1.1`, `Host: ${formatEndpoint(address, port)}`];
  if (body !== undefined) lines.push(`Content-Length: ${Buffer.byteLength(body)}`);
  for (const [name, value] of Object.entries(headers ?? {})) lines.push(`${name}: ${value}`);
  return `${lines.join("\r\n")}\r\n\r\n${body ?? ""}`;
}

export function exchange(peer: Peer, question: Question, signal: AbortSignal): Promise<Answer> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const socket = connect({ host: peer.address, port: peer.port });
    const read = answerReader();
    let connected = false;
    let timer = setTimeout(() => fail(new Error("connecting timed out")), CONNECT_MILLISECONDS);

    function hangUp(): void {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
      if (connected && !socket.destroyed) socket.resetAndDestroy();
      else socket.destroy();
    }
    function fail(cause: unknown): void {
      reject(cause);
      hangUp();
    }
    function abort(): void {
      fail(signal.reason);
    }
    function take(chunk?: Buffer): void {
      try {
        const answer = read(chunk);
        if (answer) {
          resolve(answer);
          hangUp();
        } else if (!chunk) fail(new StrangerError("it hung up without an answer"));
      } catch (cause) {
        fail(cause);
      }
    }

    signal.addEventListener("abort", abort);
    socket.on("connect", () => {
      connected = true;
      clearTimeout(timer);
      timer = setTimeout(() => fail(new Error("it takes connections but does not answer")), question.patience * 1000);
      socket.write(formatRequest(peer, question));
    });
    socket.on("data", take);
    socket.on("end", take);
    socket.on("error", (cause) => {
      if (connected) fail(new StrangerError("it hung up without an answer"));
      else fail(new Error(REASONS[errorCode(cause) ?? ""] ?? cause.message));
    });
  });
}
