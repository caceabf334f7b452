import { formatEndpoint } from "../../util/addresses.ts";
import { MusterError, usageError } from "../../util/errors.ts";
import { sleep } from "../../util/pacing.ts";
import { type Endpoint, PATIENCE_SECONDS } from "./endpoint.ts";
import { type Answer, exchange, type Peer, type Question, StrangerError } from "./exchange.ts";
import { HEADERS } from "./protocol.ts";

/** Paddle's store forgets nothing, so a removed entry is an empty one, and a present one starts with this. */
const PRESENT = "muster:";
const INDEX_TRIES = 8;
const INDEX_SETTLE_MILLISECONDS = 20;

function parentOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf("."), path.indexOf("/") + 1));
}

/**
 * Paddle's own store, which cannot wait, list or remove. For lists, each level of keys has an index that repeats its
 * values. Writers can overwrite each other's changes to it, so each checks back, and does so again before it lists.
 */
export class PaddleEndpoint implements Endpoint {
  readonly instance = undefined;
  readonly #peer: Peer;
  readonly #name: string;
  readonly #written = new Map<string, string>();

  constructor(peer: Peer, token: string | undefined) {
    this.#peer = peer;
    this.#name = formatEndpoint(peer.address, peer.port);
    if (token !== undefined) {
      throw usageError(`MUSTER_TOKEN is set, but what answers at ${this.#name} is no muster store and cannot check it`);
    }
  }

  async read(path: string, _known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const { status, body } = await this.#ask({ method: "GET", target: `/${path}` }, signal);
    const text = body.toString();
    if (status === 404 || (status === 200 && text === "")) return undefined;
    if (status === 200 && text.startsWith(PRESENT)) return text.slice(PRESENT.length);
    throw new StrangerError("it is some other HTTP server");
  }

  async write(path: string, value: string, signal: AbortSignal): Promise<void> {
    await this.#put(path, PRESENT + value, signal);
    this.#written.set(path, value);
    await this.#record(path, value, signal);
  }

  async erase(path: string, signal: AbortSignal): Promise<void> {
    this.#written.delete(path);
    await this.#put(path, "", signal);
    await this.#record(path, undefined, signal);
  }

  async children(parent: string, signal: AbortSignal): Promise<string[]> {
    for (const [path, value] of this.#written) if (parentOf(path) === parent) await this.#record(path, value, signal);
    return Object.values(await this.#index(parent, signal)).map(String);
  }

  async #index(parent: string, signal: AbortSignal): Promise<Record<string, string | undefined>> {
    return JSON.parse((await this.read(`${parent}_index`, undefined, signal)) ?? "{}");
  }

  async #record(path: string, value: string | undefined, signal: AbortSignal): Promise<void> {
    for (let tries = 1; tries <= INDEX_TRIES; tries++) {
      const index = await this.#index(parentOf(path), signal);
      if (index[path] === value) return;
      await this.#put(`${parentOf(path)}_index`, PRESENT + JSON.stringify({ ...index, [path]: value }), signal);
      await sleep(Math.random() * tries * INDEX_SETTLE_MILLISECONDS, signal);
    }
  }

  async #put(path: string, body: string, signal: AbortSignal): Promise<void> {
    const { status } = await this.#ask({ method: "PUT", target: `/${path}`, body }, signal);
    if (status === 200) return;
    throw new MusterError("system", `what answers at ${this.#name} is no store: its answer to PUT is ${status}`);
  }

  async #ask(question: Omit<Question, "patience">, signal: AbortSignal): Promise<Answer> {
    const answer = await exchange(this.#peer, { ...question, patience: PATIENCE_SECONDS }, signal);
    if (answer.headers.has(HEADERS.instance)) throw new Error("the store has gone");
    return answer;
  }
}
