/* How the C interface's calls are waited for, at once or later, and how their faults become statuses. */
#include "client/api.h"

#include <stdlib.h>

/* An id is a place in its world's table, below a number that no other request of this process has had. */
enum { PLACE_BITS = 24, PLACES = 1 << PLACE_BITS };

/* How late a thread that waits may see that another has closed the world. */
#define CLOSE_CHECK_NS (250 * MILLISECOND)

static bool is_recv(const request *request) {
  return request->arguments.call.operation == MUSTER_OP_RECV;
}

static uint32_t await_end(session *session, request *request) {
  wait_clock clock = {0};
  for (;;) {
    uint32_t status = request_wait(request, CLOSE_CHECK_NS, &clock);
    if (!is_pending(status)) return status;
    if (!atomic_load(&session->handle)) request_cancel(request);
  }
}

/* It has a frame of its own, so that a call that ends well does not need the stack for an answer. */
__attribute__((noinline)) static int explain(session *session, const request *request, muster_message *message) {
  const muster_fault *fault = &request->arguments.fault;
  bool is_cancelled = fault->kind == MUSTER_FAULT_CANCELLED;
  answer answer;
  int status = is_cancelled && is_recv(request) ? 0 : client_explain(session->client, request, &answer);
  if (is_cancelled && !atomic_load(&session->handle)) return api_fail(STATUS_USAGE, "the world has been closed");
  if (message && is_recv(request) && fault->kind == MUSTER_FAULT_ROOM) {
    *message = (muster_message){fault->rank, fault->given};
  }
  if (is_cancelled && is_recv(request)) return 0;
  return api_fail(status ? status : STATUS_SYSTEM, "%s", answer.text);
}

static int finish(session *session, request *request, muster_message *message) {
  if (await_end(session, request) != MUSTER_DONE) return explain(session, request, message);
  if (message && is_recv(request))
    *message = (muster_message){request->arguments.source, request->arguments.output_bytes};
  return 0;
}

/* With the lock. */
static request_place *take_place(request_table *table) {
  static _Atomic uint64_t started;
  if (table->first_free == table->capacity) {
    uint32_t capacity = table->capacity ? 2 * table->capacity : 16;
    request_place *places = capacity <= PLACES ? realloc(table->places, capacity * sizeof *places) : NULL;
    if (!places) return NULL;
    for (uint32_t index = table->capacity; index < capacity; index++) {
      places[index] = (request_place){.next_free = index + 1};
    }
    table->places = places;
    table->capacity = capacity;
  }
  request_place *place = &table->places[table->first_free];
  place->id = (atomic_fetch_add(&started, 1) + 1) << PLACE_BITS | table->first_free;
  table->first_free = place->next_free;
  return place;
}

/* With the lock. */
static request_place *find_place(const request_table *table, muster_request id) {
  uint32_t index = id % PLACES;
  if (id && index < table->capacity && table->places[index].id == id) return &table->places[index];
  api_set_error("the request has been waited for already, or is not of this world and this process");
  return NULL;
}

static request *copy_request(const request *original, size_t ranks) {
  const uint64_t *given = original->arguments.input_sizes;
  const uint64_t *expected = original->arguments.expected_sizes;
  size_t array_bytes = ranks * sizeof(uint64_t);
  request *copy = malloc(sizeof *copy + (given || expected ? 2 * array_bytes : 0));
  if (!copy) return NULL;
  uint64_t *arrays = (uint64_t *)(copy + 1);
  *copy = *original;
  if (given) copy->arguments.input_sizes = memcpy(arrays, given, array_bytes);
  if (expected) copy->arguments.expected_sizes = memcpy(arrays + ranks, expected, array_bytes);
  return copy;
}

/* The other ranks must hear of a failure even if nobody waits for the request. */
static void report_failure(comm *comm, uint64_t context) {
  (void)context;
  client_report_failure(comm->owner);
}

static int start(session *session, const request *original, muster_request *later) {
  request *request = copy_request(original, (size_t)session->size);
  pthread_mutex_lock(&session->lock);
  request_place *place = request ? take_place(&session->requests) : NULL;
  if (place) {
    place->request = request;
    *later = place->id;
  }
  pthread_mutex_unlock(&session->lock);
  if (!place) {
    free(request);
    return api_fail(STATUS_SYSTEM, "there is no memory for another request");
  }
  request->notify = report_failure;
  request_start(request);
  uint32_t status = MUSTER_PENDING;
  /* A short message is on its way sooner than a thread could be woken for it. */
  if (request->arguments.call.operation == MUSTER_OP_SEND && request->arguments.input_bytes <= RECORD_BYTES) {
    status = request_wait(request, 0, &(wait_clock){0});
  }
  if (is_pending(status)) status = request_detach(request);
  if (status == MUSTER_FAULTED) client_report_failure(session->client);
  return 0;
}

int session_call(session *session, request *request, muster_message *message, muster_request *later) {
  if (later) return start(session, request, later);
  request_start(request);
  return finish(session, request, message);
}

void session_end_requests(session *session) {
  request_table *table = &session->requests;
  for (uint32_t index = 0; index < table->capacity; index++) {
    if (table->places[index].id) request_cancel(table->places[index].request);
  }
  for (uint32_t index = 0; index < table->capacity; index++) {
    if (!table->places[index].id) continue;
    await_end(session, table->places[index].request);
    free(table->places[index].request);
  }
  client_report_failure(session->client);
  free(table->places);
  *table = (request_table){0};
}

int api_wait(muster_world *world, muster_request id, muster_message *message) {
  session *session;
  if (message) *message = (muster_message){NOBODY, 0};
  int status = session_enter(world, &session);
  if (status) return status;
  request_table *table = &session->requests;
  pthread_mutex_lock(&session->lock);
  request_place *place = find_place(table, id);
  request *request = place && !place->is_awaited ? place->request : NULL;
  if (place && !request) api_set_error("another thread already waits for the request");
  if (request) place->is_awaited = true;
  pthread_mutex_unlock(&session->lock);
  if (!request) return session_leave(session, STATUS_USAGE);

  status = finish(session, request, message);
  pthread_mutex_lock(&session->lock);
  table->places[id % PLACES] = (request_place){.next_free = table->first_free};
  table->first_free = id % PLACES;
  pthread_mutex_unlock(&session->lock);
  free(request);
  return session_leave(session, status);
}

int api_test(muster_world *world, muster_request id, int *done) {
  session *session;
  if (!done) return api_fail(STATUS_USAGE, "done is NULL");
  int status = session_enter(world, &session);
  if (status) return status;
  pthread_mutex_lock(&session->lock);
  const request_place *place = find_place(&session->requests, id);
  *done = place && !is_pending(request_status(place->request));
  pthread_mutex_unlock(&session->lock);
  return session_leave(session, place ? 0 : STATUS_USAGE);
}

int api_cancel(muster_world *world, muster_request id) {
  session *session;
  int status = session_enter(world, &session);
  if (status) return status;
  pthread_mutex_lock(&session->lock);
  const request_place *place = find_place(&session->requests, id);
  if (!place) {
    status = STATUS_USAGE;
  } else if (!is_recv(place->request)) {
    status = api_fail(STATUS_USAGE, "only a recv can be cancelled");
  } else {
    request_cancel(place->request);
  }
  pthread_mutex_unlock(&session->lock);
  return session_leave(session, status);
}
