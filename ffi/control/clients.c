/* The channels to a rank's other drivers: giving them the memory and links, and clearing up after one that has gone. */
#include "client/channel.h"
#include "comm/journal.h"
#include "control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

static bool is_client_of(const link_t *link, const muster_comm *comm) {
  return link->state == LINK_CLIENT && link->comm == comm->id;
}

static int send_welcome(const muster_comm *comm, int socket, int32_t place) {
  const comm_files *files = &comm->comm->files;
  int passed[] = {files->page, files->doorbell, files->segment};
  packet_head head = {.type = PACKET_WELCOME, .number = place, .ranks = comm->comm->page->host_size > 1 ? 3 : 2};
  return send_with_files(socket, &head, sizeof head, passed, (int)head.ranks) < 0 ? errno : 0;
}

int32_t muster_comm_add_client(muster_comm *comm, int32_t *channel) {
  muster_control *control = comm->control;
  driver *drivers = comm->comm->page->drivers;
  int ends[2];
  if (comm->comm->files.page < 0) return -EFBIG;
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) return -errno;
  pthread_mutex_lock(&control->lock);
  int32_t place = AGENT_DRIVER;
  while (place < MAX_DRIVERS && drivers[place].generation % 2 == 1) place++;
  link_t *link = link_add(control, ends[0], LINK_CLIENT);
  if (link) link->wanted = calloc((size_t)comm->comm->size, 1);
  int error = place == MAX_DRIVERS ? EUSERS : !link || !link->wanted ? ENOMEM : send_welcome(comm, ends[0], place);
  int32_t id = error ? -error : fresh_id(control);
  if (error) {
    if (link) link_close(control, link);
    close_quietly(ends[1]);
  } else {
    link->id = id;
    link->comm = comm->id;
    link->driver = place;
    atomic_fetch_add(&drivers[place].generation, 1);
    comm->drivers = (int32_t)most((uint64_t)comm->drivers, (uint64_t)place + 1);
    *channel = ends[1];
  }
  pthread_mutex_unlock(&control->lock);
  return id;
}

static void supply(muster_comm *comm, link_t *link) {
  bool is_full = false;
  for (int32_t rank = 0; rank < comm->comm->size && !is_full; rank++) {
    for (int32_t kind = 0; kind < LINK_KINDS && link->wanted[rank] && !is_full; kind++) {
      int socket = atomic_load(&comm->comm->peers[rank].links[kind]);
      if (!(link->wanted[rank] & 1U << kind) || socket < 0) continue;
      packet_head head = {.type = PACKET_LINK, .number = kind, .rank = rank};
      if (send_with_files(link->socket, &head, sizeof head, &socket, 1) > 0) {
        link->wanted[rank] &= (uint8_t) ~(1U << kind);
      } else if (!(is_full = errno == EAGAIN)) {
        /* Its calls then end, where they would otherwise wait for ever. */
        shutdown(link->socket, SHUT_WR);
      }
    }
  }
  link_await_room(comm->control, link, is_full);
}

void clients_supply(muster_comm *comm) {
  link_t *link;
  TAILQ_FOREACH(link, &comm->control->links, chain) {
    if (is_client_of(link, comm)) supply(comm, link);
  }
}

void clients_dismiss(muster_comm *comm) {
  link_t *link;
  TAILQ_FOREACH(link, &comm->control->links, chain) {
    if (!is_client_of(link, comm)) continue;
    post_event(comm->control, MUSTER_EVENT_CLIENT_GONE, link->id, 0, NULL, 0);
    link_close(comm->control, link);
  }
}

/* In a world of one, which goes on, the ring must be fit for the next send. */
static void recover_own_ring(comm *comm) {
  outbound *out = &comm->page->peers[0].outbound;
  ring *ring = comm_inbound(comm, 0);
  const record *next = ring ? ring_record(ring, out->written) : NULL;
  if (next && next->stamp == out->written.records + 1) out->written = ring_next(out->written, next->head.length);
  unlock(&out->writer);
}

