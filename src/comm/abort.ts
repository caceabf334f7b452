import { awaitFormed } from "./calls.ts";
import type { Caller } from "./deadline.ts";
import type { World } from "./world.ts";

/** A rank that has something to report is not kept for long by one that never comes. */
const FORMING_SECONDS = 10;
const MESSAGE_CHARACTERS = 4096;

export async function abortWorld(world: World, message: string | undefined, caller: Caller): Promise<void> {
  const { plane } = world;
  // Only a world that has formed can tell every rank.
  await awaitFormed(world, "abort", { ...caller, timeout: caller.timeout ?? FORMING_SECONDS }, true).catch((cause) => {
    if (plane.isFormed ? !world.isSeated : !plane.isStarted && !plane.failure) throw cause;
  });
  const said = message === undefined ? "" : `: ${message}`.slice(0, MESSAGE_CHARACTERS);
  const error = world.blameSelf(`aborted the world ${world.name}${said}`);
  if (!plane.isFormed) await plane.failForming(error);
  if (!world.isFormed) return;
  world.failAll(error, "all", "abort");
  world.native?.meetFailure();
  world.hasMetFailure = true;
}
