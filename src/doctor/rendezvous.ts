import { existsSync, mkdtempSync, rmdirSync, statfsSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Role } from "../identity/types.ts";
import { nameOf } from "../store/etcd/gateway.ts";
import type { StoreLocation } from "../store/location.ts";
import type { HttpLocation } from "../store/store.ts";
import { isLoopback } from "../util/addresses.ts";
import { quote, systemReason } from "../util/errors.ts";
import { LOCAL_FILE_SYSTEMS } from "../util/file-systems.ts";
import { checkEtcd } from "./etcd.ts";
import { ok, problem, type Verdict, warning } from "./finding.ts";

const LOOKUP_MILLISECONDS = 3000;

const CHOOSE_DIRECTORY = "set MUSTER_RENDEZVOUS to a directory that all ranks share and can write, or to host:port";

export function spansHosts({ nodeNum = 1, hosts = [] }: Role): boolean {
  return nodeNum > 1 || hosts.length > 1;
}

function checkDirectory(directory: string, role: Role): Verdict[] {
  let existing = directory;
  while (!existsSync(existing)) existing = dirname(existing);
  try {
    rmdirSync(mkdtempSync(join(existing, ".muster-")));
  } catch (cause) {
    return [problem(`cannot write in ${quote(existing)}: ${systemReason(cause)}`, CHOOSE_DIRECTORY)];
  }
  const local = spansHosts(role) && LOCAL_FILE_SYSTEMS.get(statfsSync(existing).type);
  return local
    ? [warning(`it is on ${local}, which other hosts see only if this one exports it`, CHOOSE_DIRECTORY)]
    : [];
}

async function checkHost({ host }: HttpLocation, role: Role): Promise<Verdict[]> {
  if (host === undefined) return [];
  const fix = "set MUSTER_RENDEZVOUS to address:port, with an address of rank 0's host that all ranks reach";
  const found = await Promise.race([
    Bun.dns.lookup(host, { backend: "libc" }).catch(() => []),
    Bun.sleep(LOOKUP_MILLISECONDS).then(() => []),
  ]);
  // Only a warning, since a platform may publish the name once that host is up. Meeting the peers settles it.
  if (found.length === 0) return [warning(`the name ${quote(host)} does not resolve here`, fix)];
  const isHere = found.every(({ address }) => isLoopback(address));
  const isElsewhere = spansHosts(role) && (role.nodeRank ?? 0) > 0;
  return isHere && isElsewhere ? [warning(`${quote(host)} is this host's loopback, but rank 0 is elsewhere`, fix)] : [];
}

export async function checkRendezvous(location: StoreLocation, role: Role): Promise<Verdict[]> {
  const why = `chosen by ${location.origin}`;
  switch (location.kind) {
    case "file":
      return [ok(`the directory ${quote(location.directory)}, ${why}`), ...checkDirectory(location.directory, role)];
    case "http": {
      const ports =
        location.ports.length > 1
          ? `the first free of the ports ${location.ports.join(", ")}`
          : `port ${location.ports}`;
      return [ok(`HTTP on ${location.host ?? "this host"}, ${ports}, ${why}`), ...(await checkHost(location, role))];
    }
    case "etcd":
      return [ok(`etcd at ${location.members.map(nameOf).join(",")}, ${why}`), ...(await checkEtcd(location.members))];
    case "hdfs": {
      const lacking = problem(
        `there is no program ${quote(location.hadoop)}`,
        "set HADOOP_HOME, or put hadoop on the PATH",
      );
      return [ok(`${quote(location.path)}, ${why}`), ...(Bun.which(location.hadoop) ? [] : [lacking])];
    }
  }
}
