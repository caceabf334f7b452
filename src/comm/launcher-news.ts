/** A launcher that goes on without a rank says that it has ended, which a reset or a refusal between hosts does not. */
import type { Loss } from "../membership/state.ts";
import { readEndsOfRole, startKey } from "../util/rank-ends.ts";
import { startKeyOf } from "./lineage.ts";
import type { Plane } from "./world.ts";

/** A rank that ends any later than this may have been cut off, and have gone on without this one until then. */
const FRESH_MILLISECONDS = 2000;
const LOOK_MILLISECONDS = 10;

function isFresh({ kind, at }: Loss): boolean {
  return kind !== "silent" && kind !== "unreachable" && performance.now() - at < FRESH_MILLISECONDS;
}

/** For a loss that has just been heard of. */
export async function askLauncher(plane: Plane, member: number): Promise<void> {
  const { supervision } = plane.lineage;
  while (supervision && plane.hasTable) {
    const doubtful = plane.membership.losses.filter(({ hasEnded }) => !hasEnded);
    if (!doubtful.every(isFresh) || !doubtful.some((loss) => loss.member === member)) return;
    const key = startKeyOf(plane.table, member);
    const ends = readEndsOfRole(supervision.endsPath, supervision.role);
    const end = ends.find(({ rank, start }) => startKey(rank, start) === key);
    // The launchers may be in touch where the ranks are not.
    if (end?.excluded?.includes(startKeyOf(plane.table, plane.membership.member))) return;
    if (end?.hasEnded) return plane.endpoint.native.noteEnd(member);
    await Bun.sleep(LOOK_MILLISECONDS);
  }
}
