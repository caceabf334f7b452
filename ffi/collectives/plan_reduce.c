/*
 * All-reduce, reduce and reduce-scatter: one reduction, of which each rank keeps all, some or nothing. So all three
 * give the same bits. Across hosts it runs within each host, then among the leaders, then back within each host.
 */
#include "collectives/planner.h"

static int32_t choose_for_links(const planner *planner, const team *team) {
  const muster_tuning *tuning = planner->tuning;
  uint64_t bytes = planner->request->bytes;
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

static bool fits_opening(const planner *planner) {
  const layout *layout = planner->layout;
  uint64_t bytes = planner->request->bytes;
  if (bytes == 0) return true;
  if (planner->tuning->algorithm != MUSTER_AUTO || bytes > SLOT_BYTES) return false;
  if (!on_one_host(planner)) return choose_for_links(planner, &layout->leaders) == MUSTER_DOUBLING;
  return bytes <= CACHE_LINE || bytes * (uint64_t)(layout->host.size - 1) <= planner->tuning->host_whole;
}

static void plan_fold(planner *planner, spot data, uint64_t bytes) {
  const layout *layout = planner->layout;
  if (is_flat(planner)) {
    plan_bare_opening(planner);
    plan_over_links(planner, &layout->world, data, bytes);
  } else if (on_one_host(planner)) {
    plan_host_fold(planner, data, bytes, true);
  } else if (layout->world.size == 2) {
    /* Between two ranks any first exchange has the pattern of the opening, and can stand in for it. */
    planner->opening = planner->piece == 0;
    plan_over_links(planner, &layout->world, data, bytes);
  } else {
    plan_bare_opening(planner);
    plan_host_fold(planner, data, bytes, layout->host.index == 0);
    if (layout->host.index == 0) plan_over_links(planner, &layout->leaders, data, bytes);
    plan_host_spread(planner, 0, data, bytes);
  }
}

/* A part that this rank keeps whole is reduced in the output; any other in scratch memory. */
static void plan_part(planner *planner, range part, bool in_opening) {
  const request *request = planner->request;
  range kept = overlap(part, blocks(request->offsets, 0, 1));
  bool keeps_all = kept.bytes == part.bytes;
  spot output = at(OUTPUT, kept.start - request->offsets[0]);
  spot data = keeps_all ? output : at(SCRATCH, 0);
  if (!keeps_all || !request->in_place) add_copy(planner, data, at(INPUT, part.start), part.bytes);
  if (in_opening) {
    plan_opening(planner, data, part.bytes, FOLDING);
  } else {
    plan_fold(planner, data, part.bytes);
  }
  if (!keeps_all) add_copy(planner, output, past(data, kept.start - part.start), kept.bytes);
  if (request->needs_finish) add_local(planner, STEP_FINISH, COPYING, output, output, kept.bytes);
}

/*
 * Where every rank of a one-host world works in place on a file, each folds its share straight across all the files.
 * Nothing is copied, and the only wait is at the end, until nobody is writing to this rank's file any more.
 */
static bool plan_across_files(planner *planner, uint64_t index) {
  const team *host = &planner->layout->host;
  range own = share(planner->request->bytes, host->size, host->index);
  range part = window(own.bytes, SCRATCH_BYTES, index);
  spot data = at(OUTPUT, own.start + part.start);
  add_local(planner, STEP_FOLD_FILES, FOLDING, data, data, part.bytes);
  if (part.start + part.bytes < own.bytes) return true;
  add_meeting(planner, STEP_MEET);
  return false;
}

bool plan_reduce(planner *planner) {
  const layout *layout = planner->layout;
  const request *request = planner->request;
  if (fits_opening(planner)) {
    plan_part(planner, (range){0, request->bytes}, true);
    return false;
  }
  uint64_t index = planner->piece;
  uint64_t width = planner->tuning->segment * (uint64_t)(is_flat(planner) ? layout->world : layout->leaders).size;
  if (on_one_host(planner) && layout->host.size > 1 && !is_flat(planner)) {
    if (planner->piece == 0) {
      planner->opening = true;
      add_meeting(planner, STEP_OFFER_FILE);
      planner->opening = false;
      add_meeting(planner, STEP_ATTACH_FILES);
      return true;
    }
    index--;
    if (request->files_shared) return plan_across_files(planner, index);
    width = 16 * planner->tuning->host_chunk;
  }
  range part = window(request->bytes, least(width, SCRATCH_BYTES), index);
  plan_part(planner, part, false);
  return part.start + part.bytes < request->bytes;
}
