import { join, resolve } from "node:path";
import { agentKey, findOwner, socketName } from "../agent/owner.ts";
import { serve } from "../agent/serve.ts";
import { sweep } from "../agent/sweep.ts";
import { effectiveEnvironment } from "../identity/launcher-mark.ts";
import { resolveRole } from "../identity/role.ts";
import type { Role } from "../identity/types.ts";
import { closeStandardOutput } from "../native/lifetime.ts";
import { usageError } from "../util/errors.ts";
import { readVariable } from "../util/parse.ts";
import { runtimeDirectory } from "../util/runtime-directory.ts";
import type { Command, Invocation } from "./command.ts";
import { HANDOVER, readOwner } from "./find-agent.ts";
import { print } from "./output.ts";
import { callerKeyOf } from "./shortcut.ts";

function run({ env, flags }: Invocation): Promise<number> {
  const handedOver = env[HANDOVER];
  const role: Role = handedOver ? { ...resolveRole(env, flags), ...JSON.parse(handedOver) } : resolveRole(env, flags);
  const named = readVariable(handedOver ? env : effectiveEnvironment(env), "MUSTER_SOCKET")?.text;
  const isProvided = role.launched && named !== undefined && !handedOver;
  const owner = readOwner(flags) ?? (isProvided ? undefined : findOwner(role, env, true));
  const socketPath =
    named === undefined && owner
      ? join(runtimeDirectory(env), socketName(owner, agentKey(role, env, flags)))
      : resolve(named ?? "");
  // Its rank starts with this very environment.
  const firstCallerKey = isProvided ? callerKeyOf(env, {}) : undefined;
  if (
    !serve({ role, env, flags, socketPath, isProvided, isDetached: handedOver !== undefined, firstCallerKey }, owner)
  ) {
    // Two commands of one rank started an agent at once. The other's will do for both.
    if (handedOver) return Promise.resolve(0);
    throw usageError(`an agent is already serving ${socketPath}; muster leave ends it`);
  }
  print(`${socketPath}\n`);
  closeStandardOutput();
  if (!isProvided || (role.localRank ?? role.rank) === 0) sweep(env);
  return new Promise(() => {});
}

export const agentCommand: Command = {
  summary: "Run this rank's agent in the foreground",
  details:
    "Prints its socket's path when it is ready; set MUSTER_SOCKET to choose the path. It ends when its owner (--owner) does, or on muster leave.",
  example: "MUSTER_SOCKET=/run/rank.sock muster agent",
  run,
};
