/** How many launchers a job has, which of them this is, and where they meet. */
import { networkInterfaces } from "node:os";
import type { Role } from "../identity/types.ts";
import { parseList } from "../identity/values.ts";
import { portIsFree } from "../native/supervise.ts";
import { formatEndpoint, LOOPBACK } from "../util/addresses.ts";
import { badValue, quote, toMusterError, usageError } from "../util/errors.ts";
import { canListenOn, hostName } from "../util/machine.ts";
import { parseInteger, readVariable, type Setting } from "../util/parse.ts";
import { parseAddress } from "./endpoints.ts";
import {
  type Backend,
  C10D_PORT,
  type Master,
  readBackend,
  readMaster,
  STATIC_PORT,
  torchrunMaster,
} from "./master.ts";
import { type Elasticity, readElasticity, readNodeCount } from "./node-range.ts";
import type { Options } from "./options.ts";
import type { Recovery } from "./recovery.ts";
import { launcherRole, requireWholeLaunch } from "./scheduler.ts";
import type { Shape } from "./shape.ts";

/** Where the user named them. */
export interface Meeting {
  job?: string;
  rendezvous?: string;
}

export interface Placement {
  /** In an elastic job, the most. */
  count: number;
  elastic?: Elasticity;
  /** Undefined where the launchers are ranked by arrival. */
  rank: number | undefined;
  /** Where they meet without ranks: the place that this one asks for afterwards. */
  preferredRank?: number;
  master?: Master;
  backend: Backend;
  /** This node's address, if the user or a list gives it. */
  address?: string;
  /** This launcher's identity, where a scheduler's tasks are the launchers. */
  scheduler?: Role;
  sortByAddress: boolean;
}

/** An interface that has only just come up is missing from the runtime's list, but its address can be bound. */
function canBind(host: string): boolean {
  return /^[\d.]+$|:/.test(host) && !host.startsWith("127.") && canListenOn(host);
}

/** The position of this node among listed hosts, or -1. It looks up no name. */
function findSelf(hosts: readonly string[]): number {
  const own = Object.values(networkInterfaces()).flatMap((entries = []) => entries.map(({ address }) => address));
  const name = hostName();
  const isOwn = (host: string): boolean =>
    own.includes(host) || `${name}.`.startsWith(`${host}.`) || host.startsWith(`${name}.`);
  const position = hosts.findIndex(isOwn);
  return position >= 0 ? position : hosts.findIndex(canBind);
}

/** Undefined if a heter job has nothing for this node. */
function placeInList(shape: Shape, rank: Setting | undefined, host: Setting | undefined): number | undefined {
  const { origin, hosts, own } = shape.nodes as NonNullable<Shape["nodes"]>;
  const given = rank && parseInteger(rank, 0, hosts.length - 1);
  if (rank && own !== undefined && given !== own)
    throw badValue(rank.name, rank.text, `${own}, as PADDLE_TRAINER_ID says`);
  if (own !== undefined || given !== undefined || hosts.length === 1) return own ?? given ?? 0;
  const position = host ? hosts.indexOf(host.text.trim()) : findSelf(hosts);
  if (position >= 0) return position;
  if (shape.stageDevices.length > 0) return undefined;
  const self = host ? `${host.name} is ${quote(host.text)}, which` : `this node, ${hostName()},`;
  throw usageError(`${self} is not in ${origin} (${quote(hosts.join())}); say which it is with --host or --node-rank`);
}

/** On Paddle's platforms a list of endpoints describes the nodes, and PADDLE_TRAINER_ID counts nodes. */
function readPlatformList(options: Options): { master: Master; count: number } | undefined {
  const list = readVariable(options.env, "DISTRIBUTED_TRAINER_ENDPOINTS", "PADDLE_TRAINER_ENDPOINTS");
  if (!list || options.nested) return undefined;
  const addresses = parseList(list).map((text) => parseAddress({ name: list.name, text }));
  const [first] = addresses;
  if (!first) return undefined;
  const master = { origin: list.name, host: first.host, port: first.port ?? 6768 };
  return { master, count: new Set(addresses.map(({ host }) => host)).size };
}

