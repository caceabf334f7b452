/*
 * Chooses how a reduction runs, and plans all-reduce. Across hosts that runs within each host, then among the leaders
 * or in rails, then back within each host. A small reduce or reduce-scatter is an all-reduce of which each rank keeps a
 * part.
 */
#include "collectives/planner.h"

range kept_range(const planner *planner, int32_t rank) {
  const plan_call *call = planner->call;
  if (call->collective == MUSTER_OP_REDUCE_SCATTER) return blocks(call->offsets, rank, rank + 1);
  return (range){0, call->collective == MUSTER_OP_ALLREDUCE || rank == call->root ? call->bytes : 0};
}

reduced_part locate_part(const planner *planner, range part) {
  range own = kept_range(planner, planner->layout->world.index);
  range kept = overlap(part, own);
  bool keeps_all = kept.bytes == part.bytes;
  spot output = at(OUTPUT, kept.start - own.start);
  return (reduced_part){.input = keeps_all && planner->call->in_place ? output : at(INPUT, part.start),
                        .data = keeps_all ? output : at(SCRATCH, 0),
                        .output = output,
                        .kept = {kept.start - part.start, kept.bytes}};
}

void add_result(planner *planner, const reduced_part *part) {
  spot result = past(part->data, part->kept.start);
  if (planner->call->needs_finish) {
    add_local(planner, STEP_FINISH, part->output, result, part->kept.bytes);
  } else {
    add_copy(planner, part->output, result, part->kept.bytes);
  }
}

int32_t choose_for_links(const planner *planner) {
  const muster_tuning *tuning = planner->tuning;
  uint64_t bytes = planner->call->bytes;
  uint64_t hosts = (uint64_t)planner->layout->leaders.size;
  bool keeps_all = planner->call->collective == MUSTER_OP_ALLREDUCE;
  if (is_flat(planner)) return (int32_t)tuning->algorithm;
  if (bytes <= (hosts == 2 && keeps_all ? tuning->doubling_pair : tuning->doubling)) return MUSTER_DOUBLING;
  return hosts == 2 || bytes >= tuning->ring_share * hosts ? MUSTER_RING : MUSTER_HALVING;
}

void plan_agreement_for_links(planner *planner) {
  if (planner->layout->world.size == 2 && !is_flat(planner)) {
    /* Between two ranks any first exchange has the pattern of the agreement, and can stand in for it. */
    planner->agreement = planner->piece == 0;
  } else {
    plan_bare_agreement(planner);
  }
}

spot plan_fold_to_leader(planner *planner, spot input, spot data, uint64_t bytes) {
  if (is_flat(planner) || planner->layout->host.size == 1) return input;
  plan_host_fold(planner, 0, input, data, bytes, FOLDING);
  return data;
}

static bool uses_rails(const planner *planner) {
  return !is_flat(planner) && choose_for_links(planner) == MUSTER_RING;
}

void plan_allreduce_over_links(planner *planner, spot input, spot data, uint64_t bytes) {
  const team *team = linked_team(planner);
  plan_agreement_for_links(planner);
  if (uses_rails(planner)) {
    plan_rails(planner, input, data, bytes);
    return;
  }
  spot partial = plan_fold_to_leader(planner, input, data, bytes);
  if (team->index != NOBODY) {
    switch (choose_for_links(planner)) {
    case MUSTER_DOUBLING: plan_doubling(planner, team, partial, data, bytes, FOLDING); break;
    case MUSTER_HALVING: plan_halving(planner, team, EVERYONE, partial, data, bytes); break;
    default: plan_ring(planner, place_in(team), partial, data, bytes);
    }
  }
  if (!is_flat(planner)) plan_host_spread(planner, 0, data, bytes);
}

uint64_t piece_width(const planner *planner) {
  uint64_t width = planner->tuning->segment * (uint64_t)linked_team(planner)->size;
  /* Only an all-reduce has room in its output, and so needs no second half of the scratch memory. */
  if (planner->call->collective != MUSTER_OP_ALLREDUCE) return least(width, SCRATCH_BYTES / 2);
  if (uses_rails(planner)) width *= (uint64_t)count_rails(planner, planner->call->bytes);
  return least(width, SCRATCH_BYTES);
}

