/** A world for a program that is no agent: the launchers of one job use it to agree among themselves. */
import type { Seat } from "../identity/types.ts";
import type { Store } from "../store/store.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { Activity } from "./activity.ts";
import type { Group } from "./group.ts";
import type { Mail } from "./mail.ts";
import { readSettings } from "./settings.ts";
import { allgatherJson } from "./values.ts";
import type { Caller } from "./vigil.ts";
import { World } from "./world.ts";

export interface JoinRequest {
  /** The world's name in messages and in the store's keys. */
  name: string;
  /** A rank of ANY_RANK (-1) takes one of those that nobody claims. */
  seat: Seat;
  /** From `openStore`. Forming closes it. */
  store: Store;
  env: Environment;
  flags: Flags;
  caller: Caller;
  advice?: string;
}

export interface JoinedWorld {
  /** Its `watchers` hear of lost ranks and of failures, and `fail` tells everyone of one. */
  group: Group;
  mail: Mail;
  /** Each rank's item, in rank order. */
  allgather<Item>(description: string, item: Item): Promise<Item[]>;
  leave(): Promise<void>;
}

export async function joinWorld({ name, seat, store, env, flags, caller, advice }: JoinRequest): Promise<JoinedWorld> {
  const plan = { ...seat, settings: readSettings(env, flags), oneHost: false, store, advice };
  const world = new World(name, new Activity(), async () => plan);
  const { group, mail } = await world
    .attend("joining", caller, {}, (formed) => formed)
    .catch(async (cause) => {
      await world.close();
      throw cause;
    });
  return {
    group,
    mail,
    allgather: (description, item) => world.nextCollective(description, {}, (call) => allgatherJson(call, item)),
    leave: () => world.close(),
  };
}
