/* Large reduces and reduce-scatters, which send each part of the result only to the rank that keeps it. */
#include "collectives/planner.h"

#include <stdlib.h>

/* A piece takes the same fraction of every rank's block, so that all links carry their part of it at once. */
typedef struct {
  uint64_t index;
  uint64_t count;
} fraction;

static uint64_t whole_lines(uint64_t bytes) {
  return (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static fraction piece_of(const planner *planner, uint64_t width, uint64_t index) {
  return (fraction){index, (planner->call->bytes + width - 1) / width};
}

static range window_of(const planner *planner, int32_t rank, fraction piece) {
  range block = kept_range(planner, rank);
  range part = window(block.bytes, whole_lines((block.bytes + piece.count - 1) / piece.count), piece.index);
  return (range){block.start + part.start, part.bytes};
}

bool can_scatter(const planner *planner, uint64_t spare_bytes) {
  /* Each rank's window is rounded up to a cache line. */
  return (uint64_t)planner->layout->world.size * CACHE_LINE <= spare_bytes;
}

/* One barrier for each piece: a member puts up the others' windows, and folds its own from their slots. */
bool plan_reduce_scatter_on_host(planner *planner, combiner combiner) {
  const team *world = &planner->layout->world;
  fraction piece = piece_of(planner, planner->tuning->host_chunk, planner->piece);
  spot own_place = at(SLOT, 0);
  uint64_t offset = SLOT_INLINE_BYTES;
  for (int32_t rank = 0; rank < world->size; rank++) {
    range part = window_of(planner, rank, piece);
    if (rank == world->index) {
      own_place.offset = offset;
    } else {
      add_publication(planner, at(NEXT_SLOT, offset), at(INPUT, part.start), part.bytes);
    }
    offset += whole_lines(part.bytes);
  }
  add_host_barrier(planner);
  reduced_part own = locate_part(planner, window_of(planner, world->index, piece));
  add_slot_fold(planner, STEP_FOLD_SLOTS, combiner, own.output, own.input, own_place, own.kept.bytes);
  return piece.index + 1 < piece.count;
}

/* The member of the linked team that stands for a rank. */
static int32_t member_for(const planner *planner, int32_t rank) {
  return is_flat(planner) ? rank : planner->layout->host_of[rank];
}

/* Gives each member of the linked team the windows of its ranks, end to end in scratch memory. Returns their sum. */
static uint64_t lay_out_portions(const planner *planner, fraction piece, portion *portions) {
  const team *team = linked_team(planner);
  int32_t core = core_size(team);
  for (int32_t rank = 0; rank < planner->layout->world.size; rank++) {
    portions[member_for(planner, rank)].bytes += window_of(planner, rank, piece).bytes;
  }
  uint64_t total = 0;
  for (int32_t inner = 0; inner < core; inner++) {
    for (int32_t member = inner; member < team->size; member += core) {
      portions[member] = (portion){at(SCRATCH, total), at(SCRATCH, total), total, portions[member].bytes};
      total += portions[member].bytes;
    }
  }
  return total;
}

static void fill_portions(planner *planner, fraction piece, portion *portions) {
  for (int32_t rank = 0; rank < planner->layout->world.size; rank++) {
    range part = window_of(planner, rank, piece);
    portion *portion = &portions[member_for(planner, rank)];
    add_copy(planner, portion->input, at(INPUT, part.start), part.bytes);
    portion->input.offset += part.bytes;
  }
  for (int32_t member = 0; member < linked_team(planner)->size; member++) {
    portions[member].input = portions[member].result;
  }
}

/* A leader hands its host's other ranks their windows of its portion, which follow its own. */
static void deal_portion(planner *planner, fraction piece, spot result) {
  const team *host = &planner->layout->host;
  for (int32_t member = 0; member < host->size; member++) {
    uint64_t bytes = window_of(planner, host->ranks[member], piece).bytes;
    if (member > 0) add_send(planner, host->ranks[member], result, bytes);
    result.offset += bytes;
  }
}

bool plan_reduce_scatter_over_links(planner *planner, uint64_t index) {
  const layout *layout = planner->layout;
  const team *team = linked_team(planner);
  portion *portions = calloc((size_t)team->size, sizeof(portion));
  if (!portions) {
    planner->list->out_of_memory = true;
    return false;
  }
  fraction piece = piece_of(planner, piece_width(planner), index);
  uint64_t total = lay_out_portions(planner, piece, portions);
  reduced_part own = locate_part(planner, window_of(planner, layout->world.index, piece));
  bool by_ring = choose_for_links(planner) == MUSTER_RING;
  plan_agreement_for_links(planner);

  if (by_ring && team->size == layout->world.size) {
    /* Each portion is one window, so it can be read where it lies. */
    for (int32_t rank = 0; rank < team->size; rank++) {
      portions[rank].input = at(INPUT, window_of(planner, rank, piece).start);
    }
    portions[team->index].input = own.input;
    portions[team->index].result = own.output;
  } else {
    fill_portions(planner, piece, portions);
    plan_fold_to_leader(planner, at(SCRATCH, 0), at(SCRATCH, 0), total);
  }

  if (team->index == NOBODY) {
    add_receive(planner, layout->host.ranks[0], own.output, own.kept.bytes);
  } else {
    if (by_ring) {
      plan_ring_scatter(planner, team, portions);
    } else {
      plan_halving_scatter(planner, team, portions, at(SCRATCH, 0), total);
    }
    own.data = portions[team->index].result;
    if (!is_flat(planner)) deal_portion(planner, piece, own.data);
  }
  add_result(planner, &own);
  free(portions);
  return piece.index + 1 < piece.count;
}

/* The first piece passes every member in turn, so pieces are short enough for that to take a quarter of the time. */
static uint64_t chain_width(const planner *planner) {
  uint64_t width = share(planner->call->bytes, 4 * linked_team(planner)->size, 0).bytes;
  return least(most(width, planner->tuning->ring_share), planner->tuning->segment);
}

bool plan_reduce_over_links(planner *planner, uint64_t index) {
  const plan_call *call = planner->call;
  const team *team = linked_team(planner);
  int32_t rank = planner->layout->world.index;
  int32_t last = member_for(planner, call->root);
  bool by_chain = choose_for_links(planner) == MUSTER_RING;
  range whole = window(call->bytes, by_chain ? chain_width(planner) : piece_width(planner), index);
  reduced_part part = locate_part(planner, whole);
  plan_agreement_for_links(planner);
  spot partial = plan_fold_to_leader(planner, part.input, part.data, whole.bytes);
  if (team->index != NOBODY) {
    (by_chain ? plan_chain_reduce : plan_halving)(planner, team, last, partial, part.data, whole.bytes);
    if (team->index == last && rank != call->root) add_send(planner, call->root, part.data, whole.bytes);
  } else if (rank == call->root) {
    add_receive(planner, team_rank(team, last), part.data, whole.bytes);
  }
  add_result(planner, &part);
  return whole.start + whole.bytes < call->bytes;
}
