/* The collectives that move one block for each rank: all-gather, gather, scatter and all-to-all. Sizes may differ. */
#include "collectives/planner.h"

static range block(const planner *planner, int32_t rank) {
  return blocks(planner->call->offsets, rank, rank + 1);
}

static range own_block(const planner *planner) {
  return block(planner, planner->layout->world.index);
}

/* The index-th window of a rank's block, as a range of the whole. */
static range block_window(const planner *planner, int32_t rank, uint64_t width, uint64_t index) {
  range whole = block(planner, rank);
  range part = window(whole.bytes, width, index);
  return (range){whole.start + part.start, part.bytes};
}

static uint64_t largest_block(const planner *planner) {
  uint64_t largest = 0;
  for (int32_t rank = 0; rank < planner->layout->world.size; rank++) {
    largest = most(largest, block(planner, rank).bytes);
  }
  return largest;
}

static bool fits_agreement(const planner *planner) {
  return planner->tuning->algorithm == MUSTER_AUTO && planner->call->bytes <= planner->tuning->merge;
}

/* Every rank gets the whole in `data`, as the bitwise or of inputs that are zero outside the part they give. */
static void plan_merge(planner *planner, spot data, range given) {
  add_local(planner, STEP_ZERO, data, data, planner->call->bytes);
  add_copy(planner, past(data, given.start), at(INPUT, 0), given.bytes);
  plan_agreement(planner, data, data, planner->call->bytes, MERGING);
}

static void keep_own(planner *planner, range part) {
  if (planner->call->in_place) return;
  add_copy(planner, at(OUTPUT, part.start), at(INPUT, part.start - own_block(planner).start), part.bytes);
}

/*
 * One barrier for each piece: everyone puts up a window of its block, and takes everyone else's. Each time that a slot
 * comes round again it passes to another member, who has read it since, and so has its cache lines.
 */
static void plan_host_allgather(planner *planner, uint64_t width) {
  const team *world = &planner->layout->world;
  range own = block_window(planner, world->index, width, planner->piece);
  int32_t shift = (int32_t)((planner->call->earlier_pieces + planner->piece) / 2 % (uint64_t)world->size);
  spot slot = {NEXT_SLOT, shift, next_slot_for(own.bytes).offset};
  planner->agreement = planner->piece == 0;
  if (world->size > 1) {
    add_copy(planner, slot, at(INPUT, own.start - own_block(planner).start), own.bytes);
  }
  keep_own(planner, own);
  if (world->size > 1) add_host_barrier(planner);
  for (int32_t distance = 1; distance < world->size; distance++) {
    int32_t member = around(world, distance);
    range part = block_window(planner, member, width, planner->piece);
    add_copy(planner, at(OUTPUT, part.start), slot_for((member + shift) % world->size, part.bytes), part.bytes);
  }
}

/* P - 1 rounds for each piece, in which a window of every block goes once round the ring. */
static void plan_ring_allgather(planner *planner, uint64_t width) {
  const team *world = &planner->layout->world;
  plan_bare_agreement(planner);
  keep_own(planner, block_window(planner, world->index, width, planner->piece));
  for (int32_t round = 0; round < world->size - 1; round++) {
    range out = block_window(planner, around(world, -round), width, planner->piece);
    range in = block_window(planner, around(world, -round - 1), width, planner->piece);
    add_exchange(planner, around(world, 1), at(OUTPUT, out.start), out.bytes, around(world, -1), at(OUTPUT, in.start),
                 in.bytes);
  }
}

bool plan_allgather(planner *planner) {
  bool on_segment = on_one_host(planner) && !is_flat(planner);
  if (!on_segment && fits_agreement(planner)) {
    plan_merge(planner, at(SCRATCH, 0), own_block(planner));
    add_copy(planner, at(OUTPUT, 0), at(SCRATCH, 0), planner->call->bytes);
    return false;
  }
  uint64_t width = on_segment ? planner->tuning->host_chunk : planner->tuning->segment;
  (on_segment ? plan_host_allgather : plan_ring_allgather)(planner, width);
  return (planner->piece + 1) * width < largest_block(planner);
}

/* Gather and scatter take the same routes in opposite directions. */
static void add_transfer(planner *planner, bool sends, int32_t peer, spot data, uint64_t bytes) {
  if (sends) {
    add_send(planner, peer, data, bytes);
  } else {
    add_receive(planner, peer, data, bytes);
  }
}

