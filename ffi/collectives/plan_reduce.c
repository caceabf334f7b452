/*
 * All-reduce, reduce and reduce-scatter: one reduction, of which each rank keeps all, some or nothing. So all three
 * give the same bits. Across hosts it runs within each host, then among the leaders, then back within each host.
 */
#include "collectives/planner.h"

static int32_t choose_for_links(const planner *planner, const team *team) {
  const muster_tuning *tuning = planner->tuning;
  uint64_t bytes = planner->call->bytes;
  if (is_flat(planner)) return (int32_t)tuning->algorithm;
  if (team->size == 2) return bytes <= tuning->doubling_pair ? MUSTER_DOUBLING : MUSTER_RING;
  if (bytes <= tuning->doubling) return MUSTER_DOUBLING;
  return bytes >= tuning->ring_share * (uint64_t)team->size ? MUSTER_RING : MUSTER_HALVING;
}

static void plan_over_links(planner *planner, const team *team, spot data, uint64_t bytes) {
  switch (choose_for_links(planner, team)) {
  case MUSTER_DOUBLING: plan_doubling(planner, team, data, bytes, FOLDING); break;
  case MUSTER_HALVING: plan_halving(planner, team, data, bytes); break;
  default: plan_ring(planner, team, data, bytes);
  }
}

static bool fits_agreement(const planner *planner) {
  const layout *layout = planner->layout;
  uint64_t bytes = planner->call->bytes;
  if (bytes == 0) return true;
  if (planner->tuning->algorithm != MUSTER_AUTO || bytes > SLOT_BYTES) return false;
  if (!on_one_host(planner)) return choose_for_links(planner, &layout->leaders) == MUSTER_DOUBLING;
  return bytes <= CACHE_LINE || bytes * (uint64_t)(layout->host.size - 1) <= planner->tuning->host_whole;
}

static void plan_fold(planner *planner, spot data, uint64_t bytes) {
  const layout *layout = planner->layout;
  if (is_flat(planner)) {
    plan_bare_agreement(planner);
    plan_over_links(planner, &layout->world, data, bytes);
  } else if (on_one_host(planner)) {
    planner->agreement = planner->piece == 0;
    plan_host_fold(planner, data, bytes, true);
  } else if (layout->world.size == 2) {
    /* Between two ranks any first exchange has the pattern of the agreement, and can stand in for it. */
    planner->agreement = planner->piece == 0;
    plan_over_links(planner, &layout->world, data, bytes);
  } else {
    plan_bare_agreement(planner);
    plan_host_fold(planner, data, bytes, layout->host.index == 0);
    if (layout->host.index == 0) plan_over_links(planner, &layout->leaders, data, bytes);
    plan_host_spread(planner, 0, data, bytes);
  }
}

/* What this rank's output holds of the result. */
static range kept_range(const planner *planner) {
  const plan_call *call = planner->call;
  int32_t rank = planner->layout->world.index;
  if (call->collective == MUSTER_OP_REDUCE_SCATTER) return blocks(call->offsets, rank, rank + 1);
  return (range){0, call->collective == MUSTER_OP_ALLREDUCE || rank == call->root ? call->bytes : 0};
}

/* A part that this rank keeps whole is reduced in the output; any other in scratch memory. */
static void plan_part(planner *planner, range part, bool in_agreement) {
  const plan_call *call = planner->call;
  range kept = overlap(part, kept_range(planner));
  bool keeps_all = kept.bytes == part.bytes;
  spot output = at(OUTPUT, kept.start - kept_range(planner).start);
  spot data = keeps_all ? output : at(SCRATCH, 0);
  if (!keeps_all || !call->in_place) add_copy(planner, data, at(INPUT, part.start), part.bytes);
  if (in_agreement) {
    plan_agreement(planner, data, part.bytes, FOLDING);
  } else {
    plan_fold(planner, data, part.bytes);
  }
  if (!keeps_all) add_copy(planner, output, past(data, kept.start - part.start), kept.bytes);
  if (call->needs_finish) add_local(planner, STEP_FINISH, COPYING, output, output, kept.bytes);
}

bool plan_reduce(planner *planner) {
  const layout *layout = planner->layout;
  const plan_call *call = planner->call;
  if (fits_agreement(planner)) {
    plan_part(planner, (range){0, call->bytes}, true);
    return false;
  }
  uint64_t width = planner->tuning->segment * (uint64_t)(is_flat(planner) ? layout->world : layout->leaders).size;
  if (on_one_host(planner) && !is_flat(planner)) width = 16 * planner->tuning->host_chunk;
  range part = window(call->bytes, least(width, SCRATCH_BYTES), planner->piece);
  plan_part(planner, part, false);
  return part.start + part.bytes < call->bytes;
}
