import type { Seat, SplitName } from "../identity/types.ts";
import { usageError } from "../util/errors.ts";
import type { Invocation } from "./command.ts";

/** Only the rank's own agent knows its place in a world that `split` made. */
export async function askSeat({ env, flags }: Invocation, world: SplitName): Promise<Seat> {
  const link = await (await import("./find-agent.ts")).findAgent(env, flags, "look");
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
