/** Where the launchers meet, from muster's, Paddle's and torchrun's ways of saying it. */
import { parseRendezvous } from "../store/location-url.ts";
import { formatEndpoint, isLoopback, LAST_PORT, LOOPBACK } from "../util/addresses.ts";
import { badValue, quote, usageError } from "../util/errors.ts";
import { parseBoolean, parseChoice, parseDuration, parseInteger, type Setting } from "../util/parse.ts";
import { parseAddress } from "./endpoints.ts";
import { isFlag, type Options } from "./options.ts";

export const STATIC_PORT = 29500;
export const C10D_PORT = 29400;

export interface Master {
  origin: string;
  host: string;
  port: number;
  /** The host is loopback, but as under torchrun the other nodes may know this one by another name. */
  listensEverywhere?: boolean;
}

/** torchrun's `--rdzv-backend` and `--rdzv-conf`. */
export interface Backend {
  /** The endpoint may be on any node, and no node has a rank before they meet. */
  c10d: boolean;
  /** Whether this launcher serves the endpoint, where its addresses are not to decide that. */
  serves?: boolean;
  joinSeconds?: number;
  lastCall?: Setting;
  /** The store at which the launchers meet in place of a master, as a URL. */
  etcd?: Setting;
}

const ETCD_PORT = 2379;
/** The keys of torchrun's two etcd back ends that ask for TLS. */
const TLS_KEYS = ["cert", "key", "cacert", "ssl_cert", "ssl_cert_key", "ca_cert"];

function parseConfiguration(setting: Setting | undefined): Map<string, Setting> {
  if (!setting) return new Map();
  const entries = setting.text.split(",").map((item): [string, Setting] => {
    const [, key, text] = /^\s*([^=\s][^=]*?)\s*=\s*(\S.*?)\s*$/s.exec(item) ?? [];
    if (!key || !text) throw badValue(setting.name, setting.text, "KEY=VALUE,…, such as join_timeout=900");
    return [key, { name: `${key} in ${setting.name}`, text }];
  });
  return new Map(entries);
}

function isEtcdUrl({ text }: Setting): boolean {
  return /^\s*etcd:\/\//i.test(text);
}

/** torchrun gives the endpoint bare, and may leave out its host or port. */
function etcdUrl(endpoint: Setting, configuration: ReadonlyMap<string, Setting>): Setting {
  const protocol = configuration.get("protocol");
  const secure = protocol && protocol.text.toLowerCase() !== "http" ? protocol : undefined;
  const tls = secure ?? TLS_KEYS.map((key) => configuration.get(key)).find(Boolean);
  if (tls) throw usageError(`${tls.name} asks for TLS, which muster does not speak to etcd`);
  if (isEtcdUrl(endpoint)) return endpoint;
  const members = endpoint.text.split(",").map((text) => {
    const { host, port = ETCD_PORT } = parseAddress({ name: endpoint.name, text: text.replace(/^http:\/\//, "") });
    return formatEndpoint(host, port);
  });
  return { name: endpoint.name, text: `etcd://${members.join()}` };
}

/** The other keys tune torchrun's own store and heartbeats, and torchrun too passes over those that it does not know. */
export function readBackend(options: Options): Backend {
  const name = options.get("rdzv-backend");
  const configuration = parseConfiguration(options.get("rdzv-conf"));
  if (options.isOn("standalone")) return { c10d: true };
  const kind = name ? parseChoice(name, ["static", "c10d", "etcd", "etcd-v2"]) : "static";
  const c10d = kind === "c10d";
  const limit = (c10d ? undefined : configuration.get("timeout")) ?? configuration.get("join_timeout");
  const common = { c10d, joinSeconds: limit && parseDuration(limit), lastCall: configuration.get("last_call_timeout") };
  const endpoint = options.get("master", "rdzv-endpoint");
  if (kind.startsWith("etcd") || (endpoint && isEtcdUrl(endpoint))) {
    const etcd = etcdUrl(endpoint ?? { name: (name as Setting).name, text: "localhost" }, configuration);
    parseRendezvous(etcd, options.env);
    return { ...common, c10d: false, etcd };
  }
  if (!c10d) return common;
  const [store, isHost] = [configuration.get("store_type"), configuration.get("is_host")];
  if (store && store.text.toLowerCase() !== "tcp") {
    throw badValue(store.name, store.text, "tcp; to meet in a directory, give --rendezvous DIR");
  }
  return { ...common, serves: isHost && parseBoolean(isHost) };
}

export function torchrunMaster(origin: string, host: string, port: number): Master {
  return { origin, host, port, listensEverywhere: isLoopback(host) };
}

export function readMaster(options: Options, { etcd }: Backend): Master | undefined {
  const [whole, host, port] = [
    options.get("master", "rdzv-endpoint"),
    options.get("master-addr"),
    options.get("master-port"),
  ];
  if (options.isOn("standalone") && (whole?.name !== "--master" || isEtcdUrl(whole))) return undefined;
  if (etcd) {
    for (const { name } of [host, port].filter(isFlag))
      options.warnings.add(`nodes meet at etcd, so ${name} has no effect`);
    return undefined;
  }
  const named = host && parseAddress(host);
  const namedPort = port ? parseInteger(port, 0, LAST_PORT) : named?.port;
  if (!whole) {
    const origin = host ?? port;
    return origin && torchrunMaster(origin.name, named?.host ?? LOOPBACK, namedPort ?? STATIC_PORT);
  }

  const address = parseAddress({ name: whole.name, text: whole.text.replace(/^(http|tcp):\/\/|\/$/g, "") }, 0);
  const isEndpoint = whole.name === "--rdzv-endpoint" || whole.name === "PET_RDZV_ENDPOINT";
  const chosenPort = address.port ?? (isFlag(port) ? namedPort : undefined) ?? (isEndpoint ? C10D_PORT : STATIC_PORT);
  const differing = [named?.host !== address.host ? host : undefined, namedPort !== chosenPort ? port : undefined];
  for (const other of differing.filter(isFlag)) {
    const chosen = `${whole.name} is ${quote(formatEndpoint(address.host, chosenPort))}`;
    if (!isEndpoint) throw usageError(`${chosen} but ${other.name} is ${quote(other.text)}; give one`);
    options.warnings.add(`${chosen}, so ${other.name} ${quote(other.text)} has no effect`);
  }
  return isEndpoint
    ? torchrunMaster(whole.name, address.host, chosenPort)
    : { origin: whole.name, host: address.host, port: chosenPort };
}
