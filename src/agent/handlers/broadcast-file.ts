/**
 * If every rank has named a file, the root decides how it is broadcast, and says so. An array that it has mapped goes out
 * from those same pages, and anything else is staged. If some rank has not, the file's bytes are a value like any other.
 */

import { fchmodSync, mkdirSync, type Stats } from "node:fs";
import type { Call } from "../../comm/calls.ts";
import { broadcastStep } from "../../comm/values.ts";
import * as C from "../../native/bindings.ts";
import { Span } from "../../native/memory.ts";
import { MusterError, quote, systemError, toMusterError, usageError } from "../../util/errors.ts";
import { forParents, withUmask } from "../../util/file-context.ts";
import { directoryOf, systemPath } from "../../util/path-bytes.ts";
import { DTYPES, type Dtype } from "../../values/dtypes.ts";
import { openArray } from "../arrays.ts";
import { OutputFile } from "../output-file.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { absolute, look } from "./staged-paths.ts";
import { typeNumber } from "./transfer.ts";

/** What the root says, in order. `bytes` is STAGED for no array; `mode` is 0 for a file with no name; `dtype` is -1 if none was given. */
type Announcement = [bytes: number, mode: number, device: number, inode: number, offset: number, dtype: number];
const STAGED = -1;

interface Target {
  parameter: "file" | "out";
  path: string;
  found: Stats | undefined;
  /** Set if a client may have it mapped. */
  inPlace: OutputFile | undefined;
}

interface Source {
  /** Set if it is not to be staged. */
  array?: Span;
  /** For ranks that have named no file. A directory has none. */
  bytes?: Span;
  announcement: Announcement;
}

/** Staging reads files that cannot be mapped, and says what is wrong with one that cannot be read. */
function mapIfPossible(request: Request): Span | undefined {
  try {
    return request.agent.files.map(request.spell("file"), request.params.file ?? "", false, request.arena);
  } catch {
    return undefined;
  }
}

function openSource(request: Request): Source {
  const found = look(request, "file", true) as Stats;
  const dtype = DTYPES.indexOf(request.params.dtype as Dtype);
  if (!request.hasRange && (!request.dialect.mapsFiles || found.isDirectory() || request.params.archive))
    return { bytes: found.isFile() ? mapIfPossible(request) : undefined, announcement: [STAGED, 0, 0, 0, 0, dtype] };
  const array = openArray(request, { elements: false }).data;
  const mode = found.nlink > 0 ? found.mode & 0o777 : 0;
  return {
    array,
    bytes: array,
    announcement: [array.length, mode, found.dev, found.ino, request.params.offset ?? 0, dtype],
  };
}

function openTarget(request: Request, isRoot: boolean): Target | undefined {
  const parameter = request.params.out !== undefined ? "out" : isRoot ? undefined : "file";
  if (!parameter) return undefined;
  const found = look(request, parameter, false);
  const isMapped =
    (parameter === "file" && request.hasRange) ||
    (found?.isFile() &&
      (found.nlink === 0 || (request.dialect.mapsFiles && found.size > 0 && !request.params.archive)));
  const inPlace = isMapped ? new OutputFile(request, parameter) : undefined;
  return { parameter, path: request.params[parameter] ?? "", found, inPlace };
}

function makeParents({ client }: Request, path: string): void {
  try {
    withUmask(forParents(client.files), () => mkdirSync(systemPath(directoryOf(path)), { recursive: true }));
  } catch (cause) {
    throw systemError(`cannot make the directory of ${quote(path)}`, cause);
  }
}

/** Only the root's description goes round, so each other rank holds its own against it. */
function requireAgreement(call: Call, root: number, theirs: string | undefined, own: string | undefined): void {
  if (theirs === undefined || own === undefined || theirs === own) return;
  const sides = `${call.world.nameOf(root)} called broadcast of ${theirs}, but ${call.world.nameOf(call.rank)} of ${own}`;
  throw new MusterError("mismatch", `mismatch in call ${call.number()}: ${sides}`, [root, call.rank]);
}

/** An array that is filled only in part would pass for the root's. */
function requireSameSize(call: Call, root: number, bytes: number, file: OutputFile | undefined): void {
  requireAgreement(
    call,
    root,
    `${bytes} bytes`,
    file?.fixedBytes === undefined ? undefined : `${file.fixedBytes} bytes`,
  );
}

