/* The service thread: it accepts links, shakes hands, and passes what they carry to health.c and mailbox.c. */
#include "control/world.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define HANDSHAKE_NS (10 * SECOND)
/*
 * With no room for more visitors, one that has named this listener but not proved itself in this time makes way. It is
 * most likely a rank on a busy host, and to shed those sooner has them all start over for ever.
 */
#define SHED_NS (3 * SECOND)
#define ACCEPT_PAUSE_NS (2 * MILLISECOND)
#define STARVATION_NS (5 * SECOND)
#define READ_BYTES (4 * KIB)

static void link_ended(muster_world *world, link_t *link, int error) {
  bool was_open = link->state == LINK_OPEN;
  if (link->state == LINK_CLOSED) return;
  link_close(world, link);
  if (link->dial) {
    dial_attempt_failed(world, link, error);
  } else if (was_open && link->purpose == FOR_QUESTION && !link->inbound) {
    post_event(world, MUSTER_EVENT_ANSWER, link->question, error, NULL, 0);
  } else if (was_open && link->purpose == FOR_CONTROL) {
    bool closed = error == ECONNRESET || error == EPIPE;
    note_loss(world,
              (muster_loss){link->rank, closed ? MUSTER_LOSS_CLOSED : MUSTER_LOSS_UNREACHABLE, world->rank, error},
              UINT64_MAX);
  }
}

void link_opened(muster_world *world, link_t *link) {
  link->state = LINK_OPEN;
  link->heard_at = now_ns();
  if (link->inbound) note_reached_at(world, link->socket);
  if (link->purpose == FOR_QUESTION) return;
  peer *peer = &world->peers[link->rank];
  if (link->purpose == FOR_CONTROL) {
    if (!peer->control) peer->control = link;
    tell_news(world, link);
    mail_pump(world, link->rank);
  } else if (link->purpose == FOR_SEGMENT) {
    int error = link->passed_file < 0 ? EMFILE : attach_segment(world, link->passed_file);
    if (error) note_loss(world, (muster_loss){link->rank, MUSTER_LOSS_UNREACHABLE, world->rank, error}, UINT64_MAX);
    link_close(world, link);
  } else if (atomic_load(&peer->data_socket) >= 0) {
    link_close(world, link);
  } else {
    keep_alive(world, link->socket);
    atomic_store(&peer->data_socket, link_detach(world, link));
    wake_engine(world);
  }
}

void muster_answer(muster_world *world, int32_t id, const void *answer, uint32_t bytes) {
  pthread_mutex_lock(&world->lock);
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (link->question != id) continue;
    link->closes_when_sent = true;
    link_send(world, link, FRAME_MESSAGE, 0, answer, bytes);
  }
  pthread_mutex_unlock(&world->lock);
}

static bool take_frame(muster_world *world, link_t *link, const frame *frame, const char *payload) {
  muster_loss loss;
  switch (frame->type) {
  case FRAME_BEAT: return true;
  case FRAME_LOSS:
    memcpy(&loss, payload, sizeof loss);
    if (loss.rank < 0 || loss.rank >= world->size || loss.kind <= MUSTER_LOSS_NONE) return false;
    note_loss(world, loss, frame->number);
    return true;
  case FRAME_FAILURE: note_failure(world, frame->number, payload, frame->bytes); return true;
  case FRAME_MESSAGE:
    if (link->inbound && link->question) return false;
    if (link->inbound) link->question = fresh_id(world);
    post_event(world, link->inbound ? MUSTER_EVENT_QUESTION : MUSTER_EVENT_ANSWER, link->question, 0, payload,
               frame->bytes);
    if (!link->inbound) link_close(world, link);
    return true;
  default: return mail_receive(world, link, frame, payload);
  }
}

int link_dispatch(muster_world *world, link_t *link) {
  byte_queue *in = &link->in;
  frame frame;
  while (link->state == LINK_OPEN && in->end - in->start >= sizeof frame) {
    memcpy(&frame, in->data + in->start, sizeof frame);
    if (!frame_is_valid(&frame, link->purpose)) return EBADMSG;
    if (in->end - in->start < sizeof frame + frame.bytes) break;
    if (!take_frame(world, link, &frame, in->data + in->start + sizeof frame)) return EBADMSG;
    in->start += sizeof frame + frame.bytes;
  }
  return 0;
}

static bool is_unproven(const link_t *link) {
  return link->state == LINK_AWAITS_HELLO || link->state == LINK_AWAITS_PROOF;
}

static void set_accepting(muster_world *world, bool accepting) {
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    struct epoll_event wanted = {.events = accepting ? EPOLLIN : 0, .data.ptr = link};
    if (link->state == LINK_LISTENING) epoll_ctl(world->poller, EPOLL_CTL_MOD, link->socket, &wanted);
  }
  world->accept_paused_until = accepting ? 0 : now_ns() + ACCEPT_PAUSE_NS;
}

