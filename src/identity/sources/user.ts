/** User-defined roles: everything comes from flags. */
import { badValue } from "../../util/errors.ts";
import { type Flags, parseChoice, readSetting, type Setting } from "../../util/parse.ts";
import type { Context, Fact, Reading, RoleName, Source } from "../types.ts";
import { fact, lengthOf, listOf, parseRank, parseSize, unset } from "../values.ts";
import { type Endpoints, paddleDetails, readEndpoints } from "./endpoints.ts";

export const USER_FLAGS = ["role", "current-id", "worker-num", "worker-endpoints", "server-endpoints"] as const;

/** Our name, then Paddle's word and number. */
const SPELLINGS: [RoleName, ...string[]][] = [
  ["worker", "trainer", "1"],
  ["server", "pserver", "2"],
  ["heter_worker", "heter_trainer", "3"],
  ["coordinator", "5"],
];

function flag(flags: Flags, name: string): Setting | undefined {
  return readSetting(flags, name, {});
}

export function readMode(flags: Flags): "ps" | "collective" | undefined {
  const mode = flag(flags, "mode");
  return mode && parseChoice(mode, ["ps", "collective"]);
}

function readRoleName(flags: Flags, servers: Endpoints): Fact<RoleName> {
  const expected = "worker, server, heter_worker or coordinator";
  const setting = flag(flags, "role");
  if (!setting) return servers ? unset("--role", expected) : fact("worker", "default");
  const word = setting.text.trim().toLowerCase().replace("-", "_");
  const role = SPELLINGS.find((words) => words.includes(word))?.[0];
  if (!role) throw badValue(setting.name, setting.text, expected);
  if (role !== "worker" && readMode(flags) === "collective") {
    throw badValue(setting.name, setting.text, "worker, the only role of --mode collective");
  }
  return fact(role, setting.name);
}

function readWorkerNum({ flags, given }: Context, workers: Endpoints, role: RoleName): Fact<number> {
  if (readMode(flags) === "collective") return lengthOf(workers ?? unset("--worker-endpoints", "a list of endpoints"));
  const setting = flag(flags, "worker-num");
  const count = setting && parseSize(setting, 0);
  if (count?.value) return count;
  if (workers) return lengthOf(workers);
  return (role === "worker" && given.size) || unset("--worker-num", "it to be above 0, or --worker-endpoints");
}

function read(context: Context): Reading {
  const { flags, given } = context;
  const workers = listOf(flag(flags, "worker-endpoints"));
  const servers = readMode(flags) === "collective" ? undefined : listOf(flag(flags, "server-endpoints"));
  const role = readRoleName(flags, servers);
  if (!servers && (role.value !== "worker" || readMode(flags) === "ps")) {
    unset("--server-endpoints", "a list of endpoints");
  }
  const id = given.rank ?? parseRank(flag(flags, "current-id") ?? unset("--current-id", "this process's index"));
  const workerNum = readWorkerNum(context, workers, role.value);
  const serverNum = servers && lengthOf(servers);

  // Heter workers are numbered after the workers; a smaller id can only count within the role.
  const numberedAfter = role.value === "heter_worker" && !given.rank && id.value >= workerNum.value;
  const indexOffset = numberedAfter ? workerNum.value : 0;
  const rank = fact(id.value - indexOffset, id.origin);
  const [size, list] =
    role.value === "worker" ? [workerNum, workers] : role.value === "server" ? [serverNum, servers] : [];
  const endpoint = list?.value[rank.value];
  return {
    ...readEndpoints(workers, servers, role.value === "worker" ? rank.value : undefined),
    role,
    rank,
    size: size ?? fact(rank.value + 1, rank.origin),
    indexOffset,
    workerNum,
    serverNum,
    ...paddleDetails({
      endpoint: list && endpoint !== undefined ? fact(endpoint, list.origin) : undefined,
      workerEndpoints: workers,
      serverEndpoints: servers,
    }),
  };
}

export const USER: Source = { name: "user", when: [], read };
