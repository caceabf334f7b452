/** The methods that are about the rank and its worlds, and move no data. */

import { abortWorld } from "../../comm/abort.ts";
import { addressForPeers } from "../../comm/address.ts";
import { awaitFormed, whenFormed } from "../../comm/calls.ts";
import { procedure } from "../../comm/describe.ts";
import { regroup as regroupWorld } from "../../comm/regroup.ts";
import { roleReport } from "../../identity/role.ts";
import { itemsOf, shardOf } from "../../identity/shard.ts";
import { isSplitName } from "../../identity/world-names.ts";
import { freePort, readPortRange } from "../../store/ports.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";
import { pathForClients } from "../socket-path.ts";

export async function join(request: Request): Promise<Outcome> {
  await awaitFormed(request.world, "join", request.caller);
  const path = pathForClients(request.agent.socketPath);
  return jsonOutcome(path, `${path}\n`);
}

export async function leave(request: Request): Promise<Outcome> {
  if (!isSplitName(request.params.world)) await request.agent.leave(request.arena);
  else if (request.world.isMade) await request.world.leave();
  return undefined;
}

export async function regroup({ world, params, caller }: Request): Promise<Outcome> {
  const { name, rank, size, plane } = await regroupWorld(world, { minSize: params.min }, caller);
  return jsonOutcome({ world: name, rank, size, lost: plane.admission?.lost }, `${name}\n`);
}

export async function abort({ world, params, caller }: Request): Promise<Outcome> {
  const given = params.message ?? params.value ?? undefined;
  await abortWorld(world, given === undefined || typeof given === "string" ? given : JSON.stringify(given), caller);
  return undefined;
}

export async function address({ world, caller }: Request): Promise<Outcome> {
  const found = await whenFormed(world, procedure("address"), caller, {}, () => addressForPeers(world));
  return jsonOutcome(found, `${found}\n`);
}

export function port({ agent }: Request): Outcome {
  const found = freePort(readPortRange(agent.env));
  return jsonOutcome(found, `${found}\n`);
}

export function role({ agent, params, worlds }: Request): Outcome {
  const name = params.world;
  const world = isSplitName(name) ? worlds.get(name) : worlds.started(name);
  const admission = world?.isSplit ? undefined : world?.plane.admission;
  const report =
    isSplitName(name) || (world?.isFormed && (name || admission))
      ? { ...roleReport(agent.role), rank: world?.rank, size: world?.size }
      : roleReport(agent.role, name);
  return jsonOutcome({ ...report, lost: admission?.lost, isReplacement: admission?.isReplacement }, "");
}

export function shard({ agent, params, worlds }: Request): Outcome {
  const { items = [], world, cyclic } = params;
  const own = worlds.started(world);
  const share =
    isSplitName(world) || (own?.isFormed && own.plane.admission)
      ? itemsOf(items, worlds.get(world), cyclic)
      : shardOf(items, agent.role, world, cyclic);
  return jsonOutcome(share, "");
}
