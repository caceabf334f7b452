/** Worlds from worlds. */
import { type Call, nextCollective } from "./calls.ts";
import type { Caller } from "./deadline.ts";
import { procedure } from "./describe.ts";
import { allgatherJson, BARRIER_STEP } from "./values.ts";
import type { World } from "./world.ts";

export const SPLIT = procedure("split");

/** The ranks that give one colour get a world, in the order of their keys and then of their ranks. */
export async function split(call: Call, color: string | null, key: number | undefined): Promise<World | undefined> {
  const { plane } = call.world;
  const all = await allgatherJson(call, { color, key: key ?? 0, ...plane.enter() });
  const entrants = all.filter((each) => each.color === color).sort((a, b) => a.key - b.key);
  const part = color === null ? undefined : plane.openSplit(entrants);
  try {
    // Once this is through, no rank can be reached in a world that it does not have yet.
    await call.step(BARRIER_STEP);
  } catch (cause) {
    await part?.leave();
    throw cause;
  }
  if (part) part.isUsed = true;
  return part;
}

export function nextSplit(
  world: World,
  color: string | null,
  key: number,
  caller: Caller,
  name?: string,
): Promise<World | undefined> {
  return nextCollective(world, { ...SPLIT, name }, caller, (call) => split(call, color, key));
}
