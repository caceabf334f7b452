/* What the algorithms share: the means to write steps, and each other's building blocks. */
#ifndef MUSTER_PLANNER_H
#define MUSTER_PLANNER_H

#include "collectives/plan.h"

typedef struct {
  const layout *layout;
  const plan_call *call;
  const muster_tuning *tuning;
  step_list *list;
  uint64_t piece;
  bool agreement; /* the host barriers and exchanges being written belong to the agreement */
  step spare;     /* written to in place of the list when memory has run out */
} planner;

typedef struct {
  uint64_t start;
  uint64_t bytes;
} range;

/* In place of a root: all members get the result. */
enum { EVERYONE = -1 };

/* A part of a reduction, as this rank sees it. */
typedef struct {
  spot input;
  spot data;   /* where it is reduced: in the output if this rank keeps all of it, else in scratch memory */
  spot output; /* where `kept` goes */
  range kept;  /* counted from the part's start */
} reduced_part;

/* What one member of a team ends up with in a reduce-scatter. */
typedef struct {
  spot input;
  spot result;
  uint64_t start; /* where all portions lie end to end: each core member's, then that of the one who leans on it */
  uint64_t bytes;
} portion;

/* Where a rank stands in a ring, and the ranks beside it. */
typedef struct {
  int32_t size;
  int32_t index;
  int32_t next;
  int32_t previous;
} ring_place;

static inline spot at(area area, uint64_t offset) {
  return (spot){area, 0, offset};
}

static inline spot past(spot origin, uint64_t bytes) {
  origin.offset += bytes;
  return origin;
}

/* Where `bytes` lie in this rank's next slot, or in a member's slot. */
static inline spot next_slot_for(uint64_t bytes) {
  return at(NEXT_SLOT, bytes > SLOT_INLINE_BYTES ? SLOT_INLINE_BYTES : 0);
}

static inline spot slot_for(int32_t member, uint64_t bytes) {
  return (spot){SLOT, member, next_slot_for(bytes).offset};
}

/* The index-th window of `width` bytes over `total`, empty past the end. */
static inline range window(uint64_t total, uint64_t width, uint64_t index) {
  uint64_t start = least(index * width, total);
  return (range){start, least(width, total - start)};
}

static inline range overlap(range a, range b) {
  uint64_t start = most(a.start, b.start);
  return (range){start, most(least(a.start + a.bytes, b.start + b.bytes), start) - start};
}

/* One of `parts` nearly equal shares. Cuts fall on cache lines, which every element size divides. */
static inline range share(uint64_t total, int32_t parts, int32_t index) {
  uint64_t lines = (total + CACHE_LINE - 1) / CACHE_LINE;
  uint64_t start = least(lines * (uint64_t)index / (uint64_t)parts * CACHE_LINE, total);
  return (range){start, least(lines * ((uint64_t)index + 1) / (uint64_t)parts * CACHE_LINE, total) - start};
}

/* The blocks of the ranks from `first` up to, but not including, `end`. */
static inline range blocks(const uint64_t *offsets, int32_t first, int32_t end) {
  return (range){offsets[first], offsets[end] - offsets[first]};
}

/* The largest power of two in a team's size; the members past it each lean on one member below it. */
static inline int32_t core_size(const team *team) {
  return (int32_t)(1U << (31 - __builtin_clz((unsigned)team->size)));
}

static inline bool in_core(const team *team) {
  return team->index < core_size(team);
}

static inline int32_t around(const team *team, int32_t distance) {
  return (team->index + distance + team->size) % team->size;
}

static inline ring_place place_in(const team *team) {
  return (ring_place){team->size, team->index, team_rank(team, around(team, 1)), team_rank(team, around(team, -1))};
}

static inline bool on_one_host(const planner *planner) {
  return planner->layout->leaders.size == 1;
}

/* A forced point-to-point algorithm runs among all ranks, and not only among the hosts' leaders. */
static inline bool is_flat(const planner *planner) {
  return planner->tuning->algorithm != MUSTER_AUTO && planner->tuning->algorithm != MUSTER_HOST;
}

/* The ranks that reduce over links. */
static inline const team *linked_team(const planner *planner) {
  return is_flat(planner) ? &planner->layout->world : &planner->layout->leaders;
}

