import { badValue, MusterError, quote, systemError } from "../util/errors.ts";
import { backOff, unlessAborted } from "../util/pacing.ts";
import type { HdfsLocation, Store } from "./store.ts";
import { isChild, jobSegment, keySegment } from "./store-names.ts";

const SHORTEST_PAUSE = 100;
const LONGEST_PAUSE = 5000;
/** A read can lose a race with a writer, and a name node can fail over; this many failures in a row are neither. */
const TRIES = 3;
const ONE_TRY_MILLISECONDS = 30_000;
const MISSING = /No such file|does not exist|FileNotFound/i;
/** An entry holds the job's secret, and the trash would keep it. */
const REMOVE = ["-rmr", "-skipTrash"];
const PRIVATE = ["-D", "fs.permissions.umask-mode=077"];

interface Outcome {
  status: number;
  output: string;
  errors: string;
}

/** The line of Hadoop's standard error that says what went wrong, among its warnings and stack frames. */
function complaint({ status, errors }: Outcome): string {
  const lines = errors
    .split("\n")
    .filter((line) => /^\S/.test(line) && !/\b(WARN|WARNING|INFO|DEPRECATED|SLF4J|log4j)\b/.test(line));
  const line = lines.find((candidate) => /^-?\w+: /.test(candidate)) ?? lines[0];
  return line === undefined ? `exit status ${status}` : `exit status ${status}, ${quote(line)}`;
}

/** A line that is no entry, such as a wrapper's chatter, gives none. */
function parseEntry(line: string): [key: string, value: string][] {
  try {
    const [key, value] = JSON.parse(line);
    return typeof key === "string" && typeof value === "string" ? [[key, value]] : [];
  } catch {
    return [];
  }
}

/**
 * Every call starts a JVM, so entries lie directly in the user's directory, which saves making and removing one for
 * the job. Each is a line of JSON with its key and value, so that one `-cat` reads a whole list.
 */
export class HdfsStore implements Store {
  readonly isSlow = true;
  readonly #location: HdfsLocation;
  readonly #job: string;
  readonly #stem: string;
  /** Files of puts that were cut short. */
  readonly #drafts = new Set<string>();
  #trouble: string | undefined;

  constructor(location: HdfsLocation) {
    if (/[*?[\]{}\\]/.test(location.path.replace(/^\w+:\/\/[^/]*/, ""))) {
      throw badValue(
        location.origin,
        location.path,
        "a path without * ? [ ] { } or \\, which Hadoop takes for a pattern",
      );
    }
    this.#location = location;
    this.#job = jobSegment(location.job);
    this.#stem = `${location.path}${location.path.endsWith("/") ? "" : "/"}${this.#job}`;
  }

  describe(): string {
    return `the Hadoop directory ${quote(this.#location.path)}${this.#trouble ? ` (${this.#trouble})` : ""}`;
  }

  async put(key: string, value: string, signal: AbortSignal): Promise<void> {
    const path = this.#path(key);
    const draft = `${this.#stem}_${crypto.randomUUID()}_tmp`;
    const line = `${JSON.stringify([keySegment(key), value])}\n`;
    this.#drafts.add(draft);
    const write = (): Promise<Outcome> => this.#run([...PRIVATE, "-put", "-", draft], signal, line);
    await this.#withRepair(write, ["-mkdir", "-p", this.#location.path], signal);
    // Hadoop's rename does not replace a file.
    await this.#withRepair(() => this.#run(["-mv", draft, path], signal), [...REMOVE, path], signal);
    this.#drafts.delete(draft);
  }

  async watch(key: string, known: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    let failures = 0;
    for (const pause = backOff(SHORTEST_PAUSE, LONGEST_PAUSE); ; await pause(signal)) {
      const outcome = await this.#run(["-cat", this.#path(key)], signal);
      // A script that cannot find Java also says "No such file", but not of this one.
      const missing = outcome.errors.split("\n").some((line) => MISSING.test(line) && line.includes(this.#job));
      if (outcome.status !== 0 && !missing) {
        this.#trouble = complaint(outcome);
        if (++failures === TRIES) throw this.#failure("read", outcome);
        continue;
      }
      failures = 0;
      this.#trouble = undefined;
      const value = outcome.output.split("\n").flatMap(parseEntry)[0]?.[1];
      if (value !== known) return value;
    }
  }

  async list(prefix: string): Promise<string[]> {
    const outcome = await this.#tryOnce(["-cat", `${this.#path(prefix)}.*`]);
    const entries = outcome?.output.split("\n").flatMap(parseEntry) ?? [];
    return entries.filter(([key]) => isChild(key, keySegment(prefix))).map(([, value]) => value);
  }

  async remove(key: string): Promise<void> {
    await this.#tryOnce([...REMOVE, this.#path(key)]);
  }

  async close(signal: AbortSignal): Promise<void> {
    if (this.#drafts.size > 0) await this.#tryOnce([...REMOVE, ...this.#drafts], signal);
    this.#drafts.clear();
  }

  #path(key: string): string {
    return `${this.#stem}.${keySegment(key)}`;
  }

  /** The repair is seldom needed, so it waits for a failure. */
  async #withRepair(step: () => Promise<Outcome>, repair: string[], signal: AbortSignal): Promise<void> {
    for (let tries = 1; ; tries++) {
      const outcome = await step();
      this.#trouble = outcome.status === 0 ? undefined : complaint(outcome);
      if (outcome.status === 0) return;
      if (tries === TRIES) throw this.#failure("write to", outcome);
      await this.#run(repair, signal);
    }
  }

  #failure(verb: string, outcome: Outcome): MusterError {
    const { hadoop, path } = this.#location;
    return new MusterError("system", `${quote(hadoop)} cannot ${verb} ${quote(path)}: ${complaint(outcome)}`);
  }

  #tryOnce(words: string[], ...signals: AbortSignal[]): Promise<Outcome | undefined> {
    const signal = AbortSignal.any([AbortSignal.timeout(ONE_TRY_MILLISECONDS), ...signals]);
    return this.#run(words, signal).catch(() => undefined);
  }

  async #run(words: string[], signal: AbortSignal, input = ""): Promise<Outcome> {
    signal.throwIfAborted();
    const { hadoop, name, ugi } = this.#location;
    const settings = [
      ...(name ? ["-D", `fs.default.name=${name}`] : []),
      ...(ugi ? ["-D", `hadoop.job.ugi=${ugi}`] : []),
    ];
    let child: Bun.Subprocess<Buffer, "pipe", "pipe">;
    try {
      const streams = { stdin: Buffer.from(input), stdout: "pipe", stderr: "pipe" } as const;
      child = Bun.spawn([hadoop, "fs", ...settings, ...words], { ...streams, signal, killSignal: "SIGKILL" });
    } catch (cause) {
      throw systemError(`cannot run ${quote(hadoop)} for ${this.#location.origin} (is HADOOP_HOME right?)`, cause);
    }
    const ended = Promise.all([child.exited, child.stdout.text(), child.stderr.text()]);
    const [status, output, errors] = await unlessAborted(ended, signal);
    return { status, output, errors };
  }
}