/** The room for an array, and the file to commit once it is there. */
function roomFor(
  request: Request,
  target: Target,
  announcement: Announcement,
  isRootsHost: boolean,
): [Span, OutputFile?] {
  const [bytes, mode, device, inode, offset] = announcement;
  const { parameter, path, found, inPlace } = target;
  const isRootsFile = isRootsHost && found?.dev === device && found.ino === inode;
  if (inPlace) {
    const room = inPlace.room(bytes);
    const distance = Math.abs((room.backing?.offset ?? 0) - offset);
    if (isRootsFile && distance > 0 && distance < bytes) {
      throw usageError(
        `${request.spell(parameter)} is ${quote(path)}, where the result would overwrite what the root has yet to read`,
      );
    }
    return [room, inPlace];
  }
  if (isRootsFile) {
    // Replacing the root's file would cut its client off from it. The same bytes may as well land where they are.
    return [request.agent.files.map(request.spell(parameter), path, true, request.arena).slice(offset, offset + bytes)];
  }
  if (!found) makeParents(request, path);
  const file = new OutputFile(request, parameter);
  const room = file.room(bytes);
  if (mode !== 0 && room.backing) fchmodSync(room.backing.descriptor, mode);
  return [room, file];
}

async function moveArray(
  request: Request,
  call: Call,
  root: number,
  announcement: Announcement,
  array: Span | undefined,
  target: Target | undefined,
): Promise<number> {
  const [bytes] = announcement;
  const { peers } = call.world;
  const isRootsHost = peers[root]?.hostId === peers[call.rank]?.hostId;
  requireSameSize(call, root, bytes, target?.inPlace);
  const [room, file] = target ? roomFor(request, target, announcement, isRootsHost) : [];
  const data = array ?? room;
  if (bytes > 0) await call.step(broadcastStep(data as Span, root));
  if (array && file) room?.fill(array);
  file?.commit();
  return bytes;
}

async function moveTree(request: Request, call: Call, root: number, target: Target | undefined): Promise<number> {
  const { stage } = await import("../../staging/stage.ts");
  const { params, arena, client } = request;
  const file = target?.inPlace;
  const bytes = await stage(call, {
    root,
    source: call.rank === root ? absolute(params.file ?? "") : undefined,
    destination: target && absolute(target.path),
    archive: params.archive,
    exclude: params.exclude,
    inPlace:
      file &&
      ((length) => {
        requireSameSize(call, root, length, file);
        return file.room(length);
      }),
    arena,
    files: client.files,
    note: client.note,
    progress: client.progress,
  });
  file?.commit();
  return bytes;
}

async function moveFiles(
  request: Request,
  call: Call,
  root: number,
  source: Source | undefined,
  target: Target | undefined,
): Promise<number> {
  const numbers = Float64Array.from(source?.announcement ?? ([0, 0, 0, 0, 0, 0] satisfies Announcement));
  await call.step(broadcastStep(Span.of(new Uint8Array(numbers.buffer)), root));
  const announcement = [...numbers] as Announcement;
  requireAgreement(call, root, DTYPES[announcement[5]], request.params.dtype);
  if (announcement[0] === STAGED) return moveTree(request, call, root, target);
  return moveArray(request, call, root, announcement, source?.array, target);
}

export function broadcastFile(request: Request, isRoot: boolean, root: number): Promise<Outcome> {
  const source = isRoot ? openSource(request) : undefined;
  const target = openTarget(request, isRoot);
  const known = isRoot ? undefined : target?.inPlace?.fixedBytes;
  const traits = C.TRAIT_FILE | (known === undefined ? 0 : C.TRAIT_SIZED);
  const descriptor = { operation: C.OP_BROADCAST, root, traits, count: known, dtype: typeNumber(request.params.dtype) };
  return request.collective(descriptor, async (call) => {
    let file: OutputFile | undefined;
    const room = (bytes: number): Span => {
      if (target && !target.found) makeParents(request, target.path);
      file = target?.inPlace ?? new OutputFile(request, target?.parameter ?? "out");
      return file.room(bytes);
    };
    const input = source && { input: source.bytes, inputBytes: source.bytes?.length ?? -1 };
    const first = await call.step({ ...input, form: request.params.dtype ? C.FORM_BINARY : C.FORM_RAW, room });
    try {
      if (first.flags & C.FLAG_ALL_FILES) {
        const steps = call.titled(`broadcast of a file from root ${root}`);
        return jsonOutcome({ bytes: await moveFiles(request, steps, root, source, target) }, "");
      }
      if (source && request.params.archive) {
        throw new MusterError("mismatch", `an archive needs ${request.spell("file")} on every rank`);
      }
      if (source?.bytes && target) room(first.bytes).fill(source.bytes);
      file?.commit();
      return jsonOutcome({ bytes: first.bytes }, "");
    } catch (cause) {
      // The other ranks are under way, and would never hear of a usage error.
      const error = toMusterError(cause);
      throw error.kind === "usage" && !call.world.failure ? new MusterError("system", error.message) : error;
    }
  });
}
