/** Copies the root's file or directory to a path at every rank. */
import { open } from "node:fs/promises";
import type { Call } from "../comm/calls.ts";
import { broadcastJson } from "../comm/values.ts";
import type { Arena, Span } from "../native/memory.ts";
import { MusterError } from "../util/errors.ts";
import type { FileContext } from "../util/file-context.ts";
import { randomHex } from "../util/random.ts";
import { broadcastChannel } from "./channel.ts";
import { Destination } from "./destination.ts";
import { attempt, parentOf, raw, show, toPath } from "./files.ts";
import { type Receiver, receiveInPlace } from "./receiver.ts";
import { electWriter, identify, type Origin, openDestination, resolve } from "./sharing.ts";
import { Source } from "./source.ts";
import { failureCheck, paced } from "./supervision.ts";
import { Transfer } from "./transfer.ts";

export interface Staging {
  root: number;
  /** Only the root has one. Paths are absolute. */
  source?: string;
  destination?: string;
  /** Only the root's count. */
  archive?: boolean;
  exclude?: readonly string[];
  /** For a destination that is filled in place, and not replaced: gives the room for so many bytes. */
  inPlace?(bytes: number): Span;
  arena: Arena;
  files?: FileContext;
  note?(message: string): void;
  progress?(done: number, total: number): void;
}

type Announcement = Origin & { bytes: number };

async function announce(call: Call, source: Source, { archive }: Staging, check: () => void): Promise<Announcement> {
  // Listing is most of the work of an archive's rerun, so it is done once, and the total grows as it goes.
  const bytes = archive ? 0 : await source.measure(check);
  const { kind, mode } = await source.topEntry();
  return attempt("read", source.top, async () => {
    const [path, identity = ""] = [await resolve(source.top), await identify(call, source.top)];
    return { isDirectory: kind === "directory", mode, path, identity, nonce: randomHex(8), bytes, archive };
  });
}

function placeReceiver(origin: Announcement, path: string, inPlace: (bytes: number) => Span): Receiver {
  if (origin.isDirectory) throw new MusterError("system", `${show(path)} is a file, where the root has a directory`);
  if (origin.archive)
    throw new MusterError("system", `${show(path)} is to be filled in place, but the root sends an archive`);
  return receiveInPlace(path, inPlace(origin.bytes));
}

/** An NFS client remembers that a name was missing until its directory is opened again. */
async function refresh(top: string): Promise<void> {
  for (const path of [`${parentOf(top)}/`, top]) await (await open(raw(path)).catch(() => undefined))?.close();
}

/** A collective. Resolves to the bytes of all the files, whether or not they had to be sent. */
export async function stage(call: Call, staging: Staging): Promise<number> {
  const { root, arena, inPlace, progress, archive, exclude, files, note } = staging;
  const command = "broadcast";
  const source =
    staging.source === undefined ? undefined : new Source(toPath(staging.source), { command, archive, exclude, note });
  const path = staging.destination === undefined ? undefined : toPath(staging.destination);
  const check = failureCheck(call);

  const origin = await broadcastJson(call, root, source && (await announce(call, source, staging, check)));
  const placed = path && inPlace ? placeReceiver(origin, path, inPlace) : undefined;
  const top = path && !inPlace ? await openDestination(call, root, origin, path, files) : undefined;
  const isWriter = await electWriter(call, root, origin, top, source?.top);
  const receiver =
    top && isWriter ? new Destination(top, { command, sender: "the root", archive: origin.archive, files }) : placed;

  const report = paced(progress);
  const advance = (done: number, listed: number): void => {
    check();
    report(done, Math.max(origin.bytes, listed));
  };
  const bytes = await new Transfer(broadcastChannel(call, root), { source, receiver, arena, advance }).run();
  if (top && !isWriter) await refresh(top);
  progress?.(bytes, bytes);
  return bytes;
}
