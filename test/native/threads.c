#include "threads.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

static void fail_world(participant *self, uint64_t comm, int32_t scope) {
  muster_control_fail(self->control, comm, scope, &self->rank, sizeof self->rank);
}

void announce_fault(participant *self, uint64_t comm, const muster_fault *fault) {
  bool is_send = fault->call.operation == MUSTER_OP_SEND;
  if (fault->call.operation == MUSTER_OP_RECV) return;
  switch (fault->kind) {
  case MUSTER_FAULT_FAILED:
  case MUSTER_FAULT_CLOSED:
  case MUSTER_FAULT_WAITING: break;
  case MUSTER_FAULT_PEER_LOST: fail_world(self, comm, MUSTER_FAILS_COLLECTIVES); break;
  case MUSTER_FAULT_LINK: fail_world(self, comm, is_send ? MUSTER_FAILS_MEMBER : MUSTER_FAILS_COLLECTIVES); break;
  case MUSTER_FAULT_CANCELLED: fail_world(self, comm, MUSTER_FAILS_MEMBER); break;
  default: fail_world(self, comm, MUSTER_FAILS_ALL);
  }
}

/* A world's name is its id. */
static void attach_client(participant *self, int connection) {
  char request[64] = "";
  int32_t channel = -1;
  CHECK(recv(connection, request, sizeof request - 1, 0) > 1 && request[0] == 2, "no request for a channel");
  uint64_t id = strtoull(request + 1, NULL, 10);
  pthread_mutex_lock(&self->control->lock);
  muster_comm *comm = find_comm(self->control, id);
  pthread_mutex_unlock(&self->control->lock);
  int32_t client = comm ? muster_comm_add_client(comm, &channel) : -ENOENT;
  if (client > 0) self->comm_of_client[(size_t)client % COUNT(self->comm_of_client)] = id;
  char reply[64];
  int length = snprintf(reply, sizeof reply, "%c%d %lu", client > 0 ? 0 : STATUS_USAGE, client > 0 ? -1 : client, id);
  /* The client may have been killed by now. */
  muster_send_with_files(connection, reply, (uint32_t)length, &channel, client > 0);
  close_quietly(channel);
  close(connection);
}

/* The answer's status is the fault's kind, and its text the question's. */
static void answer_client(participant *self, const heard_event *event, const muster_question *question, uint64_t comm) {
  if (question->topic == MUSTER_ASK_FREE) return;
  if (question->topic == MUSTER_ASK_WORDS) announce_fault(self, comm, &question->fault);
  int32_t status = question->fault.kind == MUSTER_FAULT_WAITING ? 0 : question->fault.kind;
  muster_control_answer_client(self->control, event->id, event->code, status, &self->rank, 1,
                               (const char *)(question + 1), (uint32_t)((size_t)event->bytes - sizeof *question));
}

static void take_event(participant *self, const int32_t *fields, const void *payload) {
  heard_event event = {fields[0], fields[1], fields[2], fields[3], {0}};
  uint64_t comm = self->comm_of_client[(size_t)event.id % COUNT(self->comm_of_client)];
  memcpy(event.payload, payload, least((uint64_t)event.bytes, sizeof event.payload - 1));
  if (event.kind == MUSTER_EVENT_CLIENT_QUESTION) {
    answer_client(self, &event, payload, comm);
    return;
  }
  if (event.kind == MUSTER_EVENT_CLIENT_GONE && event.bytes) fail_world(self, comm, MUSTER_FAILS_MEMBER);
  pthread_mutex_lock(&self->lock);
  CHECK(self->held_count < (int)COUNT(self->held), "too many events");
  self->held[self->held_count++] = event;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
}

static void *run_agent(void *argument) {
  participant *self = argument;
  struct pollfd polled[] = {{self->listener, POLLIN, 0}, {self->event_socket, POLLIN, 0}};
  while (poll(polled, COUNT(polled), -1) < 0 || !(polled[0].revents & POLLHUP)) {
    char rings[64];
    int32_t fields[4];
    if (polled[0].revents) attach_client(self, accept4(self->listener, NULL, NULL, SOCK_CLOEXEC));
    if (!polled[1].revents) continue;
    (void)!read(self->event_socket, rings, sizeof rings);
    for (const void *payload; (payload = muster_control_next_event(self->control, fields));) {
      take_event(self, fields, payload);
    }
  }
  return NULL;
}

heard_event await_event(participant *self, int32_t kind, int32_t id) {
  struct timespec limit = {time(NULL) + PATIENCE_MS / 1000, 0};
  int index = 0;
  pthread_mutex_lock(&self->lock);
  while (index == self->held_count || self->held[index].kind != kind || (id != ANY_ID && self->held[index].id != id)) {
    if (++index <= self->held_count) continue;
    CHECK(pthread_cond_timedwait(&self->changed, &self->lock, &limit) == 0, "rank %d waits in vain for event %d",
          self->rank, kind);
    index = 0;
  }
  heard_event event = self->held[index];
  memmove(self->held + index, self->held + index + 1, (size_t)(--self->held_count - index) * sizeof event);
  pthread_mutex_unlock(&self->lock);
  return event;
}

