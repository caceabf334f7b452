/* The point-to-point all-reduce algorithms, for P members and n bytes, all in place. */
#include "collectives/planner.h"

/*
 * A member past the core hands its data to one inside and is sent the result, which costs two rounds of n.
 * Returns whether this member is in the core.
 */
static bool enter_core(planner *planner, const team *team, spot data, uint64_t bytes, combiner combiner) {
  int32_t core = core_size(team);
  if (team->index >= core) {
    int32_t partner = team_rank(team, team->index - core);
    add_send(planner, partner, data, bytes);
    add_receive(planner, partner, data, bytes, COPYING);
    return false;
  }
  if (team->index + core < team->size) add_receive(planner, team_rank(team, team->index + core), data, bytes, combiner);
  return true;
}

static void leave_core(planner *planner, const team *team, spot data, uint64_t bytes) {
  int32_t outsider = team->index + core_size(team);
  if (outsider < team->size) add_send(planner, team_rank(team, outsider), data, bytes);
}

/* Recursive doubling: log P rounds of n. Partners swap everything, and both fold. */
void plan_doubling(planner *planner, const team *team, spot data, uint64_t bytes, combiner combiner) {
  if (team->size == 1 || !enter_core(planner, team, data, bytes, combiner)) return;
  for (int32_t bit = 1; bit < core_size(team); bit *= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    add_exchange(planner, partner, data, bytes, partner, data, bytes, combiner);
  }
  leave_core(planner, team, data, bytes);
}

/* The shares of the aligned run of `width` core members that `index` is in. */
static range run_of(uint64_t bytes, int32_t core, int32_t index, int32_t width) {
  return share(bytes, core / width, index / width);
}

/*
 * Halving, then doubling: 2 log P rounds, 2n in all. Partners split what they both hold and each folds one half, until
 * every member has one finished share; then they retrace their steps, copying.
 */
void plan_halving(planner *planner, const team *team, spot data, uint64_t bytes) {
  if (!enter_core(planner, team, data, bytes, FOLDING)) return;
  int32_t core = core_size(team);
  for (int32_t bit = core / 2; bit >= 1; bit /= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    range mine = run_of(bytes, core, team->index, bit);
    range theirs = run_of(bytes, core, team->index ^ bit, bit);
    add_exchange(planner, partner, past(data, theirs.start), theirs.bytes, partner, past(data, mine.start), mine.bytes,
                 FOLDING);
  }
  for (int32_t bit = 1; bit < core; bit *= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    range mine = run_of(bytes, core, team->index, bit);
    range theirs = run_of(bytes, core, team->index ^ bit, bit);
    add_exchange(planner, partner, past(data, mine.start), mine.bytes, partner, past(data, theirs.start), theirs.bytes,
                 COPYING);
  }
  leave_core(planner, team, data, bytes);
}

/*
 * The ring: 2(P - 1) rounds, 2n in all, for any P. Each share goes round once being folded and once being copied.
 * A member always sends on what it received last, while that is still in its cache.
 */
void plan_ring(planner *planner, const team *team, spot data, uint64_t bytes) {
  int32_t next = team_rank(team, around(team, 1));
  int32_t previous = team_rank(team, around(team, -1));
  for (int32_t round = 0; round < 2 * (team->size - 1); round++) {
    range out = share(bytes, team->size, around(team, -(round % team->size)));
    range in = share(bytes, team->size, around(team, -((round + 1) % team->size)));
    add_exchange(planner, next, past(data, out.start), out.bytes, previous, past(data, in.start), in.bytes,
                 round < team->size - 1 ? FOLDING : COPYING);
    planner->agreement = false;
  }
}
