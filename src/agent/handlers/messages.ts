/** send, recv and sendrecv. They are no collectives: they wait for one rank, and hold up nothing. */
import type { Formed } from "../../comm/membership.ts";
import type { WaitReason } from "../../membership/protocol.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { checkSources, openSink, ownValue } from "./transfer.ts";

/** A large letter goes into its file in pieces, between which the agent answers other calls. */
const COPY_BYTES = 2 ** 24;

function describe(action: string, rank: number, tag: number): string {
  return `${action} rank ${rank}${tag ? ` with tag ${tag}` : ""}`;
}

function waitReasonOf(rank: number): (formed: Formed) => Promise<WaitReason> {
  return async ({ survey }) => survey.describe(await survey.of([rank]));
}

async function sendTo(request: Request, rank: number): Promise<Outcome> {
  const { tag = 0 } = request.params;
  const value = await ownValue(request);
  const turn = request.takeTurn();
  await request.world.attend(
    describe("send to", rank, tag),
    request.caller,
    { waitReason: waitReasonOf(rank) },
    async ({ group, mail }, vigil) => {
      if (turn.ready) await vigil.wait(turn.ready);
      if (group.heardFailure) throw group.heardFailure;
      const sent = mail.send(rank, tag, value);
      request.releaseTurn();
      // An interruption fails the world, which ends the send; until then C has the data.
      void vigil.arm();
      await sent;
    },
  );
  return undefined;
}

async function receiveFrom(request: Request, rank: number): Promise<Outcome> {
  const { tag = 0, file, out } = request.params;
  checkSources(request, { needsInput: false });
  const sink = openSink(request, true);
  const attendance = { waitReason: waitReasonOf(rank), harmless: true };
  const turn = request.takeTurn();
  return request.world.attend(describe("recv from", rank, tag), request.caller, attendance, async ({ mail }, vigil) => {
    if (turn.ready) await vigil.wait(turn.ready);
    const receipt = mail.receive(rank, tag);
    request.releaseTurn();
    request.arena.defer(() => receipt.settle(request.delivered));
    const value = await vigil.wait(receipt.value);
    if (file === undefined && out === undefined) return { value };
    const { data } = value;
    const room = sink.destination(data.length);
    for (let start = 0; start < data.length; start += COPY_BYTES) {
      if (start > 0) await new Promise(setImmediate);
      room.slice(start).fill(data.slice(start, Math.min(start + COPY_BYTES, data.length)));
    }
    return sink.finish(undefined);
  });
}

export async function send(request: Request): Promise<Outcome> {
  return sendTo(request, request.rankIn(await request.seat(), "to"));
}

export async function recv(request: Request): Promise<Outcome> {
  return receiveFrom(request, request.rankIn(await request.seat(), "from"));
}

/** From a rank to itself. Its file is what it sends, and so already holds what it would receive. */
async function keep(request: Request): Promise<Outcome> {
  const value = await ownValue(request);
  await request.world.attend("sendrecv", request.caller, {}, () => undefined);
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
  return request.world.attend("sendrecv", request.caller, {}, () => undefined);
}
