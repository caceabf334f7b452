/*
 * A large all-reduce between hosts, in rails: a piece is cut into shares, and each goes round a ring of its own, with
 * one rank of every host. So no one core, and no one connection, carries all of a host's traffic.
 */
#include "collectives/planner.h"

int32_t count_rails(const planner *planner, uint64_t bytes) {
  const layout *layout = planner->layout;
  /* Shorter segments would cost more in system calls than another core gains. */
  uint64_t shortest = most(planner->tuning->ring_share / 4, CACHE_LINE) * (uint64_t)layout->leaders.size;
  return (int32_t)most(least(bytes / shortest, (uint64_t)layout->smallest_host), 1);
}

/* A host with more ranks than there are rails has them take turns, piece by piece. */
static int32_t member_at(uint64_t turn, int32_t host_size) {
  return (int32_t)(turn % most((uint64_t)host_size, 1));
}

static int32_t rank_at(const layout *layout, uint64_t turn, int32_t host) {
  int32_t host_size = 0;
  for (int32_t rank = 0; rank < layout->world.size; rank++) host_size += layout->host_of[rank] == host;
  int32_t rank = layout->leaders.ranks[host];
  for (int32_t left = member_at(turn, host_size); left > 0;) left -= layout->host_of[++rank] == host;
  return rank;
}

static ring_place place_at(const layout *layout, uint64_t turn) {
  int32_t hosts = layout->leaders.size;
  int32_t host = layout->host_of[layout->world.index];
  return (ring_place){.size = hosts,
                      .index = host,
                      .next = rank_at(layout, turn, (host + 1) % hosts),
                      .previous = rank_at(layout, turn, (host + hosts - 1) % hosts)};
}

void plan_rails(planner *planner, spot input, spot data, uint64_t bytes) {
  const team *host = &planner->layout->host;
  int32_t rails = count_rails(planner, bytes);
  uint64_t first_turn = planner->piece * (uint64_t)rails;
  for (int32_t rail = 0; host->size > 1 && rail < rails; rail++) {
    range part = share(bytes, rails, rail);
    plan_host_fold(planner, member_at(first_turn + (uint64_t)rail, host->size), past(input, part.start),
                   past(data, part.start), part.bytes, FOLDING);
  }
  for (int32_t rail = 0; rail < rails; rail++) {
    range part = share(bytes, rails, rail);
    uint64_t turn = first_turn + (uint64_t)rail;
    if (member_at(turn, host->size) != host->index) continue;
    plan_ring(planner, place_at(planner->layout, turn), past(host->size > 1 ? data : input, part.start),
              past(data, part.start), part.bytes);
  }
  for (int32_t rail = 0; rail < rails; rail++) {
    range part = share(bytes, rails, rail);
    plan_host_spread(planner, member_at(first_turn + (uint64_t)rail, host->size), past(data, part.start), part.bytes);
  }
}
