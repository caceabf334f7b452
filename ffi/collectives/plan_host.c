/* Algorithms among the ranks of one host, through the segment. */
#include "collectives/planner.h"

/* Copies a chunk between the data and the next slot, all but this rank's own share of it. */
static void copy_other_shares(planner *planner, bool to_next_slot, spot data, range chunk, range own, uint64_t width) {
  range parts[] = {{0, own.start}, {own.start + own.bytes, width}};
  for (int index = 0; index < 2; index++) {
    range part = overlap(parts[index], (range){0, chunk.bytes});
    spot in_data = past(data, chunk.start + part.start);
    spot in_next_slot = past(next_slot_for(width), part.start);
    add_copy(planner, to_next_slot ? in_next_slot : in_data, to_next_slot ? in_data : in_next_slot, part.bytes);
  }
}

/*
 * All-reduce in chunks, of which each member folds one share. A member puts a chunk in its slot; after the barrier the
 * others fold their shares of it and write the results over them; after the next it takes the results out, and puts the
 * next chunk but one in their place. So there is one barrier for each chunk, and whoever writes a cache line has just
 * read it. Between cores that share no cache, that is over twice as fast as having one writer for each slot.
 */
void plan_host_fold(planner *planner, spot data, uint64_t bytes, bool wants_result) {
  const team *host = &planner->layout->host;
  if (host->size == 1 || bytes == 0) return;
  uint64_t width = least(planner->tuning->host_chunk, bytes);
  uint64_t chunks = (bytes + width - 1) / width;
  range own = share(width, host->size, host->index);
  for (uint64_t index = 0; index < chunks + 2; index++) {
    range chunk = window(bytes, width, index);
    if (index >= 2 && wants_result)
      copy_other_shares(planner, false, data, window(bytes, width, index - 2), own, width);
    copy_other_shares(planner, true, data, chunk, own, width);
    if (index <= chunks) add_host_barrier(planner);
    planner->agreement = false;
    add_local(planner, STEP_FOLD_SHARE, FOLDING, past(data, chunk.start + own.start),
              past(slot_for(0, width), own.start), overlap(own, (range){0, chunk.bytes}).bytes);
  }
}

/* One member's data to the others. It fills the next slot while they empty the last. There is always a barrier. */
void plan_host_spread(planner *planner, int32_t giver, spot data, uint64_t bytes) {
  const team *host = &planner->layout->host;
  if (host->size == 1) return;
  /* In quarters, a payload of a chunk or two still keeps both sides busy. */
  uint64_t width = least(most(share(bytes, 4, 0).bytes, 8 * KIB), planner->tuning->host_chunk);
  for (uint64_t index = 0; index == 0 || index * width < bytes; index++) {
    range chunk = window(bytes, width, index);
    if (host->index == giver)
      add_publication(planner, next_slot_for(chunk.bytes), past(data, chunk.start), chunk.bytes);
    add_host_barrier(planner);
    planner->agreement = false;
    if (host->index != giver) add_copy(planner, past(data, chunk.start), slot_for(giver, chunk.bytes), chunk.bytes);
  }
}
