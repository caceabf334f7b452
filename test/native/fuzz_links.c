/*
 * A libFuzzer target: the input is what a peer or a client writes to one link, over a socket pair. Its first byte
 * chooses the link and the state that it starts in, since no fuzzer gets past a proof, and its second how the rest is
 * cut into writes.
 */
#include "check.h"
#include "client/channel.h"
#include "comm/mailbox.h"
#include "fuzz_inbox.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>

char current_case[512] = "the fuzzer's input";

enum { RANKS = 3, PEER = 1, PART = 1, MAILBOX_BYTES = 512, LIVENESS_MS = 60000, REQUESTS = 4 };
typedef enum { LISTENING, DIALING, CONTROL, ASKED, ASKING, RECORDS, REPORTS, PACKETS, ROLES } role;

typedef struct {
  role role;
  muster_control *control;
  muster_comm *root; /* in which the peer is on another host */
  muster_comm *part; /* in which it shares memory with this rank */
  char route[64];    /* of every member. It has no address, so none is ever dialed. */
  int peer_end;
  link_t *link; /* if the service has it */
  request *requests[REQUESTS];
} target;

static muster_comm *add_comm(muster_control *control, uint64_t id, int32_t size, const int32_t *hosts) {
  int32_t error = 0;
  muster_comm_plan plan = {.id = id, .size = size, .members = (int32_t[]){0, 1, 2}, .hosts = hosts, .crowded = true};
  muster_comm *comm = muster_comm_create(control, &plan, &error);
  CHECK(comm, "cannot make a communicator: %s", muster_error_text(error));
  return comm;
}

/* With no thread of its own, the control plane does only what this one makes it do. */
static void open_target(target *target) {
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  int32_t error = 0;
  CHECK(getrandom(instance, sizeof instance, 0) == sizeof instance, "no random bytes");
  muster_control *control = target->control = muster_control_open(RANKS, instance, LIVENESS_MS, MAILBOX_BYTES, &error);
  CHECK(control, "cannot open a control plane: %s", muster_error_text(error));
  pthread_mutex_lock(&control->lock);
  control->closing = true;
  wake_service(control);
  pthread_mutex_unlock(&control->lock);
  pthread_join(control->service, NULL);
  control->closing = control->service_started = false;
  control->inbox.is_started = true;
  control->inbox.poller = epoll_create1(EPOLL_CLOEXEC);
  control->member = 0;
  char *end = target->route;
  for (size_t index = 0; index < sizeof instance; index++) end += sprintf(end, "%02x", instance[index]);
  (void)sprintf(end, " 0");
  for (int32_t rank = 0; rank < RANKS; rank++) control->peers[rank].route = target->route;
  CHECK(muster_control_listen_locally(control) >= 0, "cannot listen");
  /* A hello has to name the instance. */
  if (target->role == LISTENING) memset(control->instance, 0, sizeof instance);
  if (target->role == CONTROL || target->role >= RECORDS) {
    target->root = add_comm(control, MUSTER_ROOT_COMM, RANKS, (int32_t[]){0, 1, 2});
  }
  if (target->role == CONTROL) target->part = add_comm(control, PART, 2, (int32_t[]){0, 0});
}

/* A link can only belong to a dial that made it, so the rank dials its own local socket, and the peer accepts. */
static void dial_self(target *target) {
  muster_control *control = target->control;
  char route[sizeof target->route + 4];
  (void)snprintf(route, sizeof route, "%s @ ", target->route);
  muster_control_ask(control, route, control->key, "?", 1, LIVENESS_MS);
  dials_tend(control, now_ns());
  link_t *listener = TAILQ_FIRST(&control->links);
  target->link = TAILQ_NEXT(listener, chain);
  target->peer_end = accept(listener->socket, NULL, NULL);
  CHECK(target->link && target->peer_end >= 0, "cannot dial");
  dial_connected(control, target->link);
}

static link_t *add_link(target *target, purpose purpose, bool inbound, int *peer_end) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no socket pair");
  *peer_end = ends[1];
  link_t *link = link_add(target->control, ends[0], LINK_AWAITS_HELLO);
  CHECK(link, "no link");
  link->inbound = inbound;
  link->purpose = purpose;
  if (purpose != FOR_QUESTION) link->member = PEER;
  if (target->role != LISTENING) link_opened(target->control, link);
  return link;
}

/* Sends of each kind, or recvs that take their messages in each way. Every buffer has its exact size. */
static void start_request(target *target, int index) {
  static const uint64_t sizes[REQUESTS] = {8, 300, RECORD_BYTES + 1, 0};
  static const uint32_t flags[REQUESTS] = {0, MUSTER_FLAG_HOLDS, MUSTER_FLAG_ALLOCATES, MUSTER_FLAG_ASKS_ROOM};
  request *request = target->requests[index] = calloc(1, sizeof *request);
  CHECK(request, "out of memory");
  request_init(request, target->root->comm, target->role == REPORTS ? MUSTER_OP_SEND : MUSTER_OP_RECV);
  muster_arguments *arguments = &request->arguments;
  arguments->call.root = index == 0 && target->role == RECORDS ? MUSTER_ANY_RANK : PEER;
  arguments->call.count = (uint64_t)index;
  if (target->role == REPORTS) {
    arguments->input_bytes = sizes[index];
    arguments->input = calloc(most(sizes[index], 1), 1);
  } else {
    arguments->flags = flags[index];
    arguments->capacity = 100;
    arguments->output = malloc(arguments->capacity);
  }
  request_start(request);
}

static void end_request(target *target, int index) {
  request *request = target->requests[index];
  request_cancel(request);
  request_wait(request, -1, &(wait_clock){0});
  free((void *)request->arguments.input);
  free(request->arguments.output);
  free(request);
}

