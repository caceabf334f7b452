/** Paddle's parameter-server mode. The first failing check is the one reported, so the order of reads matters. */
import { quote, usageError } from "../../util/errors.ts";
import { type Environment, parseChoice, parseInteger } from "../../util/parse.ts";
import type { Context, Fact, Reading, RoleName, Source } from "../types.ts";
import { checkRank, fact, lengthOf, parseRank, parseSize, readText, requireVariable, unset } from "../values.ts";
import { type Endpoints, paddleDetails, readEndpoints } from "./endpoints.ts";
import { readGloo } from "./paddle-gloo.ts";
import {
  present,
  readList,
  readTrainerList,
  required,
  SERVER_LIST,
  TRAINER_LIST,
  undescribedTrainers,
} from "./paddle-values.ts";

const HETER_LIST = "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST";
const PREVIOUS_LIST = "PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST";
const NEXT_LIST = "PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST";

const ROLES = {
  TRAINER: "worker",
  PSERVER: "server",
  HETER_TRAINER: "heter_worker",
  COORDINATOR: "coordinator",
} as const satisfies Record<string, RoleName>;

type Details = Parameters<typeof paddleDetails>[0];

interface Cluster {
  workerNum: Fact<number>;
  servers: Fact<string[]>;
  heterWorkers: Endpoints;
  coordinators: Endpoints;
}

interface Place {
  rank: Fact<number>;
  size: Fact<number>;
  indexOffset?: number;
  details?: Details;
}

function readRoleName(env: Environment): Fact<RoleName> {
  const words = Object.keys(ROLES) as (keyof typeof ROLES)[];
  const setting = required(env, "TRAINING_ROLE", `one of ${words.join(", ")}`);
  return fact(ROLES[parseChoice(setting, words)], setting.name);
}

function readNeighbours(env: Environment, role: RoleName): Details {
  const previousEndpoints = readList(env, PREVIOUS_LIST);
  if (!previousEndpoints && (role === "heter_worker" || role === "coordinator")) {
    unset(PREVIOUS_LIST, "the endpoints of the previous stage");
  }
  const nextEndpoints = readList(env, NEXT_LIST);
  if (!nextEndpoints && (role === "worker" || role === "coordinator")) {
    unset(NEXT_LIST, "the endpoints of the next stage");
  }
  return { previousEndpoints, nextEndpoints };
}

function readStage(env: Environment): Details {
  const integer = (name: string): Fact<number> =>
    fact(parseInteger(required(env, name, "an integer"), Number.MIN_SAFE_INTEGER), name);
  const stageId = integer("STAGE_ID");
  const stageNum = integer("STAGE_NUM");
  const { name, text } = required(env, "PADDLE_STAGE_TRAINERS_NUM", "the size of each stage, such as 2,2,1");
  return { stageId, stageNum, stageTrainers: fact((text.match(/\d+/g) ?? []).map(Number), name) };
}

function readDevice(env: Environment): Details {
  const setting = required(env, "HETER_DEVICE_TYPE", "one of cpu, gpu, xpu");
  const type = parseChoice(setting, ["cpu", "gpu", "xpu"]);
  const heterDeviceType = fact(type, setting.name);
  if (type === "cpu") return { heterDeviceType, heterDevice: heterDeviceType };
  const selected = readText(env, `FLAGS_selected_${type}s`) ?? fact("0", setting.name);
  return { heterDeviceType, heterDevice: fact(`${type}:${selected.value}`, selected.origin) };
}

function readOwnEndpoint(env: Environment): Fact<string> {
  const port = requireVariable(env, "PADDLE_PORT", "this process's port").text;
  const host = requireVariable(env, "POD_IP", "this process's address").text;
  return fact(`${host}:${port}`, "POD_IP, PADDLE_PORT");
}

function positionOf(endpoint: Fact<string>, list: Fact<string[]>): Fact<number> {
  const position = list.value.indexOf(endpoint.value);
  if (position >= 0) return fact(position, `${endpoint.origin} in ${list.origin}`);
  throw usageError(
    `${list.origin} is ${quote(list.value.join())}; expected it to hold ${quote(endpoint.value)} (${endpoint.origin})`,
  );
}

