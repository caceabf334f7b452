import { constants } from "node:fs";
import { mkdir, open, readdir, readFile, rename, rmdir, unlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { errorCode, quote, systemError } from "../util/errors.ts";
import { backOff, unlessAborted } from "../util/pacing.ts";
import { sweep, writerLine } from "./file-sweep.ts";
import type { Store } from "./store.ts";
import { isChild, jobSegment, keySegment } from "./store-names.ts";

const SHORTEST_POLL = 2;
const LONGEST_POLL = 400;
/** A put loses its directory only to another rank's clean-up, so this many losses in a row mean something else. */
const PUT_TRIES = 200;

function isMissing(cause: unknown): boolean {
  return ["ENOENT", "ESTALE"].includes(errorCode(cause) ?? "");
}

function isPassing(cause: unknown): boolean {
  return ["EMFILE", "ENFILE", "EINTR", "EAGAIN"].includes(errorCode(cause) ?? "");
}

function ignore(): void {}

/**
 * An NFS client remembers that a name was missing until it sees the parent change, which can take a minute. Opening
 * the nearest directory that exists makes it ask the server.
 */
async function revalidate(directory: string): Promise<void> {
  try {
    await (await open(directory, constants.O_RDONLY | constants.O_DIRECTORY)).close();
  } catch (cause) {
    if (isMissing(cause) && dirname(directory) !== directory) await revalidate(dirname(directory));
  }
}

/**
 * One private directory for the job, and in it a file for each key: a line that names the writer, then the value.
 * Whoever removes the last entry removes the directory, and a put that loses it meanwhile starts again.
 */
export class FileStore implements Store {
  readonly #root: string;
  readonly #directory: string;
  readonly #swept: Promise<void> | undefined;

  constructor(root: string, job: string, sweeps: boolean) {
    this.#root = root;
    this.#directory = join(root, jobSegment(job));
    this.#swept = sweeps ? sweep(root) : undefined;
  }

  describe(): string {
    return `the directory ${quote(this.#root)}`;
  }

  async put(key: string, value: string, signal: AbortSignal): Promise<void> {
    await this.#swept;
    const pause = backOff(1, LONGEST_POLL);
    for (let losses = 0; ; await pause(signal)) {
      signal.throwIfAborted();
      try {
        return await this.#write(keySegment(key), value);
      } catch (cause) {
        if (isPassing(cause) || (isMissing(cause) && ++losses < PUT_TRIES)) continue;
        throw systemError(`cannot write to the rendezvous directory ${quote(this.#directory)}`, cause);
      }
    }
  }

  async watch(key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    for (const pause = backOff(SHORTEST_POLL, LONGEST_POLL); ; await pause(signal)) {
      const reading = this.#read(keySegment(key)).catch((cause) => {
        if (isPassing(cause)) return known;
        throw systemError(`cannot read the rendezvous directory ${quote(this.#directory)}`, cause);
      });
      const value = await unlessAborted(reading, signal);
      if (value !== known) return value;
    }
  }

  async list(prefix: string): Promise<string[]> {
    const values: string[] = [];
    for (const name of await readdir(this.#directory).catch(() => [])) {
      const value = isChild(name, keySegment(prefix)) ? await this.#read(name).catch(() => undefined) : undefined;
      if (value !== undefined) values.push(value);
    }
    return values;
  }

  async remove(key: string): Promise<void> {
    await this.#discard(keySegment(key));
  }

  async close(): Promise<void> {
    await this.#swept;
    // NFS keeps a removed file under another name while someone reads it, which can defeat the first try.
    await rmdir(this.#directory).catch(ignore);
  }

  async #write(name: string, value: string): Promise<void> {
    const draft = `_${crypto.randomUUID()}`;
    await mkdir(this.#root, { recursive: true });
    await mkdir(this.#directory, 0o700).catch((cause) => {
      if (errorCode(cause) !== "EEXIST") throw cause;
    });
    try {
      await writeFile(join(this.#directory, draft), writerLine() + value, { mode: 0o600, flag: "wx" });
      await rename(join(this.#directory, draft), join(this.#directory, name));
    } catch (cause) {
      await this.#discard(draft);
      throw cause;
    }
  }

  async #read(name: string): Promise<string | undefined> {
    try {
      const text = await readFile(join(this.#directory, name), "utf8");
      return text.slice(text.indexOf("\n") + 1);
    } catch (cause) {
      if (!isMissing(cause)) throw cause;
      await revalidate(this.#directory);
      return undefined;
    }
  }

  async #discard(name: string): Promise<void> {
    await unlink(join(this.#directory, name)).catch(ignore);
    await rmdir(this.#directory).catch(ignore);
  }
}
