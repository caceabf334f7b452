/** The collectives that move values without looking into them. */

import {
  alltoallValues,
  broadcastJson,
  broadcastValue,
  gatherValues,
  scatterValues,
  type Value,
} from "../../comm/values.ts";
import type { Seat } from "../../identity/types.ts";
import { MusterError } from "../../util/errors.ts";
import type { ArrayFormat } from "../../values/npy.ts";
import { equalSlices, type FileArray, openArray, rowFormat } from "../arrays.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { broadcastFile } from "./broadcast-file.ts";
import { asMismatch, checkSources, openSink, ownValue, requireOut, rowOfOne } from "./transfer.ts";

export async function barrier(request: Request): Promise<Outcome> {
  const { name } = request.params;
  await request.collective(name ? `barrier ${JSON.stringify(name)}` : "barrier", async (call) =>
    call.step({ collective: "barrier" }),
  );
  return undefined;
}

export async function broadcast(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.rankIn(seat, "root");
  if (request.params.file !== undefined) {
    checkSources(request, { needsInput: false });
    return broadcastFile(request, seat.rank === root, root);
  }
  const sink = openSink(request, false);
  const own = seat.rank === root ? await ownValue(request) : undefined;
  return request.collective(`broadcast from root ${root}`, async (call) => {
    const value = await broadcastValue(call, root, own, sink.destination);
    if (own && request.params.out !== undefined) sink.destination(own.data.length).fill(own.data);
    return sink.finish({ value });
  });
}

/** The root's command runs inside the call, so that its death is not mistaken for lateness. */
export async function once(request: Request): Promise<Outcome> {
  const root = request.rankIn(await request.seat(), "root");
  const status = await request.collective(`once on root ${root}`, async (call) => {
    const own = call.rank === root ? await call.wait(Promise.resolve(request.inputs.one())) : undefined;
    return broadcastJson(call, root, Number(own?.data.bytes().toString()));
  });
  return jsonOutcome(status, String(status));
}

/** Ranks whose arrays have different types or rows would otherwise be joined into nonsense. */
function describeRows(request: Request, row: ArrayFormat | undefined): string {
  const dtype = row?.dtype ?? request.params.dtype;
  return dtype ? ` of ${row?.shape.length ? `rows of ${row.shape.join("x")} ` : ""}${dtype}` : "";
}

function openInput(request: Request): FileArray | undefined {
  checkSources(request, { needsInput: true });
  return request.params.file === undefined ? undefined : openArray(request);
}

export async function gather(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.method === "gather" ? request.rankIn(seat, "root") : undefined;
  const receives = root === undefined || root === seat.rank;
  if (receives) requireOut(request);
  const array = openInput(request);
  const row = array && rowFormat(request, array);
  const sink = receives ? openSink(request, false) : undefined;
  sink?.setRows(row);
  const own: Value = array ? { form: "raw", data: array.data } : await request.inputs.one();
  const description = `${request.method}${describeRows(request, row)}${root === undefined ? "" : ` to root ${root}`}`;
  return request.collective(description, async (call) => {
    const values = await gatherValues(call, own, sink?.destination ?? (() => own.data), root);
    return values && sink?.finish({ values });
  });
}

async function valuesForRanks(request: Request, { size }: Seat): Promise<{ values: Value[]; row?: ArrayFormat }> {
  const array = openInput(request);
  if (array) {
    const row = rowFormat(request, array);
    return { values: equalSlices(request, array, size).map((data) => ({ form: "raw", data })), row };
  }
  return { values: await request.inputs.many(size) };
}

export async function scatter(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.rankIn(seat, "root");
  if (seat.rank === root) requireOut(request);
  else checkSources(request, { needsInput: false });
  const sink = openSink(request, seat.rank !== root && !request.client.isShell);
  const { values, row } = seat.rank === root ? await valuesForRanks(request, seat) : { values: [], row: undefined };
  const { dtype } = request.params;
  if (seat.rank === root) sink.setRows(row);
  return request.collective(`scatter from root ${root}`, async (call) => {
    const given = (await broadcastJson(call, root, row ?? rowOfOne(dtype) ?? null)) ?? undefined;
    if (given && dtype && given.dtype !== dtype) {
      throw new MusterError("mismatch", `called scatter of ${dtype}, but root ${root} gives ${given.dtype}`);
    }
    asMismatch(() => sink.setRows(given));
    return sink.finish({ value: await scatterValues(call, root, values, sink.destination, request.arena) });
  });
}

export async function alltoall(request: Request): Promise<Outcome> {
  requireOut(request);
  const { values, row } = await valuesForRanks(request, await request.seat());
  const sink = openSink(request, false);
  sink.setRows(row);
  return request.collective(`alltoall${describeRows(request, row)}`, async (call) =>
    sink.finish({ values: await alltoallValues(call, values, sink.destination, request.arena) }),
  );
}
