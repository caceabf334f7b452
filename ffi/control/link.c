/* Buffered, non-blocking input and output on the service's links. */
#include "control/control.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

static char *make_room(byte_queue *queue, size_t bytes) {
  if (queue->start > 0 && (queue->start == queue->end || queue->end + bytes > queue->capacity)) {
    memmove(queue->data, queue->data + queue->start, queue->end - queue->start);
    queue->end -= queue->start;
    queue->start = 0;
  }
  if (queue->end + bytes > queue->capacity) {
    size_t capacity = most(queue->end + bytes, 2 * queue->capacity);
    char *data = realloc(queue->data, capacity);
    if (!data) return NULL;
    queue->data = data;
    queue->capacity = capacity;
  }
  return queue->data + queue->end;
}

static int poll_for(muster_control *control, link_t *link, int action) {
  struct epoll_event wanted = {.events = link->wants_to_write ? EPOLLIN | EPOLLOUT : EPOLLIN, .data.ptr = link};
  return epoll_ctl(control->poller, action, link->socket, &wanted);
}

link_t *link_add(muster_control *control, int socket, link_state state) {
  const int on = 1;
  link_t *link = malloc(sizeof *link);
  if (link) {
    *link = (link_t){.socket = socket, .state = state, .member = NOBODY, .passed_file = -1, .heard_at = now_ns()};
    link->wants_to_write = state == LINK_CONNECTING;
  }
  if (!link || poll_for(control, link, EPOLL_CTL_ADD) < 0) {
    close_quietly(socket);
    free(link);
    return NULL;
  }
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  TAILQ_INSERT_TAIL(&control->links, link, chain);
  return link;
}

int link_detach(muster_control *control, link_t *link) {
  if (link->state == LINK_CLOSED) return -1;
  epoll_ctl(control->poller, EPOLL_CTL_DEL, link->socket, NULL);
  close_quietly(link->passed_file);
  if (link->member != NOBODY && control->peers[link->member].link == link) control->peers[link->member].link = NULL;
  link->state = LINK_CLOSED;
  return link->socket;
}

void link_close(muster_control *control, link_t *link) {
  close_quietly(link_detach(control, link));
}

void links_sweep(muster_control *control) {
  for (link_t *link = TAILQ_FIRST(&control->links), *next; link; link = next) {
    next = TAILQ_NEXT(link, chain);
    if (link->state != LINK_CLOSED) continue;
    TAILQ_REMOVE(&control->links, link, chain);
    free(link->in.data);
    free(link->out.data);
    free(link->wanted);
    free(link);
  }
}

void link_await_room(muster_control *control, link_t *link, bool wants_to_write) {
  if (wants_to_write == link->wants_to_write) return;
  link->wants_to_write = wants_to_write;
  poll_for(control, link, EPOLL_CTL_MOD);
}

/* A link that cannot be written to is not closed here: reading finds its end, after whatever the peer said last. */
void link_flush(muster_control *control, link_t *link) {
  byte_queue *out = &link->out;
  if (link->state == LINK_CLOSED) return;
  if (out->start < out->end) {
    ssize_t sent = send(link->socket, out->data + out->start, out->end - out->start, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0) out->start += (size_t)sent;
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
      out->start = out->end;
      if (!link->write_error) link->write_error = errno;
    }
  }
  bool wants_to_write = out->start < out->end;
  if (link->closes_when_sent && !wants_to_write) {
    link_close(control, link);
  } else {
    link_await_room(control, link, wants_to_write);
  }
}

void link_reset(link_t *link) {
  const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
  if (connect(link->socket, &nowhere, sizeof nowhere) < 0) shutdown(link->socket, SHUT_RDWR);
}

void link_end_with_reset(link_t *link) {
  const struct linger none = {.l_onoff = 1, .l_linger = 0};
  setsockopt(link->socket, SOL_SOCKET, SO_LINGER, &none, sizeof none);
  link->ends_with_reset = true;
}

void link_write(muster_control *control, link_t *link, const void *data, size_t bytes) {
  if (link->state == LINK_CLOSED) return;
  char *room = make_room(&link->out, bytes);
  if (room) {
    memcpy(room, data, bytes);
    link->out.end += bytes;
  } else {
    link_reset(link);
  }
  link_flush(control, link);
}

bool queue_frame(byte_queue *queue, frame_type type, uint64_t number, const void *payload, size_t bytes) {
  frame frame = {type, (uint32_t)bytes, number};
  char *room = make_room(queue, sizeof frame + bytes);
  if (!room) return false;
  memcpy(room, &frame, sizeof frame);
  if (bytes) memcpy(room + sizeof frame, payload, bytes);
  queue->end += sizeof frame + bytes;
  return true;
}

void link_send(muster_control *control, link_t *link, frame_type type, uint64_t number, const void *payload,
               size_t bytes) {
  if (link->state == LINK_CLOSED) return;
  if (!queue_frame(&link->out, type, number, payload, bytes)) link_reset(link);
  link_flush(control, link);
}

int link_read(link_t *link, size_t limit) {
  char *room = make_room(&link->in, limit);
  if (!room) return ENOMEM;
  bool takes_file = link->purpose == FOR_SEGMENT && link->state == LINK_AWAITS_WELCOME && link->passed_file < 0;
  ssize_t received = receive_with_files(link->socket, room, limit, &link->passed_file, takes_file, MSG_DONTWAIT);
  /* A reset is reported once, and a write may have been the one to hear of it. */
  if (received == 0) return link->write_error == ECONNRESET ? ECONNRESET : EPIPE;
  if (received < 0) return errno == EINTR ? EAGAIN : errno;
  link->in.end += (size_t)received;
  return 0;
}
