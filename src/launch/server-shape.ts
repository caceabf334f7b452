/** The shapes of Paddle's parameter-server jobs. */

import type { RoleName } from "../identity/types.ts";
import { parseList } from "../identity/values.ts";
import { LOOPBACK } from "../util/addresses.ts";
import { badValue, usageError } from "../util/errors.ts";
import { parseChoice, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import { countHardware, launchDevices } from "./devices.ts";
import { consecutivePorts, parseAddress } from "./endpoints.ts";
import { onPaddleCloud } from "./layout.ts";
import type { Options } from "./options.ts";
import { NO_DEVICES, parseCount, type Shape, type Slot, singleChildShape } from "./shape.ts";

const SERVER_FLAGS = ["servers", "trainers", "server-num", "trainer-num"];
const HETER_FLAGS = ["heter-workers", "heter-worker-num", "heter-devices"];
const STAGED_FLAGS = ["workers", "worker-num", "coordinators", "coordinator-num", "http-port"];
const FIRST_WORKER_PORT = 6170;

/** A role's slots from its list, its count or both; undefined with neither. */
function readSlots(role: RoleName, list: Setting | undefined, count: Setting | undefined, min = 1): Slot[] | undefined {
  const wanted = count && parseCount(count, min);
  if (!list) return wanted === undefined ? undefined : Array.from({ length: wanted }, () => ({ role }));
  const slots = parseList(list).map((text) => ({ role, ...parseAddress({ name: list.name, text }) }));
  if (slots.length < min) throw badValue(list.name, list.text, "at least one endpoint");
  if (count && wanted !== slots.length)
    throw badValue(count.name, count.text, `${slots.length}, the length of ${list.name}`);
  return slots;
}

function requirePorts(slots: readonly Slot[], list: Setting | undefined): void {
  if (list && slots.some(({ port }) => port === undefined)) throw badValue(list.name, list.text, "items of host:port");
}

/** Each distinct host of the lists is a node. */
function placeOnNodes(slots: Slot[], origin: string): Shape["nodes"] {
  const nodeHost = (host: string): string => (host === "localhost" ? LOOPBACK : host);
  const hosts = [...new Set(slots.flatMap(({ host }) => (host === undefined ? [] : nodeHost(host))))];
  if (hosts.length > 1 && slots.some(({ host }) => host === undefined)) {
    throw usageError("a job on several hosts needs a list of endpoints for every role, not only a count");
  }
  const positions = new Map(hosts.map((host, node) => [host, node]));
  const endpoints = new Set<string>();
  for (const slot of slots) {
    slot.node = positions.get(nodeHost(slot.host ?? "")) ?? 0;
    if (slot.port === undefined) continue;
    if (endpoints.has(`${slot.node} ${slot.port}`))
      throw usageError(`${origin} give port ${slot.port} of ${hosts[slot.node] ?? LOOPBACK} twice`);
    endpoints.add(`${slot.node} ${slot.port}`);
  }
  return { origin, hosts: hosts.length > 0 ? hosts : [LOOPBACK] };
}

function readWithGloo(options: Options, fallback: number): string {
  const setting = options.get("with-gloo");
  return String(setting ? parseInteger(setting, Number.MIN_SAFE_INTEGER) : fallback);
}

function readPlainShape(options: Options): Shape {
  const [serverList, trainerList] = [options.get("servers"), options.get("trainers")];
  const lone = serverList && trainerList ? undefined : (serverList ?? trainerList);
  if (lone) throw usageError(`${lone.name} needs ${serverList ? "--trainers" : "--servers"} too; or give only counts`);
  const servers = readSlots("server", serverList, options.get("server-num")) ?? [{ role: "server" }];
  const trainers = readSlots("worker", trainerList, options.get("trainer-num", "nproc"), 0) ?? [{ role: "worker" }];
  requirePorts(servers, serverList);
  requirePorts(trainers, trainerList);
  const slots = [...servers, ...trainers];
  return {
    kind: "ps",
    slots,
    nodes: serverList && placeOnNodes(slots, "--servers and --trainers"),
    devices: NO_DEVICES,
    stageDevices: [],
    glooPort: options.port("gloo-port") ?? (serverList && 6767),
    withGloo: readWithGloo(options, 1),
  };
}

function splitStages(setting: Setting | undefined): Setting[] | undefined {
  return setting?.text
    .replace(/;\s*$/, "")
    .split(";")
    .map((text) => ({ name: setting.name, text }));
}

function readHeterStages(options: Options): [slots: Slot[], stageDevices: string[]] {
  const [lists, counts, types] = HETER_FLAGS.map((flag) => splitStages(options.get(flag)));
  if (!types) throw usageError("a heter job needs --heter-devices, a device type for each stage, such as gpu;cpu");
  if (!lists && !counts) throw usageError("a heter job needs --heter-workers or --heter-worker-num");
  for (const stages of [lists, counts]) {
    if (stages && stages.length !== types.length) {
      throw usageError(`${stages[0]?.name} has ${stages.length} stages, but --heter-devices has ${types.length}`);
    }
  }
  const slots = types.flatMap((_, index) => {
    const stage = readSlots("heter_worker", lists?.[index], counts?.[index]) ?? [];
    const complete = stage.every(({ port }) => port !== undefined);
    return stage.map((slot) => ({ ...slot, stage: index + 2, port: complete ? slot.port : undefined }));
  });
  return [slots, types.map((type) => parseChoice(type, ["cpu", "gpu", "xpu"]))];
}

function readStagedShape(options: Options, heter: boolean): Shape {
  const [serverList, coordinatorList] = [options.get("servers"), options.get("coordinators")];
  const [workerList, workerCount] = [
    options.get("workers", "trainers"),
    options.get("worker-num", "trainer-num", "nproc"),
  ];
  const servers = readSlots("server", serverList, options.get("server-num"));
  const workers = readSlots("worker", workerList, workerCount);
  const coordinators = readSlots("coordinator", coordinatorList, options.get("coordinator-num"), 0) ?? [];
  const [heterWorkers, stageDevices] = heter ? readHeterStages(options) : [[], []];
  if (!heter && coordinators.length === 0 && !options.nested && onPaddleCloud(options.env)) {
    options.warnings.add("PaddleCloud has given this process its role, so the command runs once, as it is");
    options.get("http-port", "gloo-port");
    return singleChildShape("bare");
  }
  if (!servers) throw usageError("a parameter-server job needs --servers or --server-num");
  if (!workers) throw usageError("a parameter-server job needs --workers or --worker-num");
  requirePorts(servers, serverList);
  requirePorts(coordinators, coordinatorList);
  if (workerList && workers.some(({ port }) => port === undefined)) {
    for (const [index, worker] of workers.entries()) worker.port = FIRST_WORKER_PORT + servers.length + index;
  }

  const store = { port: options.port("http-port", "gloo-port") };
  const base = readVariable(options.env, "FLAGS_START_PORT");
  if (base) {
    const open = [...servers, ...workers, ...heterWorkers, store, ...coordinators].filter(({ port }) => !port);
    const ports = consecutivePorts(base, open.length);
    for (const [index, holder] of open.entries()) holder.port = ports[index];
  }
  const slots = [...servers, ...workers, ...coordinators, ...heterWorkers];
  return {
    kind: "staged",
    slots,
    nodes: placeOnNodes(slots, "the lists of endpoints"),
    devices: launchDevices(options.get("devices"), options.env, countHardware),
    stageDevices,
    glooPort: store.port,
    withGloo: readWithGloo(options, 0),
  };
}

/** Undefined if the job is a collective one. */
export function readServerShape(options: Options): Shape | undefined {
  const setting = options.get("run-mode");
  const mode = setting && parseChoice(setting, ["collective", "ps", "ps-heter"]);
  const any = (flags: string[]): boolean => flags.some((flag) => options.get(flag));
  const heter = mode === "ps-heter" || any(HETER_FLAGS);
  if (setting && mode === "collective" && (heter || any([...STAGED_FLAGS, ...SERVER_FLAGS]))) {
    throw badValue(setting.name, setting.text, "ps or ps-heter, since flags of a parameter-server job are given");
  }
  if (heter || any(STAGED_FLAGS)) return readStagedShape(options, heter);
  return mode === "ps" || any(SERVER_FLAGS) ? readPlainShape(options) : undefined;
}
