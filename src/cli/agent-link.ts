/** A command's side of the conversation with its agent. */
import { Connection } from "../agent/connection.ts";
import { FRAME, SHELL_VERSION, type ShellRequest } from "../agent/shell-protocol.ts";
import { type Failure, MusterError } from "../util/errors.ts";
import { frame, frameReader } from "../util/frames.ts";
import { Stopwatch } from "../util/stopwatch.ts";
import { formatSeconds } from "../util/wording.ts";
import { warn } from "./output.ts";

export interface Conversation {
  /** Takes what is to be printed. The bytes last only for the call. */
  output(bytes: Buffer): void;
  /** Gives the value, if the agent asks for it. */
  input?(): AsyncIterable<Uint8Array>;
  progress?(done: number, total: number): void;
  message?(bytes: Buffer, send: (message: Uint8Array | string) => void): void;
}

/** An agent ends a call within a second of its timeout. Past that timeout, it has this long to answer each ping. */
const PING_SECONDS = 0.3;
const PINGS = 3;

export class AgentLink {
  /** Who this command is, for the agent to check. */
  identity: string | undefined;
  /** Its call has timed out with no word from the agent. */
  hasGivenUp = false;
  #connection: Connection | undefined;
  #onData: (chunk: Buffer) => void = () => {};
  #clock: Stopwatch | undefined;
  #unanswered = 0;
  /** The end of an agent that has not recognised this command only shows that the guess was wrong. */
  #mayBeAnothers = false;
  readonly #ended = Promise.withResolvers<boolean>();

  private constructor(readonly path: string) {}

  static async open(path: string, { mayBeAnothers = false }: { mayBeAnothers?: boolean } = {}): Promise<AgentLink> {
    const link = new AgentLink(path);
    link.#mayBeAnothers = mayBeAnothers;
    const socket = await Bun.connect({
      unix: path,
      socket: {
        data: (_, chunk) => link.#onData(chunk),
        drain: () => link.#connection?.onDrain(),
        close: () => link.#onClose(),
      },
    });
    link.#connection = new Connection(socket);
    link.#ended.promise.catch(() => {});
    return link;
  }

  close(): void {
    this.#connection?.socket.terminate();
  }

  #onClose(): void {
    this.#connection?.onClose();
    if (this.#mayBeAnothers) this.#ended.resolve(false);
    else this.#ended.reject(new MusterError("peer_lost", `this rank's agent, at ${this.path}, has died or left`));
  }

  /** Ends the call if the agent is frozen. A command that has given it a file to write cannot know when it is through. */
  #watch({ method, params }: Omit<ShellRequest, "version">): void {
    const { timeout, file, out } = params;
    if (
      typeof timeout !== "number" ||
      method === "status" ||
      out !== undefined ||
      (file !== undefined && method !== "send")
    )
      return;
    const clock = new Stopwatch();
    const check = (): void => {
      if (this.#unanswered++ < PINGS) {
        void this.#connection?.write(frame(FRAME.ping));
        clock.at(clock.seconds + PING_SECONDS, check);
        return;
      }
      const message = `${method} timed out after ${formatSeconds(timeout)}, and this rank's agent, at ${this.path}, does not answer`;
      this.hasGivenUp = true;
      this.#ended.reject(new MusterError("timeout", message));
      this.close();
    };
    this.#clock = clock;
    clock.at(timeout, check);
  }

  async #sendInput(chunks: AsyncIterable<Uint8Array>): Promise<void> {
    for await (const chunk of chunks) await this.#connection?.write(frame(FRAME.input, chunk));
    await this.#connection?.write(frame(FRAME.inputEnd));
  }

  /** One call for each link. Resolves when `output` has had all of the result, or to false if a guess was wrong. */
  call(
    request: Omit<ShellRequest, "version">,
    { output, input, progress, message: onMessage }: Conversation,
  ): Promise<boolean> {
    const { promise, resolve, reject } = this.#ended;
    const send = (bytes: Uint8Array | string): void => void this.#connection?.write(frame(FRAME.message, bytes));
    const read = frameReader((type, payload) => {
      this.#unanswered = 0;
      // Giving the input, taking the output and running tasks are no part of the wait.
      if (type === FRAME.output || type === FRAME.wantInput || type === FRAME.message) this.#clock?.stop();
      if (type === FRAME.output) output(payload);
      else if (type === FRAME.message) onMessage?.(payload, send);
      else if (type === FRAME.note) warn(payload.toString());
      else if (type === FRAME.progress) progress?.(...(payload.toString().split(" ").map(Number) as [number, number]));
      else if (type === FRAME.wantInput && input) this.#sendInput(input()).then(() => this.#watch(request), reject);
      else if (type === FRAME.end && payload.length === 0) resolve(true);
      else if (type === FRAME.recognised) this.#mayBeAnothers = false;
      else if (type === FRAME.stranger) resolve(false);
      else if (type === FRAME.end) reject(MusterError.from(JSON.parse(payload.toString()) as Failure));
    });
    this.#onData = (chunk) => {
      try {
        if (!read(chunk)) throw new MusterError("system", `what answers at ${this.path} is no muster agent`);
      } catch (cause) {
        reject(cause);
      }
    };
    const message: ShellRequest = { ...request, version: SHELL_VERSION, identity: this.identity };
    void this.#connection?.write(frame(FRAME.request, JSON.stringify(message)));
    this.#watch(request);
    return promise.finally(() => this.#clock?.stop());
  }
}
