/** Keeps the traffic between a job's processes away from a proxy, which often cannot reach them. */
import { LOOPBACK } from "../util/addresses.ts";
import { type Environment, readVariable } from "../util/parse.ts";

const PROXIES = ["http_proxy", "https_proxy", "all_proxy"].flatMap((name) => [name, name.toUpperCase()]);
/** Linux starts no program with a variable of 128 KiB. */
const LIST_BYTES = 32 * 1024;

/** As Paddle's launcher does, for the sake of its own clients. */
export function withProxiesSetAside({ http_proxy, https_proxy, ...rest }: Environment): Environment {
  return {
    ...rest,
    ...(http_proxy !== undefined && { http_proxy_original: http_proxy }),
    ...(https_proxy !== undefined && { https_proxy_original: https_proxy }),
  };
}

/** Programs differ in which spelling they read, so both get the hosts. Of a very long list, the first ones count. */
export function proxyExceptions(env: Environment, hosts: readonly string[]): Record<string, string> {
  if (!readVariable(env, ...PROXIES)) return {};
  const extend = (...names: string[]): string => {
    const given = readVariable(env, ...names)?.text ?? "";
    // The wildcard works only when it stands alone.
    if (given === "*") return given;
    const known = new Set(given.split(",").map((item) => item.trim()));
    let list = given;
    for (const host of new Set(["localhost", LOOPBACK, ...hosts])) {
      if (!known.has(host) && list.length < LIST_BYTES) list += list ? `,${host}` : host;
    }
    return list;
  };
  return { no_proxy: extend("no_proxy", "NO_PROXY"), NO_PROXY: extend("NO_PROXY", "no_proxy") };
}