/** A pod's variables describe its whole job. They give way where the user describes another, or places it otherwise. */
function setPodAside(options: Options): void {
  const { env, flags } = options;
  const isOne = (text: string | undefined): boolean => /^1(:1)?$/.test(text?.trim() ?? "");
  const keptAlone = isOne(flags.nnodes) && !isOne(env.PET_NNODES ?? "1");
  const identified = flags.source ?? readVariable(env, "MUSTER_SOURCE", "MUSTER_SIZE");
  const meetsElsewhere = (flags.rendezvous ?? env.MUSTER_RENDEZVOUS) && readVariable(env, "PET_NODE_RANK");
  if (keptAlone || identified || meetsElsewhere) {
    options.ignoreTorchrunVariables("node-rank", "master-addr", "master-port", "rdzv-endpoint", "rdzv-backend");
  }
  const namesMeeting = ["master", "master-addr", "rendezvous"].some((name) => flags[name]);
  if (namesMeeting && /^etcd/i.test(env.PET_RDZV_BACKEND ?? "")) {
    options.ignoreTorchrunVariables("rdzv-backend", "rdzv-endpoint", "rdzv-conf");
  }
  if (identified) options.ignoreTorchrunVariables("nnodes");
  if (isOne(flags.nnodes)) options.ignoreTorchrunVariables("node-rank");
}

/** With a master and a number of nodes, launchers that get no rank from their scheduler can do without one. */
function schedulerRole(
  options: Options,
  count: number | undefined,
  hasMaster: boolean,
  hasRank: boolean,
): Role | undefined {
  const canDoWithout = count !== undefined && hasMaster;
  if (count === 1 || (canDoWithout && hasRank)) return undefined;
  try {
    return launcherRole(options.env, options.flags, count);
  } catch (cause) {
    if (canDoWithout && toMusterError(cause).kind === "usage") return undefined;
    throw cause;
  }
}

/** torchrun's default. It serves launchers on one host, and a first node whose address only the others are given. */
function defaultMaster(options: Options, c10d: boolean, rank: number | undefined): Master | undefined {
  const port = c10d ? C10D_PORT : STATIC_PORT;
  if (!c10d && rank === 0 && !portIsFree(port)) return undefined;
  const remedy = rank ? "HOST:PORT, an address of node 0" : formatEndpoint(hostName(), port);
  options.warnings.add(`no master is named, so nodes meet at port ${port} here; other hosts need --master ${remedy}`);
  return torchrunMaster("torchrun's default master", LOOPBACK, port);
}

