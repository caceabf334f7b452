import { broadcastValue } from "../../group/values.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { openSink, ownValue } from "./transfer.ts";

export async function broadcastFile(request: Request, isRoot: boolean, root: number): Promise<Outcome> {
  const own = isRoot ? await ownValue(request) : undefined;
  const sink = isRoot && request.params.out === undefined ? undefined : openSink(request, true);
  return request.collective(`broadcast of a file from root ${root}`, async (call) => {
    const { data } = await broadcastValue(
      call,
      root,
      own,
      sink?.destination ?? ((bytes) => request.arena.allocate(bytes)),
    );
    if (own) sink?.destination(data.length).fill(data);
    return sink?.finish(undefined) ?? jsonOutcome({ bytes: data.length }, "");
  });
}
