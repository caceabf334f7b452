/** The log of a map, which docs/map.md describes: reading what it shows done, and adding attempts. */
import { closeSync, constants, fdatasync, fstatSync, ftruncateSync, openSync, readSync, writeSync } from "node:fs";
import { promisify } from "node:util";
import type { Attempt } from "../coordination/queue.ts";
import { lockRange } from "../native/memory.ts";
import { MusterError, quote, systemError, usageError } from "../util/errors.ts";
import { type FileContext, withUmask } from "../util/file-context.ts";
import { LIMITS } from "../util/limits.ts";
import { systemPath } from "../util/path-bytes.ts";
import { isObject, parseJson } from "../values/json.ts";
import { TextCounts } from "./text-counts.ts";

const VERSION = 1;
const HEADER = `{"muster":"map-log","version":${VERSION}}\n`;
const NEWLINE = 10;
/** No line is longer. */
const CHUNK_BYTES = 4 * LIMITS.itemBytes;
/** The agent of a map that was killed may need this long to notice, and to let go of the log. */
const LOCK_MILLISECONDS = 1000;

export function logLine({ item, status, rank, start, seconds, number, cause }: Attempt, host: string): string {
  const { index, occurrence } = item;
  const times = { start: Number(start.toFixed(3)), seconds: Number(seconds.toFixed(3)) };
  const rest = JSON.stringify({ status, rank, host, ...times, index, occurrence, attempt: number, cause });
  return `{"item":${item.json},${rest.slice(1)}\n`;
}

