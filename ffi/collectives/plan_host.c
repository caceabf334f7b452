/* Algorithms among the ranks of one host, through the segment. */
#include "collectives/planner.h"

/* In quarters, a payload of a chunk or two still keeps both sides busy. */
static uint64_t pipelined_width(const planner *planner, uint64_t bytes) {
  return least(most(share(bytes, 4, 0).bytes, 8 * KIB), planner->tuning->host_chunk);
}

/* Copies a chunk between the data and the next slot, all but this rank's own share of it. */
static void copy_other_shares(planner *planner, bool to_slot, spot data, range chunk, range own, uint64_t width) {
  range parts[] = {{0, own.start}, {own.start + own.bytes, width}};
  for (int index = 0; index < 2; index++) {
    range part = overlap(parts[index], (range){0, chunk.bytes});
    spot in_data = past(data, chunk.start + part.start);
    spot in_slot = past(next_slot_for(width), part.start);
    add_copy(planner, to_slot ? in_slot : in_data, to_slot ? in_data : in_slot, part.bytes);
  }
}

/* Of two members, one copies while the other folds, and no result has to come back. */
static void plan_pair_fold(planner *planner, int32_t receiver, spot input, spot data, uint64_t bytes,
                           combiner combiner) {
  uint64_t width = pipelined_width(planner, bytes);
  bool receives = planner->layout->host.index == receiver;
  for (uint64_t index = 0; index * width < bytes; index++) {
    range chunk = window(bytes, width, index);
    if (!receives) add_publication(planner, next_slot_for(chunk.bytes), past(input, chunk.start), chunk.bytes);
    add_host_barrier(planner);
    planner->agreement = false;
    if (!receives) continue;
    add_slot_fold(planner, STEP_FOLD_SLOTS, combiner, past(data, chunk.start), past(input, chunk.start),
                  slot_for(0, chunk.bytes), chunk.bytes);
  }
}

/*
 * A reduction in chunks, of which each member folds one share. A member puts a chunk in its slot; after the barrier the
 * others fold their shares of it and write the results over them; after the next it takes the results out, and puts the
 * next chunk but one in their place. So there is one barrier for each chunk, and whoever writes a cache line has just
 * read it. Between cores that share no cache, that is over twice as fast as having one writer for each slot.
 *
 * With one receiver, results go to its slot alone, and the other members' `data` is not touched.
 */
void plan_host_fold(planner *planner, int32_t receiver, spot input, spot data, uint64_t bytes, combiner combiner) {
  const team *host = &planner->layout->host;
  if (bytes == 0) return;
  if (host->size == 2 && receiver != EVERYONE) {
    plan_pair_fold(planner, receiver, input, data, bytes, combiner);
    return;
  }
  uint64_t width = least(planner->tuning->host_chunk, bytes);
  uint64_t chunks = (bytes + width - 1) / width;
  range own = share(width, host->size, host->index);
  bool receives = receiver == EVERYONE || receiver == host->index;
  spot in_slot = past(slot_for(receiver == EVERYONE ? 0 : receiver, width), own.start);
  for (uint64_t index = 0; index < chunks + 2; index++) {
    range chunk = window(bytes, width, index);
    if (index >= 2 && receives) copy_other_shares(planner, false, data, window(bytes, width, index - 2), own, width);
    copy_other_shares(planner, true, input, chunk, own, width);
    if (index <= chunks) add_host_barrier(planner);
    planner->agreement = false;
    add_slot_fold(planner, receiver == EVERYONE ? STEP_FOLD_SHARE : STEP_FOLD_SLOTS, combiner,
                  receives ? past(data, chunk.start + own.start) : in_slot, past(input, chunk.start + own.start),
                  in_slot, overlap(own, (range){0, chunk.bytes}).bytes);
  }
}

/* One member's data to the others. It fills the next slot while they empty the last. There is always a barrier. */
void plan_host_spread(planner *planner, int32_t giver, spot data, uint64_t bytes) {
  const team *host = &planner->layout->host;
  if (host->size == 1) return;
  uint64_t width = pipelined_width(planner, bytes);
  for (uint64_t index = 0; index == 0 || index * width < bytes; index++) {
    range chunk = window(bytes, width, index);
    if (host->index == giver)
      add_publication(planner, next_slot_for(chunk.bytes), past(data, chunk.start), chunk.bytes);
    add_host_barrier(planner);
    planner->agreement = false;
    if (host->index != giver) add_copy(planner, past(data, chunk.start), slot_for(giver, chunk.bytes), chunk.bytes);
  }
}
