/* The agent's side of a communicator: making it, making its links when a driver wants them, and freeing it. */
#include "control/control.h"
#include "os/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/falloc.h>
#include <stdlib.h>
#include <sys/epoll.h>

muster_comm *find_comm(const muster_control *control, uint64_t id) {
  muster_comm *comm;
  LIST_FOREACH(comm, &control->comms, chain) {
    if (comm->id == id) break;
  }
  return comm;
}

static void give_up_on(muster_comm *comm, int32_t member, int error) {
  muster_control *control = comm->control;
  note_loss(control, witnessed(control, member, MUSTER_LOSS_UNREACHABLE, error));
}

/* Returns 0 or an errno. */
static int add_source(muster_comm *comm, int32_t rank) {
  comm_page *page = comm->comm->page;
  if (page->peers[rank].is_source) return 0;
  int error = inbox_start(comm->control);
  if (error) return error;
  atomic_store((_Atomic int32_t *)page_array(page, SOURCES) + page->sources, rank);
  atomic_fetch_add(&page->sources, 1);
  atomic_store(&page->peers[rank].is_source, 1);
  return 0;
}

static void allow_sending(muster_comm *comm, int32_t rank) {
  atomic_store(&comm->comm->page->peers[rank].may_send, 1);
  comm_wake(comm->comm);
}

static void send_watch(muster_comm *comm, int32_t rank, link_t *link) {
  uint8_t wants = comm->ranks[rank].wants;
  if (wants & 1U << WANT_TO_SEND) {
    link_send(comm->control, link, FRAME_OPEN_RING, comm->id, NULL, 0);
  } else if (wants & 1U << WANT_WATCH && comm->id != MUSTER_ROOT_COMM) {
    link_send(comm->control, link, FRAME_WATCH, comm->id, NULL, 0);
  }
}

void send_watches(muster_control *control, link_t *link) {
  muster_comm *comm;
  LIST_FOREACH(comm, &control->comms, chain) {
    if (comm->rank_of[link->member] != NOBODY) send_watch(comm, comm->rank_of[link->member], link);
  }
}

void take_watch(muster_control *control, link_t *link, uint64_t id, bool sends) {
  muster_comm *comm = find_comm(control, id);
  int32_t rank = comm ? comm->rank_of[link->member] : NOBODY;
  /* The reason for freeing it goes ahead. */
  tell_notices(control, link, id);
  if (rank == NOBODY) {
    link_send(control, link, FRAME_FREED, id, NULL, 0);
    return;
  }
  comm->ranks[rank].is_watching = true;
  int error = sends && is_local(comm->comm, rank) ? add_source(comm, rank) : 0;
  if (error) give_up_on(comm, control->member, error);
  if (sends && !error) link_send(control, link, FRAME_RING_OPEN, id, NULL, 0);
}

void take_watch_reply(muster_control *control, link_t *link, uint64_t id, bool is_open) {
  muster_comm *comm = find_comm(control, id);
  int32_t rank = comm ? comm->rank_of[link->member] : NOBODY;
  if (rank != NOBODY && is_open) allow_sending(comm, rank);
  muster_loss loss = {
      .comm = id, .member = link->member, .kind = MUSTER_LOSS_FREED, .witness = control->member, .is_end = true};
  if (rank != NOBODY && !is_open) lose_rank(comm, loss);
}

void comm_wants(muster_comm *comm, want want, int32_t rank) {
  muster_control *control = comm->control;
  int32_t member = comm->ranks[rank].member;
  if (comm->ranks[rank].wants & 1U << want || atomic_load(&comm->comm->page->closed)) return;
  comm->ranks[rank].wants |= (uint8_t)(1U << want);
  if (member == control->member) {
    int error = add_source(comm, rank);
    if (error) give_up_on(comm, member, error);
    if (!error) allow_sending(comm, rank);
  } else if (want == WANT_DATA_LINK) {
    /* The higher rank dials, so that a pair never ends up with two links. */
    if (rank < comm->comm->rank) dial_peer(control, member, FOR_DATA, comm->id);
  } else if (want == WANT_MESSAGE_LINK) {
    dial_peer(control, member, FOR_MESSAGES, comm->id);
  } else if (control->peers[member].link) {
    send_watch(comm, rank, control->peers[member].link);
  } else {
    watch_member(control, member);
  }
}

void comm_link_opened(muster_control *control, link_t *link) {
  muster_comm *comm = find_comm(control, link->comm);
  if (!control->has_formed && link->comm == MUSTER_ROOT_COMM && link->purpose == FOR_DATA) {
    link->state = LINK_PARKED;
    epoll_ctl(control->poller, EPOLL_CTL_DEL, link->socket, NULL);
    return;
  }
  int32_t rank = comm ? comm->rank_of[link->member] : NOBODY;
  if (rank == NOBODY || is_local(comm->comm, rank)) {
    link_close(control, link);
    return;
  }
  keep_alive(control, link->socket);
  _Atomic int *place = &comm->comm->peers[rank].links[link->purpose == FOR_DATA ? WANT_DATA_LINK : WANT_MESSAGE_LINK];
  bool is_incoming = link->purpose == FOR_MESSAGES && link->inbound;
  if (is_incoming ? comm->comm->page->peers[rank].is_source : atomic_load(place) >= 0) {
    link_close(control, link);
  } else if (is_incoming) {
    int error = add_source(comm, rank);
    if (!error) error = inbox_adopt(comm, rank, link_detach(control, link));
    if (error) give_up_on(comm, control->member, error);
    link_close(control, link);
  } else {
    atomic_store(place, link_detach(control, link));
    comm_wake(comm->comm);
    clients_supply(comm);
  }
}