bool fits_agreement_over_links(const planner *planner, uint64_t bytes) {
  return planner->tuning->algorithm == MUSTER_AUTO && bytes <= SLOT_BYTES &&
         choose_for_links(planner) == MUSTER_DOUBLING;
}

bool plan_reduction_over_links(planner *planner, uint64_t index) {
  const plan_call *call = planner->call;
  if (choose_for_links(planner) != MUSTER_DOUBLING) {
    if (call->collective == MUSTER_OP_REDUCE) return plan_reduce_over_links(planner, index);
    if (call->collective == MUSTER_OP_REDUCE_SCATTER && can_scatter(planner, SCRATCH_BYTES - piece_width(planner))) {
      return plan_reduce_scatter_over_links(planner, index);
    }
  }
  bool in_agreement = planner->piece == 0 && fits_agreement_over_links(planner, call->bytes);
  range whole = in_agreement ? (range){0, call->bytes} : window(call->bytes, piece_width(planner), index);
  reduced_part part = locate_part(planner, whole);
  if (in_agreement) {
    plan_agreement(planner, part.input, part.data, whole.bytes, FOLDING);
  } else {
    plan_allreduce_over_links(planner, part.input, part.data, whole.bytes);
  }
  add_result(planner, &part);
  return whole.start + whole.bytes < call->bytes;
}

/* Every member puts up all of its input, and folds what it keeps. One barrier does it. */
static void plan_small_on_host(planner *planner, combiner combiner) {
  uint64_t bytes = planner->call->bytes;
  range kept = kept_range(planner, planner->layout->world.index);
  add_copy(planner, next_slot_for(bytes), at(INPUT, 0), bytes);
  add_host_barrier(planner);
  add_slot_fold(planner, STEP_FOLD_SLOTS, combiner, at(OUTPUT, 0), at(INPUT, kept.start),
                past(slot_for(0, bytes), kept.start), kept.bytes);
}

static bool plan_on_host(planner *planner) {
  const plan_call *call = planner->call;
  const muster_tuning *tuning = planner->tuning;
  uint64_t others = (uint64_t)planner->layout->host.size - 1;
  combiner combiner = call->needs_finish ? AVERAGING : FOLDING;
  planner->agreement = planner->piece == 0;
  bool is_small = call->bytes <= CACHE_LINE || call->bytes * others <= tuning->host_whole;
  if (tuning->algorithm == MUSTER_AUTO && is_small && call->bytes <= SLOT_BYTES) {
    plan_small_on_host(planner, combiner);
    return false;
  }
  if (call->collective == MUSTER_OP_REDUCE_SCATTER && can_scatter(planner, SLOT_BYTES - tuning->host_chunk)) {
    return plan_reduce_scatter_on_host(planner, combiner);
  }
  range whole = window(call->bytes, least(16 * tuning->host_chunk, SCRATCH_BYTES), planner->piece);
  reduced_part part = locate_part(planner, whole);
  int32_t receiver = call->collective == MUSTER_OP_REDUCE ? call->root : EVERYONE;
  plan_host_fold(planner, receiver, part.input, part.data, whole.bytes, combiner);
  add_copy(planner, part.output, past(part.data, part.kept.start), part.kept.bytes);
  return whole.start + whole.bytes < call->bytes;
}

static bool plan_alone(planner *planner) {
  range whole = window(planner->call->bytes, SCRATCH_BYTES, planner->piece);
  reduced_part part = locate_part(planner, whole);
  part.data = part.input;
  add_result(planner, &part);
  return whole.start + whole.bytes < planner->call->bytes;
}

bool plan_reduction(planner *planner) {
  if (planner->call->bytes == 0) {
    plan_bare_agreement(planner);
    return false;
  }
  if (planner->layout->world.size == 1) return plan_alone(planner);
  if (on_one_host(planner) && !is_flat(planner)) return plan_on_host(planner);
  return planner->call->needs_finish ? plan_mean_over_links(planner)
                                     : plan_reduction_over_links(planner, planner->piece);
}
