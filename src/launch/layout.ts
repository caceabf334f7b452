/** Paddle's cluster layout: which trainer has which endpoint and device, from PaddleCloud's variables or arguments. */

import { parseList } from "../identity/values.ts";
import { formatEndpoint } from "../util/addresses.ts";
import { badValue, quote, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { type Environment, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import { consecutivePorts } from "./endpoints.ts";

interface Trainer {
  rank: number;
  endpoint: string;
  devices: string[];
}

export interface Layout {
  nodeRank: number;
  nodes: { addr: string; trainers: Trainer[] }[];
}

const CLOUD_VARIABLES = ["PADDLE_TRAINERS", "POD_IP", "PADDLE_TRAINER_ID", "TRAINER_PORTS_NUM"];

export function onPaddleCloud(env: Environment): boolean {
  return CLOUD_VARIABLES.every((name) => readVariable(env, name));
}

/** On PaddleCloud, a job of one trainer is laid out from the arguments. */
export function cloudHasPeers(env: Environment): boolean {
  const trainers = readVariable(env, "PADDLE_TRAINERS_NUM");
  return trainers !== undefined && parseInteger(trainers) !== 1;
}

function arrange(addresses: string[], devices: string[], endpoint: (node: number, index: number) => string) {
  const size = addresses.length * devices.length;
  if (size > LIMITS.ranks) throw usageError(`the layout has ${size} trainers; the limit is ${LIMITS.ranks}`);
  return addresses.map((addr, node) => ({
    addr,
    trainers: devices.map((device, index) => ({
      rank: node * devices.length + index,
      endpoint: endpoint(node, index),
      devices: [device],
    })),
  }));
}

function onPorts(addresses: string[], devices: string[], ports: number[]): Layout["nodes"] {
  return arrange(addresses, devices, (node, index) => formatEndpoint(addresses[node] ?? "", ports[index] ?? 0));
}

function positionOf(node: Setting, list: Setting): number {
  const position = parseList(list).indexOf(node.text.trim());
  if (position < 0) throw badValue(node.name, node.text, `an item of ${list.name}, which is ${quote(list.text)}`);
  return position;
}

/** `ports` has one for each device, the same on every node. */
export function layoutFromArguments(nodes: Setting, node: Setting, devices: string[], ports: number[]): Layout {
  return { nodeRank: positionOf(node, nodes), nodes: onPorts(parseList(nodes), devices, ports) };
}

export function cloudLayout(env: Environment, devices: string[], startedPort: Setting | undefined): Layout {
  const [nodes, podIp, id, portCount] = CLOUD_VARIABLES.map((name) => {
    const setting = readVariable(env, name);
    if (setting) return setting;
    throw usageError(`${name} is not set; PaddleCloud's layout needs ${CLOUD_VARIABLES.join(", ")}`);
  }) as [Setting, Setting, Setting, Setting];
  const addresses = parseList(nodes);
  positionOf(podIp, nodes);
  const nodeRank = parseInteger(id, 0, addresses.length - 1);
  const granted = parseInteger(portCount);

  const explicit = readVariable(env, "DISTRIBUTED_TRAINER_ENDPOINTS");
  if (explicit) {
    const endpoints = parseList(explicit);
    if (endpoints.length !== addresses.length * granted) {
      const expected = `${addresses.length * granted} endpoints, ${granted} for each of ${addresses.length} nodes`;
      throw badValue(explicit.name, explicit.text, expected);
    }
    if (granted < devices.length) {
      throw badValue(portCount.name, portCount.text, `at least ${devices.length}, a port for each device`);
    }
    return { nodeRank, nodes: arrange(addresses, devices, (node, index) => endpoints[node * granted + index] ?? "") };
  }

  const cloudPort = readVariable(env, "PADDLE_PORT");
  const usable = cloudPort && /^[+-]?\d+$/.test(cloudPort.text) && addresses.length > 1 && granted >= devices.length;
  const base = usable ? cloudPort : (startedPort ?? { name: "the default port", text: "6170" });
  return { nodeRank, nodes: onPorts(addresses, devices, consecutivePorts(base, devices.length)) };
}
