/*
 * A data link can die while heartbeats still pass on the control link beside it: a firewall forgets a connection
 * that has been idle, or a path drops only full-sized packets. Such a link carries nothing of muster's own, so the
 * kernel is asked. TCP_USER_TIMEOUT will not do, since it also ends a link whose reader is merely late.
 */
#include "control/control.h"

#include <errno.h>
#include <netinet/tcp.h>

void keep_alive(const muster_control *control, int socket) {
  /* Some load balancers forget a connection after four minutes. */
  enum { LONGEST_IDLE_SECONDS = 60, LONGEST_INTERVAL_SECONDS = 32767, PROBES = 4 };
  const int on = 1;
  const int probes = PROBES;
  uint64_t seconds = (uint64_t)(control->liveness / SECOND);
  int idle = (int)least(most(seconds, 1), LONGEST_IDLE_SECONDS);
  int interval = (int)least(most(seconds / PROBES, 1), LONGEST_INTERVAL_SECONDS);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

/* The count of retransmissions starts afresh with any progress, and leaves out the probing of a full window. */
static bool is_stalled(int socket) {
  struct tcp_info info;
  socklen_t length = sizeof info;
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 && info.tcpi_retransmits >= 2;
}

static void check_links(muster_comm *comm, int32_t rank, int64_t now) {
  muster_control *control = comm->control;
  comm_rank *other = &comm->ranks[rank];
  bool has_stalled = false;
  for (int kind = 0; kind < LINK_KINDS; kind++) {
    int socket = atomic_load(&comm->comm->peers[rank].links[kind]);
    has_stalled |= socket >= 0 && is_stalled(socket);
  }
  if (!has_stalled) {
    other->stalled_at = 0;
  } else if (!other->stalled_at) {
    other->stalled_at = now;
  } else if (now - other->stalled_at > control->liveness) {
    note_loss(control, witnessed(control, other->member, MUSTER_LOSS_UNREACHABLE, ETIMEDOUT));
  }
}

void stalls_tend(muster_control *control, int64_t now) {
  if (now - control->stalls_checked_at < SECOND) return;
  control->stalls_checked_at = now;
  muster_comm *comm;
  LIST_FOREACH(comm, &control->comms, chain) {
    for (int32_t rank = 0; rank < comm->comm->size; rank++) check_links(comm, rank, now);
  }
}
