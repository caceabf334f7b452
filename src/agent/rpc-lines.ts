/** JSON-RPC on the agent's socket, one message a line. */
import { isUtf8 } from "node:buffer";
import { usageError } from "../errors.ts";
import { LIMITS } from "../limits.ts";
import { Arena } from "../native/memory.ts";
import type { Agent } from "./agent.ts";
import type { Connection } from "./connection.ts";
import { answer, errorReply, PARSE_ERROR, tooLongReply } from "./rpc.ts";

const NEWLINE = 10;

export class RpcLines {
  #pieces: Buffer[] = [];
  #length = 0;
  #inFlight = 0;
  #isPaused = false;
  #hasEnded = false;

  constructor(
    readonly agent: Agent,
    readonly connection: Connection,
  ) {}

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
    const text = line.toString();
    if (text.trim() !== "") void this.#serve(text, !text.includes("\uFFFD") || isUtf8(line));
  }

  async #serve(text: string, isText: boolean): Promise<void> {
    const arena = new Arena();
    this.#inFlight++;
    const reply = isText
      ? await answer(this.agent, text, this.connection.signal, arena)
      : errorReply(null, usageError('the message is not UTF-8; send bytes as {"base64": …}'), PARSE_ERROR);
    const written = reply === undefined ? undefined : this.connection.write(Buffer.from(`${reply}\n`));
    arena.release();
    if (written) await written;
    if (--this.#inFlight === 0 && this.#hasEnded) this.connection.socket.end();
    if (!this.#isPaused || this.#inFlight >= LIMITS.rpcCallsInFlight / 2) return;
    this.#isPaused = false;
    this.connection.socket.resume();
  }
}
