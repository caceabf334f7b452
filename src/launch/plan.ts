/** From the launchers' offers to this node's children and their variables. Pure. */
import { join } from "node:path";
import type { RoleName } from "../identity/types.ts";
import { formatEndpoint } from "../util/addresses.ts";
import { badValue, usageError } from "../util/errors.ts";
import { LIMITS } from "../util/limits.ts";
import { ENDS_VARIABLE } from "../util/rank-ends.ts";
import { asShellWord, type Child, type Variables } from "./child.ts";
import { firstOf } from "./devices.ts";
import type { Generation } from "./generation.ts";
import type { JobRank, Seat } from "./ledger.ts";
import type { Offer } from "./offer.ts";
import { fillLabel } from "./output.ts";
import { collectiveVariables, serverVariables } from "./paddle-variables.ts";
import type { Request } from "./request.ts";
import type { Member, Roster } from "./roster.ts";
import { torchVariables } from "./torch-variables.ts";

export interface Plan {
  job: string;
  nodeName: string;
  children: Child[];
  /** Every process of the job, a line each. */
  peers: string[];
  /** Every name and address that the job's nodes go by. */
  hosts: string[];
  /** Every process of the job, and the file in which this node's agents read of their ends. */
  ranks: JobRank[];
  endsPath: string;
  nameOf(seat: Seat): string;
  /** Names a launcher's children, for a message. */
  childrenOf(launcher: number): string;
}

const LOG_NAMES: Record<RoleName, string> = {
  worker: "workerlog",
  server: "serverlog",
  heter_worker: "heterlog",
  coordinator: "coordinator",
};

/** IPv4 addresses compare by their numbers. */
function byAddress(a: Offer, b: Offer): number {
  const padded = ({ address }: Offer): string => address.replace(/\d+/g, (digits) => digits.padStart(5, "0"));
  return Number(padded(a) > padded(b)) - Number(padded(a) < padded(b));
}

function makeRoster(nodes: readonly Offer[], node: number): Roster {
  const places = nodes.flatMap(({ places }, at) => places.map((place) => ({ ...place, node: at })));
  if (places.length > LIMITS.ranks)
    throw usageError(`the job has ${places.length} ranks; the limit is ${LIMITS.ranks}`);
  const members: Roster["members"] = { server: [], worker: [], coordinator: [], heter_worker: [] };
  const localSizes = { server: 0, worker: 0, coordinator: 0, heter_worker: 0 };
  for (const place of places.sort((a, b) => (a.listed ?? 0) - (b.listed ?? 0))) {
    const peers = members[place.role];
    const localRank = place.node === node ? localSizes[place.role]++ : -1;
    peers.push({ ...place, endpoint: formatEndpoint(place.host, place.port), rank: peers.length, localRank });
  }
  return { nodes, node, members, localSizes };
}

/** Launchers that met without ranks get those that they prefer, unless some have none or the same. */
function orderNodes(offers: readonly Offer[], sortByAddress: boolean): readonly Offer[] {
  if (sortByAddress) return offers.toSorted(byAddress);
  const preferred = new Set(offers.flatMap(({ preferredRank }) => preferredRank ?? []));
  if (preferred.size < offers.length) return offers;
  return offers.toSorted((a, b) => (a.preferredRank ?? 0) - (b.preferredRank ?? 0));
}

function findReader({ inputRank }: Request, { members }: Roster, local: readonly Member[]): Member | undefined {
  if (inputRank === "none") return undefined;
  if (inputRank === undefined) return local.find(({ role }) => role === "worker") ?? local[0];
  const reader = members.worker[inputRank];
  if (!reader) throw badValue("--stdin", `${inputRank}`, `a rank below ${members.worker.length}, or none`);
  return reader;
}

