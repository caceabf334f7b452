/* The agent as a driver. A request runs on the event loop's thread while that is quick, and then on a worker. */
#include "control/control.h"

#include <errno.h>
#include <stdlib.h>

/* Anything larger, or longer, would keep the event loop waiting for milliseconds. */
#define INLINE_BYTES (4 * MIB)
#define INLINE_NS (500 * MICROSECOND)

static request *request_of(muster_arguments *arguments) {
  return (request *)((char *)arguments - offsetof(request, arguments));
}

muster_arguments *muster_request_new(void) {
  request *request = calloc(1, sizeof *request);
  return request ? &request->arguments : NULL;
}

void muster_request_free(muster_arguments *request) {
  free(request_of(request));
}

static void announce(comm *own, uint64_t id) {
  muster_control *control = ((muster_comm *)own->owner)->control;
  pthread_mutex_lock(&control->lock);
  post_event(control, MUSTER_EVENT_SETTLED, (int32_t)id, 0, NULL, 0);
  pthread_mutex_unlock(&control->lock);
}

/* The lane's thread may change the arguments as soon as `hand_over` has been called. */
static uint32_t run(request *request, void (*hand_over)(struct request *)) {
  const muster_arguments *arguments = &request->arguments;
  const muster_call *call = &arguments->call;
  uint64_t given = is_reduction(call->operation) ? call->count * type_bytes(call->dtype) : arguments->input_bytes;
  /* What a recv waits for may take any time, and a message that is there takes none. */
  int64_t patience = call->operation == MUSTER_OP_RECV ? 0 : INLINE_NS;
  bool is_small = given <= INLINE_BYTES && arguments->capacity <= INLINE_BYTES;
  hand_over(request);
  uint32_t status = is_small ? request_wait(request, patience, &(wait_clock){0}) : MUSTER_PENDING;
  return status == MUSTER_PENDING ? request_detach(request) : status;
}

static request *prepare(muster_comm *comm, muster_arguments *arguments, int32_t id) {
  request *request = request_of(arguments);
  memset(request, 0, offsetof(struct request, arguments));
  request->comm = comm->comm;
  request->notify = announce;
  request->context = (uint64_t)id;
  return request;
}

uint32_t muster_request_start(muster_comm *comm, muster_arguments *request, int32_t id) {
  return run(prepare(comm, request, id), request_start);
}

uint32_t muster_request_resume(muster_arguments *request) {
  bool only_consumes = request_status(request_of(request)) == MUSTER_RECEIVED;
  if (!only_consumes) return run(request_of(request), request_resume);
  request_resume(request_of(request));
  uint32_t status = request_wait(request_of(request), 0, &(wait_clock){0});
  return status == MUSTER_PENDING ? request_detach(request_of(request)) : status;
}

uint32_t muster_request_cancel(muster_arguments *request) {
  request_cancel(request_of(request));
  return request_wait(request_of(request), -1, &(wait_clock){0});
}

void muster_request_interrupt(muster_arguments *request) {
  request_interrupt(request_of(request));
}

typedef struct timing {
  muster_comm *comm;
  muster_arguments *arguments;
  int32_t id;
  uint32_t repeats;
} timing;

/* It works on a copy, so that the request stays detached until all the calls are through. */
static void *time_calls(void *argument) {
  timing timing = *(struct timing *)argument;
  request copy;
  uint32_t status = MUSTER_DONE;
  free(argument);
  copy.arguments = *timing.arguments;
  int64_t began = now_ns();
  for (uint32_t done = 0; done < timing.repeats && status == MUSTER_DONE; done++) {
    request_start(prepare(timing.comm, &copy.arguments, 0));
    status = request_wait(&copy, -1, &(wait_clock){0});
  }
  timing.arguments->timeout = now_ns() - began;
  timing.arguments->fault = copy.arguments.fault;
  muster_control *control = timing.comm->control;
  pthread_mutex_lock(&control->lock);
  timing.arguments->status = status;
  post_event(control, MUSTER_EVENT_SETTLED, timing.id, 0, NULL, 0);
  pthread_mutex_unlock(&control->lock);
  return NULL;
}

uint32_t muster_request_time(muster_comm *comm, muster_arguments *request, int32_t id, uint32_t repeats) {
  timing *timing = malloc(sizeof *timing);
  pthread_t thread;
  if (timing) *timing = (struct timing){comm, request, id, repeats};
  prepare(comm, request, id);
  request->status = MUSTER_DETACHED;
  int error = timing ? start_thread(&thread, time_calls, timing) : ENOMEM;
  if (!error) {
    pthread_detach(thread);
    return MUSTER_DETACHED;
  }
  free(timing);
  request_fault(request_of(request), MUSTER_FAULT_SYSTEM, NOBODY, error);
  return request->status = MUSTER_FAULTED;
}
