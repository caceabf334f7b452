/**
 * Before a world has formed, no link tells that a rank has gone. By hand another process could take its place, but under
 * a launcher none can. So whoever sees the end, a rank on the same host or `muster run`, fails the forming.
 */
import { readSettings } from "../comm/settings.ts";
import type { Plane } from "../comm/world.ts";
import type { Neighbours } from "../identity/neighbours.ts";
import type { Role, RoleWorld } from "../identity/types.ts";
import { seatIn } from "../identity/worlds.ts";
import { FIRST_LOOK_MILLISECONDS, GATHER_MILLISECONDS } from "../membership/stand-in.ts";
import { chooseLocation } from "../store/choose-location.ts";
import { MusterError } from "../util/errors.ts";
import { hostName } from "../util/machine.ts";
import { within } from "../util/pacing.ts";
import type { Environment, Flags } from "../util/parse.ts";
import { ENDS_VARIABLE, REPLACEMENT_VARIABLE, readRankEnds } from "../util/rank-ends.ts";
import { listOf, nameRanks } from "../util/wording.ts";
import { Worlds } from "./worlds.ts";

const LOOK_MILLISECONDS = 3000;

export interface RankSetting {
  role: Role;
  env: Environment;
  flags: Flags;
}

function endedError(world: string, numbers: number[], areRanks = true): MusterError {
  const who = areRanks ? nameRanks(numbers, "rank") : listOf(numbers.map((number) => `local rank ${number}`));
  const message = `${who} on ${hostName()} ${numbers.length > 1 ? "have" : "has"} ended without joining the world ${world}`;
  return new MusterError("peer_lost", message, areRanks ? numbers : []);
}

/** Tells all who try to form these worlds that this rank has ended, until the result is closed. */
export function standIn({ role, env, flags }: RankSetting, names: readonly RoleWorld[]): Worlds {
  const worlds = new Worlds({
    role,
    settings: () => readSettings(env, flags),
    location: (world) => chooseLocation(role, world, env, flags),
    ending: (world, rank) => endedError(world, [rank]),
  });
  for (const name of names) {
    // If it cannot, they are no worse off than without it.
    if (seatIn(role, name).size > 1)
      worlds
        .get(name)
        .plane.form()
        .catch(() => {});
  }
  return worlds;
}

/** Under a launcher that outlives its ranks, which tells every agent of each end. */
function findEndedForGood(endsPath: string, world: RoleWorld): MusterError | undefined {
  const ends = readRankEnds(endsPath)?.ends ?? [];
  const end = ends.find(({ role, isReplaced }) => !isReplaced && (world === "all" || role === world));
  if (!end) return undefined;
  const who = `${world === "all" ? end.role : "rank"} ${end.rank} ${end.hasEnded ? "has ended" : "was lost"}`;
  return new MusterError("peer_lost", `${who} without joining the world ${world}`, world === "all" ? [] : [end.rank]);
}

/** For a world that has begun to form. */
export async function watchNeighbours(
  plane: Plane,
  find: () => Neighbours | undefined,
  own: RankSetting,
): Promise<void> {
  const name = plane.root.name as RoleWorld;
  let neighbours: Neighbours | undefined;
  let early: number[] = [];
  for (let look = 0; ; look++) {
    await Bun.sleep(look < 2 ? FIRST_LOOK_MILLISECONDS / 2 : LOOK_MILLISECONDS);
    if (plane.hasTable || plane.failure || !plane.isStarted) return;
    const endsPath = own.env[ENDS_VARIABLE];
    if (endsPath && own.role.launched) {
      const error = own.env[REPLACEMENT_VARIABLE] ? undefined : findEndedForGood(endsPath, name);
      if (error) return void (await plane.failForming(error));
      continue;
    }
    neighbours ??= find();
    if (!neighbours) return;
    const ended = neighbours.findEnded();
    // A neighbour that began to wait sooner also gives up sooner. The look at half time tells it from the cause.
    if (look === 0) early = ended;
    if (look === 0 || ended.length === 0) continue;
    const earliest = ended.filter((number) => early.includes(number));
    // Rank 0 passes a failure on to the others, so it needs a stand-in itself. `muster run` is its own ranks' stand-in.
    const needsStandIn = neighbours.areRanks && ended.includes(0) && !own.role.launched;
    const first = needsStandIn && standIn({ ...own, role: { ...own.role, rank: 0 } }, [name]);
    if (first) await within(2 * GATHER_MILLISECONDS, Promise.allSettled([plane.form()]));
    await plane.failForming(endedError(name, earliest.length > 0 ? earliest : ended, neighbours.areRanks));
    if (first) await first.close();
    return;
  }
}
