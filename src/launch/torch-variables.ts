/** The variables that torchrun gives its children. */
import type { Variables } from "./child.ts";
import type { Generation } from "./generation.ts";
import type { Offer } from "./offer.ts";
import type { Request } from "./request.ts";
import type { Member, Roster } from "./roster.ts";

/** The user's master is an address of the first launcher, which may not have the first worker. */
function masterVariables({ members, nodes }: Roster, generation: Generation): Variables {
  const first = nodes[members.worker[0]?.node ?? 0] as Offer;
  const master = first === generation.offers[0] ? generation.master : undefined;
  const portIsTaken = master !== undefined && first.places.some(({ port }) => port === master.port);
  return {
    MASTER_ADDR: master?.host ?? first.address,
    MASTER_PORT: `${master && !portIsTaken ? master.port : first.torchPort}`,
  };
}

export function torchVariables(
  roster: Roster,
  request: Request,
  generation: Generation,
): (member: Member) => Variables {
  const { role, defaults, virtualGpus } = request.torch;
  const size = `${roster.members.worker.length}`;
  const common = {
    WORLD_SIZE: size,
    LOCAL_WORLD_SIZE: `${roster.localSizes.worker}`,
    GROUP_RANK: `${roster.node}`,
    GROUP_WORLD_SIZE: `${roster.nodes.length}`,
    ROLE_NAME: role,
    ROLE_WORLD_SIZE: size,
    ...masterVariables(roster, generation),
    TORCHELASTIC_RESTART_COUNT: `${generation.restarts}`,
    TORCHELASTIC_MAX_RESTARTS: `${request.maxRestarts}`,
    TORCHELASTIC_USE_AGENT_STORE: "False",
    ...defaults,
  };
  return ({ rank, localRank }) => ({
    RANK: `${rank}`,
    ROLE_RANK: `${rank}`,
    LOCAL_RANK: virtualGpus ? "0" : `${localRank}`,
    ...common,
    ...(virtualGpus && { CUDA_VISIBLE_DEVICES: virtualGpus[localRank] as string }),
  });
}
