/** The methods that are about the rank and its worlds, and move no data. */

import { addressForPeers } from "../../comm/address.ts";
import { roleReport } from "../../identity/role.ts";
import { shardOf } from "../../identity/shard.ts";
import { freePort, readPortRange } from "../../store/ports.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { pathForClients } from "../sockets.ts";

/** A rank that has something to report is not kept for long by one that never comes. */
const ABORT_FORMING_SECONDS = 10;

export async function join(request: Request): Promise<Outcome> {
  await request.world.attend("join", request.caller, {}, () => {});
  const path = pathForClients(request.agent.socketPath);
  return jsonOutcome(path, `${path}\n`);
}

export async function leave(request: Request): Promise<Outcome> {
  await request.agent.leave(request.arena);
  return undefined;
}

export async function abort(request: Request): Promise<Outcome> {
  const { world, params } = request;
  const given = params.message ?? params.value;
  const message =
    given === undefined || given === null ? "" : `: ${typeof given === "string" ? given : JSON.stringify(given)}`;
  const caller = { ...request.caller, timeout: request.caller.timeout ?? ABORT_FORMING_SECONDS };
  // Only a world that has formed can tell every rank.
  await world
    .attend("abort", caller, { harmless: true }, () => {})
    .catch((cause) => {
      if (!world.isStarted && !world.failure) throw cause;
    });
  await world.fail(world.blameSelf(`aborted the world ${world.name}${message.slice(0, 4096)}`));
  return undefined;
}

export async function address(request: Request): Promise<Outcome> {
  const found = await request.world.attend("address", request.caller, {}, ({ group }) => addressForPeers(group));
  return jsonOutcome(found, `${found}\n`);
}

export function port({ agent }: Request): Outcome {
  const found = freePort(readPortRange(agent.env));
  return jsonOutcome(found, `${found}\n`);
}

export function role({ agent, params }: Request): Outcome {
  const formed = params.world && agent.worlds.started(params.world)?.formed?.group;
  const report = formed
    ? { ...roleReport(agent.role), rank: formed.rank, size: formed.size }
    : roleReport(agent.role, params.world);
  return jsonOutcome(report, "");
}

export function shard({ agent, params }: Request): Outcome {
  return jsonOutcome(shardOf(params.items ?? [], agent.role, params.world), "");
}
