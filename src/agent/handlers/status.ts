import { describeWait } from "../../comm/deadline.ts";
import type { RankState } from "../../comm/survey.ts";
import type { World } from "../../comm/world.ts";
import type { WorldName } from "../../identity/types.ts";
import { queueStatusOf } from "../../map/member.ts";
import { type LostRank, lateRanks, type Status, type WorldStatus } from "../../status/report.ts";
import { hostName } from "../../util/machine.ts";
import { readSetting } from "../../util/parse.ts";
import { jsonOutcome, type Outcome, type Request } from "../request.ts";

/** Only a rank's neighbours see it end, so their word counts too. */
function lostRanks(world: World, states: readonly RankState[]): LostRank[] {
  const seen = Map.groupBy(
    states.flatMap(({ losses }) => losses ?? []),
    ([rank]) => rank,
  );
  return world.peers.flatMap(({ host }, rank) => {
    const loss = world.lossOf(rank);
    const ages = (seen.get(rank) ?? []).map(([, seconds]) => 1000 * seconds);
    if (loss) ages.push(performance.now() - loss.at);
    return ages.length > 0 ? [{ rank, host, at: new Date(Date.now() - Math.max(...ages)).toISOString() }] : [];
  });
}

async function lookAt({ params, worlds }: Request, world: World): Promise<WorldStatus> {
  const { plane, isFormed } = world;
  const asksPeers = params.timeout !== 0;
  const cause = (plane.failure ?? world.failure)?.message;
  const isForming = plane.isStarted && !plane.isFormed && (world.isUsed || world === plane.root);
  const state = cause ? "failed" : isFormed ? "formed" : isForming ? "forming" : "unused";
  const waitReason = asksPeers && state === "forming" ? await plane.waitReason() : undefined;
  const states = asksPeers && isFormed ? await plane.survey.all(world) : [];
  const ranks = states.map(({ losses, ...each }) => ({ ...each, host: world.peers[each.rank]?.host ?? "" }));
  return {
    world: world.name,
    size: world.isSeated ? world.size : worlds.knownSeat(world.name as WorldName)?.size,
    state,
    cause,
    missing: waitReason?.ranks,
    waitingFor: waitReason && describeWait(waitReason),
    late: lateRanks(ranks),
    lost: lostRanks(world, states),
    successor: world.successor,
    queue: queueStatusOf(world),
    ranks,
  };
}

/** Looks on without taking part: it starts no world, and waits for no rank's script. */
export async function status(request: Request): Promise<Outcome> {
  const { agent, params, world, worlds } = request;
  const others = params.world ? [] : worlds.all().filter((other) => other !== world);
  const lookAtAll = (chosen: World[]): Promise<WorldStatus[]> =>
    Promise.all(chosen.map((each) => lookAt(request, each)));
  const isInUse = (other: World): boolean =>
    other === other.plane.root ? other.plane.isStarted : other.isUsed || other.failure !== undefined;
  const [first, otherWorlds] = await Promise.all([lookAt(request, world), lookAtAll(others.filter(isInUse))]);
  // Other ranks may be waiting for this one in a world that it has not touched yet.
  const theirs = new Set(first.ranks.map(({ doing }) => doing?.world));
  otherWorlds.push(
    ...(await lookAtAll(
      others.filter(
        (other) =>
          other.isFormed && theirs.has(other.name) && !otherWorlds.some(({ world: name }) => name === other.name),
      ),
    )),
  );
  const { job, role, rank } = agent.role;
  const rendezvous = readSetting(agent.flags, "rendezvous", agent.env, "MUSTER_RENDEZVOUS")?.text;
  const report: Status = { job, rendezvous, seenFrom: { role, rank, host: hostName() }, ...first, otherWorlds };
  return jsonOutcome(report, "");
}
