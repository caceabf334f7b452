#include "client/client.h"

#include "os/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

/* With its own wait, a call ends within a second of its timeout. */
#define PROMPT_ANSWER_NS (900 * MILLISECOND)
#define ANSWER_NS (5 * SECOND)
/* The agent is waited for in naps, so that a suspension counts for no more than two of them. */
#define NAP_NS (50 * MILLISECOND)

struct question {
  LIST_ENTRY(question) chain;
  int32_t id;
  bool is_answered;
  answer *answer;
};

/* The lock guards the clients' channels and questions. */
static struct {
  pthread_mutex_t lock;
  pthread_cond_t answered;
  LIST_HEAD(, client) clients;
  int poller;
} listener = {.lock = PTHREAD_MUTEX_INITIALIZER, .poller = -1};

__attribute__((format(printf, 3, 4))) static int32_t refuse(answer *answer, int32_t status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(answer->text, sizeof answer->text, format, values);
  va_end(values);
  answer->rank_count = 0;
  return answer->status = status;
}

/* The agent's end would not show on links that this process holds too, so they are ended here. */
static void end_channel(client *client) {
  comm *comm = client->comm;
  client->has_ended = true;
  epoll_ctl(listener.poller, EPOLL_CTL_DEL, client->channel, NULL);
  page_close(comm->page);
  shutdown(client->channel, SHUT_RDWR);
  for (comm_peer *peer = comm->peers; peer < comm->peers + comm->size; peer++) {
    for (int kind = 0; kind < LINK_KINDS; kind++) {
      if (atomic_load(&peer->links[kind]) >= 0) shutdown(peer->links[kind], SHUT_RDWR);
    }
  }
  comm_wake(comm);
  pthread_cond_broadcast(&listener.answered);
}

static void take_answer(client *client, const packet *packet, size_t bytes) {
  question *asked = LIST_FIRST(&client->questions);
  while (asked && asked->id != packet->head.number) asked = LIST_NEXT(asked, chain);
  if (!asked) return;
  size_t rank_bytes = packet->head.ranks * sizeof(int32_t);
  size_t text_bytes = bytes - sizeof packet->head - rank_bytes;
  asked->answer->status = packet->head.status;
  asked->answer->rank_count = packet->head.ranks;
  memcpy(asked->answer->ranks, packet->body, rank_bytes);
  *(char *)mempcpy(asked->answer->text, packet->body + rank_bytes, text_bytes) = 0;
  asked->is_answered = true;
  pthread_cond_broadcast(&listener.answered);
}

static void take_link(client *client, const packet_head *head, int socket) {
  comm *comm = client->comm;
  if (socket >= 0) {
    atomic_store(&comm->peers[head->rank].links[head->number], socket);
  } else {
    /* This process has no descriptor left for it, so the call that waits for it cannot go on. */
    atomic_store(&comm->link_error, EMFILE);
  }
  comm_wake(comm);
}

static void read_channel(client *client, packet *packet) {
  int socket = -1;
  ssize_t received = receive_with_files(client->channel, packet, sizeof *packet, &socket, 1, MSG_DONTWAIT);
  if (received < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) return;
  if (received <= 0) {
    end_channel(client);
  } else if (packet->head.type == PACKET_LINK) {
    take_link(client, &packet->head, socket);
  } else {
    take_answer(client, packet, (size_t)received);
  }
}

static void *listen_to_agents(void *unused) {
  packet packet;
  pthread_mutex_lock(&listener.lock);
  for (int poller = listener.poller;;) {
    /* Events are taken under the lock, so that none is for a client that has been closed. */
    struct epoll_event event;
    while (epoll_wait(poller, &event, 1, 0) == 1) read_channel(event.data.ptr, &packet);
    pthread_mutex_unlock(&listener.lock);
    struct pollfd any = {poller, POLLIN, 0};
    /* A program may close all of its descriptors, as on its way to an exec. */
    if (poll(&any, 1, -1) > 0 && any.revents & POLLNVAL) return unused;
    pthread_mutex_lock(&listener.lock);
  }
}

static void close_files(comm_files files) {
  close_quietly(files.page);
  close_quietly(files.segment);
  close_quietly(files.doorbell);
}

static void before_fork(void) {
  pthread_mutex_lock(&listener.lock);
}

static void after_fork_in_parent(void) {
  pthread_mutex_unlock(&listener.lock);
}

