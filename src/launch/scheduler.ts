import { resolveRole } from "../identity/role.ts";
import type { Role, RoleWorld, Seat } from "../identity/types.ts";
import { ownWorld, seatIn } from "../identity/worlds.ts";
import type { Environment, Flags } from "../parse.ts";

/** Who this launcher is to the scheduler that started it. The launchers of one role make one job. */
export function launcherRole(env: Environment, flags: Flags): { role: Role; world: RoleWorld; seat: Seat } {
  // The other flags of identity, such as --rank and --role, mean something else to `run`.
  const role = resolveRole(env, { source: flags.source, job: flags.job });
  const world = ownWorld(role);
  return { role, world, seat: seatIn(role, world) };
}
