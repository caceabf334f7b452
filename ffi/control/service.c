/* The service thread: it accepts links, shakes hands, and passes on what they carry. */
#include "control/control.h"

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
#define LONG_READ_BYTES (256 * KIB)

/* A firewall can reset a link between two ranks that live, so only an orderly end is taken for a loss at once. */
static void control_link_ended(muster_control *control, int32_t member, int error) {
  peer *peer = &control->peers[member];
  link_t *other;
  TAILQ_FOREACH(other, &control->links, chain) {
    if (other->state == LINK_OPEN && other->purpose == FOR_CONTROL && other->member == member) peer->link = other;
  }
  if (error != ECONNRESET) {
    muster_loss loss = witnessed(control, member, error == EPIPE ? MUSTER_LOSS_CLOSED : MUSTER_LOSS_UNREACHABLE, error);
    loss.is_end = error == EPIPE;
    note_loss(control, loss);
  } else if (peer->link) {
    send_watches(control, peer->link);
  } else if (peer->loss.kind == MUSTER_LOSS_NONE || (peer->shares_stack && !peer->loss.is_end)) {
    dial_again(control, member);
  }
}

static void link_ended(muster_control *control, link_t *link, int error) {
  bool was_open = link->state == LINK_OPEN;
  if (link->state == LINK_CLOSED) return;
  link_close(control, link);
  if (link->dial) {
    dial_attempt_failed(control, link, error);
  } else if (was_open && link->purpose == FOR_QUESTION && !link->inbound) {
    post_event(control, MUSTER_EVENT_ANSWER, link->id, error == EPIPE ? ECONNRESET : error, NULL, 0);
  } else if (was_open && link->purpose == FOR_CONTROL) {
    /* A dialer that lives closes a link whose welcome it has waited for in vain. One that has had it says something. */
    bool may_be_given_up = error == EPIPE && link->inbound && !link->has_spoken;
    control_link_ended(control, link->member, may_be_given_up ? ECONNRESET : error);
  }
}

static void take_segment(muster_control *control, link_t *link) {
  if (link->passed_file < 0) {
    note_loss(control, witnessed(control, link->member, MUSTER_LOSS_UNREACHABLE, EMFILE));
  } else {
    control->segment_file = link->passed_file;
    control->lacks_segment = false;
    link->passed_file = -1;
  }
  link_close(control, link);
}

void link_opened(muster_control *control, link_t *link) {
  link->state = LINK_OPEN;
  link->heard_at = now_ns();
  if (link->inbound) note_reached_at(control, link->socket);
  if (link->purpose == FOR_CONTROL) {
    peer *peer = &control->peers[link->member];
    if (!peer->link) peer->link = link;
    if (peer->loss.kind != MUSTER_LOSS_NONE) link_send(control, link, FRAME_LOSS, 0, &peer->loss, sizeof peer->loss);
    tell_flooded_notices(control, link);
    send_watches(control, link);
    send_waiting_mail(control, link);
    if (!link->inbound) link_send(control, link, FRAME_BEAT, 0, NULL, 0);
  } else if (link->purpose == FOR_SEGMENT) {
    take_segment(control, link);
  } else if (link->purpose != FOR_QUESTION) {
    comm_link_opened(control, link);
  }
}

void muster_control_answer(muster_control *control, int32_t id, const void *answer, uint32_t bytes) {
  pthread_mutex_lock(&control->lock);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (link->id != id) continue;
    link->closes_when_sent = true;
    link_send(control, link, FRAME_MESSAGE, 0, answer, bytes);
  }
  pthread_mutex_unlock(&control->lock);
}

static bool take_frame(muster_control *control, link_t *link, const frame *frame, const char *payload) {
  /* A member that was cut off has taken the others for lost. If it is heard again, that must not part them. */
  bool is_cut_off = link->purpose == FOR_CONTROL && control->peers[link->member].loss.kind == MUSTER_LOSS_SILENT;
  muster_loss loss;
  switch (frame->type) {
  case FRAME_LOSS:
    memcpy(&loss, payload, sizeof loss);
    if (!loss_is_valid(&loss, control->size)) return false;
    control->may_be_left_out |= loss.member == control->member;
    if (!is_cut_off) note_loss(control, loss);
    return true;
  case FRAME_NOTICE: return is_cut_off || take_notice(control, payload, frame->bytes);
  case FRAME_MAIL: take_mail(control, link, frame->number, payload, frame->bytes); return true;
  case FRAME_WATCH:
  case FRAME_OPEN_RING: take_watch(control, link, frame->number, frame->type == FRAME_OPEN_RING); return true;
  case FRAME_RING_OPEN:
  case FRAME_FREED: take_watch_reply(control, link, frame->number, frame->type == FRAME_RING_OPEN); return true;
  case FRAME_MESSAGE:
    if (link->inbound && link->id) return false;
    if (link->inbound) link->id = fresh_id(control);
    post_event(control, link->inbound ? MUSTER_EVENT_QUESTION : MUSTER_EVENT_ANSWER, link->id, 0, payload,
               frame->bytes);
    if (!link->inbound) link_close(control, link);
    return true;
  default: return true;
  }
}

int link_dispatch(muster_control *control, link_t *link) {
  byte_queue *in = &link->in;
  frame frame;
  while (link->state == LINK_OPEN && in->end - in->start >= sizeof frame) {
    memcpy(&frame, in->data + in->start, sizeof frame);
    if (!frame_is_valid(&frame, link->purpose)) return EBADMSG;
    if (in->end - in->start < sizeof frame + frame.bytes) break;
    link->has_spoken = true;
    if (!take_frame(control, link, &frame, in->data + in->start + sizeof frame)) return EBADMSG;
    in->start += sizeof frame + frame.bytes;
  }
  return 0;
}

