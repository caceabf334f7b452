/** Requests to one member of an etcd, through its version 3 JSON gateway. */
import { formatEndpoint } from "../../util/addresses.ts";
import { errorCode, MusterError, quote, usageError } from "../../util/errors.ts";
import type { EtcdMember } from "../location.ts";
import { USE_PLAIN_ETCD } from "./url.ts";

/** gRPC's status codes. */
export const STATUS = { invalidArgument: 3, notFound: 5, permissionDenied: 7, unauthenticated: 16 };
/** A smaller request is never too large, so if etcd calls it invalid, that is for lack of a user name. */
const SMALL_REQUEST_BYTES = 16_384;
const HANDSHAKE_MILLISECONDS = 2000;

const REASONS: Readonly<Record<string, string>> = {
  ConnectionRefused: "cannot connect",
  ECONNREFUSED: "connection refused",
  ECONNRESET: "it hung up without an answer",
  ENOTFOUND: "the name does not resolve",
  EAI_AGAIN: "the name does not resolve",
};

/** Bytes are in base64, numbers of 64 bits are text, and a field that holds its default is left out. */
export interface Answer {
  header: { cluster_id: string; revision: string };
  kvs?: { key: string; value?: string }[];
  ID?: string;
  TTL?: string;
  created?: boolean;
  canceled?: boolean;
}

/** A member's answer that trying again may cure. */
export class EtcdError extends Error {
  constructor(
    readonly status: number | undefined,
    message: string,
  ) {
    super(message);
  }
}

export function base64(text: string): string {
  return Buffer.from(text).toString("base64");
}

export function fromBase64(bytes = ""): string {
  return Buffer.from(bytes, "base64").toString();
}

export function nameOf({ host, port }: EtcdMember): string {
  return formatEndpoint(host, port);
}

/** Only a handshake is tried and nothing is sent, so the certificate does not matter. */
async function speaksTls({ host, port }: EtcdMember): Promise<boolean> {
  const { connect } = await import("node:tls");
  const { promise, resolve } = Promise.withResolvers<boolean>();
  const socket = connect({ host, port, rejectUnauthorized: false }, () => resolve(true));
  // A server that demands a client's certificate ends the handshake with an alert.
  socket.on("error", (cause) => resolve(/^ERR_SSL_.*ALERT/.test(errorCode(cause) ?? "")));
  socket.on("close", () => resolve(false));
  const timer = setTimeout(resolve, HANDSHAKE_MILLISECONDS, false);
  return promise.finally(() => {
    clearTimeout(timer);
    socket.destroy();
  });
}

async function refuseTls(member: EtcdMember): Promise<void> {
  if (!(await speaksTls(member))) return;
  const reason = `${nameOf(member)} demands TLS, which muster does not support for etcd`;
  throw usageError({ reason, advice: USE_PLAIN_ETCD });
}

function noGateway(member: EtcdMember, { status }: Response): MusterError {
  return usageError({
    reason: `what answers at ${nameOf(member)} is not etcd's version 3 JSON gateway (HTTP status ${status})`,
    advice: "name the client port of etcd 3.4 or later, with its gRPC gateway on",
  });
}

async function post(member: EtcdMember, path: string, body: string, signal: AbortSignal): Promise<Response> {
  try {
    // With this header a member that is cut off from the others says so at once, and ends its watches.
    const headers = { "Content-Type": "application/json", "Grpc-Metadata-Hasleader": "true" };
    const options = { method: "POST", headers, body, signal, proxy: false, redirect: "manual" } as const;
    return await fetch(`http://${nameOf(member)}/v3/${path}`, options);
  } catch (cause) {
    signal.throwIfAborted();
    const code = errorCode(cause) ?? "";
    if (code === "ECONNRESET" || code === "Malformed_HTTP_Response") await refuseTls(member);
    throw REASONS[code] ? new Error(REASONS[code]) : cause;
  }
}

/** A streaming call wraps each answer, and its error. */
interface Message extends Partial<Answer> {
  result?: Answer;
  code?: number;
  message?: string;
  error?: string | { code?: number; grpc_code?: number; message?: string };
}

function parseMessage(text: string): Message {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

function errorFrom(member: EtcdMember, status: number, message: string, isSmall: boolean): Error {
  const isInvalid = status === STATUS.invalidArgument;
  if (status === STATUS.permissionDenied || status === STATUS.unauthenticated || (isInvalid && isSmall)) {
    const reason = `etcd at ${nameOf(member)} demands a user name and a password, which muster does not support`;
    return usageError({ reason: `${reason} (${quote(message)})`, advice: USE_PLAIN_ETCD });
  }
  if (isInvalid) return new MusterError("system", `etcd at ${nameOf(member)} refuses: ${quote(message)}`);
  return new EtcdError(status, quote(message));
}

/** One try. A MusterError is one that no other try will cure. */
export async function call(member: EtcdMember, path: string, request: object, signal: AbortSignal): Promise<Answer> {
  const body = JSON.stringify(request);
  const response = await post(member, path, body, signal);
  const message = parseMessage(await response.text());
  const answer = message.result ?? message;
  if (response.ok && answer.header) return answer as Answer;
  const failure = typeof message.error === "object" && message.error ? message.error : message;
  const status = "grpc_code" in failure ? failure.grpc_code : failure.code;
  if (typeof status === "number" && typeof failure.message === "string") {
    throw errorFrom(member, status, failure.message, body.length < SMALL_REQUEST_BYTES);
  }
  // A balancer in front of etcd answers so while it has no member to turn to.
  if ([429, 500, 502, 503, 504].includes(response.status)) throw new Error(`HTTP status ${response.status}`);
  if (response.status === 400) await refuseTls(member);
  throw noGateway(member, response);
}

/** Returns when the key may have changed since `revision`: it has, or the watch has ended for any other reason. */
export async function nextChange(
  member: EtcdMember,
  key: string,
  revision: string,
  signal: AbortSignal,
): Promise<void> {
  const done = new AbortController();
  const request = JSON.stringify({ create_request: { key, start_revision: `${BigInt(revision) + 1n}` } });
  try {
    const response = await post(member, "watch", request, AbortSignal.any([signal, done.signal]));
    let text = "";
    for await (const chunk of response.body ?? []) {
      text += Buffer.from(chunk).toString("latin1");
      const end = text.indexOf("\n");
      if (end < 0) continue;
      // The first line only confirms the watch.
      const { created, canceled } = parseMessage(text.slice(0, end)).result ?? {};
      if (!created || canceled || text.slice(end).trim() !== "") return;
    }
  } catch {
    // The read that follows finds out what is wrong.
  } finally {
    done.abort();
  }
}
