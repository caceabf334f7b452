/** JSON-RPC on the agent's socket, one message a line. */

import { Arena } from "../native/memory.ts";
import { LIMITS } from "../util/limits.ts";
import type { Agent } from "./agent.ts";
import type { Connection } from "./connection.ts";
import { answer, tooLongReply } from "./rpc.ts";
import { RpcCalls } from "./rpc-calls.ts";

const NEWLINE = 10;
const SPACE = 32;
const HTTP_REQUEST = /^[A-Z]+ \S+ HTTP\/1\.[01]\r$/;

export class RpcLines {
  readonly #calls: RpcCalls;
  #pieces: Buffer[] = [];
  #length = 0;
  #inFlight = 0;
  #isPaused = false;
  #hasEnded = false;
  #isFirstLine = true;
  #speaksHttp = false;

  constructor(
    readonly agent: Agent,
    readonly connection: Connection,
  ) {
    this.#calls = new RpcCalls(connection.signal, connection.hasHungUp);
  }

  get isPaused(): boolean {
    return this.#isPaused;
  }

  onData(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      this.#add(chunk.subarray(start, end));
      this.#finishLine();
      start = end + 1;
    }
    if (start < chunk.length) this.#add(Buffer.from(chunk.subarray(start)));
    if (this.#inFlight < LIMITS.rpcCallsInFlight) return;
    this.#isPaused = true;
    this.connection.socket.pause();
  }

  /** The client has no more to say, but is still listening. */
  onEnd(): void {
    this.#finishLine();
    this.#hasEnded = true;
    if (this.#inFlight === 0) this.connection.socket.end();
  }

  /** A line past the limit is refused at once, and the rest of it is dropped as it comes. */
  #add(piece: Buffer): void {
    if (this.#length > LIMITS.rpcLineBytes) return;
    this.#length += piece.length;
    this.#pieces.push(piece);
    if (this.#length <= LIMITS.rpcLineBytes) return;
    this.#pieces = [];
    void this.connection.write(Buffer.from(`${tooLongReply()}\n`));
  }

  #finishLine(): void {
    const line = this.#pieces.length === 1 ? (this.#pieces[0] as Buffer) : Buffer.concat(this.#pieces);
    this.#pieces = [];
    this.#length = 0;
    if (this.#isFirstLine && line.length < 256 && HTTP_REQUEST.test(line.toString())) this.#redirect();
    this.#isFirstLine = false;
    if (!this.#speaksHttp && line.some((byte) => byte > SPACE)) void this.#serve(line);
  }

  /** curl on the wrong socket. Its body must not run as a call that nobody then waits for. */
  #redirect(): void {
    const hint = `this socket takes one JSON-RPC message a line; HTTP is served at ${this.agent.socketPath}.http\n`;
    const head = `HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: ${Buffer.byteLength(hint)}\r\n\r\n`;
    this.#speaksHttp = true;
    void this.connection.write(Buffer.from(head + hint));
  }

  async #serve(line: Buffer): Promise<void> {
    const arena = new Arena();
    this.#inFlight++;
    const reply = await answer(this.agent, line, this.#calls, arena);
    const written = reply === undefined ? undefined : this.connection.write(Buffer.from(`${reply}\n`));
    arena.release();
    if (written) await written;
    if (--this.#inFlight === 0 && this.#hasEnded) this.connection.socket.end();
    if (!this.#isPaused || this.#inFlight >= LIMITS.rpcCallsInFlight / 2) return;
    this.#isPaused = false;
    this.connection.socket.resume();
  }
}
