/** What kind of job the flags describe, and which processes it has. */
import { availableParallelism } from "node:os";
import type { RoleName } from "../identity/types.ts";
import { parseList } from "../identity/values.ts";
import { LOOPBACK } from "../util/addresses.ts";
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { type Environment, parseChoice, parseInteger, type Setting } from "../util/parse.ts";
import { countAccelerators } from "./accelerators.ts";
import { countHardware, type Devices, launchDevices } from "./devices.ts";
import { consecutivePorts, parseAddress } from "./endpoints.ts";
import { cloudHasPeers, cloudLayout, onPaddleCloud } from "./layout.ts";
import type { Options } from "./options.ts";

/** A process of the job. Without a node, every node has one; a missing host is the node's, a missing port a free one. */
export interface Slot {
  role: RoleName;
  /** A heter worker's, from 2. */
  stage?: number;
  node?: number;
  host?: string;
  port?: number;
}

export interface Shape {
  /**
   * `staged` is the parameter-server job of Paddle's older launcher, with heter stages and coordinators. `bare` is one
   * child whose identity PaddleCloud has set.
   */
  kind: "collective" | "ps" | "staged" | "ipu" | "bare";
  slots: Slot[];
  /** Where the flags or the platform list the nodes; `own` if they also say which this is. */
  nodes?: { origin: string; hosts: string[]; own?: number };
  devices: Devices;
  /** The device type of each heter stage. */
  stageDevices: string[];
  glooPort?: number;
  withGloo?: string;
  /** The library that Paddle is to communicate with. */
  backend?: string;
}

export const NO_DEVICES: Devices = { kind: "gpu", custom: false, ids: [], names: [] };

export function singleChildShape(kind: "ipu" | "bare"): Shape {
  return { kind, slots: [{ role: "worker" }], devices: NO_DEVICES, stageDevices: [] };
}

export function parseCount(setting: Setting, min = 1): number {
  return parseInteger(setting, min, LIMITS.ranks);
}

function countRanks(setting: Setting, devices: Devices, selected: boolean, env: Environment): number {
  const word = setting.text.trim().toLowerCase();
  if (word === "cpu") return availableParallelism();
  if (word !== "auto" && word !== "gpu" && word !== "xpu") return parseCount(setting);
  const count = countAccelerators(word, devices, selected, env);
  if (count > 0) return count;
  if (word === "auto") return availableParallelism();
  throw badValue(setting.name, setting.text, `a number, as this node has no ${word} to count`);
}

/** One rank by default, but one for each device where Paddle's way of launching is plainly meant. */
function ranksAndDevices(options: Options, onePerDevice: boolean): [count: number, devices: Devices] {
  const selected = options.get("devices");
  const devices = launchDevices(selected, options.env, countHardware);
  const available = devices.ids.length;
  const setting = options.get("nproc", "nproc-per-node");
  if (!setting) {
    if (selected || onePerDevice) return [Math.max(available, 1), devices];
    const idle = countAccelerators("auto", devices, false, options.env);
    const advice = "--nproc-per-node auto starts one for each, and -n 1 keeps to one";
    if (idle > 1) options.warnings.add(`starting one rank, though this node has ${idle} devices; ${advice}`);
    return [1, devices];
  }
  const count = countRanks(setting, devices, selected !== undefined, options.env);
  // A count alone says nothing of devices: the ranks may not use them at all, and otherwise take turns.
  if (selected && available > 0 && count > available) {
    throw badValue(setting.name, setting.text, `at most ${available}, the number of devices`);
  }
  return [count, devices];
}

function readBackend(options: Options): string | undefined {
  const setting = options.get("backend");
  const name = setting && parseChoice(setting, ["auto", "gloo", "nccl", "bkcl", "xccl", "flagcx", "heter"]);
  return name === "auto" ? undefined : name;
}

export function readCollectiveShape(options: Options): Shape {
  const { env } = options;
  const cloud = !options.nested && onPaddleCloud(env) && cloudHasPeers(env);
  const ips = cloud ? undefined : options.get("ips");
  const [count, devices] = ranksAndDevices(options, cloud || ips !== undefined);
  const base = options.get("start-port");
  const common = { kind: "collective" as const, devices, stageDevices: [], backend: readBackend(options) };

  if (cloud) {
    const { nodeRank, nodes } = cloudLayout(env, Array(count).fill(""), base);
    const slots = nodes.flatMap(({ trainers }, node) =>
      trainers.map(({ endpoint }): Slot => {
        return { role: "worker", node, ...parseAddress({ name: "a trainer's endpoint", text: endpoint }) };
      }),
    );
    return {
      ...common,
      slots,
      nodes: { origin: "PADDLE_TRAINERS", hosts: nodes.map(({ addr }) => addr), own: nodeRank },
    };
  }

  const first = base ?? (ips && { name: "the default port", text: "6070" });
  const ports = first && consecutivePorts(first, count);
  const slots = Array.from({ length: count }, (_, index): Slot => ({ role: "worker", port: ports?.[index] }));
  if (!ips) return { ...common, slots };
  const hosts = parseList(ips);
  if (hosts.length === 0) throw badValue(ips.name, ips.text, "at least one address");
  if (hosts.length > 1 && hosts.includes(LOOPBACK)) {
    throw badValue(ips.name, ips.text, `addresses that the other nodes can reach, which ${LOOPBACK} is not`);
  }
  if (new Set(hosts).size < hosts.length) throw usageError(`${ips.name} lists a node twice, so its ports would clash`);
  return { ...common, slots, nodes: { origin: ips.name, hosts } };
}
