/**
 * How a program comes to make its calls in its own process. It asks for the agent's library, loads that, and the library
 * then asks for a channel to one world. Each is one request on a connection of its own, and a reply with a descriptor.
 *
 * The first is promised to every printed client: the bytes 1 and newline, after which it may shut its side, and in reply
 * a line that names the build, or without a descriptor says why not. The second is between two copies of one library:
 * see ffi/client/client.c.
 */
import { closeSync } from "node:fs";
import { parseWorld } from "../identity/world-names.ts";
import { bind, libraryFile } from "../native/load.ts";
import { ERROR_KINDS, toMusterError } from "../util/errors.ts";
import type { Connection } from "./connection.ts";
import type { AgentState } from "./request.ts";

export const ASK_LIBRARY = 1;
export const ASK_CHANNEL = 2;

const LONGEST_REQUEST_BYTES = 1024;

let native: ReturnType<typeof bind<"muster_send_with_files">> | undefined;

export class Attachment {
  #request = Buffer.alloc(0);
  #isWhole = false;

  constructor(
    readonly agent: AgentState,
    readonly connection: Connection,
  ) {}

  onData(chunk: Buffer): void {
    if (this.#isWhole) return;
    this.#request = Buffer.concat([this.#request, chunk]);
    const wantsLibrary = this.#request[0] === ASK_LIBRARY;
    const end = this.#request.indexOf(wantsLibrary ? "\n" : 0);
    this.#isWhole = end >= 0;
    if (!this.#isWhole && this.#request.length > LONGEST_REQUEST_BYTES) this.connection.socket.terminate();
    if (!this.#isWhole) return;
    if (wantsLibrary) this.#giveLibrary();
    else void this.#giveChannel(this.#request.toString("utf8", 1, end));
  }

  onEnd(): void {
    if (!this.#isWhole) this.connection.socket.terminate();
  }

  #reply(text: string, files: number[]): void {
    if (this.connection.signal.aborted) return;
    const [bytes, { socket }] = [Buffer.from(text), this.connection];
    native ??= bind("muster_send_with_files");
    native.muster_send_with_files(
      (socket as unknown as { fd: number }).fd,
      bytes,
      bytes.length,
      Int32Array.from([...files, -1]),
      files.length,
    );
    socket.end();
  }

  #giveLibrary(): void {
    const library = libraryFile();
    if (library) this.#reply(`${library.build}\n`, [library.descriptor]);
    else this.#reply("the agent has no file of its library to share, since it has no /proc or no memfd\n", []);
  }

  async #giveChannel(name: string): Promise<void> {
    try {
      const world = this.agent.worlds.get(name ? parseWorld({ name: "the world", text: name }) : undefined);
      await world.plane.form();
      if (world.plane.failure) throw world.plane.failure;
      world.plane.requireMember(world);
      const seconds = this.agent.defaultTimeout() ?? Number.POSITIVE_INFINITY;
      const channel = world.plane.clients.add(world);
      this.#reply(`\0${seconds < 9e9 ? Math.round(seconds * 1e9) : -1} ${world.name}`, [channel]);
      closeSync(channel);
    } catch (cause) {
      const { kind, message } = toMusterError(cause);
      this.#reply(String.fromCharCode(ERROR_KINDS[kind].status) + message, []);
    }
  }
}
