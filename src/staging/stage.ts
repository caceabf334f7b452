/** Copies the root's file or directory to a path at every rank. */
import { open, stat } from "node:fs/promises";
import type { Call } from "../comm/calls.ts";
import { broadcastJson } from "../comm/values.ts";
import type { Arena, Span } from "../native/memory.ts";
import { MusterError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import { randomHex } from "../util/random.ts";
import { Destination } from "./destination.ts";
import { attempt, modeOf, parentOf, raw, show, toPath } from "./files.ts";
import { type Receiver, receiveInPlace } from "./receiver.ts";
import { electWriter, identify, type Origin, openDestination, resolve } from "./sharing.ts";
import { Source } from "./source.ts";
import { Transfer, totalBytes } from "./transfer.ts";

const PROGRESS_MILLISECONDS = 100;

export interface Staging {
  root: number;
  /** Only the root has one. Paths are absolute. */
  source?: string;
  destination?: string;
  /** For a destination that is filled in place, and not replaced: gives the room for so many bytes. */
  inPlace?(bytes: number): Span;
  arena: Arena;
  files?: FileContext;
  note?(message: string): void;
  progress?(done: number, total: number): void;
}

type Announcement = Origin & { bytes: number };

/** Goes through the whole source first, so that what cannot be listed stops the call before anything is written. */
async function announce(call: Call, source: Source, { note }: Staging, check: () => void): Promise<Announcement> {
  let [bytes, specials, special] = [0, 0, ""];
  for await (const page of source.pages()) {
    check();
    bytes += totalBytes(page);
    for (const { path } of page.filter(({ kind }) => kind === "special")) [specials, special] = [specials + 1, path];
  }
  if (specials > 0) {
    const others = specials > 1 ? ` and ${specials - 1} more` : "";
    note?.(`broadcast leaves out ${show(source.top + special)}${others}: it copies no pipe, socket or device`);
  }
  return attempt("read", source.top, async () => {
    const found = await stat(raw(source.top));
    const [path, identity = ""] = [await resolve(source.top), await identify(call, source.top)];
    return { isDirectory: found.isDirectory(), mode: modeOf(found), path, identity, nonce: randomHex(8), bytes };
  });
}

function placeReceiver(origin: Announcement, path: string, inPlace: (bytes: number) => Span): Receiver {
  if (origin.isDirectory) throw new MusterError("system", `${show(path)} is a file, where the root has a directory`);
  return receiveInPlace(path, inPlace(origin.bytes));
}

/** An NFS client remembers that a name was missing until its directory is opened again. */
async function refresh(top: string): Promise<void> {
  for (const path of [`${parentOf(top)}/`, top]) await (await open(raw(path)).catch(() => undefined))?.close();
}

/** A collective. Resolves to the bytes of all the files, whether or not they had to be sent. */
export async function stage(call: Call, staging: Staging): Promise<number> {
  const { root, arena, inPlace, progress } = staging;
  const source = staging.source === undefined ? undefined : new Source(toPath(staging.source));
  const path = staging.destination === undefined ? undefined : toPath(staging.destination);
  // Reading can go on for minutes between two steps, and must not outlast the call. Waiting arms its timeout.
  void call.wait(Promise.resolve()).catch(() => {});
  const check = (): void => {
    if (call.world.failure) throw call.world.failure;
  };

  const origin = await broadcastJson(call, root, source && (await announce(call, source, staging, check)));
  const placed = path && inPlace ? placeReceiver(origin, path, inPlace) : undefined;
  const top = path && !inPlace ? await openDestination(call, root, origin, path, staging.files) : undefined;
  const isWriter = await electWriter(call, root, origin, top, source?.top);
  const receiver = top && isWriter ? new Destination(top, staging.files) : placed;

  let reportedAt = Number.NEGATIVE_INFINITY;
  const advance = (done: number): void => {
    check();
    if (performance.now() - reportedAt < PROGRESS_MILLISECONDS) return;
    reportedAt = performance.now();
    progress?.(Math.min(done, origin.bytes), origin.bytes);
  };
  const bytes = await new Transfer(call, root, { source, receiver, arena, advance }).run(source?.pages());
  if (top && !isWriter) await refresh(top);
  progress?.(bytes, bytes);
  return bytes;
}