/** Undefined means that nothing runs here. */
export function readPlacement(
  options: Options,
  shape: Shape,
  meeting: Meeting,
  recovery: Recovery,
): Placement | undefined {
  setPodAside(options);
  const backend = readBackend(options);
  let master = readMaster(options, backend);
  let nodes = readNodeCount(options);
  let elastic = readElasticity(options, nodes, backend, recovery);
  const host = options.get("host", "local-addr");
  const sortByAddress = options.isOn("sort-ip");
  let rank = options.get("node-rank", "rank");
  if (rank?.text.trim() === "-1") rank = undefined;

  if (shape.nodes) {
    const { origin, hosts } = shape.nodes;
    if (nodes && nodes.count !== hosts.length) {
      throw usageError(`${nodes.name} asks for ${nodes.count} nodes, but there are ${hosts.length} in ${origin}`);
    }
    if (elastic && elastic.least < hosts.length) options.warnings.add(`${origin} fix the nodes, so the job needs all`);
    if (sortByAddress) throw usageError(`--sort-ip does not apply where ${origin} fix the order of the nodes`);
    const own = placeInList(shape, rank, host);
    if (own === undefined) return undefined;
    const flagged = options.flags.host ?? options.flags["local-addr"];
    const address = hosts.length === 1 && hosts[0] === LOOPBACK && flagged ? host?.text.trim() : hosts[own];
    return { count: hosts.length, rank: own, master, backend, address, sortByAddress };
  }

  const alone = shape.kind === "ipu" || shape.kind === "bare";
  if (alone && nodes && nodes.count > 1) throw usageError(`${nodes.name} does not apply to a job of one child`);
  const platform = alone || nodes?.name === "--standalone" ? undefined : readPlatformList(options);
  if (platform) {
    if (master || nodes) options.warnings.add(`${platform.master.origin} overrides the master and the number of nodes`);
    master = platform.master;
    nodes = { name: master.origin, count: platform.count };
    elastic = backend.etcd = undefined;
  }
  const paddleRank = options.nested ? undefined : readVariable(options.env, "PADDLE_TRAINER_ID");
  const byPaddle = paddleRank && !paddleRank.text.startsWith("-") && (platform || (nodes?.count ?? 1) > 1);
  if (byPaddle && rank?.name !== "--node-rank" && rank?.name !== "PADDLE_RANK") rank = paddleRank;

  const hasMaster = master !== undefined || backend.etcd !== undefined;
  const role = alone ? undefined : schedulerRole(options, nodes?.count, hasMaster, rank !== undefined);
  let count = nodes?.count ?? role?.size ?? 1;
  const fitsRange = elastic && role && role.size >= Math.max(elastic.least, 2) && role.size <= count;
  if (elastic && fitsRange && !hasMaster && !meeting.rendezvous) {
    count = role.size;
    elastic = { ...elastic, isClosed: true };
  }
  if (!nodes && (role?.undescribedPeers || role?.isArrayTask) && !options.nested) {
    const workers = shape.slots.filter((slot) => slot.role === "worker").length;
    const warning = requireWholeLaunch(options.env, options.flags, workers);
    if (warning) options.warnings.add(warning);
  }
  const scheduler = role?.size === count || fitsRange ? role : undefined;
  // A platform's POD_IP must not take a one-host job off loopback.
  const useHost = host && (count > 1 || options.flags.host !== undefined || host.name !== "POD_IP");
  const common = { count, backend, address: useHost ? parseAddress(host).host : undefined, scheduler, sortByAddress };
  const given = rank && parseInteger(rank, 0, backend.c10d || backend.etcd ? undefined : count - 1);
  if (count === 1) {
    // With c10d the endpoint is only for meeting, so jobs of one node may all name the same.
    const isForRanks = master?.port !== 0 && !(backend.c10d && master?.origin !== "--master");
    return { ...common, rank: 0, master: isForRanks ? master : undefined };
  }

  if (backend.etcd) return { ...common, elastic, rank: undefined, preferredRank: given ?? scheduler?.rank };
  if (!master && !scheduler && !meeting.rendezvous) {
    const isTorchrunRank = rank?.name === "--node-rank" || rank?.name === "PET_NODE_RANK";
    if (nodes?.name === "PET_NNODES" && !rank && !backend.c10d) {
      const remedy = "give --master HOST:PORT, an address of one of them, or --standalone for a job of one node";
      throw usageError(`PET_NNODES asks for ${count} nodes, but nothing says where they meet; ${remedy}`);
    }
    if (rank ? isTorchrunRank && !meeting.job : backend.c10d) master = defaultMaster(options, backend.c10d, given);
  }
  if (master?.port === 0) throw usageError(`${master.origin} needs a port that the other nodes can know, not 0`);
  if (master && backend.c10d) {
    return {
      ...common,
      elastic,
      master,
      rank: backend.serves ? 0 : undefined,
      preferredRank: given ?? scheduler?.rank,
    };
  }
  const place = given ?? scheduler?.rank;
  return { ...common, elastic, master, rank: place, preferredRank: elastic && place };
}