const PLACES: Record<RoleName, (context: Context, cluster: Cluster) => Place> = {
  worker({ env, given }, { workerNum, heterWorkers }) {
    const rank = given.rank ?? parseRank(required(env, "PADDLE_TRAINER_ID", "this trainer's number"));
    checkRank(rank, given.size ?? workerNum);
    return { rank, size: workerNum, details: { ...(heterWorkers && readStage(env)), endpoint: readOwnEndpoint(env) } };
  },
  server({ env, given }, { servers }) {
    const endpoint = readOwnEndpoint(env);
    return { rank: given.rank ?? positionOf(endpoint, servers), size: lengthOf(servers), details: { endpoint } };
  },
  heter_worker({ env, given }, { workerNum, heterWorkers }) {
    const details = { ...readStage(env), ...readDevice(env), endpoint: readOwnEndpoint(env) };
    const list = heterWorkers ?? unset(HETER_LIST, "the endpoints of all heter workers");
    const rank = given.rank ?? positionOf(details.endpoint, list);
    return { rank, size: lengthOf(list), indexOffset: workerNum.value, details };
  },
  coordinator({ env, given }, { coordinators }) {
    const id = present(env, "PADDLE_TRAINER_ID");
    const rank = given.rank ?? (id ? parseRank(id) : fact(0, "default"));
    // A coordinator needs no list, and its id is not checked against one.
    const listed = coordinators && rank.value < coordinators.value.length;
    return { rank, size: listed ? lengthOf(coordinators) : fact(rank.value + 1, rank.origin) };
  },
};

function readFallback(env: Environment): Reading {
  const [rank, size] = [fact(0, "default"), fact(1, "default")];
  const trainersListed = /[^,\s]\s*,\s*[^,\s]/.test(env[TRAINER_LIST] ?? "");
  return {
    rank,
    size,
    nodeNum: size,
    alone: true,
    ...paddleDetails({}),
    gloo: readGloo(env),
    undescribedPeers: trainersListed
      ? {
          reason: `${TRAINER_LIST} lists several trainers, but --mode ps needs ${SERVER_LIST}`,
          advice: "set it, or use --mode collective",
        }
      : undescribedTrainers(env),
  };
}

function read(context: Context): Reading {
  const { env } = context;
  const servers = readList(env, SERVER_LIST);
  if (!servers) return readFallback(env);
  const workers = readTrainerList(env);
  const coordinators = readList(env, "PADDLE_COORDINATOR_ENDPOINTS");
  const workerNum = parseSize(required(env, "PADDLE_TRAINERS_NUM", "the number of trainers"), 0);
  const role = readRoleName(env);
  const heterWorkers = readList(env, HETER_LIST);
  const neighbours = heterWorkers && readNeighbours(env, role.value);
  const { details, ...place } = PLACES[role.value](context, { workerNum, servers, heterWorkers, coordinators });
  const layout = readEndpoints(workers, servers, role.value === "worker" ? place.rank.value : undefined);
  return {
    ...layout,
    ...place,
    role,
    workerNum,
    serverNum: lengthOf(servers),
    job: readText(env, "SYS_JOB_ID") ?? layout.job,
    ...paddleDetails({
      workerEndpoints: workers,
      serverEndpoints: servers,
      coordinatorEndpoints: coordinators,
      heterWorkerEndpoints: heterWorkers,
      heterWorkerNum: heterWorkers && lengthOf(heterWorkers),
      ...neighbours,
      ...details,
    }),
    gloo: readGloo(env),
  };
}

export const PADDLE_PS: Source = {
  name: "paddle",
  when: [[SERVER_LIST]],
  confirm: (env) => readList(env, SERVER_LIST) !== undefined,
  read,
  identity: ["TRAINING_ROLE", "PADDLE_TRAINERS_NUM", "PADDLE_TRAINER_ID", "POD_IP", "PADDLE_PORT", HETER_LIST],
  launch: [SERVER_LIST],
};
