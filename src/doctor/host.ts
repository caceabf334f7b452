/** What a rank needs of its host: addresses, a port, shared memory and room under its limits. */
import { closeSync, statfsSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { PeerEndpoint } from "../comm/endpoint.ts";
import type { Settings } from "../comm/settings.ts";
import { readDevice } from "../comm/settings.ts";
import type { Role } from "../identity/types.ts";
import { deviceAddresses } from "../native/device.ts";
import { mapFile, openMemoryFile, reserve, unmapFile } from "../native/memory.ts";
import { isLoopback } from "../util/addresses.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { canSeeProcesses, resourceLimit } from "../util/processes.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";
import { countOf, formatBytes } from "../util/wording.ts";
import { ok, problem, problemFrom, type Verdict, warning } from "./finding.ts";
import { spansHosts } from "./rendezvous.ts";

const MIB = 2 ** 20;
/** Docker and Kubernetes give a container this much unless told otherwise. */
const SMALL_SHM_BYTES = 64 * MIB;
/** An agent's own descriptors and a few clients', before any link. */
const BASE_DESCRIPTORS = 32;
/** Room for the threads of an agent and of a command. */
const THREADS_PER_RANK = 32;

function localRanks({ localSize, oneHost, workerNum, serverNum }: Role): number {
  return oneHost ? workerNum + serverNum : (localSize ?? 1);
}

function withInterface(address: string): string {
  const found = Object.entries(networkInterfaces()).find(([, all]) => all?.some((each) => each.address === address));
  return found ? `${address} (${found[0]})` : address;
}

function checkOffer(role: Role, settings: Settings, env: Environment, flags: Flags): Verdict {
  const restriction = readDevice(env, flags);
  const addresses = settings.addresses ?? deviceAddresses();
  const why = restriction
    ? `only those of ${restriction.name}, ${restriction.text}`
    : "every interface that is up, with the host name's address first; a peer uses the first that answers";
  const offer =
    addresses.length > 0 ? `offers ${addresses.map(withInterface).join(", ")}: ${why}` : "offers no address";
  if (role.oneHost) return ok(`loopback, since all ranks are on this host; to other hosts it ${offer}`);
  if (!addresses.every(isLoopback)) return ok(offer);
  const fix = restriction ? `unset ${restriction.name}, or name the cluster's network` : "bring up a network interface";
  return (spansHosts(role) ? problem : warning)(`no other host can reach this one, which ${offer}`, fix);
}

export function checkAddresses(role: Role, settings: Settings, env: Environment, flags: Flags): Verdict[] {
  const verdicts = [checkOffer(role, settings, env, flags)];
  const { ports } = settings;
  if (!ports) return verdicts;
  const [count, range] = [ports.last - ports.first + 1, `MUSTER_PORTS, ${ports.first}-${ports.last}`];
  const widen =
    "widen MUSTER_PORTS: each rank on a host takes a port for each world, and rank 0 one more for the store";
  if (count < localRanks(role))
    return [...verdicts, problem(`${range}, has ${countOf(count, "port")} for ${localRanks(role)} ranks here`, widen)];
  return [...verdicts, ok(`listens only on ${range}`)];
}

function checkSharing(settings: Settings): Verdict {
  if (!settings.sharesMemory)
    return warning("shared memory is off, since MUSTER_TRANSPORT is tcp", "unset MUSTER_TRANSPORT");
  const allow = "let the container call memfd_create and use abstract Unix sockets, or set MUSTER_TRANSPORT=tcp";
  try {
    const descriptor = openMemoryFile();
    try {
      reserve("shared memory", descriptor, 1);
      unmapFile(mapFile("shared memory", descriptor, 1, true));
    } finally {
      closeSync(descriptor);
    }
    const endpoint = new PeerEndpoint(
      { size: 2, settings: { ...settings, ports: undefined, addresses: undefined }, oneHost: true },
      {
        answer: async () => ({}),
        onEvent() {},
      },
    );
    endpoint.close();
    if (!endpoint.peer.sharesMemory)
      return warning("ranks on this host will use TCP: a local socket is refused", allow);
  } catch (cause) {
    return problemFrom(cause, allow);
  }
  return ok("ranks on this host share memory, which needs no /dev/shm");
}

function checkDevShm(): Verdict[] {
  try {
    const { bavail, bsize } = statfsSync("/dev/shm");
    const message = `/dev/shm has ${formatBytes(bavail * bsize)} free for programs' own arrays`;
    const fix = "keep arrays in a memfd, as muster's clients do, or enlarge it (docker run --shm-size)";
    return [bavail * bsize > SMALL_SHM_BYTES ? ok(message) : warning(message, fix)];
  } catch {
    return [];
  }
}

export function checkMemory(settings: Settings): Verdict[] {
  return [checkSharing(settings), ...checkDevShm()];
}

/** An agent raises its soft limit on open files to the hard one, and no other. */
function checkDescriptors(role: Role): Verdict {
  const limit = resourceLimit("open files", "hard") ?? Infinity;
  const size = role.workerNum + role.serverNum;
  const least = BASE_DESCRIPTORS + 4 * Math.ceil(Math.log2(size)) + localRanks(role);
  const most = least + 2 * size;
  const fix = `raise the hard limit on open files (ulimit -Hn) to ${most} or more`;
  if (limit < least) return problem(`${limit} open files are too few for an agent, which needs ${least}`, fix);
  if (limit < most) return warning(`${limit} open files may be too few for calls that link all ${size} ranks`, fix);
  return ok(`${limit} open files`);
}

function checkProcessLimits(role: Role): Verdict[] {
  const verdicts = [checkDescriptors(role)];
  const [threads, needed] = [resourceLimit("processes", "soft") ?? Infinity, THREADS_PER_RANK * localRanks(role)];
  if (threads < needed)
    verdicts.push(warning(`this user may run only ${threads} threads`, `raise ulimit -u to ${needed} or more`));
  const fileBytes = resourceLimit("file size", "soft") ?? Infinity;
  if (Number.isFinite(fileBytes)) {
    verdicts.push(
      warning(`files, shared memory among them, may have only ${formatBytes(fileBytes)}`, "ulimit -f unlimited"),
    );
  }
  return verdicts;
}

function checkRuntimeDirectory(env: Environment): Verdict {
  try {
    return ok(`sockets go in ${runtimeDirectory(env)}`);
  } catch (cause) {
    return problemFrom(cause, "set MUSTER_RUNTIME_DIR to a writable directory");
  }
}

export function checkLimits(role: Role, env: Environment): Verdict[] {
  const blind = warning(
    "/proc does not show this process, so commands may not find their agent",
    "mount /proc, or start with: export MUSTER_SOCKET=$(muster join)",
  );
  return [...(canSeeProcesses() ? checkProcessLimits(role) : [blind]), checkRuntimeDirectory(env)];
}
