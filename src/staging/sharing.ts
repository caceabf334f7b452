/**
 * Which ranks have the same destination, so that only one of them reads and writes it. No number identifies a file
 * across hosts, so each rank tries to make the same marker there, and whoever finds it made leaves the work to its
 * maker. If sharing goes unnoticed, several ranks write the same files, which is only slower.
 */
import { mkdirSync } from "node:fs";
import { lstat, mkdir, readFile, readlink, realpath, rm, stat, writeFile } from "node:fs/promises";
import type { Call } from "../comm/calls.ts";
import { BARRIER_STEP, broadcastJson } from "../comm/values.ts";
import { setModified } from "../native/files.ts";
import { errorCode, MusterError } from "../util/errors.ts";
import { type FileContext, forParents, withUmask } from "../util/file-context.ts";
import { scratchName } from "../util/scratch-files.ts";
import { attempt, parentOf, raw, show, unlessMissing } from "./files.ts";
import { lookAt } from "./inspector.ts";

/** What the root tells the others of its source. */
export interface Origin {
  isDirectory: boolean;
  mode: number;
  /** With no symbolic link in it. */
  path: string;
  /** Its host, device and inode. */
  identity: string;
  /** Fresh for each broadcast. */
  nonce: string;
  archive?: boolean;
}

function hostIdOf({ world }: Call, rank: number): string | undefined {
  return world.peers[rank]?.hostId;
}

export async function identify(call: Call, path: string): Promise<string | undefined> {
  const found = await stat(raw(path), { bigint: true }).catch(unlessMissing);
  return found && `${hostIdOf(call, call.rank)} ${found.dev} ${found.ino}`;
}

/** Follows the symbolic links in as much of a path as exists. */
export async function resolve(path: string): Promise<string> {
  const real = await realpath(raw(path || "/"), "latin1").catch(unlessMissing);
  if (real !== undefined) return real;
  if (path === "") return "/";
  const parent = parentOf(path);
  const name = path.slice(parent.length);
  const above = await resolve(parent);
  if (name === "/..") return parentOf(above) || "/";
  if (name === "/" || name === "/.") return above;
  const whole = above.replace(/\/$/, "") + name;
  // Without /proc, Bun's realpath finds nothing at all, so a link that leads somewhere may come this far.
  // So does one whose target is yet to be made. A loop of links is not followed.
  const target = await stat(raw(whole))
    .catch(unlessMissing)
    .then(() => readlink(raw(whole), "latin1"))
    .catch(() => undefined);
  if (target === undefined) return whole;
  return resolve(target.startsWith("/") ? target : `${above}/${target}`);
}

function markerOf(top: string, { isDirectory, nonce }: Origin): string {
  const [directory, name] = isDirectory ? [top, ""] : [parentOf(top), top.slice(parentOf(top).length)];
  return `${directory}/${scratchName(
    Bun.hash(nonce + name)
      .toString(16)
      .padStart(16, "0"),
  )}`;
}

/** A directory above the source will do, unless the source has an entry whose copy would land on the source itself. */
async function refuseOverlap(source: string, top: string): Promise<void> {
  const above = top.replace(/\/$/, "");
  const inner = source.startsWith(`${above}/`) && source + source.slice(above.length);
  if (top.startsWith(`${source}/`)) {
    throw new MusterError("system", `cannot copy ${show(source)} into itself, as ${show(top)}`);
  }
  if (inner && (await lstat(raw(inner)).catch(unlessMissing))) {
    throw new MusterError("system", `cannot copy ${show(source)} to ${show(top)}: ${show(inner)} would overwrite it`);
  }
}

/** Makes the directories that lead to this rank's destination. Resolves to its real path, unless it is the source. */
export function openDestination(
  call: Call,
  root: number,
  origin: Origin,
  path: string,
  files: FileContext | undefined,
): Promise<string | undefined> {
  return attempt("write", path, async () => {
    if ((await identify(call, path)) === origin.identity) return undefined;
    const top = await resolve(path);
    if (hostIdOf(call, call.rank) === hostIdOf(call, root)) await refuseOverlap(origin.path, top);
    withUmask(forParents(files), () => mkdirSync(raw(`${parentOf(top)}/`), { recursive: true }));
    // If something else is there, the copying says so.
    if (origin.isDirectory) await mkdir(raw(top), origin.mode | 0o700).catch(() => {});
    return top;
  });
}

/** A collective. Resolves to whether it falls to this rank to write `top`. `source` is the root's own path. */
export async function electWriter(
  call: Call,
  root: number,
  origin: Origin,
  top: string | undefined,
  source: string | undefined,
): Promise<boolean> {
  const marker = top === undefined ? undefined : raw(markerOf(top, origin));
  const before = top && origin.archive && origin.isDirectory ? await lookAt(top).catch(() => undefined) : undefined;
  let isSource = false;
  const refusal = marker && (await writeFile(marker, `${call.rank}`, { flag: "wx" }).catch(errorCode));
  try {
    await call.step(BARRIER_STEP);
    // The root writes nothing into its source, but it can see there who has the same path.
    const seen = source && (await readFile(raw(markerOf(origin.path, origin)), "latin1").catch(() => undefined));
    const sharer = await broadcastJson(call, root, seen ?? "");
    isSource = sharer === `${call.rank}`;
    return marker !== undefined && refusal !== "EEXIST" && !isSource;
  } finally {
    if (marker && refusal !== "EEXIST") await rm(marker, { force: true }).catch(() => {});
    // The marker has changed the time of the root's own directory.
    if (top && before && isSource) setModified(raw(top), before);
  }
}
