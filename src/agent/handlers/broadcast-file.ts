/**
 * The root decides how a file is broadcast, and says so in the first step. An array that it has mapped goes out from
 * those same pages in one more step. Anything else is staged.
 */
import { fchmodSync, mkdirSync, type Stats, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { broadcastStep } from "../../comm/steps.ts";
import type { Call } from "../../comm/world.ts";
import { Span } from "../../native/memory.ts";
import { MusterError, quote, systemError, toMusterError, usageError } from "../../util/errors.ts";
import { DTYPES, type Dtype } from "../../values/dtypes.ts";
import { openArray } from "../arrays.ts";
import { fileError } from "../mapped-files.ts";
import { OutputFile } from "../output-file.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

/** The first step's numbers, in order. `bytes` is STAGED for no array; `mode` is 0 for a file with no name; `dtype` is -1 if none was given. */
type Opening = [bytes: number, mode: number, device: number, inode: number, offset: number, dtype: number];
const STAGED = -1;

interface Target {
  parameter: "file" | "out";
  path: string;
  found: Stats | undefined;
  /** Set if a client may have it mapped. */
  inPlace: OutputFile | undefined;
}

function look(request: Request, parameter: "file" | "out", mustExist: boolean): Stats | undefined {
  const [name, path = ""] = [request.spell(parameter), request.params[parameter]];
  let found: Stats | undefined;
  try {
    found = mustExist ? statSync(path) : statSync(path, { throwIfNoEntry: false });
  } catch (cause) {
    throw fileError(name, path, cause);
  }
  if (!found || found.isFile() || found.isDirectory()) return found;
  throw usageError(`${name} is ${quote(path)}; expected a regular file or a directory`);
}

function openSource(request: Request): { array?: Span; opening: Opening } {
  const found = look(request, "file", true) as Stats;
  const dtype = DTYPES.indexOf(request.params.dtype as Dtype);
  if (!request.hasRange && (request.client.isShell || found.isDirectory()))
    return { opening: [STAGED, 0, 0, 0, 0, dtype] };
  const array = openArray(request, { elements: false }).data;
  const mode = found.nlink > 0 ? found.mode & 0o777 : 0;
  return { array, opening: [array.length, mode, found.dev, found.ino, request.params.offset ?? 0, dtype] };
}

function openTarget(request: Request, isRoot: boolean): Target | undefined {
  const parameter = request.params.out !== undefined ? "out" : isRoot ? undefined : "file";
  if (!parameter) return undefined;
  const found = look(request, parameter, false);
  const isMapped =
    (parameter === "file" && request.hasRange) ||
    (found?.isFile() && (found.nlink === 0 || (!request.client.isShell && found.size > 0)));
  const inPlace = isMapped ? new OutputFile(request, parameter) : undefined;
  return { parameter, path: request.params[parameter] ?? "", found, inPlace };
}

function makeParents(path: string): void {
  try {
    mkdirSync(dirname(path), { recursive: true });
  } catch (cause) {
    throw systemError(`cannot make the directory of ${quote(path)}`, cause);
  }
}

/** Only the root's description goes round, so each other rank holds its own against it. */
function requireAgreement(call: Call, root: number, theirs: string | undefined, own: string | undefined): void {
  if (theirs === undefined || own === undefined || theirs === own) return;
  const sides = `${call.group.name(root)} called broadcast of ${theirs}, but ${call.group.name(call.rank)} of ${own}`;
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
function roomFor(request: Request, target: Target, opening: Opening, isRootsHost: boolean): [Span, OutputFile?] {
  const [bytes, mode, device, inode, offset] = opening;
  const { parameter, path, found, inPlace } = target;
  if (inPlace) return [inPlace.room(bytes), inPlace];
  if (isRootsHost && found?.dev === device && found.ino === inode) {
    // Replacing the root's file would cut its client off from it. The same bytes may as well land where they are.
    return [request.agent.files.map(request.spell(parameter), path, true, request.arena).slice(offset, offset + bytes)];
  }
  if (!found) makeParents(path);
  const file = new OutputFile(request, parameter);
  const room = file.room(bytes);
  if (mode !== 0 && room.backing) fchmodSync(room.backing.descriptor, mode);
  return [room, file];
}

async function moveArray(
  request: Request,
  call: Call,
  root: number,
  opening: Opening,
  array: Span | undefined,
  target: Target | undefined,
): Promise<number> {
  const [bytes] = opening;
  const { peers } = call.group.table;
  const isRootsHost = peers[root]?.hostId === peers[call.rank]?.hostId;
  requireSameSize(call, root, bytes, target?.inPlace);
  const [room, file] = target ? roomFor(request, target, opening, isRootsHost) : [];
  const data = array ?? room;
  if (bytes > 0) await call.step({ collective: "broadcast", root, input: data, output: data, bytes });
  if (array && file) room?.fill(array);
  file?.commit();
  return bytes;
}

async function moveTree(request: Request, call: Call, root: number, target: Target | undefined): Promise<number> {
  const { stage } = await import("../../staging/stage.ts");
  const { params, arena, client } = request;
  const absolute = (path: string): string => (path.startsWith("/") ? path : `${resolve()}/${path}`);
  const file = target?.inPlace;
  const bytes = await stage(call, {
    root,
    source: call.rank === root ? absolute(params.file ?? "") : undefined,
    destination: target && absolute(target.path),
    inPlace:
      file &&
      ((length) => {
        requireSameSize(call, root, length, file);
        return file.room(length);
      }),
    arena,
    note: client.note,
    progress: client.progress,
  });
  file?.commit();
  return bytes;
}

export function broadcastFile(request: Request, isRoot: boolean, root: number): Promise<Outcome> {
  const source = isRoot ? openSource(request) : undefined;
  const target = openTarget(request, isRoot);
  return request.collective(`broadcast of a file from root ${root}`, async (call) => {
    const numbers = Float64Array.from(source?.opening ?? ([0, 0, 0, 0, 0, 0] satisfies Opening));
    const frame = Span.of(new Uint8Array(numbers.buffer));
    await call.step(broadcastStep(frame, root));
    const opening = [...numbers] as Opening;
    requireAgreement(call, root, DTYPES[opening[5]], request.params.dtype);
    try {
      const moved =
        opening[0] === STAGED
          ? moveTree(request, call, root, target)
          : moveArray(request, call, root, opening, source?.array, target);
      return jsonOutcome({ bytes: await moved }, "");
    } catch (cause) {
      // The other ranks are under way, and would never hear of a usage error.
      const error = toMusterError(cause);
      throw error.kind === "usage" && error !== call.group.heardFailure
        ? new MusterError("system", error.message)
        : error;
    }
  });
}
