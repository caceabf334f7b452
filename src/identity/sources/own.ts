/** The identities that need no other launcher. */

import { hostOf } from "../../util/addresses.ts";
import type { Reading, Source } from "../types.ts";
import { fact, hostFacts } from "../values.ts";
import { readTrainerList } from "./paddle-values.ts";

const ZERO = fact(0, "default");
const ONE = fact(1, "default");

export const ONE_PROCESS: Reading = {
  rank: ZERO,
  size: ONE,
  localRank: ZERO,
  localSize: ONE,
  nodeRank: ZERO,
  nodeNum: ONE,
  alone: true,
};

export const SINGLE: Source = { name: "single", when: [], read: () => ONE_PROCESS };

export const BY_HAND: Source = { name: "muster", when: [], counts: { rank: ["MUSTER_RANK"], size: ["MUSTER_SIZE"] } };

/** A child of `muster run` in a collective job. */
export const LAUNCHED: Source = {
  ...BY_HAND,
  counts: {
    ...BY_HAND.counts,
    localRank: ["PADDLE_LOCAL_RANK", "LOCAL_RANK"],
    localSize: ["PADDLE_LOCAL_SIZE", "LOCAL_WORLD_SIZE"],
    nodeRank: ["GROUP_RANK"],
    nodeNum: ["GROUP_WORLD_SIZE", "PADDLE_NNODES"],
  },
  read({ env }) {
    const workers = readTrainerList(env);
    return workers ? hostFacts(workers.value.map(hostOf), workers.origin) : {};
  },
};