static void open_rank(participant *self) {
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  int32_t error = 0;
  CHECK(getrandom(instance, sizeof instance, 0) == sizeof instance, "no random bytes");
  self->control = muster_control_open(self->job->size, instance, 4 * PATIENCE_MS, MAILBOX_BYTES, &error);
  CHECK(self->control, "cannot open a control plane: %s", muster_error_text(error));
  int32_t port = muster_control_listen(self->control, "127.0.0.1 ", 0, 0);
  CHECK(port > 0 && muster_control_listen_locally(self->control) >= 0, "cannot listen");
  muster_control_set_key(self->control, self->job->key);
  self->event_socket = muster_control_event_socket(self->control);
  char *end = self->route;
  for (size_t index = 0; index < sizeof instance; index++) end += sprintf(end, "%02x", instance[index]);
  (void)sprintf(end, " %d", port);

  struct sockaddr_un name = {.sun_family = AF_UNIX};
  (void)snprintf(self->path, sizeof self->path, "agent-%d-%d", getpid(), self->rank);
  memcpy(name.sun_path, self->path, sizeof self->path);
  self->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  CHECK(bind(self->listener, (struct sockaddr *)&name, sizeof name) == 0 && listen(self->listener, 16) == 0,
        "cannot listen for clients");
  pthread_create(&self->agent, NULL, run_agent, self);
}

muster_comm *make_comm(participant *self, uint32_t serial, const int32_t *members, int32_t size) {
  const job *job = self->job;
  int32_t hosts[MOST_THREADS];
  int32_t host_count = 0;
  int32_t error = 0;
  muster_comm_plan plan = {.id = (uint64_t)members[0] << MUSTER_COMM_SERIAL_BITS | serial,
                           .size = size,
                           .members = members,
                           .hosts = hosts,
                           .segment_offset = serial * muster_segment_bytes(job->size),
                           .crowded = job->seed % 3 != 0,
                           .tuning = job->tuning};
  for (int32_t rank = 0; rank < size; rank++) {
    int32_t first = 0;
    while (job->host_of[members[first]] != job->host_of[members[rank]]) first++;
    hosts[rank] = first == rank ? host_count++ : hosts[first];
    if (members[rank] == self->rank) plan.rank = rank;
  }
  muster_comm *comm = muster_comm_create(self->control, &plan, &error);
  CHECK(comm, "cannot make a communicator: %s", muster_error_text(error));
  return comm;
}

void free_comm(muster_comm *comm) {
  muster_comm_leave(comm);
  muster_comm_free(comm);
}

static void *run_rank(void *argument) {
  participant *self = argument;
  job *job = self->job;
  int32_t members[MOST_THREADS] = {0};
  uint8_t shares_stack[MOST_THREADS] = {0};
  int32_t owner = self->rank;
  char routes[MOST_THREADS * 2 * ROUTE_BYTES];
  char *end = routes;
  for (int32_t rank = 0; rank < job->size; rank++) {
    bool shares_host = job->host_of[rank] == job->host_of[self->rank];
    end += sprintf(end, "%s %s \n", job->participants[rank].route, shares_host ? "@" : "127.0.0.1");
    members[rank] = rank;
    shares_stack[rank] = shares_host;
    if (shares_host && rank < owner) owner = rank;
  }
  CHECK(muster_control_start(self->control, self->rank, routes, shares_stack, owner, 4 * PATIENCE_MS) == 0, "no start");
  CHECK(await_event(self, MUSTER_EVENT_READY, ANY_ID).code == 0, "the host's memory has not come");
  self->root = make_comm(self, 0, members, job->size);
  line_up(self);
  job->script(self);
  line_up(self);
  if (self->control) leave(self);
  return NULL;
}

void run_job(job *job) {
  CHECK(getrandom(job->key, sizeof job->key, 0) == sizeof job->key, "no random bytes");
  pthread_barrier_init(&job->barrier, NULL, (unsigned)job->size);
  participant *end = job->participants + job->size;
  for (participant *each = job->participants; each < end; each++) {
    each->job = job;
    each->rank = (int32_t)(each - job->participants);
    each->random = scramble(job->seed + (uint64_t)each->rank);
    each->held_count = 0;
    pthread_mutex_init(&each->lock, NULL);
    pthread_cond_init(&each->changed, NULL);
    open_rank(each);
  }
  for (participant *each = job->participants; each < end; each++) pthread_create(&each->thread, NULL, run_rank, each);
  for (participant *each = job->participants; each < end; each++) {
    pthread_join(each->thread, NULL);
    pthread_mutex_destroy(&each->lock);
    pthread_cond_destroy(&each->changed);
  }
  pthread_barrier_destroy(&job->barrier);
}

void leave(participant *self) {
  shutdown(self->listener, SHUT_RDWR);
  pthread_join(self->agent, NULL);
  if (self->root) free_comm(self->root);
  muster_control_close(self->control);
  close(self->event_socket);
  close(self->listener);
  unlink(self->path);
  self->control = NULL;
}

void line_up(participant *self) {
  pthread_barrier_wait(&self->job->barrier);
}
