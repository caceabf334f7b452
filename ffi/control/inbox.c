/*
 * The inbox thread: the agent as a receiver of last resort. It copies records from message links into their rings,
 * tells the senders the rings' status, and moves into the mailbox what no recv is there to take. It has a thread of its
 * own because it needs the mailbox's lock, which a client may be stopped with.
 */
#include "comm/mailbox.h"
#include "control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* A recv that is waiting has this long to claim an offer, which then goes straight into its buffer. */
#define CLAIM_NS (200 * MICROSECOND)
#define TRIM_NS (5 * SECOND)

struct inbound {
  LIST_ENTRY(inbound) chain;
  muster_comm *comm;
  int32_t source;
  int socket;
  uint32_t events;
  ring *ring;
  ring_cursor written;
  ring_cursor taken;
  record record;
  uint32_t received; /* of that record and its payload */
  bool lacks_room;
  uint32_t stuck_at;
  uint32_t acknowledged; /* the records up to the last small message */
  ring_report report;
  uint32_t unsent; /* of that report */
};

static void make_due(muster_comm *comm, int64_t at) {
  if (!comm->due_at) LIST_INSERT_HEAD(&comm->control->inbox.due, comm, due_chain);
  if (!comm->due_at || at < comm->due_at) comm->due_at = at;
}

static void wake_receivers(const inbound *link) {
  bell_ring(link->comm->comm->lanes[MUSTER_MESSAGES].bell);
}

static void send_report(inbound *link) {
  const ring_status *status = &link->ring->status;
  for (;;) {
    if (link->unsent) {
      const char *rest = (const char *)(&link->report + 1) - link->unsent;
      ssize_t sent = send(link->socket, rest, link->unsent, MSG_NOSIGNAL | MSG_DONTWAIT);
      /* Any other error shows when the link is read. */
      if (sent < 0 && errno != EAGAIN && errno != EINTR) sent = link->unsent;
      if (sent > 0) link->unsent -= (uint32_t)sent;
      if (link->unsent) return;
    }
    if (atomic_load(&link->ring->reported) != link->report.confirmed) {
      atomic_store(&link->ring->reported, link->report.confirmed);
      atomic_fetch_add(&link->comm->comm->page->mailbox.version, 1);
      wake_receivers(link);
    }
    ring_report latest = {atomic_load(&status->grant), atomic_load(&status->confirmed), atomic_load(&status->full),
                          link->acknowledged, 0};
    if (memcmp(&latest, &link->report, sizeof latest) == 0) return;
    link->report = latest;
    link->unsent = sizeof latest;
  }
}

/* A small message is acknowledged before a recv can see it, since its rank may be killed the moment that one returns.
 */
static void publish(inbound *link, ring_cursor end) {
  record *target = ring_record(link->ring, link->written);
  uint8_t kind = link->record.head.kind;
  target->head = link->record.head;
  target->bytes = link->record.bytes;
  memcpy(target->payload, link->record.payload, sizeof target->payload);
  if (kind == RECORD_MESSAGE) {
    atomic_store(&link->ring->is_arriving, 1);
    link->acknowledged = end.records;
    send_report(link);
  }
  ring_publish(link->ring, link->written);
  atomic_store(&link->ring->is_arriving, 0);
  link->written = end;
  link->received = 0;
  wake_receivers(link);
  if (kind != RECORD_MESSAGE) make_due(link->comm, now_ns() + (kind == RECORD_OFFER ? CLAIM_NS : 0));
}

/* Returns 0, EAGAIN, or why the link has ended. */
static int read_more(inbound *link, char *target, uint32_t bytes) {
  ssize_t received = recv(link->socket, target, bytes, MSG_DONTWAIT);
  if (received > 0) link->received += (uint32_t)received;
  if (received <= 0) return received == 0 ? EPIPE : errno == EINTR ? EAGAIN : errno;
  return (uint32_t)received == bytes ? 0 : EAGAIN;
}

static int read_record(inbound *link) {
  const uint32_t head_bytes = sizeof link->record;
  int error = link->received < head_bytes
                  ? read_more(link, (char *)&link->record + link->received, head_bytes - link->received)
                  : 0;
  if (error) return error;
  if (!record_is_valid(&link->record)) return EBADMSG;
  uint32_t length = link->record.head.length;
  ring_cursor end = ring_next(link->written, length);
  if (!ring_has_room(link->ring, &link->taken, end)) {
    atomic_store(&link->ring->agent_waits, 1);
    link->lacks_room = !ring_has_room(link->ring, &link->taken, end);
    if (link->lacks_room) return EAGAIN;
  }
  uint32_t done = link->received - head_bytes;
  if (length > RECORD_INLINE_BYTES)
    error = read_more(link, ring_payload(link->ring, link->written, length) + done, length - done);
  if (!error) publish(link, end);
  return error;
}

