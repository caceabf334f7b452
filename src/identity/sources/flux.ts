import type { Context, Reading, Source } from "../types.ts";
import { digest, fact, readText } from "../values.ts";

/** Each instance of Flux counts ids of its own, so the ids of the enclosing jobs go into the name where they are known. */
function readJob({ env }: Context): Reading {
  const id = readText(env, "FLUX_JOB_ID");
  const path = readText(env, "FLUX_JOB_ID_PATH");
  return { job: id && path ? fact(`${id.value}-${digest(path.value)}`, `${id.origin}, ${path.origin}`) : id };
}

/** An instance inside another scheduler's job places tasks as it likes, so that job's hosts say nothing. */
export const FLUX: Source = {
  name: "flux",
  when: [["FLUX_TASK_RANK"]],
  counts: {
    rank: ["FLUX_TASK_RANK"],
    size: ["FLUX_JOB_SIZE"],
    localRank: ["FLUX_TASK_LOCAL_ID"],
    nodeNum: ["FLUX_JOB_NNODES"],
  },
  read: readJob,
  launch: ["FLUX_JOB_ID", "FLUX_JOB_SIZE"],
};
