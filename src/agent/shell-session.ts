/** The agent's side of one command: it takes the request and any input, and sends back what to print. */

import type { Value } from "../comm/values.ts";
import { flagOf, METHODS } from "../methods/table.ts";
import { Arena, Span } from "../native/memory.ts";
import { MusterError, toMusterError, usageError } from "../util/errors.ts";
import { frame, frameReader } from "../util/frames.ts";
import { LIMITS } from "../util/limits.ts";
import { type InputCheck, keyedCheck, linesCheck, numbersCheck, tooManyLines } from "../values/input-limits.ts";
import { keyedFromText } from "../values/keyed.ts";
import { fromText } from "../values/operands.ts";
import { nonBlankLines, withoutByteOrderMark } from "../values/text.ts";
import type { Agent } from "./agent.ts";
import type { Connection } from "./connection.ts";
import { type Client, checkCount, type Dialect, type Inputs } from "./request.ts";
import { toPrint } from "./shell-output.ts";
import { FRAME, identityOf, SHELL_VERSION, type ShellRequest } from "./shell-protocol.ts";

const OUTPUT_BYTES = 2 ** 17;

const DIALECT: Dialect = {
  spell: (name, method) => ((name === "to" || name === "from") && method !== "sendrecv" ? "RANK" : `--${flagOf(name)}`),
  value: { wanted: "a VALUE", given: "a value" },
  isOrdered: false,
  mapsFiles: false,
  marksFloats: false,
};

function textValue(latin1: string): Value {
  return { form: "text", data: Span.of(Buffer.from(latin1, "latin1")) };
}

export class ShellSession {
  readonly #arena = new Arena();
  readonly #read = frameReader((type, payload) => this.#onFrame(type, payload));
  #input: (PromiseWithResolvers<Span> & { append: (bytes: Buffer) => Span; all: Span }) | undefined;
  #onMessage: ((message: Buffer) => void) | undefined;

  constructor(
    readonly agent: Agent,
    readonly connection: Connection,
  ) {}

  onData(chunk: Buffer): void {
    if (!this.#read(chunk)) this.connection.socket.terminate();
  }

  onEnd(): void {
    this.connection.socket.terminate();
  }

  #onFrame(type: number, payload: Buffer): void {
    const input = this.#input;
    try {
      if (type === FRAME.request) void this.#serve(payload.toString());
      else if (type === FRAME.ping) void this.connection.write(frame(FRAME.ping));
      else if (type === FRAME.message) this.#onMessage?.(payload);
      else if (type === FRAME.input && input) input.all = input.append(payload);
      else if (type === FRAME.inputEnd) input?.resolve(input.all);
    } catch (cause) {
      this.#input = undefined;
      input?.reject(cause);
    }
  }

  #stream(check?: InputCheck, mostBytes = Number.POSITIVE_INFINITY): Promise<Span> {
    const accumulate = this.#arena.accumulator();
    const append = (bytes: Buffer): Span => {
      check?.(bytes);
      const all = accumulate(bytes);
      if (all.length > mostBytes) {
        // Any more would move the bytes that the call is about to read.
        this.#input = undefined;
        input.resolve(all);
      }
      return all;
    };
    const input: PromiseWithResolvers<Span> & { append: typeof append; all: Span } = {
      ...Promise.withResolvers<Span>(),
      append,
      all: Span.empty,
    };
    const { signal } = this.connection;
    const abandon = (): void => input.reject(new MusterError("system", "the command ended before its input did"));
    this.#input = input;
    if (signal.aborted) abandon();
    // After the call's own listener, which fails the world if that is due.
    signal.addEventListener("abort", () => setImmediate(abandon));
    void this.connection.write(frame(FRAME.wantInput));
    return input.promise;
  }

  #inputs({ method, operands, streams }: ShellRequest): Inputs {
    return {
      given: streams || operands.length > 0,
      one: async (mostBytes) => {
        if (operands.length > 1)
          throw usageError(
            `${method} takes one value, but was given ${operands.length}; quote a value with blanks in it`,
          );
        return streams ? { form: "raw", data: await this.#stream(undefined, mostBytes) } : textValue(operands[0] ?? "");
      },
      many: async (count) => {
        const texts = streams ? nonBlankLines((await this.#stream(linesCheck())).bytes(), LIMITS.ranks + 1) : operands;
        if (streams && texts.length > LIMITS.ranks) throw tooManyLines();
        checkCount(method, texts.length, count);
        return texts.map(textValue);
      },
      keyed: async () => {
        if (streams) return keyedFromText((await this.#stream(keyedCheck())).bytes(), "standard input");
        return keyedFromText(Buffer.from(operands.join("\n"), "latin1"), "the value");
      },
      numbers: async () => {
        const input = streams && (await this.#stream(numbersCheck())).bytes();
        if (input) return fromText([withoutByteOrderMark(input).toString()], "standard input");
        return fromText(
          operands.map((operand) => Buffer.from(operand, "latin1").toString()),
          "a value",
        );
      },
    };
  }

  async #print(spans: Span[]): Promise<void> {
    for (const span of spans) {
      for (let start = 0; start < span.length && !this.connection.signal.aborted; start += OUTPUT_BYTES) {
        const piece = span.slice(start, Math.min(start + OUTPUT_BYTES, span.length));
        await this.connection.write(frame(FRAME.output, piece.bytes()));
      }
    }
  }

  #check(request: ShellRequest): void {
    const { socketPath, role } = this.agent;
    if (request.version !== SHELL_VERSION || !Object.hasOwn(METHODS, request.method)) {
      throw new MusterError(
        "mismatch",
        `the agent at ${socketPath} is from another version of muster than this command`,
      );
    }
    if (request.identity && request.identity !== identityOf(role)) {
      throw usageError(
        `MUSTER_SOCKET names the agent of ${identityOf(role)}, but this process is ${request.identity}; unset it`,
      );
    }
  }

  async #serve(text: string): Promise<void> {
    const { connection } = this;
    let ending = "";
    try {
      const request = JSON.parse(text) as ShellRequest;
      const { callerKey, isGuess } = request;
      if (isGuess && !(callerKey && this.agent.lookupCache.knows(callerKey))) {
        return void connection.write(frame(FRAME.stranger));
      }
      if (isGuess && callerKey?.link !== undefined) void connection.write(frame(FRAME.recognised));
      this.#check(request);
      if (callerKey && !isGuess) this.agent.lookupCache.meet(callerKey);
      const client: Client = {
        dialect: DIALECT,
        files: request.files,
        takesJson: request.json,
        signal: connection.signal,
        hasGone: connection.hasHungUp,
        arena: this.#arena,
        inputs: () => this.#inputs(request),
        note: (message) => void connection.write(frame(FRAME.note, message)),
        progress: (done, total) => void connection.write(frame(FRAME.progress, `${done} ${total}`)),
        messages: {
          send: (message) => void connection.write(frame(FRAME.message, message)),
          listen: (listener) => {
            this.#onMessage = listener;
          },
        },
      };
      await this.agent.call(request.method, request.params, client, (outcome) =>
        this.#print(toPrint(outcome, request)),
      );
    } catch (cause) {
      ending = JSON.stringify(toMusterError(cause));
    }
    this.#input = undefined;
    // By the time that the command ends, its drafts are gone and its files are let go of.
    this.#arena.release();
    void connection.write(frame(FRAME.end, ending));
  }
}
