/*
 * A mean over links. It is the sum, divided. But a sum can overflow where its mean does not, and scaling the inputs
 * down first would lose small values. So the ranks first agree whether any holds a value so large. If one does, they
 * also sum their inputs scaled down, and take from that second sum just the elements that the first has lost.
 *
 * On one host a single step has all the operands, and sees to this by itself.
 */
#include "collectives/planner.h"

static void add_mean(planner *planner, const reduced_part *part, spot scaled) {
  add_result(planner, part);
  add_local(planner, STEP_RECOVER, part->output, past(scaled, part->kept.start), part->kept.bytes);
}

/* Both sums ride in the agreement, which is quicker than asking whether the second is needed. */
static void plan_small_mean(planner *planner) {
  uint64_t bytes = planner->call->bytes;
  reduced_part part = locate_part(planner, (range){0, bytes});
  part.data = at(SCRATCH, 0);
  spot scaled = at(SCRATCH, bytes);
  add_copy(planner, part.data, part.input, bytes);
  add_local(planner, STEP_SCALE_DOWN, scaled, part.input, bytes);
  plan_agreement(planner, part.data, part.data, 2 * bytes, FOLDING);
  add_mean(planner, &part, scaled);
}

static void plan_scan(planner *planner, range part) {
  spot flag = at(SCRATCH, 0);
  if (part.start == 0) add_local(planner, STEP_ZERO, flag, flag, 1);
  add_local(planner, STEP_FLAG_LARGE, flag, at(INPUT, part.start), part.bytes);
  if (part.start + part.bytes < planner->call->bytes) return;
  plan_agreement(planner, flag, flag, 1, MERGING);
  add_local(planner, STEP_READ_FLAG, flag, flag, 1);
}

static bool plan_both_sums(planner *planner, uint64_t index) {
  uint64_t width = piece_width(planner);
  range whole = window(planner->call->bytes, width, index);
  reduced_part part = locate_part(planner, whole);
  spot scaled = at(SCRATCH, part.data.area == SCRATCH ? width : 0);
  add_local(planner, STEP_SCALE_DOWN, scaled, part.input, whole.bytes);
  plan_allreduce_over_links(planner, scaled, scaled, whole.bytes);
  plan_allreduce_over_links(planner, part.input, part.data, whole.bytes);
  add_mean(planner, &part, scaled);
  return whole.start + whole.bytes < planner->call->bytes;
}

bool plan_mean_over_links(planner *planner) {
  const plan_call *call = planner->call;
  if (2 * call->bytes <= planner->tuning->doubling && fits_agreement_over_links(planner, 2 * call->bytes)) {
    plan_small_mean(planner);
    return false;
  }
  uint64_t width = 16 * planner->tuning->segment;
  uint64_t scans = (call->bytes + width - 1) / width;
  if (planner->piece < scans) {
    plan_scan(planner, window(call->bytes, width, planner->piece));
    return true;
  }
  return (call->may_overflow ? plan_both_sums : plan_reduction_over_links)(planner, planner->piece - scans);
}
