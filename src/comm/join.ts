/** A world for a program that is no agent: the launchers of one job use it to agree among themselves. */
import type { Seat } from "../identity/types.ts";
import type { Store } from "../store/store.ts";
import type { Environment, Flags } from "../util/parse.ts";
import type { Noun } from "../util/wording.ts";
import { Activity } from "./activity.ts";
import { awaitFormed, nextCollective } from "./calls.ts";
import { ControlPlane } from "./control-plane.ts";
import { type Caller, FORMING_SECONDS } from "./deadline.ts";
import { procedure } from "./describe.ts";
import { readSettings } from "./settings.ts";
import { allgatherJson } from "./values.ts";
import type { World } from "./world.ts";

export interface JoinRequest {
  /** The world's name in messages and in the store's keys. */
  name: string;
  noun: Noun;
  /** A rank of ANY_RANK (-1) takes one of those that nobody claims. */
  seat: Seat;
  /** From `openStore`. Forming closes it. */
  store: Store;
  env: Environment;
  flags: Flags;
  caller: Caller;
  advice?: string;
  adviceOnMissing?: string;
}

export async function joinWorld({
  name,
  noun,
  seat,
  store,
  env,
  flags,
  caller,
  ...advice
}: JoinRequest): Promise<World> {
  const plan = { ...seat, settings: readSettings(env, flags), oneHost: false, store, ...advice };
  const plane = new ControlPlane({
    name,
    noun,
    formingSeconds: FORMING_SECONDS,
    activity: new Activity(),
    prepare: async () => plan,
  });
  await awaitFormed(plane.root, "joining", caller).catch(async (cause) => {
    await plane.close();
    throw cause;
  });
  return plane.root;
}

/** Each rank's item, in rank order. Ranks that give different titles fail with a mismatch that shows them. */
export function allgatherAs<Item>(world: World, title: string, item: Item): Promise<Item[]> {
  return nextCollective(world, procedure(title), {}, (call) => allgatherJson(call, item));
}
