/** How many launchers a job has, which of them this is, and where they meet. */
import { networkInterfaces } from "node:os";
import type { Role } from "../identity/types.ts";
import { parseList } from "../identity/values.ts";
import { LOOPBACK } from "../util/addresses.ts";
import { badValue, quote, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { canListenOn, hostName } from "../util/machine.ts";
import { parseChoice, parseInteger, readVariable, type Setting } from "../util/parse.ts";
import { parseAddress } from "./endpoints.ts";
import type { Options } from "./options.ts";
import { launcherRole } from "./scheduler.ts";
import type { Shape } from "./shape.ts";

export interface Master {
  origin: string;
  host: string;
  port: number;
}

export interface Placement {
  count: number;
  /** Undefined where the launchers are ranked by arrival. */
  rank: number | undefined;
  master?: Master;
  /** This node's address, if the user or a list gives it. */
  address?: string;
  /** This launcher's identity, where a scheduler's tasks are the launchers. */
  scheduler?: Role;
  sortByAddress: boolean;
}

const ETCD_REFUSAL = "etcd is not supported: a job has a fixed number of nodes, which meet at --master HOST:PORT";

function readMasterFlags(options: Options): Master | undefined {
  const backend = options.get("rdzv-backend");
  if (backend && /^etcd/i.test(backend.text))
    throw usageError(`${backend.name} is ${quote(backend.text)}, but ${ETCD_REFUSAL}`);
  if (backend) parseChoice(backend, ["static", "c10d"]);

  const whole = options.get("master", "rdzv-endpoint");
  const [host, port] = [options.get("master-addr"), options.port("master-port")];
  if (whole?.text.startsWith("etcd://")) throw usageError(`${whole.name} is ${quote(whole.text)}, but ${ETCD_REFUSAL}`);
  if (!whole) {
    if (!host && !port) return undefined;
    const address = host ? parseAddress(host) : { host: LOOPBACK };
    return { origin: "--master-addr", host: address.host, port: port ?? address.port ?? 29500 };
  }
  if (host) throw usageError(`${whole.name} and --master-addr both name the master; give one`);
  const address = parseAddress({ name: whole.name, text: whole.text.replace(/^(http|tcp):\/\/|\/$/g, "") }, 0);
  if (port && address.port !== undefined && port !== address.port) {
    throw usageError(`${whole.name} has port ${address.port} but --master-port is ${port}; give one`);
  }
  const usual = whole.name === "--rdzv-endpoint" ? 29400 : 29500;
  return { origin: whole.name, host: address.host, port: address.port ?? port ?? usual };
}

function readNodeCount(options: Options): { name: string; count: number } | undefined {
  const setting = options.get("nnodes");
  const standalone = options.isOn("standalone");
  if (!setting) return standalone ? { name: "--standalone", count: 1 } : undefined;
  const [least = 1, count = least, ...extra] = setting.text
    .split(":")
    .map((text) => parseInteger({ name: setting.name, text }, 1, LIMITS.ranks));
  if (extra.length > 0 || count < least) throw badValue(setting.name, setting.text, "a number, or min:max");
  if (count > least)
    options.warnings.add(`a job has a fixed size: ${setting.name} ${setting.text} waits for ${count} nodes`);
  if (standalone && count > 1) throw badValue(setting.name, setting.text, "1, with --standalone");
  return { name: setting.name, count };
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

/** Undefined means that nothing runs here. */
export function readPlacement(options: Options, shape: Shape): Placement | undefined {
  let master = readMasterFlags(options);
  let nodes = readNodeCount(options);
  const host = options.get("host", "local-addr");
  const sortByAddress = options.isOn("sort-ip");
  let rank = options.get("node-rank", "rank");
  if (rank?.text.trim() === "-1") rank = undefined;

  if (shape.nodes) {
    const { origin, hosts } = shape.nodes;
    if (nodes && nodes.count !== hosts.length) {
      throw usageError(`${nodes.name} asks for ${nodes.count} nodes, but there are ${hosts.length} in ${origin}`);
    }
    if (sortByAddress) throw usageError(`--sort-ip does not apply where ${origin} fix the order of the nodes`);
    const own = placeInList(shape, rank, host);
    if (own === undefined) return undefined;
    const flagged = options.flags.host ?? options.flags["local-addr"];
    const address = hosts.length === 1 && hosts[0] === LOOPBACK && flagged ? host?.text.trim() : hosts[own];
    return { count: hosts.length, rank: own, master, address, sortByAddress };
  }

  const alone = shape.kind === "ipu" || shape.kind === "bare";
  if (alone && nodes && nodes.count > 1) throw usageError(`${nodes.name} does not apply to a job of one child`);
  const platform = alone || nodes?.name === "--standalone" ? undefined : readPlatformList(options);
  if (platform) {
    if (master || nodes) options.warnings.add(`${platform.master.origin} overrides the master and the number of nodes`);
    master = platform.master;
    nodes = { name: master.origin, count: platform.count };
  }
  const paddleRank = options.nested ? undefined : readVariable(options.env, "PADDLE_TRAINER_ID");
  const byPaddle = paddleRank && !paddleRank.text.startsWith("-") && (platform || (nodes?.count ?? 1) > 1);
  if (byPaddle && rank?.name !== "--node-rank" && rank?.name !== "PADDLE_RANK") rank = paddleRank;

  const spelledOut = alone || nodes?.count === 1 || (nodes && rank && master);
  const role = spelledOut ? undefined : launcherRole(options.env, options.flags, nodes?.count);
  const count = nodes?.count ?? role?.size ?? 1;
  const scheduler = role?.size === count ? role : undefined;
  if (master?.port === 0 && count > 1)
    throw usageError(`${master.origin} needs a port that the other nodes can know, not 0`);
  // A platform's POD_IP must not take a one-host job off loopback.
  const useHost = host && (count > 1 || options.flags.host !== undefined || host.name !== "POD_IP");
  return {
    count,
    rank: rank ? parseInteger(rank, 0, count - 1) : count === 1 ? 0 : scheduler?.rank,
    master: master?.port === 0 ? undefined : master,
    address: useHost ? parseAddress(host).host : undefined,
    scheduler,
    sortByAddress,
  };
}
