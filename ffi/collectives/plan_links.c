/*
 * The point-to-point reductions, for P members and n bytes. Each reads `input` and leaves its result in `data`, which
 * may be the same place. Whatever is touched first is read from `input`, so nothing is copied beforehand.
 */
#include "collectives/planner.h"

/*
 * A member past the core hands its data to one inside, which costs a round of n. Returns where this member's partial
 * result lies afterwards.
 */
static spot fold_into_core(planner *planner, const team *team, spot input, spot data, uint64_t bytes,
                           combiner combiner) {
  int32_t core = core_size(team);
  if (team->index >= core) add_send(planner, team_rank(team, team->index - core), input, bytes);
  if (team->index + core >= team->size) return input;
  add_fold_exchange(planner, NOBODY, input, 0, team_rank(team, team->index + core), data, input, bytes, combiner);
  return data;
}

/* Passes a result from a core member to the one that leans on it. Both call this. */
static void pass_out_of_core(planner *planner, const team *team, spot data, uint64_t bytes) {
  int32_t core = core_size(team);
  if (team->index >= core) add_receive(planner, team_rank(team, team->index - core), data, bytes);
  if (team->index + core < team->size) add_send(planner, team_rank(team, team->index + core), data, bytes);
}

/* Recursive doubling: log P rounds of n. Partners swap everything, and both fold. */
void plan_doubling(planner *planner, const team *team, spot input, spot data, uint64_t bytes, combiner combiner) {
  spot partial = fold_into_core(planner, team, input, data, bytes, combiner);
  for (int32_t bit = 1; in_core(team) && bit < core_size(team); bit *= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    add_fold_exchange(planner, partner, partial, bytes, partner, data, partial, bytes, combiner);
    partial = data;
  }
  pass_out_of_core(planner, team, data, bytes);
}

/* What the aligned run of `width` core members around `index` ends up with: their portions, or else even shares. */
static range run_of(const team *team, const portion *portions, uint64_t bytes, int32_t index, int32_t width) {
  int32_t core = core_size(team);
  if (!portions) return share(bytes, core / width, index / width);
  int32_t first = index / width * width;
  uint64_t end = first + width < core ? portions[first + width].start : bytes;
  return (range){portions[first].start, end - portions[first].start};
}

/* Recursive halving: log P rounds, n in all. Partners split what they both hold, and each folds one half. */
static void halve(planner *planner, const team *team, const portion *portions, spot input, spot data, uint64_t bytes) {
  spot partial = fold_into_core(planner, team, input, data, bytes, FOLDING);
  for (int32_t bit = core_size(team) / 2; in_core(team) && bit >= 1; bit /= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    range mine = run_of(team, portions, bytes, team->index, bit);
    range theirs = run_of(team, portions, bytes, team->index ^ bit, bit);
    add_fold_exchange(planner, partner, past(partial, theirs.start), theirs.bytes, partner, past(data, mine.start),
                      past(partial, mine.start), mine.bytes, FOLDING);
    partial = data;
  }
}

/* Halving, and then the members retrace their steps, copying: all of them, or only those that lead to the root. */
void plan_halving(planner *planner, const team *team, int32_t root, spot input, spot data, uint64_t bytes) {
  int32_t core = core_size(team);
  halve(planner, team, NULL, input, data, bytes);
  for (int32_t bit = 1; in_core(team) && bit < core; bit *= 2) {
    int32_t partner = team_rank(team, team->index ^ bit);
    range mine = run_of(team, NULL, bytes, team->index, bit);
    range theirs = run_of(team, NULL, bytes, team->index ^ bit, bit);
    int32_t apart = (team->index ^ root) & (2 * bit - 1);
    bool sends = root == EVERYONE || apart == bit;
    bool receives = root == EVERYONE || apart == 0;
    add_exchange(planner, partner, past(data, mine.start), sends ? mine.bytes : 0, partner, past(data, theirs.start),
                 receives ? theirs.bytes : 0);
  }
  if (root == EVERYONE || (root >= core && team->index % core == root - core)) {
    pass_out_of_core(planner, team, data, bytes);
  }
}

void plan_halving_scatter(planner *planner, const team *team, const portion *portions, spot data, uint64_t bytes) {
  int32_t outsider = in_core(team) ? team->index + core_size(team) : team->index;
  halve(planner, team, portions, data, data, bytes);
  if (outsider < team->size) pass_out_of_core(planner, team, portions[outsider].result, portions[outsider].bytes);
}

/*
 * The ring: 2(P - 1) rounds, 2n in all, for any P. Each share goes round once being folded and once being copied.
 * A member always sends on what it received last, while that is still in its cache.
 */
void plan_ring(planner *planner, ring_place ring, spot input, spot data, uint64_t bytes) {
  for (int32_t round = 0; round < 2 * (ring.size - 1); round++) {
    range out = share(bytes, ring.size, (ring.index + 2 * ring.size - round) % ring.size);
    range in = share(bytes, ring.size, (ring.index + 2 * ring.size - round - 1) % ring.size);
    spot source = past(round == 0 ? input : data, out.start);
    if (round < ring.size - 1) {
      add_fold_exchange(planner, ring.next, source, out.bytes, ring.previous, past(data, in.start),
                        past(input, in.start), in.bytes, FOLDING);
    } else {
      add_exchange(planner, ring.next, source, out.bytes, ring.previous, past(data, in.start), in.bytes);
    }
    planner->agreement = false;
  }
}

/* The ring's first half: P - 1 rounds, n in all. Each portion starts just past its owner, and so ends there. */
void plan_ring_scatter(planner *planner, const team *team, const portion *portions) {
  int32_t next = team_rank(team, around(team, 1));
  int32_t previous = team_rank(team, around(team, -1));
  for (int32_t round = 1; round < team->size; round++) {
    const portion *out = &portions[around(team, -round)];
    const portion *in = &portions[around(team, -round - 1)];
    add_fold_exchange(planner, next, round == 1 ? out->input : out->result, out->bytes, previous, in->result, in->input,
                      in->bytes, FOLDING);
  }
}

/* A chain that ends at the root: n over each link. Pieces follow each other along it. */
void plan_chain_reduce(planner *planner, const team *team, int32_t root, spot input, spot data, uint64_t bytes) {
  int32_t next = team_rank(team, around(team, 1));
  int32_t previous = team_rank(team, around(team, -1));
  if (around(team, -1) == root) {
    /* The empty directions count only where this exchange is the agreement. */
    add_exchange(planner, next, input, bytes, previous, data, 0);
    return;
  }
  add_fold_exchange(planner, next, input, 0, previous, data, input, bytes, FOLDING);
  if (team->index != root) add_send(planner, next, data, bytes);
}
