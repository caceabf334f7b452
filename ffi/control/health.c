/*
 * Noticing lost ranks, and spreading the first cause of a failure.
 *
 * Each rank keeps control links to the ranks 1, 4, 16, ... ahead of it. They carry heartbeats, from this thread, so a
 * rank that is busy is not taken for dead. News floods along them, and each rank passes it on before it acts on it.
 *
 * A loss alone fails nothing: the rank may have finished and gone. But it cannot have completed a call that some other
 * rank has not yet begun (see plan.h). So each rank that hears of a loss dooms the first call that it has not begun,
 * and the lowest such number spreads. Earlier calls go on, and fail only if they turn out to wait for the lost rank.
 */
#include "control/world.h"

#include <stdlib.h>
#include <string.h>

#define NEIGHBOUR_STRIDE 4

static bool is_control(const link_t *link) {
  return link->state == LINK_OPEN && link->purpose == FOR_CONTROL;
}

static void flood(muster_world *world, frame_type type, uint64_t number, const void *payload, size_t bytes) {
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (is_control(link)) link_send(world, link, type, number, payload, bytes);
  }
}

void tell_news(muster_world *world, link_t *link) {
  if (world->cause) link_send(world, link, FRAME_FAILURE, world->failed_from, world->cause, world->cause_bytes);
  if (world->first_lost == NOBODY) return;
  link_send(world, link, FRAME_LOSS, world->doomed_from, &world->first_loss, sizeof(muster_loss));
}

void note_loss(muster_world *world, muster_loss loss, uint64_t doomed_from) {
  peer *peer = &world->peers[loss.rank];
  bool is_new = peer->lost == MUSTER_LOSS_NONE;
  if (world->first_lost == NOBODY) world->first_loss = loss;
  doomed_from = least(least(doomed_from, world->entered + 1), world->doomed_from);
  /*
   * At a job's end every rank goes, and to flood each loss would cost the square of their number. Whoever still needs
   * a closed rank finds out for itself at once. Silence takes long to find out, so that news always travels.
   */
  if (doomed_from < world->doomed_from) flood(world, FRAME_LOSS, doomed_from, &world->first_loss, sizeof loss);
  if (is_new && loss.kind >= MUSTER_LOSS_SILENT) flood(world, FRAME_LOSS, doomed_from, &loss, sizeof loss);
  if (is_new) {
    post_event(world, MUSTER_EVENT_LOSS, loss.rank, 0, &loss, sizeof loss);
    atomic_store(&peer->lost, loss.kind);
  }
  atomic_store(&world->first_lost, world->first_loss.rank);
  atomic_store(&world->doomed_from, doomed_from);
  wake_engine(world);
}

void note_failure(muster_world *world, uint64_t failed_from, const void *cause, uint32_t bytes) {
  if (failed_from >= world->failed_from) return;
  char *copy = world->cause ? NULL : malloc(bytes + 1);
  if (copy) {
    world->cause = memcpy(copy, cause, bytes);
    world->cause_bytes = bytes;
  }
  flood(world, FRAME_FAILURE, failed_from, world->cause, world->cause_bytes);
  if (copy) post_event(world, MUSTER_EVENT_FAILURE, 0, 0, cause, bytes);
  atomic_store(&world->failed_from, failed_from);
  wake_engine(world);
}

void muster_fail(muster_world *world, const void *cause, uint32_t bytes) {
  pthread_mutex_lock(&world->lock);
  note_failure(world, world->completed + 1, cause, bytes);
  pthread_mutex_unlock(&world->lock);
}

void watch_rank(muster_world *world, int32_t rank) {
  const peer *peer = &world->peers[rank];
  if (rank != world->rank && !peer->control && !peer->lost) dial_peer(world, rank, FOR_CONTROL);
}

void request_watch(muster_world *world, int32_t rank) {
  pthread_mutex_lock(&world->lock);
  watch_rank(world, rank);
  pthread_mutex_unlock(&world->lock);
}

void watch_neighbours(muster_world *world) {
  for (int64_t distance = 1; distance < world->size; distance *= NEIGHBOUR_STRIDE) {
    watch_rank(world, (int32_t)((world->rank + distance) % world->size));
  }
}

int64_t health_tend(muster_world *world, int64_t now) {
  int64_t interval = (int64_t)least((uint64_t)world->liveness / 8, SECOND);
  if (now < world->beat_at + interval) return world->beat_at + interval;
  /* If this process was stopped, as a scheduler stops a whole job, it was in no position to hear anything. */
  bool was_stopped = now - world->beat_at > world->liveness / 2;
  world->beat_at = now;
  flood(world, FRAME_BEAT, 0, NULL, 0);
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (!is_control(link)) continue;
    if (was_stopped) link->heard_at = now;
    /* The link stays open, so that a rank that wakes up learns what became of it. */
    if (now - link->heard_at > world->liveness - 3 * interval && !world->peers[link->rank].lost) {
      note_loss(world, (muster_loss){link->rank, MUSTER_LOSS_SILENT, world->rank, 0}, UINT64_MAX);
    }
  }
  return now + interval;
}