function parseObject(line: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(line);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The items that a log shows done. */
export class DoneItems {
  readonly #done = new TextCounts();
  readonly #unnumbered = new TextCounts();

  has(json: string, occurrence: number): boolean {
    return this.#done.has(`${occurrence} ${json}`);
  }

  /** Returns whether the line belongs in a log. */
  read(line: string): boolean {
    const entry = parseObject(line);
    // Logs may be joined end to end.
    if (entry?.muster === "map-log" && entry.version === VERSION) return true;
    if (!entry || !("item" in entry) || !("status" in entry)) return false;
    if (entry.status !== 0) return true;
    let json = JSON.stringify(entry.item);
    // Only the slower parser keeps a number as it was written.
    if (typeof entry.item !== "string" && !line.startsWith(`{"item":${json},`))
      json = JSON.stringify((parseJson(line) as typeof entry).item);
    this.#done.add(`${entry.occurrence ?? this.#unnumbered.add(json)} ${json}`);
    return true;
  }
}

export class LogFile {
  readonly #descriptor: number;
  #isLocked = false;
  #syncing: Promise<void> = Promise.resolve();

  private constructor(
    readonly path: string,
    context: FileContext | undefined,
  ) {
    const flags = constants.O_RDWR | constants.O_APPEND | constants.O_CREAT | constants.O_NONBLOCK;
    this.#descriptor = withUmask(context, () => openSync(systemPath(path), flags, 0o666));
  }

  static async #open<Result>(
    path: string,
    context: FileContext | undefined,
    prepare: (log: LogFile) => Promise<Result> | Result,
  ): Promise<[LogFile, Result]> {
    let log: LogFile | undefined;
    try {
      log = new LogFile(path, context);
      if (!fstatSync(log.#descriptor).isFile()) throw usageError(`the log ${quote(path)} is not a regular file`);
      return [log, await prepare(log)];
    } catch (cause) {
      if (log) closeSync(log.#descriptor);
      throw cause instanceof MusterError ? cause : systemError(`cannot use the log ${quote(path)}`, cause);
    }
  }

  /** For the root. A file that is refused is left as it was. */
  static resume(path: string, context: FileContext | undefined): Promise<[LogFile, DoneItems]> {
    return LogFile.#open(path, context, async (log) => {
      for (const deadline = performance.now() + LOCK_MILLISECONDS; !log.#lock(); await Bun.sleep(20)) {
        if (performance.now() < deadline) continue;
        throw usageError(`another map is using the log ${quote(path)}; wait for it to end, or give each its own log`);
      }
      const done = await log.#readAttempts(log.#checkHeader());
      log.#mendEnd();
      return done;
    });
  }

  /** For the root's successor, which adds those of the lines that the root did not get to. */
  static async takeOver(path: string, context: FileContext | undefined, lines: string[]): Promise<LogFile> {
    const [taken] = await LogFile.#open(path, context, (log) => {
      log.#checkHeader();
      log.#mendEnd();
      const bytes = lines.reduce((sum, line) => sum + Buffer.byteLength(line), CHUNK_BYTES);
      const written = new Set(log.#tail(bytes).toString().split("\n"));
      log.append(lines.filter((line) => !written.has(line.slice(0, -1))));
    });
    return taken;
  }

  #lock(): boolean {
    this.#isLocked ||= lockRange(this.#descriptor, 0, 0, "exclusive");
    return this.#isLocked;
  }

  #read(position: number, length: number): Buffer {
    const buffer = Buffer.allocUnsafe(length);
    return buffer.subarray(0, readSync(this.#descriptor, buffer, 0, length, position));
  }

  #tail(bytes: number): Buffer {
    const { size } = fstatSync(this.#descriptor);
    return this.#read(Math.max(size - bytes, 0), Math.min(size, bytes));
  }

  /** Returns where the attempts start. */
  #checkHeader(): number {
    const start = this.#read(0, 4096);
    if (HEADER.startsWith(start.toString())) return start.length;
    const end = start.indexOf(NEWLINE) + 1 || start.length;
    const { muster, version } = parseObject(start.toString("utf8", 0, end).trim()) ?? {};
    if (muster !== "map-log" || typeof version !== "number") {
      throw usageError(`${quote(this.path)} is not a log of muster map, and was left as it is; name another file`);
    }
    if (version === VERSION) return end;
    throw usageError(
      `the log ${quote(this.path)} has version ${version}, but this muster reads version ${VERSION}; use a newer muster, or another log`,
    );
  }

  async #readAttempts(start: number): Promise<DoneItems> {
    const done = new DoneItems();
    const damaged = (number: number): MusterError =>
      usageError(`line ${number} of the log ${quote(this.path)} is not an attempt; mend or remove that line`);
    for (let [position, number] = [start, 2]; ; await new Promise(setImmediate)) {
      const chunk = this.#read(position, CHUNK_BYTES);
      const end = chunk.lastIndexOf(NEWLINE);
      if (end < 0 && chunk.length === CHUNK_BYTES) throw damaged(number);
      if (end < 0) {
        done.read(chunk.toString());
        return done;
      }
      for (const line of chunk.toString("utf8", 0, end).split("\n")) {
        if (!done.read(line) && line.trim() !== "") throw damaged(number);
        number++;
      }
      position += end + 1;
    }
  }

  /** Removes a last line that was cut short, and ends one that lacks only its newline. */
  #mendEnd(): void {
    const tail = this.#tail(CHUNK_BYTES);
    const last = tail.subarray(tail.lastIndexOf(NEWLINE) + 1);
    if (parseObject(last.toString())) this.append(["\n"]);
    else if (last.length > 0) ftruncateSync(this.#descriptor, fstatSync(this.#descriptor).size - last.length);
    if (fstatSync(this.#descriptor).size === 0) this.append([HEADER]);
  }

  append(lines: string[]): void {
    // A root that is frozen or cut off holds the lock for longer than its place.
    this.#lock();
    const bytes = Buffer.from(lines.join(""));
    try {
      for (let written = 0; written < bytes.length; ) written += writeSync(this.#descriptor, bytes, written);
    } catch (cause) {
      throw systemError(`cannot write the log ${quote(this.path)}`, cause);
    }
  }

  /** Resolves when what has been added would outlive this host. */
  sync(): Promise<void> {
    this.#syncing = this.#syncing
      .then(() => promisify(fdatasync)(this.#descriptor))
      .catch((cause) => {
        throw cause instanceof MusterError ? cause : systemError(`cannot write the log ${quote(this.path)}`, cause);
      });
    return this.#syncing;
  }

  /** The lock goes at once. */
  close(): void {
    if (this.#isLocked) lockRange(this.#descriptor, 0, 0, "unlock");
    void this.#syncing.finally(() => closeSync(this.#descriptor)).catch(() => {});
  }
}
