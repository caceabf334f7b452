import { join } from "node:path";
import { formatEndpoint, LOOPBACK } from "../util/addresses.ts";
import { hostName } from "../util/machine.ts";
import type { Environment } from "../util/parse.ts";
import { type Child, completeVariables } from "./child.ts";
import { planBackups } from "./logs.ts";
import { fixedPorts, makeOffer } from "./offer.ts";
import type { Placement } from "./placement.ts";
import { makePlan } from "./plan.ts";
import { freePorts } from "./ports.ts";
import type { Request } from "./request.ts";
import { pathWithMuster, runDirectoryOf } from "./run-directory.ts";
import { useTorchBackend } from "./torch-backend.ts";

/** Whatever only the other launchers could tell, it takes them to be like this one. */
export function previewChildren(request: Request, placement: Placement, env: Environment): Child[] {
  const { count, rank, preferredRank, address } = placement;
  const master = placement.elastic ? undefined : placement.master;
  const launcher = Math.min(preferredRank ?? rank ?? 0, count - 1);
  const addressOf = (node: number): string => {
    if (node === launcher && address) return address;
    if (count === 1) return LOOPBACK;
    return request.shape.nodes?.hosts[node] ?? (node === 0 ? placement.master?.host : undefined) ?? hostName();
  };
  const freePort = freePorts(env, fixedPorts(request));
  const offers = Array.from({ length: count }, (_, node) => makeOffer(request, node, addressOf(node), freePort));
  const runDirectory = runDirectoryOf(process.pid, env);
  const directory = join(runDirectory, "0");
  const rendezvous = count === 1 ? join(directory, "meet") : `http://${formatEndpoint(addressOf(0), freePort())}`;
  const plan = makePlan(request, { offers, launcher, restarts: 0, directory, rendezvous, master });
  planBackups(plan.children, env, request.output.logDirectory, directory);
  if (request.torch.replacesGloo) useTorchBackend(plan.children, runDirectory, env);
  completeVariables(plan, env, pathWithMuster(runDirectory, env), request);
  return plan.children;
}
