/* Algorithms among the ranks of one host, through the board. */
#include "planner.h"

/*
 * All-reduce in chunks, of which each member folds one share. A slot is laid out like a chunk: the other members'
 * shares hold this rank's input for them, and its own share holds its result from the chunk before. So one meeting for
 * each chunk serves both directions, and each member copies 2n at most, however many there are.
 */
void plan_host_fold(planner *planner, spot data, uint64_t bytes, bool wants_result) {
  const team *host = &planner->layout->host;
  if (host->size == 1 || bytes == 0) return;
  uint64_t width = least(planner->tuning->host_chunk, bytes);
  range own = share(width, host->size, host->index);
  range after = {own.start + own.bytes, width - own.start - own.bytes};
  spot draft = draft_for(width);
  range last = {0, 0};
  for (uint64_t index = 0; index == 0 || last.bytes > 0; index++) {
    range chunk = window(bytes, width, index);
    range filled = {0, chunk.bytes};
    add_copy(planner, draft, past(data, chunk.start), least(own.start, chunk.bytes));
    add_copy(planner, past(draft, after.start), past(data, chunk.start + after.start), overlap(after, filled).bytes);
    add_meeting(planner, STEP_MEET);
    for (int32_t distance = 1; wants_result && distance < host->size; distance++) {
      int32_t member = around(host, distance);
      range result = overlap(share(width, host->size, member), (range){0, last.bytes});
      add_copy(planner, past(data, last.start + result.start), past(slot_for(member, width), result.start),
               result.bytes);
    }
    spot mine = past(data, chunk.start + own.start);
    uint64_t folded = overlap(own, filled).bytes;
    add_local(planner, STEP_FOLD_SLOTS, FOLDING, mine, past(slot_for(0, width), own.start), folded);
    add_copy(planner, past(draft, own.start), mine, folded);
    last = chunk;
  }
}

/* One member's data to the others. It fills the next slot while they empty the last. There is always a meeting. */
void plan_host_spread(planner *planner, int32_t giver, spot data, uint64_t bytes) {
  const team *host = &planner->layout->host;
  if (host->size == 1) return;
  /* In quarters, a payload of a chunk or two still keeps both sides busy. */
  uint64_t width = least(most(share(bytes, 4, 0).bytes, 8 * KIB), planner->tuning->host_chunk);
  for (uint64_t index = 0; index == 0 || index * width < bytes; index++) {
    range chunk = window(bytes, width, index);
    if (host->index == giver) add_copy(planner, draft_for(chunk.bytes), past(data, chunk.start), chunk.bytes);
    add_meeting(planner, STEP_MEET);
    planner->opening = false;
    if (host->index != giver) add_copy(planner, past(data, chunk.start), slot_for(giver, chunk.bytes), chunk.bytes);
  }
}
