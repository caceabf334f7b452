/** Horovod and DMLC. Their driver's address names the job, but need not be where any rank runs. */

import { isLoopback } from "../../util/addresses.ts";
import { type Environment, parseChoice, readVariable } from "../../util/parse.ts";
import type { Context, Reading, Source } from "../types.ts";
import { fact, parseSize, readRank, readText, requireVariable } from "../values.ts";
import { enclosingAllocation, within } from "./enclosing.ts";

function driverJob(env: Environment, hostVariable: string, portVariable: string): Reading["job"] {
  const host = readText(env, hostVariable);
  const port = readText(env, portVariable);
  return host && port ? fact(`${host.value}:${port.value}`, `${host.origin}, ${port.origin}`) : host;
}

export const HOROVOD: Source = {
  name: "horovod",
  when: [["HOROVOD_RANK"]],
  counts: {
    rank: ["HOROVOD_RANK"],
    size: ["HOROVOD_SIZE"],
    localRank: ["HOROVOD_LOCAL_RANK"],
    localSize: ["HOROVOD_LOCAL_SIZE"],
  },
  read: ({ env }, counts) =>
    within(enclosingAllocation(env), {
      ...counts,
      job: driverJob(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"),
      storeHosts: {},
    }),
  launch: ["HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"],
};

function readDmlc({ env }: Context): Reading {
  const roles = ["worker", "server", "scheduler"] as const;
  const word = parseChoice(requireVariable(env, "DMLC_ROLE", `one of ${roles.join(", ")}`), roles);
  const [workerNum, serverNum] = ["DMLC_NUM_WORKER", "DMLC_NUM_SERVER"].map((name) => {
    const setting = readVariable(env, name);
    return setting && parseSize(setting, 0);
  });
  const firstHost = readText(env, "DMLC_PS_ROOT_URI", "DMLC_TRACKER_URI");
  const job: Reading = {
    workerNum,
    serverNum,
    firstHost,
    job:
      driverJob(env, "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT") ??
      driverJob(env, "DMLC_TRACKER_URI", "DMLC_TRACKER_PORT"),
    oneHost: firstHost !== undefined && isLoopback(firstHost.value),
    storeHosts: {},
  };
  if (word === "scheduler") {
    return { ...job, role: fact("coordinator", "DMLC_ROLE"), rank: fact(0, "default"), size: fact(1, "default") };
  }
  const id = readRank(env, "DMLC_TASK_ID");
  // The local tracker numbers the servers after the workers.
  const skipped = word === "server" && id && workerNum && id.value >= workerNum.value ? workerNum.value : 0;
  return {
    ...job,
    role: fact(word, "DMLC_ROLE"),
    rank: id && fact(id.value - skipped, id.origin),
    size: word === "server" ? serverNum : workerNum,
  };
}

export const DMLC: Source = {
  name: "dmlc",
  when: [["DMLC_ROLE"]],
  counts: { rank: ["DMLC_TASK_ID"] },
  read: readDmlc,
  launch: ["DMLC_NUM_WORKER", "DMLC_NUM_SERVER", "DMLC_PS_ROOT_PORT", "DMLC_TRACKER_PORT"],
};
