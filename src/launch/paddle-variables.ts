/** The variables that Paddle's launchers give their children. Each function does the job-wide work once. */

import type { RoleName } from "../identity/types.ts";
import { formatEndpoint, hostOf } from "../util/addresses.ts";
import type { Variables } from "./child.ts";
import type { Devices } from "./devices.ts";
import type { Offer } from "./offer.ts";
import type { Member, Roster } from "./roster.ts";
import type { Shape } from "./shape.ts";

const TRAINING_ROLES: Record<RoleName, string> = {
  worker: "TRAINER",
  server: "PSERVER",
  heter_worker: "HETER_TRAINER",
  coordinator: "COORDINATOR",
};

function endpoints(members: readonly Member[] = []): string {
  return members.map(({ endpoint }) => endpoint).join();
}

function deviceVariables({ kind, custom, ids }: Devices, localRank: number, localSize: number): Variables {
  if (ids.length === 0) return { PADDLE_DISTRI_BACKEND: "gloo" };
  return {
    [`FLAGS_selected_${kind}s`]: localSize === 1 ? ids.join() : (ids[localRank % ids.length] as string),
    ...(custom && { PADDLE_DISTRI_BACKEND: "xccl" }),
  };
}

export function collectiveVariables(
  { nodes, members, localSizes }: Roster,
  shape: Shape,
): (member: Member) => Variables {
  const first = nodes[0] as Offer;
  const common = {
    PADDLE_TRAINERS_NUM: `${members.worker.length}`,
    PADDLE_GLOBAL_SIZE: `${members.worker.length}`,
    PADDLE_LOCAL_SIZE: `${localSizes.worker}`,
    PADDLE_NNODES: `${nodes.length}`,
    PADDLE_TRAINER_ENDPOINTS: endpoints(members.worker),
    // With fixed ports Paddle's store takes the first endpoint, which is known to be open to the other nodes.
    ...(!shape.nodes && { PADDLE_MASTER: formatEndpoint(first.address, first.paddlePort) }),
  };
  return ({ rank, localRank, endpoint }) => ({
    PADDLE_TRAINER_ID: `${rank}`,
    PADDLE_GLOBAL_RANK: `${rank}`,
    PADDLE_RANK_IN_NODE: `${localRank}`,
    PADDLE_LOCAL_RANK: `${localRank}`,
    PADDLE_CURRENT_ENDPOINT: endpoint,
    ...common,
    ...deviceVariables(shape.devices, localRank, localSizes.worker),
    ...(shape.backend && { PADDLE_DISTRI_BACKEND: shape.backend }),
  });
}

/** Stage 1 is the ordinary workers. */
function stageVariables({ members }: Roster, stageDevices: readonly string[]): Variables[] {
  const heterStages = stageDevices.map((_, index) => members.heter_worker.filter(({ stage }) => stage === index + 2));
  const stages = [members.worker, ...heterStages];
  return stages.map((_, index) => ({
    STAGE_ID: `${index + 1}`,
    STAGE_NUM: `${stages.length}`,
    PADDLE_STAGE_TRAINERS_NUM: `[${stages.map((stage) => stage.length).join(", ")}]`,
    HETER_DEVICE_TYPE: stageDevices[index - 1] ?? "cpu",
    PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST: endpoints(members.heter_worker),
    PADDLE_PREVIOUS_HETER_TRAINER_IP_PORT_LIST: endpoints(stages[index - 1]),
    PADDLE_NEXT_HETER_TRAINER_IP_PORT_LIST: endpoints(stages[index + 1]),
  }));
}

function stagedVariables(roster: Roster, { stageDevices, devices }: Shape): (member: Member) => Variables {
  const { coordinator, heter_worker } = roster.members;
  const stages = stageDevices.length > 0 ? stageVariables(roster, stageDevices) : [];
  const coordinators = { PADDLE_COORDINATOR_ENDPOINTS: endpoints(coordinator) };
  const heterList = stages.length > 0 && { PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST: endpoints(heter_worker) };
  return ({ role, rank, localRank, stage = 1 }) => {
    if (role === "server") return { ...coordinators, ...heterList };
    const device = (role !== "coordinator" && devices.names[localRank % devices.names.length]) || "0";
    return {
      FLAGS_selected_gpus: "0",
      FLAGS_selected_xpus: "0",
      CUDA_VISIBLE_DEVICES: device,
      XPU_VISIBLE_DEVICES: device,
      ...(role !== "heter_worker" && coordinators),
      ...(role === "coordinator"
        ? { PADDLE_TRAINER_ID: `${rank}`, PADDLE_COORDINATOR_NUM: `${coordinator.length}` }
        : stages[stage - 1]),
    };
  };
}

export function serverVariables(roster: Roster, shape: Shape, glooPath: string): (member: Member) => Variables {
  const { server, worker } = roster.members;
  const firstServer = server[0] as Member;
  const staged = shape.kind === "staged" ? stagedVariables(roster, shape) : undefined;
  const common = {
    PADDLE_PSERVERS_IP_PORT_LIST: endpoints(server),
    PADDLE_TRAINER_ENDPOINTS: endpoints(worker),
    PADDLE_TRAINERS_NUM: `${worker.length}`,
    ...(!shape.nodes && { PADDLE_NNODES: `${roster.nodes.length}` }),
    PADDLE_WITH_GLOO: shape.withGloo ?? "0",
    PADDLE_GLOO_RENDEZVOUS: "3",
    PADDLE_GLOO_HTTP_ENDPOINT: formatEndpoint(firstServer.host, (roster.nodes[firstServer.node] as Offer).paddlePort),
    PADDLE_GLOO_FS_PATH: glooPath,
  };
  return (member) => ({
    TRAINING_ROLE: TRAINING_ROLES[member.role],
    PADDLE_ROLE: TRAINING_ROLES[member.role],
    POD_IP: hostOf(member.endpoint),
    PADDLE_PORT: `${member.port}`,
    ...(member.role === "worker" && { PADDLE_TRAINER_ID: `${member.rank}` }),
    ...common,
    ...staged?.(member),
  });
}
