import { formatEndpoint } from "../../util/addresses.ts";
import { MusterError, quote, usageError } from "../../util/errors.ts";
import { type Endpoint, PATIENCE_SECONDS, WAIT_SECONDS } from "./endpoint.ts";
import { type Answer, exchange, type Peer, type Question } from "./exchange.ts";
import { answerProof, digest, HEADERS, isSameProof, requestProof, type Secret } from "./protocol.ts";
import { seal, unseal } from "./sealing.ts";

/** muster's store in another process. */
export class MusterEndpoint implements Endpoint {
  readonly instance: string | undefined;
  readonly #peer: Peer;
  readonly #name: string;
  readonly #secret: Secret | undefined;
  #challenge: string | undefined;

  /** `greeting` is the store's answer to a request without proof. */
  constructor(peer: Peer, greeting: Answer, secret: Secret | undefined) {
    this.instance = greeting.headers.get(HEADERS.instance);
    this.#peer = peer;
    this.#name = `the store at ${formatEndpoint(peer.address, peer.port)}`;
    this.#secret = secret;
    this.#challenge = greeting.headers.get(HEADERS.challenge) ?? greeting.headers.get(HEADERS.munge);
  }

  async read(path: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const target = `/${path}?wait=${WAIT_SECONDS}${known === undefined ? "" : `&unless=${digest(known)}`}`;
    const answer = await this.#ask({ method: "GET", target, patience: WAIT_SECONDS + PATIENCE_SECONDS }, signal);
    return answer.status === 200 ? answer.body.toString() : undefined;
  }

  async write(path: string, body: string, signal: AbortSignal): Promise<void> {
    await this.#ask({ method: "PUT", target: `/${path}`, body, patience: PATIENCE_SECONDS }, signal);
  }

  async erase(path: string, signal: AbortSignal): Promise<void> {
    await this.#ask({ method: "DELETE", target: `/${path}`, patience: PATIENCE_SECONDS }, signal);
  }

  async children(path: string, signal: AbortSignal): Promise<string[]> {
    const answer = await this.#ask({ method: "GET", target: `/${path}?list`, patience: PATIENCE_SECONDS }, signal);
    return [...JSON.parse(answer.body.toString())].map(String);
  }

  async #ask(question: Question, signal: AbortSignal): Promise<Answer> {
    const answer = await this.#exchangeProofs(question, signal);
    if (answer.status === 200 || (answer.status === 404 && question.method === "GET")) return answer;
    const reason = quote(answer.body.toString().trim());
    if ([413, 507].includes(answer.status)) throw new MusterError("system", `${this.#name} refuses: ${reason}`);
    throw new Error(`it answered ${answer.status} ${reason}`);
  }

  async #exchangeProofs(question: Question, signal: AbortSignal, mayRenew = true): Promise<Answer> {
    if (!this.#secret) return this.#exchange(question, signal);
    const { kind, text: secret } = this.#secret;
    const body =
      kind === "key" && question.body !== undefined ? await seal(secret, Buffer.from(question.body)) : question.body;
    const claim = `${this.#challenge} ${crypto.randomUUID()} ${digest(body ?? "")}`;
    const proof = requestProof(secret, claim, question.method, question.target);
    const headers = { [HEADERS.proof]: `${claim} ${proof}` };
    const answer = await this.#exchange({ ...question, body, headers }, signal);
    this.#challenge = answer.headers.get(HEADERS.challenge);
    if (answer.headers.get(HEADERS.refusal) === "stale" && mayRenew) {
      return this.#exchangeProofs(question, signal, false);
    }
    const expected = answerProof(secret, proof, answer.status, answer.body);
    if (isSameProof(answer.headers.get(HEADERS.proof) ?? "", expected)) {
      return kind === "key" ? { ...answer, body: await unseal(secret, answer.body.toString()) } : answer;
    }
    // The key is the right one, so something else has taken the store's port.
    if (kind === "key") throw new Error("it does not prove the store's key");
    throw usageError(`wrong token: MUSTER_TOKEN here is not the one that ${this.#name} was started with`);
  }

  async #exchange(question: Question, signal: AbortSignal): Promise<Answer> {
    const answer = await exchange(this.#peer, question, signal);
    if (answer.headers.get(HEADERS.instance) !== this.instance) throw new Error("the store has gone");
    return answer;
  }
}
