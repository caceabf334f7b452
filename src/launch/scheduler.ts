import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import type { Environment, Flags } from "../util/parse.ts";

/** Who this launcher is to the scheduler that started it. The launchers of one role make one job. */
export function launcherRole(env: Environment, flags: Flags, nodeCount: number | undefined): Role {
  // The other flags of identity, such as --rank and --role, mean something else to `run`.
  const identity = { source: flags.source, job: flags.job ?? flags["job-id"] ?? flags["rdzv-id"] };
  try {
    return resolveRole(env, identity);
  } catch (cause) {
    if (nodeCount === undefined) throw cause;
    // Some schedulers give a rank but no size.
    return resolveRole(env, { ...identity, size: `${nodeCount}` });
  }
}
