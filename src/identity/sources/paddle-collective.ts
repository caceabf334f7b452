import { parseChoice, readVariable } from "../../util/parse.ts";
import type { Context, Reading, Source } from "../types.ts";
import { checkRank, fact, lengthOf, parseRank, parseSize, readSize, readText } from "../values.ts";
import { paddleDetails, readEndpoints } from "./endpoints.ts";
import { readGloo } from "./paddle-gloo.ts";
import {
  BACKUP_PATH,
  present,
  readList,
  readTrainerList,
  required,
  TRAINER_LIST,
  undescribedTrainers,
} from "./paddle-values.ts";

const FALLBACK_ENDPOINT = "127.0.0.1:6170";

function read({ env, given }: Context): Reading {
  const id = present(env, "PADDLE_TRAINER_ID");
  const rank = given.rank ?? (id ? parseRank(id) : fact(0, "default"));
  const trainingRole = readVariable(env, "PADDLE_TRAINING_ROLE");
  if (trainingRole) parseChoice(trainingRole, ["TRAINER"]);
  const listed = readTrainerList(env);
  const workers = listed ?? fact([FALLBACK_ENDPOINT], "default");
  const size = present(env, "PADDLE_AUTO_PARALLEL_CONFIG")
    ? parseSize(required(env, "PADDLE_TRAINERS_NUM", "the number of trainers"), 0)
    : lengthOf(workers);
  checkRank(rank, given.size ?? size);
  const rankInNode = present(env, "PADDLE_RANK_IN_NODE");
  const layout = readEndpoints(workers, undefined, rank.value);
  return {
    ...layout,
    rank,
    size,
    localRank: rankInNode && parseRank(rankInNode),
    localSize: readSize(env, "PADDLE_LOCAL_SIZE"),
    job: readText(env, "SYS_JOB_ID") ?? (listed && layout.job),
    ...paddleDetails({
      endpoint: listed ? readText(env, "PADDLE_CURRENT_ENDPOINT") : fact(FALLBACK_ENDPOINT, "default"),
      workerEndpoints: workers,
      localDeviceIds: readList(env, "PADDLE_LOCAL_DEVICE_IDS"),
      worldDeviceIds: readList(env, "PADDLE_WORLD_DEVICE_IDS"),
    }),
    gloo: readGloo(env, fact(workers.value[0] ?? FALLBACK_ENDPOINT, `the first item of ${TRAINER_LIST}`)),
    ...(listed ? {} : { alone: true, oneHost: false, storeHosts: {}, undescribedPeers: undescribedTrainers(env) }),
  };
}

export const PADDLE_COLLECTIVE: Source = {
  name: "paddle",
  when: [[TRAINER_LIST], [BACKUP_PATH]],
  confirm: (env) => readTrainerList(env) !== undefined,
  read,
  identity: ["PADDLE_TRAINER_ID", "PADDLE_AUTO_PARALLEL_CONFIG", "PADDLE_TRAINERS_NUM"],
  launch: [TRAINER_LIST, BACKUP_PATH, "POD_NAME"],
};
