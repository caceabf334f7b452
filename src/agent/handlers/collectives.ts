/** The collectives that move values without looking into them. */
import { procedure } from "../../comm/describe.ts";
import { SPLIT, split as splitWorld } from "../../comm/split.ts";
import {
  alltoallValues,
  broadcastJson,
  broadcastValue,
  gatherValues,
  scatterValues,
  type Value,
} from "../../comm/values.ts";
import type { Seat } from "../../identity/types.ts";
import * as C from "../../native/bindings.ts";
import type { Span } from "../../native/memory.ts";
import type { Descriptor } from "../../native/records.ts";
import type { NativeRequest } from "../../native/request.ts";
import { badValue, MusterError } from "../../util/errors.ts";
import { DTYPES } from "../../values/dtypes.ts";
import { type ArrayFormat, readType } from "../../values/npy.ts";
import { equalSlices, type FileArray, openArray, rowFormat } from "../arrays.ts";
import { withFiles } from "../file-locks.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { broadcastFile } from "./broadcast-file.ts";
import { gatherInto } from "./gather-into.ts";
import { checkSources, openSink, ownValue, requireOut, typeNumber } from "./transfer.ts";

export async function barrier(request: Request): Promise<Outcome> {
  await request.collective({ operation: C.OP_BARRIER }, (call) => call.step({}));
  return undefined;
}

export async function split(request: Request): Promise<Outcome> {
  const { color = null, key } = request.params;
  if (typeof key === "string") throw badValue("key", key, "an integer");
  const part = await request.collective(SPLIT, (call) => splitWorld(call, color, key));
  return part && jsonOutcome(part.name, `${part.name}\n`);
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
  return request.collective({ operation: C.OP_BROADCAST, root }, async (call) => {
    const value = await broadcastValue(call, root, own, sink.destination);
    if (own && request.params.out !== undefined) sink.destination(own.data.length).fill(own.data);
    return sink.finish({ value });
  });
}

/** The root's command runs inside the call, so that its death is not mistaken for lateness. */
export async function once(request: Request): Promise<Outcome> {
  const root = request.rankIn(await request.seat(), "root");
  const status = await request.collective(procedure(`once on root ${root}`), async (call) => {
    // The rank's other processes may have started collectives that must be through before the command runs.
    await call.step({ operation: C.OP_TURN });
    const own = call.rank === root ? await call.wait(Promise.resolve(request.inputs.one())) : undefined;
    return broadcastJson(call, root, Number(own?.data.bytes().toString()));
  });
  return jsonOutcome(status, String(status));
}

/** Ranks whose arrays have different types or rows would otherwise be joined into nonsense. */
function describeRows(request: Request, row: ArrayFormat | undefined): Omit<Descriptor, "operation"> {
  if (!row) return { dtype: typeNumber(request.params.dtype) };
  const foreign = typeof row.dtype === "string" ? "" : ` ${row.dtype.descr}`;
  return { dtype: typeNumber(row.dtype), detail: `[${row.shape}]${foreign}`, traits: C.TRAIT_NEEDS_ROWS };
}

/** The rows that a scatter's root has given. */
function rowsGiven(request: NativeRequest): ArrayFormat | undefined {
  const [, shape = "", foreign] = /^\[([\d,]*)\] ?(.*)$/s.exec(request.descriptor.detail ?? "") ?? [];
  const dtype = foreign ? readType(foreign) : DTYPES[request.result.dtype];
  return dtype && { dtype, shape: shape ? shape.split(",").map(Number) : [], fortranOrder: false };
}

function openInput(request: Request): FileArray | undefined {
  checkSources(request, { needsInput: true });
  return request.params.file === undefined ? undefined : openArray(request);
}

export async function gather(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.method === "gather" ? request.rankIn(seat, "root") : undefined;
  if (request.params.into !== undefined) return gatherInto(request, root ?? 0);
  const receives = root === undefined || root === seat.rank;
  if (receives) requireOut(request);
  const array = openInput(request);
  const row = array && rowFormat(request, array);
  const sink = receives ? openSink(request, false) : undefined;
  sink?.setRows(row);
  const own: Value = array ? { form: "raw", data: array.data } : await request.inputs.one();
  const use = { reads: own.data, [root === undefined ? "writesAlike" : "writes"]: sink?.shared };
  const operation = root === undefined ? C.OP_ALLGATHER : C.OP_GATHER;
  return request.collective({ operation, root, ...describeRows(request, row) }, async (call) => {
    const values = await withFiles(request, use, () =>
      gatherValues(call, own, sink?.destination ?? (() => own.data), root),
    );
    return values && sink?.finish({ values });
  });
}

async function valuesForRanks(
  request: Request,
  { size }: Seat,
): Promise<{ values: Value[]; row?: ArrayFormat; reads?: Span }> {
  const array = openInput(request);
  if (!array) return { values: await request.inputs.many(size) };
  const row = rowFormat(request, array);
  return { values: equalSlices(request, array, size).map((data) => ({ form: "raw", data })), row, reads: array.data };
}

export async function scatter(request: Request): Promise<Outcome> {
  const seat = await request.seat();
  const root = request.rankIn(seat, "root");
  if (seat.rank === root) requireOut(request);
  else checkSources(request, { needsInput: false });
  const sink = openSink(request, seat.rank !== root && request.dialect.mapsFiles);
  const { values = [], row, reads } = seat.rank === root ? await valuesForRanks(request, seat) : {};
  const { dtype } = request.params;
  if (seat.rank === root) sink.setRows(row);
  const room = (bytes: number, native: NativeRequest): Span => {
    const given = seat.rank === root ? row : rowsGiven(native);
    if (dtype && typeof given?.dtype === "object") {
      throw new MusterError("mismatch", `called scatter of ${dtype}, but root ${root} gives ${given.dtype.descr}`);
    }
    sink.setRows(given);
    return sink.destination(bytes);
  };
  return request.collective({ operation: C.OP_SCATTER, root, ...describeRows(request, row) }, (call) =>
    withFiles(request, { reads, writes: sink.shared }, async () =>
      sink.finish({ value: await scatterValues(call, root, values, room, request.arena) }),
    ),
  );
}

export async function alltoall(request: Request): Promise<Outcome> {
  requireOut(request);
  const { values, row, reads } = await valuesForRanks(request, await request.seat());
  const sink = openSink(request, false);
  sink.setRows(row);
  return request.collective({ operation: C.OP_ALLTOALL, ...describeRows(request, row) }, (call) =>
    withFiles(request, { reads, writes: sink.shared }, async () =>
      sink.finish({ values: await alltoallValues(call, values, sink.destination, request.arena) }),
    ),
  );
}
