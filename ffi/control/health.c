/*
 * Noticing lost members. Each keeps control links to those 1, 4, 16, ... ahead of it. They carry heartbeats, from the
 * service thread, so a rank that is busy is not taken for dead. News floods along them, and each member passes it on
 * before it acts on it.
 *
 * A member that has ended leaves the count that src/membership/regroup.ts needs a majority of. But it may have gone on
 * without this one first. It would then have said so, on the link that also shows its end; or this one was stopped, and
 * could not be told. So after either, this member takes no loss for an end.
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

muster_loss witnessed(const muster_control *control, int32_t member, int32_t kind, int error) {
  return (muster_loss){.member = member, .kind = kind, .witness = control->member, .error = error};
}

/* As when a scheduler stops a whole job. This process was then in no position to hear anything. */
static bool was_stopped(const muster_control *control, int64_t now) {
  return control->beat_at > 0 && now - control->beat_at > control->liveness / 2;
}

bool can_vouch_for_ends(muster_control *control) {
  control->may_be_left_out |= was_stopped(control, now_ns());
  return !control->may_be_left_out;
}

void note_loss(muster_control *control, muster_loss loss) {
  peer *peer = &control->peers[loss.member];
  control->may_be_left_out |= loss.member == control->member;
  loss.is_end = loss.is_end && can_vouch_for_ends(control);
  if (peer->loss.kind != MUSTER_LOSS_NONE) {
    if (loss.is_end && !peer->loss.is_end) post_event(control, MUSTER_EVENT_LOSS, 0, 0, &loss, sizeof loss);
    peer->loss.is_end |= loss.is_end;
    return;
  }
  peer->loss = loss;
  drop_waiting_mail(peer);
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

void muster_control_watch(muster_control *control, int32_t member) {
  pthread_mutex_lock(&control->lock);
  watch_member(control, member);
  pthread_mutex_unlock(&control->lock);
}

void muster_control_exclude(muster_control *control, int32_t member) {
  pthread_mutex_lock(&control->lock);
  peer *peer = &control->peers[member];
  note_loss(control, witnessed(control, member, MUSTER_LOSS_SILENT, 0));
  if (!peer->is_excluded && !peer->loss.is_end) {
    if (peer->loss.kind < MUSTER_LOSS_SILENT) flood(control, FRAME_LOSS, 0, &peer->loss, sizeof peer->loss);
    /* On one stack a refusal shows an end too, so that member needs a link to be told on. */
    if (peer->shares_stack && !peer->link) dial_peer(control, member, FOR_CONTROL, MUSTER_ROOT_COMM);
  }
  peer->is_excluded = true;
  /* It must not see this member's end without that news, which may be waiting behind mail that the kernel has not
   * taken. */
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (is_control(link) && link->member == member && link->out.start < link->out.end) link_end_with_reset(link);
  }
  pthread_mutex_unlock(&control->lock);
}

void muster_control_note_end(muster_control *control, int32_t member) {
  pthread_mutex_lock(&control->lock);
  muster_loss loss = witnessed(control, member, MUSTER_LOSS_CLOSED, 0);
  loss.is_end = true;
  note_loss(control, loss);
  pthread_mutex_unlock(&control->lock);
}

void watch_neighbours(muster_control *control) {
  for (int64_t distance = 1; distance < control->size; distance *= NEIGHBOUR_STRIDE) {
    watch_member(control, (int32_t)((control->member + distance) % control->size));
  }
}

int64_t health_tend(muster_control *control, int64_t now) {
  int64_t interval = (int64_t)least((uint64_t)control->liveness / 8, SECOND);
  if (now < control->beat_at + interval) return control->beat_at + interval;
  bool has_woken = was_stopped(control, now);
  control->may_be_left_out |= has_woken;
  control->beat_at = now;
  flood(control, FRAME_BEAT, 0, NULL, 0);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (!is_control(link)) continue;
    if (has_woken) link->heard_at = now;
    /* The link stays open, so that a rank that wakes up learns what became of it. */
    if (now - link->heard_at > control->liveness - 3 * interval) {
      note_loss(control, witnessed(control, link->member, MUSTER_LOSS_SILENT, 0));
    }
  }
  return now + interval;
}
