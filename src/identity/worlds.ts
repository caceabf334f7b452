import { type MusterError, usageError } from "../util/errors.ts";
import type { Role, RoleWorld, Seat, WorldName } from "./types.ts";

function notAMember({ role }: Role, world: WorldName): MusterError {
  const rest = role === "worker" || role === "server" ? "" : ", or to any other";
  return usageError(`this process is a ${role}, which does not belong to the world ${world}${rest}`);
}

/** The world that a command uses when none is named. */
export function ownWorld(role: Role): "worker" | "server" {
  if (role.role === "worker" || role.role === "server") return role.role;
  throw notAMember(role, "worker");
}

/** In `all`, the servers follow the workers. */
export function seatIn(role: Role, world: RoleWorld): Seat {
  const size = role.workerNum + role.serverNum;
  if (world === role.role) return { rank: role.rank, size: role.size };
  if (world === "all" && role.source === "tfjob" && role.origins.workerNum === undefined)
    throw usageError("the world all needs the number of workers, which a TF_CONFIG with sparseCluster does not give");
  if (world === "all" && role.role === "worker") return { rank: role.rank, size };
  if (world === "all" && role.role === "server") return { rank: role.workerNum + role.rank, size };
  throw notAMember(role, world);
}

/** A seat in any world, as far as the environment alone tells it. */
export function placeIn(role: Role, world: WorldName): Seat {
  if (world !== "node" && world !== "leaders") return seatIn(role, world);
  if (role.role !== "worker" && role.role !== "server") throw notAMember(role, world);
  if (role.size === 1) return { rank: 0, size: 1 };
  const allHere = role.oneHost ? { rank: role.rank, size: role.size } : undefined;
  const localRank = allHere?.rank ?? role.localRank;
  if (world === "leaders" && localRank) {
    throw usageError(`rank ${role.rank} is not the first on its host, so it does not belong to the world leaders`);
  }
  if (allHere) return world === "node" ? allHere : { rank: 0, size: 1 };
  const [rank, size] = world === "node" ? [localRank, role.localSize] : [role.nodeRank, role.nodeNum];
  if (localRank !== undefined && rank !== undefined && size !== undefined && rank < size) return { rank, size };
  const needed = world === "node" ? "localRank and localSize" : "localRank, nodeRank and nodeNum";
  throw usageError(`a place in the world ${world} needs ${needed}, which the source ${role.source} does not give here`);
}

/** Refuses to let one process's value pass for a job's. Returns a notice for the user, if there is one. */
export function requireWholeJob(role: Role): string | undefined {
  if (role.undescribedPeers) throw usageError(role.undescribedPeers);
  return role.notice;
}
