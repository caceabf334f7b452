import { usageError } from "../util/errors.ts";
import type { Role, Seat, WorldName } from "./types.ts";
import { ownWorld, placeIn, requireWholeJob } from "./worlds.ts";

export function sharer(role: Role, world: WorldName | undefined): Seat {
  if (world || role.role !== "heter_worker") return placeIn(role, world ?? ownWorld(role));
  // As in Paddle, a heter worker reads what the worker of the same rank reads.
  if (role.rank < role.workerNum) return { rank: role.rank, size: role.workerNum };
  throw usageError(`heter worker ${role.rank} has no share: the items are cut for ${role.workerNum} workers`);
}

/** The items are cut, unsorted, into one consecutive run for each rank, or else dealt out in turn. */
export function itemsOf<T>(items: readonly T[], seat: Seat, isCyclic = false): T[] {
  return isCyclic
    ? items.filter((_, index) => index % seat.size === seat.rank)
    : items.slice(...shareOf(items.length, seat));
}

export function shardOf<T>(items: readonly T[], role: Role, world?: WorldName, isCyclic = false): T[] {
  requireWholeJob(role);
  return itemsOf(items, sharer(role, world), isCyclic);
}

/** Where a seat's run of `count` items starts and ends. The first runs take the odd ones. */
export function shareOf(count: number, { rank, size }: Seat): [start: number, end: number] {
  const startOf = (run: number): number => run * Math.floor(count / size) + Math.min(run, count % size);
  return [startOf(rank), startOf(rank + 1)];
}
