/**
 * Before a world has formed, no link tells that a member has gone, and by hand another process could take its place.
 * Under `muster run` none can, so forming need not wait for a rank that the launcher has seen end.
 */

import type { ControlPlane } from "../comm/control-plane.ts";
import type { Role } from "../identity/types.ts";
import { readDepartures } from "../util/departures.ts";
import { MusterError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";

/** Long enough for a short timeout, or a waiting command's first note, to name all the missing ranks first. */
const LOOK_MILLISECONDS = 12_000;

function endedMembers(world: string, { workerNum }: Role, socketPath: string): number[] {
  return readDepartures(socketPath).flatMap(({ role, rank }) => {
    if (role === world || (world === "all" && role === "worker")) return rank;
    return world === "all" && role === "server" ? workerNum + rank : [];
  });
}

export function watchAbsentees(plane: ControlPlane, role: Role, socketPath: string): void {
  const timer = setInterval(() => {
    if (plane.hasTable || plane.failure || !plane.isStarted) return clearInterval(timer);
    const [rank] = endedMembers(plane.root.name, role, socketPath);
    if (rank === undefined) return;
    clearInterval(timer);
    const message = `rank ${rank} on ${hostName()} has ended without joining the world ${plane.root.name}`;
    void plane.failForming(new MusterError("peer_lost", message, [rank]));
  }, LOOK_MILLISECONDS);
}
