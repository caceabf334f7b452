/** send, recv and sendrecv. */
import { awaitFormed } from "../../comm/calls.ts";
import { type Envelope, receive, send as sendValue } from "../../comm/messages.ts";
import type { Value } from "../../comm/values.ts";
import { ANY_RANK } from "../../native/bindings.ts";
import type { Span } from "../../native/memory.ts";
import { MusterError } from "../../util/errors.ts";
import { elementBytes } from "../../values/npy.ts";
import { lockFiles, unlockFiles, withFiles } from "../file-locks.ts";
import { requireJsonRoom } from "../json-values.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { checkSources, openSink, ownValue, typeNumber } from "./transfer.ts";

/** A type says something only of a file's elements. */
function envelope({ params }: Request, rank: number): Envelope {
  const hasElements = (params.file ?? params.out) !== undefined;
  return { rank, tag: params.tag ?? 0, dtype: typeNumber(hasElements ? params.dtype : undefined) };
}

async function sendTo(request: Request, rank: number): Promise<Outcome> {
  const value = await ownValue(request);
  const { world, caller } = request;
  await withFiles(request, { reads: value.data }, () =>
    sendValue(world, request.takeTurn(), envelope(request, rank), value, caller),
  );
  return undefined;
}

async function receiveFrom(request: Request, rank: number): Promise<Outcome> {
  const { file, out, dtype } = request.params;
  checkSources(request, { needsInput: false });
  const sink = openSink(request, true);
  const isInline = file === undefined && out === undefined;
  let room: Span | undefined;
  const destination = (bytes: number): Span => {
    if (isInline && request.client.takesJson) requireJsonRoom(bytes);
    if (!isInline && dtype && bytes % elementBytes(dtype) !== 0) {
      const message = `the message has ${bytes} bytes, which is no whole number of ${dtype} elements; it stays`;
      throw new MusterError("mismatch", message, [request.world.rank]);
    }
    unlockFiles({ writes: room });
    room = sink.destination(bytes);
    // The sender may be reading these very bytes, which must then wait until it has read them all.
    return lockFiles({ writes: room }) ? request.arena.allocate(bytes) : room;
  };
  const accept = (value: Value, source: number): Outcome => {
    const from = rank === ANY_RANK ? source : undefined;
    if (value.data !== room) room?.fill(value.data);
    return sink.finish({ value, from }, { from });
  };
  try {
    return await receive(
      request.world,
      request.takeTurn(),
      envelope(request, rank),
      destination,
      accept,
      request.caller,
    );
  } finally {
    unlockFiles({ writes: room });
  }
}

export async function send(request: Request): Promise<Outcome> {
  return sendTo(request, request.rankIn(await request.seat(), "to"));
}

export async function recv(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  return receiveFrom(request, request.params.from === "any" ? ANY_RANK : request.rankIn(seat, "from"));
}

/** From a rank to itself. Its file is what it sends, and so already holds what it would receive. */
async function keep(request: Request): Promise<Outcome> {
  const value = await ownValue(request);
  await awaitFormed(request.world, "sendrecv", request.caller);
  const { file, out } = request.params;
  if (out === undefined) return file === undefined ? { value } : jsonOutcome({ bytes: value.data.length }, "");
  const sink = openSink(request, false);
  sink.destination(value.data.length).fill(value.data);
  return sink.finish(undefined);
}

export async function sendrecv(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const [from, to] = [request.rankIn(seat, "from"), request.rankIn(seat, "to")];
  if (seat.rank === from && from === to) return keep(request);
  if (seat.rank === from) return sendTo(request, to);
  if (seat.rank === to) return receiveFrom(request, from);
  // The other two cannot reach each other until every rank has joined.
  await awaitFormed(request.world, "sendrecv", request.caller);
  return undefined;
}
