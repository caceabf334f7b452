/* The C interface's worlds: their handles, and how they are opened, split, inherited and closed. */
#include "client/api.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Handles are aligned as other languages expect of a pointer. A session that has had them all is not used again. */
enum { HANDLE_STEP = 8, USES = MUSTER_WORLD_ALIGNMENT_ / HANDLE_STEP };

/* How much longer than a call's timeout the agent has to say that it timed out. */
#define ANSWER_MARGIN_NS (900 * MILLISECOND)
/* Longer timeouts, of a century or more, are none. */
#define LONGEST_SECONDS 3e9

static struct {
  pthread_mutex_t lock;
  session *all;
  session *free;
} sessions = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void before_fork(void) {
  pthread_mutex_lock(&sessions.lock);
}

static void after_fork_in_parent(void) {
  pthread_mutex_unlock(&sessions.lock);
}

/* Another thread may have been changing a table of requests, so the child forgets them without freeing them. */
static void after_fork_in_child(void) {
  for (session *each = sessions.all; each; each = each->next) {
    pthread_mutex_init(&each->lock, NULL);
    each->users = 0;
    each->is_inherited = true;
    each->frees_world = false;
    each->requests = (request_table){0};
  }
  pthread_mutex_unlock(&sessions.lock);
}

static void watch_forks(void) {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static session *take_session(void) {
  static pthread_once_t watching = PTHREAD_ONCE_INIT;
  pthread_once(&watching, watch_forks);
  pthread_mutex_lock(&sessions.lock);
  session *taken = sessions.free;
  if (taken) {
    sessions.free = taken->next_free;
  } else if (posix_memalign((void **)&taken, MUSTER_WORLD_ALIGNMENT_, sizeof *taken) == 0) {
    *taken = (session){.engine = muster_engine_table(), .lock = PTHREAD_MUTEX_INITIALIZER, .next = sessions.all};
    sessions.all = taken;
  }
  pthread_mutex_unlock(&sessions.lock);
  return taken;
}

static void give_back(session *session) {
  if (++session->uses == USES) return;
  pthread_mutex_lock(&sessions.lock);
  session->next_free = sessions.free;
  sessions.free = session;
  pthread_mutex_unlock(&sessions.lock);
}

static session *session_of(const muster_world *world) {
  return (session *)((uintptr_t)world & ~(uintptr_t)(MUSTER_WORLD_ALIGNMENT_ - 1));
}

static int64_t patience_for(int64_t timeout) {
  return timeout < 0 ? -1 : timeout + ANSWER_MARGIN_NS;
}

static int open_world(const char *socket, const char *name, int64_t timeout, muster_world **world) {
  answer refusal;
  client *client = client_connect(socket, name, patience_for(timeout), &refusal);
  if (!client) return api_fail(refusal.status, "%s", refusal.text);
  char *own_name = strdup(client->world);
  session *session = own_name ? take_session() : NULL;
  if (!session) {
    free(own_name);
    client_close(client);
    return api_fail(STATUS_SYSTEM, "there is no memory for another world");
  }
  session->is_inherited = session->has_name = session->frees_world = false;
  session->timeout = client->timeout;
  session->client = client;
  session->rank = client->comm->rank;
  session->size = client->comm->size;
  session->world = own_name;
  *world = (muster_world *)((uintptr_t)session + (uintptr_t)session->uses * HANDLE_STEP);
  atomic_store(&session->handle, *world);
  return 0;
}

int api_connect(const char *socket, const char *name, muster_world **world) {
  const char *chosen = name ? name : getenv("MUSTER_WORLD");
  if (chosen && !*chosen)
    return api_fail(STATUS_USAGE, "%s is empty; expected a world", name ? "name" : "MUSTER_WORLD");
  return open_world(socket, chosen ? chosen : "", -1, world);
}

/* It has a frame of its own, so that other calls do not need the stack for an answer. */
__attribute__((noinline)) static int attach_child(session *session) {
  answer refusal;
  pthread_mutex_lock(&session->lock);
  client *inherited = session->client;
  int64_t patience = patience_for(session->timeout);
  client *own = session->is_inherited ? client_connect(inherited->path, session->world, patience, &refusal) : inherited;
  if (own && own != inherited) {
    session->client = own;
    session->is_inherited = false;
    client_close(inherited);
  }
  pthread_mutex_unlock(&session->lock);
  return own ? 0 : api_fail(refusal.status, "%s", refusal.text);
}

int session_leave(session *session, int status) {
  atomic_fetch_sub(&session->users, 1);
  return status;
}

static int hold(session *session, const muster_world *world) {
  atomic_fetch_add(&session->users, 1);
  if (atomic_load(&session->handle) == world) return 0;
  return session_leave(session, api_fail(STATUS_USAGE, "the world has been closed"));
}

int session_enter(const muster_world *world, session **entered) {
  session *session = *entered = session_of(world);
  int status = hold(session, world);
  if (status || !session->is_inherited) return status;
  status = attach_child(session);
  return status ? session_leave(session, status) : 0;
}

void session_name_call(session *session, muster_call *call) {
  if (!session->has_name) return;
  pthread_mutex_lock(&session->lock);
  call->name_digest = session->named.name_digest;
  call->text_bytes = session->named.text_bytes;
  memcpy(call->text, session->named.text, call->text_bytes);
  pthread_mutex_unlock(&session->lock);
}

static int ask(session *session, muster_question question, const char *text, answer *answer) {
  question.timeout = session->timeout;
  int status = client_ask(session->client, &question, text, strlen(text), patience_for(question.timeout), answer);
  return status ? api_fail(status, "%s", answer->text) : 0;
}

/* An agent that did not answer in time would make the split later, and so leave this rank one call ahead. */
static void abandon_split(session *session) {
  static const char title[] = "split";
  comm *comm = session->client->comm;
  if (atomic_load(&comm->page->failed_from) != UINT64_MAX) return;
  muster_fault fault = {.kind = MUSTER_FAULT_CANCELLED, .rank = NOBODY, .other = NOBODY};
  fault.call = (muster_call){.operation = MUSTER_OP_TURN, .dtype = MUSTER_UNTYPED, .traits = MUSTER_TRAIT_TITLED};
  muster_call_set_text(&fault.call, NULL, 0, title, sizeof title - 1);
  comm_fail_here(comm, &fault);
  client_report_failure(session->client);
}

/* Opens a world that has just been made of another. */
static int open_made(const session *maker, const char *name, muster_world **made) {
  int status = open_world(maker->client->path, name, maker->timeout, made);
  if (status) return status;
  session_of(*made)->frees_world = true;
  session_of(*made)->timeout = atomic_load(&maker->timeout);
  return 0;
}

int api_split(muster_world *world, int color, int key, muster_world **part) {
  session *whole;
  answer answer;
  char color_text[16] = "";
  if (!part) return api_fail(STATUS_USAGE, "part is NULL");
  *part = NULL;
  int status = session_enter(world, &whole);
  if (status) return status;
  if (color >= 0) (void)snprintf(color_text, sizeof color_text, "%d", color);
  muster_question question = {.topic = MUSTER_ASK_SPLIT, .key = key};
  session_name_call(whole, &question.fault.call);
  status = ask(whole, question, color_text, &answer);
  if (status == STATUS_TIMEOUT || (status && !atomic_load(&whole->handle))) abandon_split(whole);
  if (!status && color >= 0) status = open_made(whole, answer.text, part);
  return session_leave(whole, status);
}

int api_regroup(muster_world *world, int min_size, muster_world **next) {
  session *old;
  answer answer;
  if (!next) return api_fail(STATUS_USAGE, "next is NULL");
  if (min_size < 0) return api_fail(STATUS_USAGE, "min_size is %d; expected at least 0", min_size);
  int status = session_enter(world, &old);
  if (status) return status;
  status = ask(old, (muster_question){.topic = MUSTER_ASK_REGROUP, .key = min_size}, "", &answer);
  if (!status) status = open_made(old, answer.text, next);
  return session_leave(old, status);
}

static int ask_lost(muster_world *world, int *ranks, int capacity, int *count, int *is_replacement) {
  session *session;
  answer answer;
  int status = session_enter(world, &session);
  if (status) return status;
  int given = 0;
  do {
    status = ask(session, (muster_question){.topic = MUSTER_ASK_LOST, .key = given}, "", &answer);
    if (status) return session_leave(session, status);
    for (uint32_t index = 0; index < answer.rank_count && given < capacity; index++)
      ranks[given++] = answer.ranks[index];
  } while (answer.rank_count > 0 && given < capacity);
  char *rest;
  *count = (int)strtol(answer.text, &rest, 10);
  *is_replacement = (int)strtol(rest, NULL, 10);
  return session_leave(session, 0);
}

int api_lost(muster_world *world, int *ranks, int capacity, int *count) {
  if (!count) return api_fail(STATUS_USAGE, "count is NULL");
  if (capacity < 0) return api_fail(STATUS_USAGE, "capacity is %d; expected at least 0", capacity);
  if (capacity > 0 && !ranks) return api_fail(STATUS_USAGE, "ranks is NULL");
  return ask_lost(world, ranks, capacity, count, &(int){0});
}

int api_is_replacement(muster_world *world, int *is_replacement) {
  if (!is_replacement) return api_fail(STATUS_USAGE, "is_replacement is NULL");
  return ask_lost(world, NULL, 0, &(int){0}, is_replacement);
}

int api_abort(muster_world *world, const char *message) {
  session *session;
  answer answer;
  int status = session_enter(world, &session);
  if (status) return status;
  status = ask(session, (muster_question){.topic = MUSTER_ASK_ABORT}, message ? message : "", &answer);
  return session_leave(session, status);
}

void api_close(muster_world *world) {
  session *session = session_of(world);
  const muster_world *expected = world;
  if (!atomic_compare_exchange_strong(&session->handle, &expected, NULL)) return;
  /* Threads that wait in this world see that it is closed, and cancel their calls. */
  while (atomic_load(&session->users)) {
    if (!session->is_inherited) client_begin_closing(session->client);
    nanosleep(&(struct timespec){0, MILLISECOND}, NULL);
  }
  if (!session->is_inherited) session_end_requests(session);
  if (session->frees_world) {
    /* An agent that is slower than this still finds the question on the channel. */
    answer answer;
    client_ask(session->client, &(muster_question){.topic = MUSTER_ASK_FREE}, NULL, 0, ANSWER_MARGIN_NS, &answer);
  }
  client_close(session->client);
  free(session->world);
  give_back(session);
}

int api_describe(const muster_world *world, int *rank, int *size, const char **name) {
  session *session = session_of(world);
  int status = hold(session, world);
  if (status) return status;
  if (rank) *rank = session->rank;
  if (size) *size = session->size;
  if (name) *name = session->world;
  return session_leave(session, 0);
}

int api_set_timeout(muster_world *world, double seconds) {
  session *session = session_of(world);
  if (isnan(seconds)) return api_fail(STATUS_USAGE, "seconds is NaN; expected a time, or a negative number for none");
  int status = hold(session, world);
  if (status) return status;
  session->timeout = seconds < 0 || seconds > LONGEST_SECONDS ? -1 : (int64_t)(seconds * SECOND + 0.5);
  return session_leave(session, 0);
}

int api_set_collective_name(muster_world *world, const char *name) {
  session *session = session_of(world);
  int status = hold(session, world);
  if (status) return status;
  pthread_mutex_lock(&session->lock);
  if (name) muster_call_set_text(&session->named, name, strlen(name), NULL, 0);
  session->has_name = name && *name;
  pthread_mutex_unlock(&session->lock);
  return session_leave(session, 0);
}