/* Returns the call that the driver has left unfinished, if that fails the world. A recv does not. */
static bool clear_up(comm *comm, int32_t place, muster_call *unfinished) {
  comm_page *page = comm->page;
  driver *driver = &page->drivers[place];
  bool had_mailbox = atomic_load(&page->mailbox.lock) == (uint32_t)place + 1;
  bool broke_mailbox = had_mailbox && !journal_recover(comm);
  bool was_in_collective = atomic_exchange(&driver->collectives, 0) > 0;
  bool was_in_message = atomic_exchange(&driver->sends, 0) > 0 || broke_mailbox;
  const muster_activity *activity = &driver->activity[was_in_message ? MUSTER_MESSAGES : MUSTER_COLLECTIVES];
  *unfinished = (muster_call){.operation = MUSTER_OP_TURN, .dtype = MUSTER_UNTYPED, .root = NOBODY};
  if (was_in_message) unfinished->operation = broke_mailbox ? MUSTER_OP_RECV : MUSTER_OP_SEND;
  bool is_described = activity->began && !activity->ended;
  if (is_described && (!was_in_message || activity->call.operation == unfinished->operation)) {
    call_copy(unfinished, &activity->call);
  }
  for (muster_activity *each = driver->activity; each < driver->activity + MUSTER_LANES; each++) {
    if (each->began && !each->ended) each->ended = now_ns();
  }
  if (broke_mailbox) {
    /* Its lock stays taken, and so no recv can succeed any more. */
    atomic_store(&page->messages_failed, 1);
    atomic_store(&page->failure_met, 1);
  } else if (had_mailbox) {
    unlock(&page->mailbox.lock);
  }
  if (comm->size == 1 && atomic_load(&page->peers[0].outbound.writer) == (uint32_t)place + 1) recover_own_ring(comm);
  /* This makes its claims void. */
  atomic_fetch_add(&driver->generation, 1);
  atomic_fetch_add(&page->mailbox.version, 1);
  comm_wake(comm);
  if (atomic_load(&page->sources)) comm_ring_agent(comm, comm->rank);
  /* A client closes the page if its channel ends, which the agent too may have had to do. */
  return was_in_collective || was_in_message || atomic_load(&page->closed);
}

static bool take_packet(muster_comm *comm, link_t *link, const packet *packet, size_t bytes) {
  const packet_head *head = &packet->head;
  if (bytes < sizeof *head) return false;
  if (head->type == PACKET_QUESTION && bytes >= sizeof *head + sizeof(muster_question)) {
    post_event(comm->control, MUSTER_EVENT_CLIENT_QUESTION, link->id, head->number, packet->body, bytes - sizeof *head);
    return true;
  }
  bool is_want = head->type == PACKET_WANT && head->number >= 0 && head->number < WANTS;
  if (!is_want || head->rank < 0 || head->rank >= comm->comm->size) return false;
  comm_wants(comm, (want)head->number, head->rank);
  if (head->number >= LINK_KINDS) return true;
  link->wanted[head->rank] |= (uint8_t)(1U << head->number);
  supply(comm, link);
  return true;
}

void client_tend(muster_control *control, link_t *link, uint32_t events) {
  muster_comm *comm = find_comm(control, link->comm);
  packet packet;
  if (events & EPOLLOUT) supply(comm, link);
  ssize_t received = recv(link->socket, &packet, sizeof packet, MSG_DONTWAIT);
  if (received < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) return;
  if (received > 0 && take_packet(comm, link, &packet, (size_t)received)) return;
  muster_call unfinished;
  bool fails_world = clear_up(comm->comm, link->driver, &unfinished);
  post_event(control, MUSTER_EVENT_CLIENT_GONE, link->id, 0, &unfinished, fails_world ? sizeof unfinished : 0);
  link_close(control, link);
}

void muster_control_answer_client(muster_control *control, int32_t client, int32_t id, int32_t status,
                                  const int32_t *ranks, uint32_t rank_count, const char *text, uint32_t text_bytes) {
  packet packet;
  packet.head = (packet_head){.type = PACKET_ANSWER, .number = id, .status = status};
  packet.head.ranks = (uint32_t)least(rank_count, PACKET_RANKS);
  char *end = rank_count ? mempcpy(packet.body, ranks, packet.head.ranks * sizeof *ranks) : packet.body;
  if (text_bytes) end = mempcpy(end, text, least(text_bytes, PACKET_TEXT_BYTES));
  pthread_mutex_lock(&control->lock);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (link->state != LINK_CLIENT || link->id != client) continue;
    if (send_with_files(link->socket, &packet, (size_t)(end - (char *)&packet), NULL, 0) < 0) {
      shutdown(link->socket, SHUT_WR);
    }
  }
  pthread_mutex_unlock(&control->lock);
}

/* The drivers write these as they go, so what is read may be a moment old, or a blend of two calls. */
void muster_comm_activity(muster_comm *comm, muster_activity *doing, muster_activity *last) {
  int64_t now = now_ns();
  doing->began = last->ended = -1;
  for (int32_t place = AGENT_DRIVER + 1; place < comm->drivers; place++) {
    for (int32_t lane = 0; lane < MUSTER_LANES; lane++) {
      muster_activity seen = comm->comm->page->drivers[place].activity[lane];
      bool has_ended = seen.ended != 0;
      if (!seen.began) continue;
      seen.began = now > seen.began ? now - seen.began : 0;
      seen.ended = now > seen.ended ? now - seen.ended : 0;
      if (!has_ended && seen.began > doing->began) *doing = seen;
      if (has_ended && (last->ended < 0 || seen.ended < last->ended)) *last = seen;
    }
  }
}
