/* What agents tell each other about a communicator. The text is TypeScript's own affair. */
#include "control/control.h"

#include <stdlib.h>

void muster_control_mail(muster_control *control, int32_t member, uint64_t comm, const void *text, uint32_t bytes) {
  pthread_mutex_lock(&control->lock);
  peer *peer = &control->peers[member];
  if (peer->link) {
    link_send(control, peer->link, FRAME_MAIL, comm, text, bytes);
  } else if (peer->loss.kind == MUSTER_LOSS_NONE) {
    queue_frame(&peer->mail, FRAME_MAIL, comm, text, bytes);
    watch_member(control, member);
  }
  pthread_mutex_unlock(&control->lock);
}

void drop_waiting_mail(peer *peer) {
  free(peer->mail.data);
  peer->mail = (byte_queue){0};
}

void send_waiting_mail(muster_control *control, link_t *link) {
  peer *peer = &control->peers[link->member];
  if (peer->mail.end > 0) link_write(control, link, peer->mail.data, peer->mail.end);
  drop_waiting_mail(peer);
}

void take_mail(muster_control *control, link_t *link, uint64_t comm, const char *text, uint32_t bytes) {
  if (control->has_formed && !find_comm(control, comm)) {
    tell_notices(control, link, comm);
    link_send(control, link, FRAME_FREED, comm, NULL, 0);
    return;
  }
  char *payload = malloc(sizeof comm + bytes);
  if (!payload) return;
  memcpy(mempcpy(payload, &comm, sizeof comm), text, bytes);
  post_event(control, MUSTER_EVENT_MAIL, link->member, 0, payload, sizeof comm + bytes);
  free(payload);
}