export function makePlan(request: Request, generation: Generation): Plan {
  const { shape, output } = request;
  const { offers, directory } = generation;
  const own = offers[generation.launcher] as Offer;
  const nodes = orderNodes(offers, request.placement?.sortByAddress ?? false);
  const roster = makeRoster(nodes, nodes.indexOf(own));
  const everyone = Object.values(roster.members).flat();
  const job = request.job ?? `run-${offers[0]?.nonce}`;
  const nodeName = own.nonce.slice(-6);
  const withServers = shape.kind === "ps" || shape.kind === "staged";
  const paddleVariables = withServers
    ? serverVariables(roster, shape, join(directory, "gloo"))
    : collectiveVariables(roster, request.torch.virtualGpus ? { ...shape, devices: firstOf(shape.devices) } : shape);
  const workerVariables = torchVariables(roster, request, generation);
  const nameOf = ({ role, rank }: Seat): string => `${withServers ? role.replace("_", " ") : "rank"} ${rank}`;
  const endsPath = join(directory, "ends.jsonl");

  const variablesOf = (member: Member, index: number): Variables => {
    const chosen = {
      ...request.forwarded,
      ...(request.job && { MUSTER_JOB: request.job }),
      ...(request.rendezvous && { MUSTER_RENDEZVOUS: request.rendezvous }),
    };
    if (shape.kind === "bare") return chosen;
    const paddle = {
      ...paddleVariables(member),
      ...(shape.kind !== "staged" && { POD_NAME: nodeName }),
      ...(output.logDirectory && { PADDLE_LOG_DIR: output.logDirectory }),
    };
    // poprun is no rank: its instances are, on hosts that this launcher does not reach.
    if (shape.kind === "ipu") return { ...chosen, ...paddle };
    return {
      MUSTER_RANK: `${member.rank}`,
      MUSTER_SIZE: `${roster.members[member.role].length}`,
      MUSTER_SOCKET: join(directory, `${index}.sock`),
      MUSTER_JOB: job,
      MUSTER_RENDEZVOUS: generation.rendezvous,
      ...(request.onFailure !== "stop" && { [ENDS_VARIABLE]: endsPath }),
      ...chosen,
      ...(member.role === "worker" && { ...workerVariables(member), TORCHELASTIC_RUN_ID: job }),
      ...paddle,
    };
  };

  const local = everyone.filter(({ node }) => node === roster.node);
  const reader = findReader(request, roster, local);
  const labelOf = (member: Member): string => {
    const { rank, localRank } = member;
    if (output.labelTemplate === undefined) return `[${withServers ? nameOf(member) : rank}] `;
    const values = { role_name: request.torch.role, rank, local_rank: localRank, hostname: own.hostName };
    return fillLabel(output.labelTemplate, values);
  };
  const workersNodes = new Set(roster.members.worker.map(({ node }) => node));
  const isAwaited = ({ role, node }: Member): boolean =>
    shape.kind !== "staged" || role === "worker" || !workersNodes.has(node);
  const children = local.map(
    (member, index): Child => ({
      name: shape.kind === "ipu" ? "poprun" : nameOf(member),
      label: output.labelled ? labelOf(member) : "",
      seat: { role: member.role, rank: member.rank },
      localRank: member.localRank,
      logName: `${LOG_NAMES[member.role]}.${member.localRank}`,
      argv: request.argv,
      env: variablesOf(member, index),
      readsInput: member === reader,
      awaited: isAwaited(member),
    }),
  );
  const childrenOf = (launcher: number): string => {
    const names = everyone.filter(({ node }) => nodes[node] === offers[launcher]).map(nameOf);
    return names.length > 2 ? `${names[0]} to ${names.at(-1)}` : names.join(" and ");
  };
  const peers = everyone.map((member) => `${nameOf(member)} ${member.endpoint}`);
  const hosts = [
    ...(generation.master ? [generation.master.host] : []),
    ...nodes.flatMap(({ address, hostName, places }) => [address, hostName, ...places.map(({ host }) => host)]),
  ];
  const launcherOf = nodes.map((node) => offers.indexOf(node));
  const ranks = everyone.map((member): JobRank => {
    const { role, rank, node } = member;
    return { seat: { role, rank }, launcher: launcherOf[node] as number, awaited: isAwaited(member) };
  });
  return { job, nodeName, children, peers, hosts, ranks, endsPath, nameOf, childrenOf };
}

/** For people: each child as a shell would start it. */
export function describeChildren(children: readonly Child[]): string {
  const describe = ({ name, env, argv }: Child): string => {
    const variables = Object.entries(env).map(([variable, value]) => `${variable}=${asShellWord(value)} \\\n`);
    return `# ${name}\n${variables.join("")}${argv.map(asShellWord).join(" ")}\n`;
  };
  return children.map(describe).join("\n");
}