static bool is_unproven(const link_t *link) {
  return link->state == LINK_AWAITS_HELLO || link->state == LINK_AWAITS_PROOF;
}

static void set_accepting(muster_control *control, bool accepting) {
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    struct epoll_event wanted = {.events = accepting ? EPOLLIN : 0, .data.ptr = link};
    if (link->state == LINK_LISTENING) epoll_ctl(control->poller, EPOLL_CTL_MOD, link->socket, &wanted);
  }
  control->accept_paused_until = accepting ? 0 : now_ns() + ACCEPT_PAUSE_NS;
}

/* A real dialer's hello comes whole and at once, so a visitor that has not sent one is the first to go. */
static bool make_way(muster_control *control, int32_t limit) {
  int32_t visitors = 0;
  link_t *shed = NULL;
  link_t *link;
  int64_t long_ago = now_ns() - SHED_NS;
  TAILQ_FOREACH(link, &control->links, chain) {
    bool asking = link->state == LINK_OPEN && link->inbound && link->purpose == FOR_QUESTION;
    visitors += asking || is_unproven(link);
    if (!shed && (link->state == LINK_AWAITS_HELLO || (is_unproven(link) && link->heard_at < long_ago))) shed = link;
  }
  if (visitors < limit) return true;
  if (shed) link_close(control, shed);
  return shed != NULL;
}

/* Whoever is dialing would see only a timeout, so a rank that stays out of descriptors says so itself. */
static void starve(muster_control *control, int error) {
  int64_t now = now_ns();
  if (make_way(control, 0) || control->member == NOBODY) return;
  if (!control->starved_since) control->starved_since = now;
  if (now - control->starved_since < (int64_t)least(STARVATION_NS, (uint64_t)control->liveness / 2)) return;
  note_loss(control, witnessed(control, control->member, MUSTER_LOSS_UNREACHABLE, error));
}

static void accept_visitor(muster_control *control, const link_t *listener) {
  /* Until the world starts, visitors can have the descriptors that its links will need. */
  bool has_room = make_way(control, control->visitor_limit * (control->member == NOBODY ? 2 : 1));
  int socket = has_room ? accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
  if (socket < 0) {
    int error = has_room ? errno : 0;
    if (error == EMFILE || error == ENFILE) starve(control, error);
    /* The kernel's backlog holds the rest meanwhile. */
    if (error != EAGAIN) set_accepting(control, false);
    return;
  }
  control->starved_since = 0;
  link_t *link = link_add(control, socket, LINK_AWAITS_HELLO);
  if (!link) return;
  link->inbound = true;
  int error = handshake_continue(control, link);
  if (error) link_ended(control, link, error);
}

static int finish_connecting(muster_control *control, link_t *link) {
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(link->socket, SOL_SOCKET, SO_ERROR, &error, &length);
  if (!error) dial_connected(control, link);
  return error;
}

static int read_frames(muster_control *control, link_t *link) {
  int error = link_read(link, link->in.end > link->in.start ? LONG_READ_BYTES : READ_BYTES);
  if (error) return error == EAGAIN ? 0 : error;
  link->heard_at = now_ns();
  return link_dispatch(control, link);
}

static void tend_link(muster_control *control, link_t *link, uint32_t events) {
  int error = 0;
  if (link->state == LINK_CLOSED || link->state == LINK_PARKED) return;
  if (link->state == LINK_LISTENING) {
    accept_visitor(control, link);
  } else if (link->state == LINK_CLIENT) {
    client_tend(control, link, events);
  } else if (link->state == LINK_CONNECTING) {
    error = finish_connecting(control, link);
  } else {
    if (events & EPOLLOUT) link_flush(control, link);
    if ((events & ~(uint32_t)EPOLLOUT) && link->state != LINK_CLOSED) {
      error = link->state == LINK_OPEN ? read_frames(control, link) : handshake_continue(control, link);
    }
  }
  if (error) link_ended(control, link, error);
}

/* Does what is due, and returns the milliseconds until more is. */
static int tend_timers(muster_control *control) {
  int64_t now = now_ns();
  uint64_t due = least((uint64_t)dials_tend(control, now), (uint64_t)health_tend(control, now));
  stalls_tend(control, now);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (is_unproven(link) && now - link->heard_at > HANDSHAKE_NS) link_close(control, link);
  }
  if (control->accept_paused_until && now >= control->accept_paused_until) set_accepting(control, true);
  if (control->accept_paused_until) due = least(due, (uint64_t)control->accept_paused_until);
  links_sweep(control);
  return (int)((most(due, (uint64_t)now) - (uint64_t)now + MILLISECOND - 1) / MILLISECOND);
}

void *serve(void *argument) {
  enum { BATCH = 64 };
  muster_control *control = argument;
  struct epoll_event events[BATCH];
  pthread_mutex_lock(&control->lock);
  while (!control->closing) {
    int timeout = tend_timers(control);
    pthread_mutex_unlock(&control->lock);
    int count = epoll_wait(control->poller, events, BATCH, timeout);
    pthread_mutex_lock(&control->lock);
    for (int index = 0; index < count; index++) {
      uint64_t rings;
      if (events[index].data.ptr) {
        tend_link(control, events[index].data.ptr, events[index].events);
      } else {
        (void)!read(control->service_bell, &rings, sizeof rings);
      }
    }
  }
  pthread_mutex_unlock(&control->lock);
  return NULL;
}
