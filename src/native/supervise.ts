/** Bindings for ffi/supervise.c. */
import type { Pointer } from "bun:ffi";
import { readFileSync } from "node:fs";
import type { Environment } from "../parse.ts";
import { checked, ERRNO, SystemCallError } from "./errno.ts";
import { bind, cString } from "./load.ts";

const native = bind({
  muster_adopt_orphans: { returns: "i32" },
  muster_spawn: { args: ["ptr", "ptr", "i32", "i32", "ptr", "i32"], returns: "i32" },
  muster_ended_child: { returns: "i32" },
  muster_reap: { args: ["i32"], returns: "i32" },
  muster_shares_group: { args: ["i32"], returns: "i32" },
  muster_signal_is_ignored: { args: ["i32"], returns: "i32" },
  muster_pipe: { args: ["ptr"], returns: "i32" },
  muster_try_port: { args: ["i32"], returns: "i32" },
  muster_console_create: { args: ["i32"], returns: "ptr" },
  muster_console_set_draining: { args: ["ptr", "i32"] },
  muster_console_end_error_line: { args: ["ptr"] },
  muster_relay_start: { args: ["ptr", "ptr", "i32", "i32", "ptr"], returns: "ptr" },
  muster_relay_join: { args: ["ptr", "i32"], returns: "i32" },
  muster_relay_destroy: { args: ["ptr", "ptr", "i32", "ptr"] },
});

const SIGHUP = 1;
const SIGNALLED = 256;
const TAIL_BYTES = 3000;

/** From now on, a descendant whose parent dies becomes this process's child, not init's. */
export function adoptOrphans(): void {
  checked("cannot become a subreaper", native.muster_adopt_orphans());
}

/** The runtime mends arguments and variables that are not UTF-8. This maps them back to the bytes that came in. */
function originalBytes(): Map<string, Buffer> {
  const given = ["cmdline", "environ"].flatMap((file) => readFileSync(`/proc/self/${file}`, "latin1").split("\0"));
  return new Map(given.map((text) => Buffer.from(`${text}\0`, "latin1")).map((bytes) => [bytes.toString(), bytes]));
}

function packStrings(strings: readonly string[]): Buffer {
  const joined = strings.join("\0");
  if (!joined.includes("\uFFFD")) return cString(joined);
  const originals = originalBytes();
  return Buffer.concat(strings.map((text) => originals.get(`${text}\0`) ?? cString(text)));
}

export const NULL_DEVICE = -1;

export interface Program {
  path: string;
  argv: readonly string[];
  env: Environment;
  stdio: readonly [input: number, output: number, error: number];
}

/**
 * A child leads a process group, and gets SIGKILL when this process dies. A keeper leads a session, and gets SIGALRM.
 */
export function spawn({ path, argv, env, stdio }: Program, kind: "child" | "keeper" = "child"): number {
  const variables = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
  const strings = packStrings([...argv, ...variables]);
  const keeper = Number(kind === "keeper");
  return checked(
    `cannot run ${path}`,
    native.muster_spawn(packStrings([path]), strings, argv.length, variables.length, Int32Array.from(stdio), keeper),
  );
}

export interface Exit {
  /** As a shell reports it: 128 plus the number of a signal. */
  status: number;
  signal?: number;
}

/** A child that has ended and is not reaped yet. */
export function endedChild(): number | "none" | "childless" {
  const pid = native.muster_ended_child();
  return pid > 0 ? pid : pid === 0 ? "none" : "childless";
}

export function reap(pid: number): Exit {
  const code = checked(`cannot reap process ${pid}`, native.muster_reap(pid));
  return code < SIGNALLED ? { status: code } : { status: 128 + code - SIGNALLED, signal: code - SIGNALLED };
}

export function sharesProcessGroup(pid: number): boolean {
  return native.muster_shares_group(pid) !== 0;
}

export function hangupIsIgnored(): boolean {
  return native.muster_signal_is_ignored(SIGHUP) !== 0;
}

export function openPipe(): [read: number, write: number] {
  const ends = new Int32Array(2);
  checked("cannot make a pipe", native.muster_pipe(ends));
  return [ends[0] as number, ends[1] as number];
}

export function portIsFree(port: number): boolean {
  const result = native.muster_try_port(port);
  if (result === -ERRNO.EADDRINUSE || result === -ERRNO.EACCES) return false;
  return checked(`cannot test port ${port}`, result) === 0;
}

export interface RelayOptions {
  label: string;
  /** A descriptor, which the relay takes over. */
  log: number | undefined;
  /** Bit 0 shows standard output, bit 1 standard error. */
  shown: number;
}

export interface RelaySummary {
  tail: string;
  /** Errnos, or 0. */
  consoleError: number;
  logError: number;
}

/** Copies children's output to this process's own. */
export class Console {
  readonly #handle: Pointer;
  readonly #relays: Pointer[] = [];
  /** Whether a drain gave up on a reader that does not read, and whether one found the reader gone. */
  stalled = false;
  readerLeft = false;

  constructor(wholeLines: boolean) {
    const handle = native.muster_console_create(Number(wholeLines));
    if (!handle) throw new SystemCallError("cannot relay output", ERRNO.EMFILE);
    this.#handle = handle as Pointer;
  }

  /** The caller closes the two descriptors once the child has them. */
  openRelay({ label, log, shown }: RelayOptions): { index: number; output: number; error: number } {
    const ends = new Int32Array(2);
    const relay = native.muster_relay_start(this.#handle, cString(label), log ?? -1, shown, ends);
    const [output, error] = ends as unknown as [number, number];
    if (!relay) throw new SystemCallError("cannot relay a child's output", output);
    return { index: this.#relays.push(relay as Pointer) - 1, output, error };
  }

  /** Ends the relays and sums them up, by index. Gives none if the reader stalls and `giveUp` says so. */
  async drain(giveUp: () => boolean): Promise<RelaySummary[]> {
    native.muster_console_set_draining(this.#handle, 1);
    const summaries: RelaySummary[] = [];
    const tail = Buffer.alloc(TAIL_BYTES);
    const summary = new Int32Array(3);
    for (const relay of this.#relays.splice(0)) {
      while (native.muster_relay_join(relay, 50) < 0) {
        await Bun.sleep(1);
        this.stalled = giveUp();
        if (this.stalled) return [];
      }
      native.muster_relay_destroy(relay, tail, tail.length, summary);
      const [length, consoleError, logError] = summary as unknown as [number, number, number];
      this.readerLeft ||= consoleError === ERRNO.EPIPE;
      summaries.push({ tail: tail.toString("utf8", 0, length), consoleError, logError });
    }
    native.muster_console_set_draining(this.#handle, 0);
    return summaries;
  }

  /** After `drain`: lets the launcher's own message start on a fresh line. */
  endErrorLine(): void {
    native.muster_console_end_error_line(this.#handle);
  }
}