/* A real dialer's hello comes whole and at once, so a visitor that has not sent one is the first to go. */
static bool make_way(muster_world *world, int32_t limit) {
  int32_t visitors = 0;
  link_t *shed = NULL;
  link_t *link;
  int64_t long_ago = now_ns() - SHED_NS;
  TAILQ_FOREACH(link, &world->links, chain) {
    bool asking = link->state == LINK_OPEN && link->inbound && link->purpose == FOR_QUESTION;
    visitors += asking || is_unproven(link);
    if (!shed && (link->state == LINK_AWAITS_HELLO || (is_unproven(link) && link->heard_at < long_ago))) shed = link;
  }
  if (visitors < limit) return true;
  if (shed) link_close(world, shed);
  return shed != NULL;
}

/* Whoever is dialing would see only a timeout, so a rank that stays out of descriptors says so itself. */
static void starve(muster_world *world, int error) {
  int64_t now = now_ns();
  if (make_way(world, 0) || world->rank == NOBODY) return;
  if (!world->starved_since) world->starved_since = now;
  if (now - world->starved_since < (int64_t)least(STARVATION_NS, (uint64_t)world->liveness / 2)) return;
  note_loss(world, (muster_loss){world->rank, MUSTER_LOSS_UNREACHABLE, world->rank, error}, UINT64_MAX);
}

static void accept_visitor(muster_world *world, const link_t *listener) {
  /* Until the world starts, visitors can have the descriptors that its links will need. */
  bool has_room = make_way(world, world->visitor_limit * (world->rank == NOBODY ? 2 : 1));
  int socket = has_room ? accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
  if (socket < 0) {
    int error = has_room ? errno : 0;
    if (error == EMFILE || error == ENFILE) starve(world, error);
    /* The kernel's backlog holds the rest meanwhile. */
    if (error != EAGAIN) set_accepting(world, false);
    return;
  }
  world->starved_since = 0;
  link_t *link = link_add(world, socket, LINK_AWAITS_HELLO);
  if (!link) return;
  link->inbound = true;
  int error = handshake_continue(world, link);
  if (error) link_ended(world, link, error);
}

static int finish_connecting(muster_world *world, link_t *link) {
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(link->socket, SOL_SOCKET, SO_ERROR, &error, &length);
  if (!error) dial_connected(world, link);
  return error;
}

static int read_frames(muster_world *world, link_t *link) {
  int error = link_read(link, link->in.end > link->in.start ? LETTER_CHUNK_BYTES : READ_BYTES);
  if (error) return error == EAGAIN ? 0 : error;
  link->heard_at = now_ns();
  return link_dispatch(world, link);
}

static void tend_link(muster_world *world, link_t *link, uint32_t events) {
  int error = 0;
  if (link->state == LINK_CLOSED) return;
  if (link->state == LINK_LISTENING) {
    accept_visitor(world, link);
  } else if (link->state == LINK_CONNECTING) {
    error = finish_connecting(world, link);
  } else {
    if (events & EPOLLOUT) link_flush(world, link);
    if ((events & EPOLLOUT) && link->state == LINK_OPEN && link->has_more) mail_pump(world, link->rank);
    if ((events & ~(uint32_t)EPOLLOUT) && link->state != LINK_CLOSED) {
      error = link->state == LINK_OPEN ? read_frames(world, link) : handshake_continue(world, link);
    }
  }
  if (error) link_ended(world, link, error);
}

/* Does what is due, and returns the milliseconds until more is. */
static int tend_timers(muster_world *world) {
  int64_t now = now_ns();
  uint64_t due = least((uint64_t)dials_tend(world, now), (uint64_t)health_tend(world, now));
  stalls_tend(world, now);
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (is_unproven(link) && now - link->heard_at > HANDSHAKE_NS) link_close(world, link);
  }
  if (world->accept_paused_until && now >= world->accept_paused_until) set_accepting(world, true);
  if (world->accept_paused_until) due = least(due, (uint64_t)world->accept_paused_until);
  links_sweep(world);
  return (int)((most(due, (uint64_t)now) - (uint64_t)now + MILLISECOND - 1) / MILLISECOND);
}

void *serve(void *argument) {
  enum { BATCH = 64 };
  muster_world *world = argument;
  struct epoll_event events[BATCH];
  pthread_mutex_lock(&world->lock);
  while (!world->closing) {
    int timeout = tend_timers(world);
    pthread_mutex_unlock(&world->lock);
    int count = epoll_wait(world->poller, events, BATCH, timeout);
    pthread_mutex_lock(&world->lock);
    for (int index = 0; index < count; index++) {
      uint64_t rings;
      if (events[index].data.ptr) {
        tend_link(world, events[index].data.ptr, events[index].events);
      } else {
        (void)!read(world->service_bell, &rings, sizeof rings);
      }
    }
  }
  pthread_mutex_unlock(&world->lock);
  return NULL;
}
