/** What follows from lists of the workers' and servers' endpoints, whoever supplied them. */

import { hostOf, isLoopback } from "../../util/addresses.ts";
import type { Fact, PaddleDetails, Reading, StoreHost } from "../types.ts";
import { digest, fact, hostFacts } from "../values.ts";

export type Endpoints = Fact<string[]> | undefined;

function storeHost(list: Endpoints): StoreHost | undefined {
  const first = list?.value[0];
  return list && first !== undefined ? { host: hostOf(first), origin: `the first host of ${list.origin}` } : undefined;
}

function onOneHost(workerHosts: string[], serverHosts: string[]): boolean {
  const hosts = [...workerHosts, ...serverHosts];
  if (hosts.length > 0 && hosts.every(isLoopback)) return true;
  return workerHosts.length > 0 && new Set(hosts).size === 1;
}

/** `workerRank` is the process's rank if it is a worker. Only the workers' hosts count as nodes, as in Paddle. */
export function readEndpoints(workers: Endpoints, servers: Endpoints, workerRank: number | undefined): Reading {
  const workerHosts = workers?.value.map(hostOf) ?? [];
  const nodes = [...new Set(workerHosts)];
  const ownHost = workerRank === undefined ? undefined : workerHosts[workerRank];
  const origin = workers?.origin ?? "";
  // The workers' list is optional beside the servers', so some of the job may not have it.
  const naming = servers ?? workers;
  return {
    ...hostFacts(nodes, origin),
    nodeNum: fact(nodes.length, origin),
    nodeRank: ownHost === undefined ? undefined : fact(nodes.indexOf(ownHost), origin),
    job: naming && fact(`job-${digest(naming.value.join())}`, naming.origin),
    oneHost: onOneHost(workerHosts, servers?.value.map(hostOf) ?? []),
    storeHosts: { worker: storeHost(workers), server: storeHost(servers) },
  };
}

type DetailFacts = { [Key in keyof PaddleDetails]?: Fact<PaddleDetails[Key]> };

/** Paddle's keys: those given, and its defaults for the rest. */
export function paddleDetails(facts: DetailFacts): Pick<Reading, "paddle" | "paddleOrigins"> {
  const known = Object.entries(facts).filter(([, found]) => found !== undefined);
  return {
    paddle: {
      heterWorkerNum: 0,
      workerEndpoints: [],
      serverEndpoints: [],
      heterWorkerEndpoints: [],
      coordinatorEndpoints: [],
      previousEndpoints: [],
      nextEndpoints: [],
      stageId: 1,
      stageNum: 1,
      stageTrainers: [],
      heterDeviceType: "cpu",
      heterDevice: "cpu",
      ...Object.fromEntries(known.map(([key, { value }]) => [key, value])),
    },
    paddleOrigins: Object.fromEntries(known.map(([key, { origin }]) => [key, origin])),
  };
}