static void init_condition(void) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&listener.answered, &attributes);
  pthread_condattr_destroy(&attributes);
}

/* A child that kept the channels open would hide its parent's end from the agent. It never had the mappings. */
static void after_fork_in_child(void) {
  for (client *each; (each = LIST_FIRST(&listener.clients));) {
    LIST_REMOVE(each, chain);
    comm_close_links(each->comm);
    close_files(each->comm->files);
    close_quietly(each->channel);
    each->comm = NULL;
  }
  close_quietly(listener.poller);
  listener.poller = -1;
  init_condition();
  pthread_mutex_unlock(&listener.lock);
}

static void prepare_listener(void) {
  init_condition();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* With the lock. Returns 0 or an errno. */
static int listen_to(client *client) {
  if (listener.poller < 0) {
    pthread_t thread;
    listener.poller = epoll_create1(EPOLL_CLOEXEC);
    if (listener.poller < 0) return errno;
    int error = start_thread(&thread, listen_to_agents, NULL);
    if (error) {
      close_quietly(listener.poller);
      listener.poller = -1;
      return error;
    }
    pthread_detach(thread);
  }
  struct epoll_event readable = {EPOLLIN, {client}};
  if (epoll_ctl(listener.poller, EPOLL_CTL_ADD, client->channel, &readable) < 0) return errno;
  LIST_INSERT_HEAD(&listener.clients, client, chain);
  return 0;
}

static void ask_for(comm *comm, want want, int32_t rank) {
  const client *client = comm->owner;
  packet_head head = {.type = PACKET_WANT, .number = want, .rank = rank};
  /* The channel is full only if the agent is stopped, and then this is asked again at the next look. */
  if (send_with_files(client->channel, &head, sizeof head, NULL, 0) < 0) {
    atomic_fetch_and(&comm->peers[rank].asked, (uint8_t) ~(1U << want));
  }
}

static const driver_kind CLIENT = {.ask = ask_for};

/* By way of a descriptor, since a socket's address has room for only 107 bytes. */
static int reach_agent(const char *path) {
  struct sockaddr_un name = {.sun_family = AF_UNIX};
  bool fits = strlen(path) < sizeof name.sun_path;
  int handle = fits ? -1 : open(path, O_PATH | O_CLOEXEC);
  if (!fits && handle < 0) return -1;
  (void)(fits ? snprintf(name.sun_path, sizeof name.sun_path, "%s", path)
              : snprintf(name.sun_path, sizeof name.sun_path, "/proc/self/fd/%d", handle));
  int agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int result = -1;
  while (agent >= 0 && (result = connect(agent, (const struct sockaddr *)&name, sizeof name)) < 0 && errno == EINTR)
    continue;
  close_quietly(handle);
  if (result < 0) close_quietly(agent);
  return result < 0 ? -1 : agent;
}

static bool answers_within(int agent, int64_t patience) {
  for (int64_t waited = 0; waited < patience;) {
    int64_t began = now_ns();
    if (poll(&(struct pollfd){agent, POLLIN, 0}, 1, (int)(NAP_NS / MILLISECOND)) > 0) return true;
    waited += (int64_t)least((uint64_t)(now_ns() - began), 2 * NAP_NS);
  }
  return false;
}

/* src/agent/attach.ts has the other side. Returns the channel, or -1; the answer's text is the timeout and the name. */
static int request_channel(const char *path, const char *world, int64_t patience, answer *answer) {
  int channel = -1;
  int agent = reach_agent(path);
  if (agent < 0) {
    refuse(answer, STATUS_SYSTEM, "cannot reach the agent at %s: %s", path, strerror(errno));
    return -1;
  }
  int length = snprintf(answer->text, sizeof answer->text, "\2%.1000s%c", world, 0);
  ssize_t received = send(agent, answer->text, (size_t)length, MSG_NOSIGNAL);
  if (patience >= 0 && !answers_within(agent, patience)) {
    close_quietly(agent);
    refuse(answer, STATUS_TIMEOUT, "the call timed out, since this rank's agent, at %s, does not answer", path);
    return -1;
  }
  do {
    if (received != 0) received = receive_with_files(agent, answer->text, PACKET_TEXT_BYTES, &channel, 1, 0);
  } while (received < 0 && errno == EINTR);
  close_quietly(agent);
  if (received <= 0) {
    refuse(answer, STATUS_PEER_LOST, "this rank's agent, at %s, has ended", path);
    return -1;
  }
  answer->status = (uint8_t)answer->text[0];
  answer->rank_count = 0;
  memmove(answer->text, answer->text + 1, (size_t)received - 1);
  answer->text[received - 1] = 0;
  if (answer->status == 0 && channel < 0) refuse(answer, STATUS_SYSTEM, "cannot attach: %s", strerror(EMFILE));
  return channel;
}

/* Returns 0 or an errno. */
static int open_comm(client *client) {
  static pthread_once_t prepared = PTHREAD_ONCE_INIT;
  pthread_once(&prepared, prepare_listener);
  packet_head welcome = {0};
  int passed[3];
  pthread_mutex_lock(&listener.lock);
  ssize_t received = receive_with_files(client->channel, &welcome, sizeof welcome, passed, 3, MSG_DONTWAIT);
  comm_files files = {.page = passed[0], .doorbell = passed[1], .segment = passed[2]};
  int error = received <= 0 ? ECONNRESET : passed[welcome.ranks - 1] < 0 ? EMFILE : 0;
  if (!error && !(client->comm = comm_open(files, NULL, welcome.number, &CLIENT, client))) error = errno;
  if (!error) error = listen_to(client);
  pthread_mutex_unlock(&listener.lock);
  if (!error) return 0;
  if (client->comm) comm_close(client->comm);
  client->comm = NULL;
  close_files(files);
  return error;
}

client *client_connect(const char *path, const char *world, int64_t patience, answer *refusal) {
  int channel = request_channel(path, world, patience, refusal);
  if (channel < 0) return NULL;
  client *client = calloc(1, sizeof *client);
  int error = ENOMEM;
  if (client) {
    char *name = NULL;
    client->timeout = strtoll(refusal->text, &name, 10);
    client->world = strdup(name + 1);
    client->path = strdup(path);
    client->channel = channel;
    if (client->world && client->path) error = open_comm(client);
  }
  if (!error) return client;
  close_quietly(channel);
  if (client) client_close(client);
  refuse(refusal, STATUS_SYSTEM, "cannot attach to the agent at %s: %s", path, strerror(error));
  return NULL;
}

void client_begin_closing(client *client) {
  pthread_mutex_lock(&listener.lock);
  client->is_closing = true;
  pthread_cond_broadcast(&listener.answered);
  pthread_mutex_unlock(&listener.lock);
}

void client_close(client *client) {
  if (client->comm) {
    comm_files files = client->comm->files;
    pthread_mutex_lock(&listener.lock);
    epoll_ctl(listener.poller, EPOLL_CTL_DEL, client->channel, NULL);
    LIST_REMOVE(client, chain);
    comm_close(client->comm);
    close_files(files);
    close_quietly(client->channel);
    pthread_mutex_unlock(&listener.lock);
  }
  free(client->path);
  free(client->world);
  free(client);
}

/* With the lock. Returns false if the client is being closed, and the answer would have to wait for other ranks. */
static bool await_answer(const client *client, const question *question, int32_t topic, int64_t patience) {
  for (int64_t waited = 0; !question->is_answered && !client->has_ended && (patience < 0 || waited < patience);) {
    if (client->is_closing && (topic == MUSTER_ASK_SPLIT || topic == MUSTER_ASK_REGROUP)) return false;
    int64_t began = now_ns();
    int64_t until = began + (int64_t)least((uint64_t)(patience - waited), NAP_NS);
    if (patience < 0) {
      pthread_cond_wait(&listener.answered, &listener.lock);
    } else {
      pthread_cond_timedwait(&listener.answered, &listener.lock, &(struct timespec){until / SECOND, until % SECOND});
      waited += (int64_t)least((uint64_t)(now_ns() - began), 2 * NAP_NS);
    }
  }
  return true;
}

/* For a fault that the agent does not word. */
static int32_t status_of_fault(const comm_page *page, const muster_fault *fault) {
  if (fault->kind == MUSTER_FAULT_FAILED && atomic_load(&page->fault_state) == 2) fault = &page->fault;
  switch (fault->kind) {
  case MUSTER_FAULT_TIMEOUT: return STATUS_TIMEOUT;
  case MUSTER_FAULT_ROOM: return is_message(fault->call.operation) ? STATUS_USAGE : STATUS_MISMATCH;
  case MUSTER_FAULT_MISMATCH:
  case MUSTER_FAULT_SIZE:
  case MUSTER_FAULT_TYPE: return STATUS_MISMATCH;
  case MUSTER_FAULT_SYSTEM: return STATUS_SYSTEM;
  default: return STATUS_PEER_LOST;
  }
}

int32_t client_ask(client *client, const muster_question *asked, const char *text, size_t text_bytes, int64_t patience,
                   answer *answer) {
  packet packet;
  question question = {.answer = answer};
  char *end = mempcpy(packet.body, asked, sizeof *asked);
  if (text_bytes) end = mempcpy(end, text, least(text_bytes, PACKET_TEXT_BYTES));
  pthread_mutex_lock(&listener.lock);
  question.id = ++client->questions_asked;
  packet.head = (packet_head){.type = PACKET_QUESTION, .number = question.id};
  int error = send_with_files(client->channel, &packet, (size_t)(end - (char *)&packet), NULL, 0) < 0 ? errno : 0;
  bool has_ended = error == EPIPE || error == ECONNRESET;
  LIST_INSERT_HEAD(&client->questions, &question, chain);
  bool is_closed = !error && !await_answer(client, &question, asked->topic, patience);
  LIST_REMOVE(&question, chain);
  has_ended |= client->has_ended;
  pthread_mutex_unlock(&listener.lock);
  if (question.is_answered) return answer->status;
  if (is_closed) return refuse(answer, STATUS_USAGE, "the world has been closed");
  if (has_ended) {
    return refuse(answer, STATUS_PEER_LOST, "this rank has left the world %s, or its agent, at %s, has ended",
                  client->world, client->path);
  }
  const muster_fault *fault = &asked->fault;
  if (asked->topic == MUSTER_ASK_WORDS && fault->kind == MUSTER_FAULT_TIMEOUT) {
    return refuse(answer, STATUS_TIMEOUT,
                  "the call timed out after %g s, and this rank's agent, at %s, does not answer",
                  (double)fault->given / SECOND, client->path);
  }
  return refuse(answer, asked->topic == MUSTER_ASK_WORDS ? status_of_fault(client->comm->page, fault) : STATUS_TIMEOUT,
                "the call has failed, and this rank's agent, at %s, does not answer", client->path);
}

int32_t client_explain(client *client, const request *request, answer *answer) {
  const muster_fault *fault = &request->arguments.fault;
  bool is_prompt = fault->kind == MUSTER_FAULT_TIMEOUT || fault->kind == MUSTER_FAULT_CANCELLED;
  uint64_t spare = is_prompt ? 0 : least((uint64_t)request_time_left(request), ANSWER_NS - PROMPT_ANSWER_NS);
  muster_question question = {.topic = MUSTER_ASK_WORDS, .fault = *fault};
  return client_ask(client, &question, NULL, 0, PROMPT_ANSWER_NS + (int64_t)spare, answer);
}

/* No question has the number 0, so the answer is dropped. */
void client_report_failure(client *client) {
  const comm_page *page = client->comm->page;
  if (atomic_load(&page->fault_state) != 2 || atomic_exchange(&client->has_reported_failure, true)) return;
  struct {
    packet_head head;
    muster_question question;
  } report = {{.type = PACKET_QUESTION}, {.topic = MUSTER_ASK_WORDS, .fault = page->fault}};
  send_with_files(client->channel, &report, sizeof report, NULL, 0);
}

bool client_describe_wait(client *client, const request *request, int64_t waited, answer *answer) {
  muster_question question = {.topic = MUSTER_ASK_WORDS};
  question.fault = (muster_fault){.kind = MUSTER_FAULT_WAITING, .rank = NOBODY, .given = (uint64_t)waited};
  /* A thread that makes progress on this request writes its number, and a scatter's text, under this lock. */
  lane *lane =
      &client->comm->lanes[is_message(request->arguments.call.operation) ? MUSTER_MESSAGES : MUSTER_COLLECTIVES];
  pthread_mutex_lock(&lane->lock);
  question.fault.number = request->arguments.number;
  call_copy(&question.fault.call, &request->arguments.call);
  pthread_mutex_unlock(&lane->lock);
  return client_ask(client, &question, NULL, 0, PROMPT_ANSWER_NS, answer) == 0;
}