static void drop_link(inbound *link) {
  LIST_REMOVE(link, chain);
  close_quietly(link->socket);
  free(link);
}

static void tend_link(inbox *inbox, inbound *link) {
  int error = 0;
  bool lacked_room = link->lacks_room;
  link->lacks_room = false;
  for (int records = 0; !error && records < RING_RECORDS; records++) error = read_record(link);
  if (error && error != EAGAIN) {
    atomic_store(&link->ring->link_ended, 1);
    atomic_fetch_add(&link->comm->comm->page->mailbox.version, 1);
    wake_receivers(link);
    epoll_ctl(inbox->poller, EPOLL_CTL_DEL, link->socket, NULL);
    drop_link(link);
    return;
  }
  send_report(link);
  if (link->lacks_room && (!lacked_room || link->written.records != link->stuck_at)) make_due(link->comm, 1);
  link->stuck_at = link->written.records;
  /* A socket that has ended is always ready, so one that is not to be read is not polled at all. */
  uint32_t events = link->lacks_room ? 0 : link->unsent ? EPOLLIN | EPOLLOUT : EPOLLIN;
  int action = !events ? EPOLL_CTL_DEL : link->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  if (events != link->events) epoll_ctl(inbox->poller, action, link->socket, &(struct epoll_event){events, {link}});
  link->events = events;
}

static void empty_rings(muster_comm *served, int64_t now) {
  comm *comm = served->comm;
  const _Atomic int32_t *sources = page_array(comm->page, SOURCES);
  uint32_t version = atomic_load(&comm->page->mailbox.version);
  bool has_moved = false;
  if (mailbox_lock(comm) != 0) {
    served->retry_after = (int64_t)least(most(2 * (uint64_t)served->retry_after, 20 * MICROSECOND), SECOND / 10);
    make_due(served, now + served->retry_after);
    return;
  }
  served->retry_after = 0;
  for (uint32_t index = 0; index < atomic_load(&comm->page->sources); index++) {
    has_moved |= intake_drain(comm, sources[index], NULL, false) == INTAKE_MOVED;
    intake_grant_room(comm, sources[index]);
  }
  mailbox_unlock(comm, version);
  if (has_moved) make_due(served, now);
}

static void serve_comm(inbox *inbox, muster_comm *comm, int64_t now) {
  LIST_REMOVE(comm, due_chain);
  comm->due_at = 0;
  empty_rings(comm, now);
  for (inbound *link = LIST_FIRST(&inbox->links), *next; link; link = next) {
    next = LIST_NEXT(link, chain);
    if (link->comm == comm && link->events == EPOLLIN) send_report(link);
    if (link->comm == comm && (link->events != EPOLLIN || link->unsent)) tend_link(inbox, link);
  }
}

/* Anyone on this host can ring, which does no more than make this thread look. */
static void answer_doorbell(muster_control *control) {
  inbox *inbox = &control->inbox;
  uint64_t id = 0;
  for (int rings = 0; rings < 64 && recv(control->doorbell, &id, sizeof id, MSG_DONTWAIT) >= 0; rings++) {
    pthread_mutex_lock(&control->lock);
    muster_comm *comm = find_comm(control, id);
    if (comm) make_due(comm, 1);
    pthread_mutex_unlock(&control->lock);
  }
  pthread_mutex_lock(&control->lock);
  for (muster_comm *comm = LIST_FIRST(&control->comms); comm; comm = LIST_NEXT(comm, chain)) {
    _Atomic uint32_t *wanted = &comm->comm->page->mailbox.wants_agent;
    if (atomic_load(wanted) && atomic_exchange(wanted, 0)) make_due(comm, 1);
  }
  for (inbound *link; (link = LIST_FIRST(&inbox->arrived));) {
    LIST_REMOVE(link, chain);
    LIST_INSERT_HEAD(&inbox->links, link, chain);
    make_due(link->comm, 1);
  }
  pthread_mutex_unlock(&control->lock);
}