/*
 * The root deals with each rank itself where links are few or free. Otherwise each side of the root is a chain, which
 * keeps the root's sockets constant and costs no time, because its own link is the narrowest point either way.
 */
static bool plan_rooted(planner *planner, bool gathers) {
  const team *world = &planner->layout->world;
  const plan_call *call = planner->call;
  int32_t rank = world->index;
  int32_t root = call->root;
  bool direct = planner->tuning->algorithm != MUSTER_RING &&
                (on_one_host(planner) || (uint64_t)world->size <= planner->tuning->direct_ranks);
  range part = window(call->bytes, planner->tuning->segment, planner->piece);
  range own = overlap(own_block(planner), part);
  spot own_data = at(gathers ? INPUT : OUTPUT, own.start - own_block(planner).start);
  plan_bare_agreement(planner);

  if (rank == root) {
    area whole = gathers ? OUTPUT : INPUT;
    for (int32_t peer = 0; peer < world->size; peer++) {
      if (peer == root || (!direct && peer != root - 1 && peer != root + 1)) continue;
      int32_t first = direct || peer > root ? peer : 0;
      int32_t end = direct || peer < root ? peer + 1 : world->size;
      range carried = overlap(blocks(call->offsets, first, end), part);
      add_transfer(planner, !gathers, peer, at(whole, carried.start), carried.bytes);
    }
    spot in_whole = at(whole, own.start);
    add_copy(planner, gathers ? in_whole : own_data, gathers ? own_data : in_whole, own.bytes);
  } else if (direct) {
    add_transfer(planner, gathers, root, own_data, own.bytes);
  } else {
    int32_t outward = rank > root ? 1 : -1;
    range beyond = rank > root ? blocks(call->offsets, rank + 1, world->size) : blocks(call->offsets, 0, rank);
    beyond = overlap(beyond, part);
    range carried = {beyond.bytes && (!own.bytes || rank < root) ? beyond.start : own.start, beyond.bytes + own.bytes};
    spot own_scratch = at(SCRATCH, own.start - part.start);
    spot beyond_scratch = at(SCRATCH, beyond.start - part.start);
    if (gathers) {
      add_copy(planner, own_scratch, own_data, own.bytes);
      add_receive(planner, rank + outward, beyond_scratch, beyond.bytes);
    }
    add_transfer(planner, gathers, rank - outward, at(SCRATCH, carried.start - part.start), carried.bytes);
    if (!gathers) {
      add_send(planner, rank + outward, beyond_scratch, beyond.bytes);
      add_copy(planner, own_data, own_scratch, own.bytes);
    }
  }
  return part.start + part.bytes < call->bytes;
}

bool plan_gather(planner *planner) {
  if (!fits_agreement(planner)) return plan_rooted(planner, true);
  plan_merge(planner, at(SCRATCH, 0), own_block(planner));
  if (planner->layout->world.index == planner->call->root) {
    add_copy(planner, at(OUTPUT, 0), at(SCRATCH, 0), planner->call->bytes);
  }
  return false;
}

bool plan_scatter(planner *planner) {
  if (!fits_agreement(planner)) return plan_rooted(planner, false);
  bool is_root = planner->layout->world.index == planner->call->root;
  plan_merge(planner, at(SCRATCH, 0), (range){0, is_root ? planner->call->bytes : 0});
  add_copy(planner, at(OUTPUT, 0), at(SCRATCH, own_block(planner).start), own_block(planner).bytes);
  return false;
}

/* P - 1 rounds, one a piece: in round k each rank sends to the rank k ahead and hears from the one k behind. */
bool plan_alltoall(planner *planner) {
  const team *world = &planner->layout->world;
  int32_t round = (int32_t)planner->piece;
  int32_t to = around(world, round);
  int32_t from = around(world, -round);
  range out = block(planner, to);
  range in = blocks(planner->call->offsets + world->size + 1, from, from + 1);
  plan_bare_agreement(planner);
  if (round == 0) {
    add_copy(planner, at(OUTPUT, in.start), at(INPUT, out.start), in.bytes);
  } else {
    add_exchange(planner, to, at(INPUT, out.start), out.bytes, from, at(OUTPUT, in.start), in.bytes);
  }
  return round + 1 < world->size;
}
