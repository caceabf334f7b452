import type { Seat, SplitName, WorldName } from "../identity/types.ts";
import { isSplitName } from "../identity/world-names.ts";
import { usageError } from "../util/errors.ts";
import type { Invocation } from "./command.ts";

/**
 * Only the rank's own agent knows its place in a world that `split` or `regroup` made, as a replacement's own world is.
 * Undefined for any other world.
 */
export async function askSeat(
  { env, flags }: Invocation,
  world: WorldName | SplitName | undefined,
): Promise<Seat | undefined> {
  if (!isSplitName(world) && (world !== undefined || !env.MUSTER_REPLACEMENT)) return undefined;
  const link = await (await import("./find-agent.ts")).findAgent(env, flags, "look");
  if (!link && !world) return undefined;
  if (!link) throw usageError(`this rank has no agent, and so no world ${world}`);
  let text = "";
  const output = (bytes: Buffer): void => {
    text += bytes.toString();
  };
  await link.call({ method: "role", params: { world }, operands: [], streams: false, json: true }, { output });
  link.close();
  const { rank, size } = JSON.parse(text) as Seat;
  return { rank, size };
}
