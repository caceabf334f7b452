import { readFileSync } from "node:fs";
import { withUmask } from "../util/file-context.ts";
import type { Environment } from "../util/parse.ts";
import { STARTING_LIMITS } from "../util/starting-context.ts";
import { checked, ERRNO, startError } from "./errno.ts";
import { bind, cString } from "./load.ts";

const native = bind(
  "muster_adopt_orphans",
  "muster_spawn",
  "muster_ended_child",
  "muster_reap",
  "muster_shares_group",
  "muster_pipe",
  "muster_try_port",
);

const SIGNALLED = 256;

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
 * A child leads a process group, and gets SIGKILL when this process dies. A supervisor leads a session, and gets SIGALRM.
 */
export function spawn({ path, argv, env, stdio }: Program, kind: "child" | "supervisor" = "child"): number {
  const variables = Object.entries(env).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
  const strings = packStrings([...argv, ...variables]);
  const supervisor = Number(kind === "supervisor");
  const pid = withUmask(undefined, () =>
    native.muster_spawn(
      packStrings([path]),
      strings,
      argv.length,
      variables.length,
      Int32Array.from(stdio),
      supervisor,
      STARTING_LIMITS.descriptors ?? 0,
    ),
  );
  if (pid < 0) throw startError(`cannot run ${path}`, -pid);
  return pid;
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