/* A mailbox keeps its memory from one message to the next, but not through a quiet spell. */
static void trim_mailboxes(muster_control *control) {
  pthread_mutex_lock(&control->lock);
  for (muster_comm *each = LIST_FIRST(&control->comms); each; each = LIST_NEXT(each, chain)) {
    pthread_mutex_unlock(&control->lock);
    uint32_t version = atomic_load(&each->comm->page->mailbox.version);
    if (version == each->version_at_trim && mailbox_lock(each->comm) == 0) {
      mailbox_trim(each->comm);
      mailbox_unlock(each->comm, version);
    }
    each->version_at_trim = version;
    pthread_mutex_lock(&control->lock);
  }
  pthread_mutex_unlock(&control->lock);
}

static void *run_inbox(void *argument) {
  enum { BATCH = 64 };
  muster_control *control = argument;
  inbox *inbox = &control->inbox;
  struct epoll_event events[BATCH];
  int64_t trim_at = now_ns() + TRIM_NS;
  pthread_mutex_lock(&inbox->lock);
  while (!inbox->closing) {
    int count = epoll_wait(inbox->poller, events, BATCH, 0);
    for (int index = 0; index < count; index++) {
      if (events[index].data.ptr) tend_link(inbox, events[index].data.ptr);
      if (!events[index].data.ptr) answer_doorbell(control);
    }
    int64_t now = now_ns();
    for (muster_comm *comm = LIST_FIRST(&inbox->due), *next; comm; comm = next) {
      next = LIST_NEXT(comm, due_chain);
      if (comm->due_at <= now) serve_comm(inbox, comm, now);
    }
    if (now >= trim_at) {
      /* Rings that a stopped agent has not read can use up this rank's buffer, and then none of its own is sent. */
      answer_doorbell(control);
      trim_mailboxes(control);
      trim_at = now + TRIM_NS;
    }
    int64_t due = trim_at;
    for (muster_comm *comm = LIST_FIRST(&inbox->due); comm; comm = LIST_NEXT(comm, due_chain)) {
      if (comm->due_at < due) due = comm->due_at;
    }
    int64_t wait = due > now ? due - now : 0;
    pthread_mutex_unlock(&inbox->lock);
    ppoll(&(struct pollfd){inbox->poller, POLLIN, 0}, 1, &(struct timespec){wait / SECOND, wait % SECOND}, NULL);
    pthread_mutex_lock(&inbox->lock);
  }
  pthread_mutex_unlock(&inbox->lock);
  return NULL;
}

int inbox_start(muster_control *control) {
  inbox *inbox = &control->inbox;
  if (inbox->is_started) return 0;
  inbox->poller = epoll_create1(EPOLL_CLOEXEC);
  if (inbox->poller < 0) return errno;
  int error = epoll_ctl(inbox->poller, EPOLL_CTL_ADD, control->doorbell, &(struct epoll_event){.events = EPOLLIN}) < 0
                  ? errno
                  : start_thread(&inbox->thread, run_inbox, control);
  inbox->is_started = !error;
  if (error) close_quietly(inbox->poller);
  return error;
}

int inbox_adopt(muster_comm *comm, int32_t source, int socket) {
  ring *ring = comm_inbound(comm->comm, source);
  inbound *link = ring ? aligned_alloc(_Alignof(inbound), sizeof *link) : NULL;
  if (!link) {
    close_quietly(socket);
    return ENOMEM;
  }
  *link = (inbound){.comm = comm, .source = source, .socket = socket, .ring = ring};
  LIST_INSERT_HEAD(&comm->control->inbox.arrived, link, chain);
  comm_ring_agent(comm->comm, comm->comm->rank);
  return 0;
}

void inbox_forget(muster_comm *comm) {
  inbox *inbox = &comm->control->inbox;
  inbound *lists[] = {LIST_FIRST(&inbox->arrived), LIST_FIRST(&inbox->links)};
  for (size_t index = 0; index < sizeof lists / sizeof(inbound *); index++) {
    for (inbound *link = lists[index], *next; link; link = next) {
      next = LIST_NEXT(link, chain);
      if (link->comm == comm && link->events) epoll_ctl(inbox->poller, EPOLL_CTL_DEL, link->socket, NULL);
      if (link->comm == comm) drop_link(link);
    }
  }
  if (comm->due_at) LIST_REMOVE(comm, due_chain);
}

void inbox_stop(muster_control *control) {
  inbox *inbox = &control->inbox;
  if (!inbox->is_started) return;
  pthread_mutex_lock(&inbox->lock);
  inbox->closing = true;
  /* An eventfd can always be written, so this ends the thread's wait. */
  epoll_ctl(inbox->poller, EPOLL_CTL_ADD, control->service_bell, &(struct epoll_event){.events = EPOLLOUT});
  pthread_mutex_unlock(&inbox->lock);
  pthread_join(inbox->thread, NULL);
  close_quietly(inbox->poller);
}
