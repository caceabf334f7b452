/** What `regroup` and shared state have in common: each feeds a world's losses to a state machine that needs a majority. */
import type { View } from "../membership/view.ts";
import { MusterError } from "../util/errors.ts";
import { nameRanks } from "../util/wording.ts";
import { lossError } from "./faults.ts";
import { startKeyOf } from "./lineage.ts";
import type { World } from "./world.ts";

export const RESEND_MILLISECONDS = 1000;
/** Too few may still hear, from a launcher or a rank on the same host, that the rest have ended. */
export const STUCK_MILLISECONDS = 2000;

/** Those that the machine has yet to hear of. */
export function* newLosses(world: World, view: View): Generator<{ type: "lost"; rank: number; hasEnded: boolean }> {
  for (let rank = 0; rank < world.size; rank++) {
    const [hasEnded, known] = [world.lossOf(rank)?.hasEnded, view.losses.get(rank)];
    if (hasEnded !== undefined && !known && known !== hasEnded) yield { type: "lost", rank, hasEnded };
  }
}

export function exclude(world: World, rank: number): void {
  // One that has only freed this world still has others.
  if (world.lossOf(rank)?.kind === "freed") return;
  const { endpoint, lineage, table } = world.plane;
  const member = world.members[rank] as number;
  endpoint.native.exclude(member);
  lineage.supervision?.onExcluded(startKeyOf(table, member));
}

export function watch(world: World, ranks: Iterable<number>): void {
  for (const rank of ranks) world.plane.endpoint.native.watch(world.members[rank] as number);
}

export function leftOutError(world: World): MusterError {
  const why = world.lossOf(world.rank) ? `: ${lossError(world, world.rank).message}` : "";
  return world.blameSelf(`is left out of the world ${world.name}, whose other ranks have taken it for lost${why}`);
}

export function noMajorityError(world: World, subject: string, { living, silent }: View): MusterError {
  const { noun } = world.plane;
  const sides = `${nameRanks(living, noun)} cannot go on without ${nameRanks(silent, noun)}`;
  const why = `which may be going on elsewhere: ${lossError(world, silent[0] as number).message}`;
  return new MusterError("peer_lost", `${subject} has no majority: ${sides}, ${why}`, silent);
}
