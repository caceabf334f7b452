import type { World } from "../../comm/world.ts";
import { WORLD_NAMES, type WorldName } from "../../identity/types.ts";
import { lateRanks, type Status, type WorldStatus } from "../../status/report.ts";
import { hostName } from "../../util/machine.ts";
import { readSetting } from "../../util/parse.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

async function lookAt({ agent, params }: Request, world: World): Promise<WorldStatus> {
  const { formed } = world;
  const asksPeers = params.timeout !== 0;
  const cause = (world.failure ?? formed?.group.heardFailure)?.message;
  const state = cause ? "failed" : formed ? "formed" : world.isStarted ? "forming" : "unused";
  const waitReason = asksPeers && state === "forming" ? await world.waitReason() : undefined;
  const states = asksPeers && formed ? await formed.survey.all() : [];
  const ranks = states.map((each) => ({ ...each, host: formed?.group.table.peers[each.rank]?.host ?? "" }));
  return {
    world: world.name,
    size: agent.worlds.knownSeat(world.name as WorldName)?.size,
    state,
    cause,
    missing: waitReason?.ranks,
    waitingFor: waitReason?.text,
    late: lateRanks(ranks),
    ranks,
  };
}

/** Looks on without taking part: it starts no world, and waits for no rank's script. */
export async function status(request: Request): Promise<Outcome> {
  const { agent, params, world } = request;
  const others = (params.world ? [] : WORLD_NAMES)
    .flatMap((name) => agent.worlds.started(name) ?? [])
    .filter((other) => other !== world && other.isStarted);
  const [first, otherWorlds] = await Promise.all([
    lookAt(request, world),
    Promise.all(others.map((other) => lookAt(request, other))),
  ]);
  const { job, role, rank } = agent.role;
  const rendezvous = readSetting(agent.flags, "rendezvous", agent.env, "MUSTER_RENDEZVOUS")?.text;
  const report: Status = { job, rendezvous, seenFrom: { role, rank, host: hostName() }, ...first, otherWorlds };
  return jsonOutcome(report, "");
}
