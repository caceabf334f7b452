import { regroup } from "../comm/regroup.ts";
import type { World } from "../comm/world.ts";

export function isBroken(world: World): boolean {
  return world.failure !== undefined || world.members.some((_, rank) => world.lossOf(rank));
}

/** The launchers that go on after a loss, or undefined if this one is not among them. */
export function regroupLaunchers(world: World): Promise<World | undefined> {
  return regroup(world, {}, {}).catch(() => undefined);
}