static void ask(comm *own, want want, int32_t rank) {
  muster_comm *comm = own->owner;
  pthread_mutex_lock(&comm->control->lock);
  comm_wants(comm, want, rank);
  pthread_mutex_unlock(&comm->control->lock);
}

static const driver_kind AGENT = {ask, run_guarded, muster_copy};

static int open_memory(muster_comm *comm, const muster_comm_plan *plan) {
  const muster_control *control = comm->control;
  comm_page *page = NULL;
  comm_files files = {page_create(plan, control->mailbox_bytes, &page), control->segment_file, control->doorbell};
  if (!page) return errno;
  page->liveness = control->liveness;
  for (int32_t rank = 0; rank < plan->size; rank++) {
    parse_instance(control->peers[plan->members[rank]].route, page->peers[rank].instance);
  }
  comm->comm = comm_open(files, page, AGENT_DRIVER, &AGENT, comm);
  if (!comm->comm) close_quietly(files.page);
  return comm->comm ? 0 : errno;
}

muster_comm *muster_comm_create(muster_control *control, const muster_comm_plan *plan, int32_t *error) {
  int32_t members = 0;
  for (int32_t rank = 0; rank < plan->size; rank++) members += plan->hosts[rank] == plan->hosts[plan->rank];
  *error = members > 1 ? grow_file(control->segment_file, plan->segment_offset + muster_segment_bytes(members)) : 0;
  if (*error) return NULL;
  muster_comm *comm = malloc(sizeof *comm);
  *error = ENOMEM;
  if (!comm) return NULL;
  *comm = (muster_comm){.control = control, .id = plan->id};
  comm->ranks = calloc((size_t)plan->size, sizeof(comm_rank));
  comm->rank_of = malloc((size_t)control->size * sizeof(int32_t));
  if (comm->ranks && comm->rank_of) *error = open_memory(comm, plan);
  if (*error) {
    free(comm->ranks);
    free(comm->rank_of);
    free(comm);
    return NULL;
  }
  for (int32_t member = 0; member < control->size; member++) comm->rank_of[member] = NOBODY;
  for (int32_t rank = 0; rank < plan->size; rank++)
    comm->rank_of[comm->ranks[rank].member = plan->members[rank]] = rank;

  pthread_mutex_lock(&control->lock);
  LIST_INSERT_HEAD(&control->comms, comm, chain);
  control->has_formed = true;
  apply_notices(comm);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (link->state == LINK_PARKED) comm_link_opened(control, link);
  }
  pthread_mutex_unlock(&control->lock);
  return comm;
}

void muster_comm_leave(muster_comm *comm) {
  muster_control *control = comm->control;
  comm_page *page = comm->comm->page;
  pthread_mutex_lock(&control->inbox.lock);
  pthread_mutex_lock(&control->lock);
  page_close(page);
  comm_wake(comm->comm);
  LIST_REMOVE(comm, chain);
  inbox_forget(comm);
  clients_dismiss(comm);
  forget_notices(control, comm);
  for (int32_t rank = 0; rank < page->size; rank++) {
    link_t *link = comm->ranks[rank].is_watching ? control->peers[comm->ranks[rank].member].link : NULL;
    if (link && comm->id != MUSTER_ROOT_COMM) link_send(control, link, FRAME_FREED, comm->id, NULL, 0);
    /* A client may hold the socket too. What has been written is still delivered. */
    for (int kind = 0; kind < LINK_KINDS; kind++) {
      int socket = atomic_load(&comm->comm->peers[rank].links[kind]);
      if (socket >= 0) shutdown(socket, SHUT_RDWR);
    }
  }
  pthread_mutex_unlock(&control->lock);
  pthread_mutex_unlock(&control->inbox.lock);
}

void muster_comm_free(muster_comm *comm) {
  const comm_page *page = comm->comm->page;
  comm_files files = comm->comm->files;
  off_t offset = (off_t)page->segment_offset;
  int32_t members = page->host_size;
  /* Others may still have this rank's slots and messages to read, so the last to go empties the segment. */
  bool is_last = members > 1 && atomic_fetch_add(&comm->comm->engine.segment->released, 1) == members - 1;
  comm_close(comm->comm);
  if (is_last) {
    fallocate(files.segment, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)muster_segment_bytes(members));
  }
  close_quietly(files.page);
  free(comm->ranks);
  free(comm->rank_of);
  free(comm);
}

uint64_t muster_comm_calls(muster_comm *comm) {
  return atomic_load(&comm->comm->page->calls);
}

const muster_fault *muster_comm_fault(muster_comm *comm) {
  return atomic_load(&comm->comm->page->fault_state) == 2 ? &comm->comm->page->fault : NULL;
}

void muster_comm_meet_failure(muster_comm *comm) {
  atomic_store(&comm->comm->page->failure_met, 1);
}

uint32_t muster_comm_take_ticket(muster_comm *comm) {
  return comm_take_ticket(comm->comm);
}
