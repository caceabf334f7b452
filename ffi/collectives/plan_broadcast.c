/* Broadcast: from the root's input to every other rank's output. */
#include "collectives/planner.h"

/* A binomial tree, log P rounds of n, along the links that recursive doubling has already made. */
static void plan_tree(planner *planner, const team *team, int32_t root, spot data, uint64_t bytes) {
  int32_t core = core_size(team);
  if (team->index >= core) {
    int32_t partner = team_rank(team, team->index - core);
    if (team->index == root) {
      add_send(planner, partner, data, bytes);
    } else {
      add_receive(planner, partner, data, bytes);
    }
    return;
  }
  int32_t outsider = team->index + core;
  if (outsider == root) add_receive(planner, team_rank(team, root), data, bytes);
  int32_t relative = team->index ^ (root % core);
  for (int32_t bit = 1; bit < core; bit *= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    if (relative < bit) {
      add_send(planner, partner, data, bytes);
    } else if (relative < 2 * bit) {
      add_receive(planner, partner, data, bytes);
    }
  }
  if (outsider < team->size && outsider != root) add_send(planner, team_rank(team, outsider), data, bytes);
}

/* A chain: n over each link. Pieces follow each other down it, so its length adds only one piece's time for each. */
static void plan_chain(planner *planner, const team *team, int32_t root, spot data, uint64_t bytes) {
  if (team->index != root) add_receive(planner, team_rank(team, around(team, -1)), data, bytes);
  if (around(team, 1) != root) add_send(planner, team_rank(team, around(team, 1)), data, bytes);
}

static void plan_over_links(planner *planner, const team *team, int32_t root, spot data, uint64_t bytes) {
  const muster_tuning *tuning = planner->tuning;
  bool chain = is_flat(planner) ? tuning->algorithm == MUSTER_RING : planner->call->bytes > tuning->broadcast_tree;
  (chain ? plan_chain : plan_tree)(planner, team, root, data, bytes);
}

static int32_t member_index(const team *team, int32_t rank) {
  int32_t index = 0;
  while (team_rank(team, index) != rank) index++;
  return index;
}

bool plan_broadcast(planner *planner) {
  const layout *layout = planner->layout;
  const plan_call *call = planner->call;
  bool is_root = layout->world.index == call->root;
  if (planner->tuning->algorithm == MUSTER_AUTO && !on_one_host(planner) && call->bytes <= planner->tuning->merge) {
    /* The bitwise or of the root's data with everyone else's zeros. */
    if (is_root) add_copy(planner, at(SCRATCH, 0), at(INPUT, 0), call->bytes);
    if (!is_root) add_local(planner, STEP_ZERO, at(SCRATCH, 0), at(SCRATCH, 0), call->bytes);
    plan_agreement(planner, at(SCRATCH, 0), at(SCRATCH, 0), call->bytes, MERGING);
    if (!is_root) add_copy(planner, at(OUTPUT, 0), at(SCRATCH, 0), call->bytes);
    return false;
  }

  range part = window(call->bytes, planner->tuning->segment, planner->piece);
  spot data = at(is_root ? INPUT : OUTPUT, part.start);
  if (is_flat(planner)) {
    plan_bare_agreement(planner);
    plan_over_links(planner, &layout->world, call->root, data, part.bytes);
  } else if (on_one_host(planner)) {
    planner->agreement = planner->piece == 0;
    plan_host_spread(planner, call->root, data, part.bytes);
  } else {
    int32_t root_host = layout->host_of[call->root];
    bool with_root = layout->host_of[layout->world.index] == root_host;
    plan_bare_agreement(planner);
    if (with_root) plan_host_spread(planner, member_index(&layout->host, call->root), data, part.bytes);
    if (layout->host.index == 0) plan_over_links(planner, &layout->leaders, root_host, data, part.bytes);
    if (!with_root) plan_host_spread(planner, 0, data, part.bytes);
  }
  return part.start + part.bytes < call->bytes;
}