/* ---- plan.c. A step with nothing to do is left out, unless it belongs to the agreement. ---- */

void add_local(planner *planner, step_kind kind, spot target, spot source, uint64_t bytes);
void add_copy(planner *planner, spot target, spot source, uint64_t bytes);
/* A copy into the next slot that the others only read. */
void add_publication(planner *planner, spot target, spot source, uint64_t bytes);
void add_slot_fold(planner *planner, step_kind kind, combiner combiner, spot target, spot operand, spot in_slot,
                   uint64_t bytes);
void add_host_barrier(planner *planner);
void add_exchange(planner *planner, int32_t to, spot source, uint64_t send_bytes, int32_t from, spot target,
                  uint64_t bytes);
/* An exchange whose target gets `operand` combined with what is received. */
void add_fold_exchange(planner *planner, int32_t to, spot source, uint64_t send_bytes, int32_t from, spot target,
                       spot operand, uint64_t bytes, combiner combiner);
void add_send(planner *planner, int32_t to, spot source, uint64_t bytes);
void add_receive(planner *planner, int32_t from, spot target, uint64_t bytes);
/* The agreement, which also combines `input` across the world into `data`. In a world of one they must be the same. */
void plan_agreement(planner *planner, spot input, spot data, uint64_t bytes, combiner combiner);
/* The agreement with nothing in it, if this is piece 0. */
void plan_bare_agreement(planner *planner);

/* ---- plan_links.c and plan_host.c. Roots, receivers and givers are places in the team. ---- */

void plan_doubling(planner *planner, const team *team, spot input, spot data, uint64_t bytes, combiner combiner);
void plan_halving(planner *planner, const team *team, int32_t root, spot input, spot data, uint64_t bytes);
void plan_halving_scatter(planner *planner, const team *team, const portion *portions, spot data, uint64_t bytes);
void plan_ring(planner *planner, ring_place ring, spot input, spot data, uint64_t bytes);
void plan_ring_scatter(planner *planner, const team *team, const portion *portions);
void plan_chain_reduce(planner *planner, const team *team, int32_t root, spot input, spot data, uint64_t bytes);
void plan_host_fold(planner *planner, int32_t receiver, spot input, spot data, uint64_t bytes, combiner combiner);
void plan_host_spread(planner *planner, int32_t giver, spot data, uint64_t bytes);

/* ---- plan_rails.c ---- */

int32_t count_rails(const planner *planner, uint64_t bytes);
void plan_rails(planner *planner, spot input, spot data, uint64_t bytes);

/* ---- What the reductions share. `index` counts the pieces that reduce data, which a mean has others before. ---- */

/* What a rank's output holds of the whole result. */
range kept_range(const planner *planner, int32_t rank);
reduced_part locate_part(const planner *planner, range part);
/* Brings what this rank keeps of a reduced part to its output, finished. */
void add_result(planner *planner, const reduced_part *part);
int32_t choose_for_links(const planner *planner);
uint64_t piece_width(const planner *planner);
bool fits_agreement_over_links(const planner *planner, uint64_t bytes);
/* Whether a reduce-scatter's pieces fit, with so much room beyond their nominal width. */
bool can_scatter(const planner *planner, uint64_t spare_bytes);
void plan_agreement_for_links(planner *planner);
/* Returns where the leader then has its host's partial result. */
spot plan_fold_to_leader(planner *planner, spot input, spot data, uint64_t bytes);
void plan_allreduce_over_links(planner *planner, spot input, spot data, uint64_t bytes);
bool plan_reduction_over_links(planner *planner, uint64_t index);
bool plan_reduce_over_links(planner *planner, uint64_t index);
bool plan_reduce_scatter_over_links(planner *planner, uint64_t index);
bool plan_reduce_scatter_on_host(planner *planner, combiner combiner);
bool plan_mean_over_links(planner *planner);

/* ---- The collectives. Each plans one piece, and returns whether another follows. ---- */

bool plan_reduction(planner *planner);
bool plan_broadcast(planner *planner);
bool plan_allgather(planner *planner);
bool plan_gather(planner *planner);
bool plan_scatter(planner *planner);
bool plan_alltoall(planner *planner);

#endif
