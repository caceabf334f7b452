/* Writing steps, and the agreement that every call starts with. */
#include "collectives/planner.h"

#include <stdlib.h>

#define STREAM_BYTES (16 * KIB)

static step *add_step(planner *planner) {
  step_list *list = planner->list;
  if (list->count == list->capacity) {
    uint32_t capacity = list->capacity ? list->capacity * 2 : 64;
    step *steps = realloc(list->steps, capacity * sizeof(step));
    if (!steps) {
      list->out_of_memory = true;
      return &planner->spare;
    }
    list->steps = steps;
    list->capacity = capacity;
  }
  return &list->steps[list->count++];
}

void add_local(planner *planner, step_kind kind, spot target, spot source, uint64_t bytes) {
  if (bytes > 0) *add_step(planner) = (step){.kind = kind, .source = source, .target = target, .bytes = bytes};
}

void add_copy(planner *planner, spot target, spot source, uint64_t bytes) {
  bool is_there = target.area == source.area && target.member == source.member && target.offset == source.offset;
  if (!is_there) add_local(planner, STEP_COPY, target, source, bytes);
}

void add_publication(planner *planner, spot target, spot source, uint64_t bytes) {
  add_local(planner, bytes >= STREAM_BYTES ? STEP_STREAM : STEP_COPY, target, source, bytes);
}

void add_slot_fold(planner *planner, step_kind kind, combiner combiner, spot target, spot operand, spot in_slot,
                   uint64_t bytes) {
  if (bytes == 0) return;
  *add_step(planner) = (step){
      .kind = kind, .combiner = combiner, .source = in_slot, .target = target, .operand = operand, .bytes = bytes};
}

void add_host_barrier(planner *planner) {
  *add_step(planner) = (step){.kind = STEP_HOST_BARRIER, .agreement = planner->agreement};
}

void add_fold_exchange(planner *planner, int32_t to, spot source, uint64_t send_bytes, int32_t from, spot target,
                       spot operand, uint64_t bytes, combiner combiner) {
  if (!planner->agreement && send_bytes == 0) to = NOBODY;
  if (!planner->agreement && bytes == 0) from = NOBODY;
  if (to == NOBODY && from == NOBODY) return;
  *add_step(planner) =
      (step){STEP_EXCHANGE, combiner, planner->agreement, to, from, source, target, operand, send_bytes, bytes};
}

void add_exchange(planner *planner, int32_t to, spot source, uint64_t send_bytes, int32_t from, spot target,
                  uint64_t bytes) {
  add_fold_exchange(planner, to, source, send_bytes, from, target, target, bytes, COPYING);
}

void add_send(planner *planner, int32_t to, spot source, uint64_t bytes) {
  add_exchange(planner, to, source, bytes, NOBODY, at(SCRATCH, 0), 0);
}

void add_receive(planner *planner, int32_t from, spot target, uint64_t bytes) {
  add_exchange(planner, NOBODY, at(SCRATCH, 0), 0, from, target, bytes);
}

void plan_agreement(planner *planner, spot input, spot data, uint64_t bytes, combiner combiner) {
  const layout *layout = planner->layout;
  bool leads = layout->host.index == 0;
  planner->agreement = true;
  if (layout->host.size > 1) {
    add_copy(planner, next_slot_for(bytes), input, bytes);
    add_host_barrier(planner);
    if (leads || on_one_host(planner)) {
      add_slot_fold(planner, STEP_FOLD_SLOTS, combiner, data, input, slot_for(0, bytes), bytes);
    }
    input = data;
  }
  if (leads) plan_doubling(planner, &layout->leaders, input, data, bytes, combiner);
  planner->agreement = false;
  if (!on_one_host(planner)) plan_host_spread(planner, 0, data, bytes);
}

void plan_bare_agreement(planner *planner) {
  if (planner->piece == 0) plan_agreement(planner, at(SCRATCH, 0), at(SCRATCH, 0), 0, COPYING);
}

bool plan_piece(const layout *layout, const plan_call *call, uint64_t piece, step_list *list) {
  planner planner;
  planner.layout = layout;
  planner.call = call;
  planner.tuning = &layout->tuning;
  planner.list = list;
  planner.piece = piece;
  planner.agreement = false;
  list->count = 0;
  switch (call->collective) {
  case MUSTER_OP_ALLREDUCE:
  case MUSTER_OP_REDUCE:
  case MUSTER_OP_REDUCE_SCATTER: return plan_reduction(&planner);
  case MUSTER_OP_BROADCAST: return plan_broadcast(&planner);
  case MUSTER_OP_ALLGATHER: return plan_allgather(&planner);
  case MUSTER_OP_GATHER: return plan_gather(&planner);
  case MUSTER_OP_SCATTER: return plan_scatter(&planner);
  case MUSTER_OP_ALLTOALL: return plan_alltoall(&planner);
  default: plan_bare_agreement(&planner); return false;
  }
}

static int32_t find_smallest_host(int32_t size, const int32_t *host_of, int32_t *counts) {
  int32_t smallest = size;
  for (int32_t host = 0; host < size; host++) counts[host] = 0;
  for (int32_t rank = 0; rank < size; rank++) counts[host_of[rank]]++;
  for (int32_t host = 0; host < size && counts[host] > 0; host++) {
    if (counts[host] < smallest) smallest = counts[host];
  }
  return smallest;
}

void layout_init(layout *layout, int32_t rank, int32_t size, const int32_t *host_of, int32_t *storage) {
  int32_t *members = storage;
  int32_t *leaders = storage + size;
  layout->host_of = host_of;
  layout->world = (team){size, rank, NULL};
  layout->host = (team){0, NOBODY, members};
  layout->leaders = (team){0, NOBODY, leaders};
  layout->smallest_host = find_smallest_host(size, host_of, storage);
  for (int32_t other = 0; other < size; other++) {
    if (host_of[other] == layout->leaders.size) {
      if (other == rank) layout->leaders.index = layout->leaders.size;
      leaders[layout->leaders.size++] = other;
    }
    if (host_of[other] == host_of[rank]) {
      if (other == rank) layout->host.index = layout->host.size;
      members[layout->host.size++] = other;
    }
  }
}