/* A pause is ended in one way or the other, by the message's size, so that grants are revoked too. */
static void tend_requests(target *target) {
  for (int index = 0; index < REQUESTS; index++) {
    request *request = target->requests[index];
    const muster_arguments *arguments = &request->arguments;
    uint32_t status = request_wait(request, 0, &(wait_clock){0});
    if (status == MUSTER_NEEDS_ROOM || status == MUSTER_RECEIVED) {
      (arguments->output_bytes % 2 ? request_cancel : request_resume)(request);
    } else if (status == MUSTER_DONE || (status == MUSTER_FAULTED && index % 2)) {
      uint8_t digest[DIGEST_BYTES];
      bool has_output = status == MUSTER_DONE && arguments->output_bytes;
      if (has_output) hmac_sha256(target->control->key, arguments->output, arguments->output_bytes, digest);
      end_request(target, index);
      start_request(target, index);
    }
  }
}

static void connect_peer(target *target) {
  role role = target->role;
  if (role == DIALING) {
    dial_self(target);
  } else if (role == PACKETS) {
    int unused = -1;
    add_link(target, FOR_DATA, true, &unused);
    close(unused);
    CHECK(muster_comm_add_client(target->root, &target->peer_end) > 0, "no client");
    link_t *each;
    TAILQ_FOREACH(each, &target->control->links, chain) target->link = each;
  } else if (role == RECORDS || role == REPORTS) {
    add_link(target, FOR_MESSAGES, role == RECORDS, &target->peer_end);
    for (int index = 0; index < REQUESTS; index++) start_request(target, index);
    tend_requests(target);
  } else {
    purpose purpose = role == CONTROL ? FOR_CONTROL : FOR_QUESTION;
    target->link = add_link(target, purpose, role == LISTENING || role == ASKED, &target->peer_end);
    if (role == CONTROL) comm_wants(target->part, WANT_TO_SEND, PEER);
  }
}

static bool has_input(int socket) {
  char byte = 0;
  return recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

/* Returns whether the link goes on. */
static bool read_frames(target *target, size_t width) {
  muster_control *control = target->control;
  link_t *link = target->link;
  int error = 0;
  while (!error && link->state != LINK_CLOSED && has_input(link->socket)) {
    error = link->state == LINK_OPEN ? link_read(link, width) : handshake_continue(control, link);
    if (!error && link->state == LINK_OPEN) error = link_dispatch(control, link);
  }
  CHECK(target->role > DIALING || link->state != LINK_OPEN, "a link opens without the key");
  return !error && link->state != LINK_CLOSED;
}

static bool take_input(target *target, size_t width) {
  static char discarded[4 * RECORD_BYTES];
  if (target->role < RECORDS) return read_frames(target, width);
  if (target->role == PACKETS) {
    client_tend(target->control, target->link, EPOLLIN | EPOLLOUT);
    return target->link->state == LINK_CLIENT;
  }
  if (target->role == RECORDS) inbox_take_turn(target->root);
  tend_requests(target);
  recv(target->peer_end, discarded, sizeof discarded, MSG_DONTWAIT);
  return true;
}

/* Whatever the peer has sent, once it is lost and its whole messages are taken the mailbox is as it was. */
static void check_mailbox(target *target) {
  comm *comm = target->root->comm;
  const mailbox_state *mailbox = &comm->page->mailbox;
  shutdown(target->peer_end, SHUT_RDWR);
  note_loss(target->control, (muster_loss){.member = PEER, .kind = MUSTER_LOSS_CLOSED});
  inbox_take_turn(target->root);
  for (int index = 0; index < REQUESTS; index++) end_request(target, index);
  memset(target->requests, 0, sizeof target->requests);
  CHECK(mailbox_lock(comm) == 0 && !journal_is_open(comm), "the mailbox is left locked");
  while (intake_drain(comm, PEER, NULL, false) == INTAKE_MOVED) continue;
  /* Every message's tag is in some cell. */
  for (uint32_t cell = 1; cell <= mailbox->used_cells; cell++) {
    for (uint32_t number; (number = mailbox_first(comm, PEER, message_at(comm, cell)->tag));) {
      CHECK(message_at(comm, number)->state == MESSAGE_STORED, "a lost rank's offer stays");
      journal_begin(comm, PEER);
      mailbox_remove(comm, comm_inbound(comm, PEER), number);
      journal_commit(comm);
    }
  }
  CHECK(!mailbox->messages && mailbox->room == MAILBOX_BYTES, "the mailbox has %ld bytes of room", mailbox->room);
}

static void close_target(target *target) {
  if (target->role == RECORDS) check_mailbox(target);
  if (target->root) muster_comm_leave(target->root);
  for (int index = 0; index < REQUESTS && target->requests[index]; index++) end_request(target, index);
  if (target->root) muster_comm_free(target->root);
  if (target->part) muster_comm_leave(target->part);
  if (target->part) muster_comm_free(target->part);
  target->control->inbox.is_started = false;
  close(target->control->inbox.poller);
  muster_control_close(target->control);
  close(target->peer_end);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  target target = {.role = data[0] % ROLES};
  /* A client's question is longer than a byte can say. */
  size_t width = ((size_t)data[1] + 1) * (target.role == PACKETS ? sizeof(int32_t) : 1);
  open_target(&target);
  connect_peer(&target);
  bool goes_on = true;
  for (size_t at = 2; at < size && goes_on; at += width) {
    goes_on = send(target.peer_end, data + at, least(width, size - at), MSG_NOSIGNAL | MSG_DONTWAIT) > 0 &&
              take_input(&target, width);
  }
  close_target(&target);
  return 0;
}
