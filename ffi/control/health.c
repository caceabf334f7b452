/*
 * Noticing lost members. Each keeps control links to those 1, 4, 16, ... ahead of it. They carry heartbeats, from the
 * service thread, so a rank that is busy is not taken for dead. News floods along them, and each member passes it on
 * before it acts on it.
 */
#include "control/control.h"

#define NEIGHBOUR_STRIDE 4

static bool is_control(const link_t *link) {
  return link->state == LINK_OPEN && link->purpose == FOR_CONTROL;
}

void flood(muster_control *control, frame_type type, uint64_t number, const void *payload, size_t bytes) {
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (is_control(link)) link_send(control, link, type, number, payload, bytes);
  }
}

void note_loss(muster_control *control, muster_loss loss) {
  peer *peer = &control->peers[loss.member];
  if (peer->loss.kind != MUSTER_LOSS_NONE) return;
  peer->loss = loss;
  /*
   * At a job's end every rank goes, and to flood each loss would cost the square of their number. Whoever still needs
   * a closed rank finds out for itself at once. Silence takes long to find out, so that news always travels.
   */
  if (loss.kind >= MUSTER_LOSS_SILENT) flood(control, FRAME_LOSS, 0, &loss, sizeof loss);
  post_event(control, MUSTER_EVENT_LOSS, 0, 0, &loss, sizeof loss);
  muster_comm *comm;
  LIST_FOREACH(comm, &control->comms, chain) lose_rank(comm, loss);
}

void watch_member(muster_control *control, int32_t member) {
  peer *peer = &control->peers[member];
  if (member == control->member || peer->link || peer->is_dialed || peer->loss.kind != MUSTER_LOSS_NONE) return;
  peer->is_dialed = true;
  dial_peer(control, member, FOR_CONTROL, MUSTER_ROOT_COMM);
}

void watch_neighbours(muster_control *control) {
  for (int64_t distance = 1; distance < control->size; distance *= NEIGHBOUR_STRIDE) {
    watch_member(control, (int32_t)((control->member + distance) % control->size));
  }
}

int64_t health_tend(muster_control *control, int64_t now) {
  int64_t interval = (int64_t)least((uint64_t)control->liveness / 8, SECOND);
  if (now < control->beat_at + interval) return control->beat_at + interval;
  /* If this process was stopped, as a scheduler stops a whole job, it was in no position to hear anything. */
  bool was_stopped = now - control->beat_at > control->liveness / 2;
  control->beat_at = now;
  flood(control, FRAME_BEAT, 0, NULL, 0);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (!is_control(link)) continue;
    if (was_stopped) link->heard_at = now;
    /* The link stays open, so that a rank that wakes up learns what became of it. */
    if (now - link->heard_at > control->liveness - 3 * interval) {
      note_loss(control, (muster_loss){.member = link->member, .kind = MUSTER_LOSS_SILENT, .witness = control->member});
    }
  }
  return now + interval;
}
