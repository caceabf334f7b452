/*
 * A collective link can die while heartbeats still pass on the control link beside it: a firewall forgets a connection
 * that has been idle, or a path drops only full-sized packets. Such a link carries nothing of muster's own, so the
 * kernel is asked. TCP_USER_TIMEOUT will not do, since it also ends a link whose reader is merely late.
 */
#include "control/world.h"

#include <errno.h>
#include <netinet/tcp.h>

void keep_alive(const muster_world *world, int socket) {
  /* Some load balancers forget a connection after four minutes. */
  enum { LONGEST_IDLE_SECONDS = 60, LONGEST_INTERVAL_SECONDS = 32767, PROBES = 4 };
  const int on = 1;
  const int probes = PROBES;
  uint64_t seconds = (uint64_t)(world->liveness / SECOND);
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

void stalls_tend(muster_world *world, int64_t now) {
  if (now - world->stalls_checked_at < SECOND) return;
  world->stalls_checked_at = now;
  for (int32_t rank = 0; rank < world->size; rank++) {
    peer *peer = &world->peers[rank];
    int socket = atomic_load(&peer->data_socket);
    if (socket < 0 || peer->lost) continue;
    if (!is_stalled(socket)) {
      peer->stalled_since = 0;
    } else if (!peer->stalled_since) {
      peer->stalled_since = now;
    } else if (now - peer->stalled_since > world->liveness) {
      note_loss(world, (muster_loss){rank, MUSTER_LOSS_UNREACHABLE, world->rank, ETIMEDOUT}, UINT64_MAX);
    }
  }
}
