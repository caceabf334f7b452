/* The lane of collectives: each in its turn takes the lease, makes its engine calls, and passes the lease on. */
#include "comm/collective.h"

#include <errno.h>
#include <stdlib.h>

uint32_t begin_engine_call(request *request, uint32_t next_phase, plan_call call, const void *input, void *output) {
  comm *comm = request->comm;
  engine *engine = &comm->engine;
  engine->call = call;
  engine->input = input;
  engine->output = output;
  engine_begin(engine, &request->arguments.call);
  request->collective.phase = next_phase;
  request->collective.is_running = true;
  return NEXT_CALL;
}

const void *input_apart(request *request, uint64_t output_bytes) {
  const muster_arguments *arguments = &request->arguments;
  uintptr_t input = (uintptr_t)arguments->input;
  uintptr_t output = (uintptr_t)arguments->output;
  if (arguments->input_bytes == 0) return "";
  if (output_bytes == 0 || input >= output + output_bytes || output >= input + arguments->input_bytes) {
    return arguments->input;
  }
  request->collective.copy = malloc(arguments->input_bytes);
  if (request->collective.copy) return memcpy(request->collective.copy, arguments->input, arguments->input_bytes);
  request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, ENOMEM);
  return NULL;
}

static void cut_shares(const request *request, uint64_t *offsets) {
  const muster_arguments *arguments = &request->arguments;
  uint64_t size = (uint64_t)request->comm->size;
  uint64_t count = arguments->call.count;
  offsets[0] = 0;
  for (uint64_t rank = 0; rank < size; rank++) {
    uint64_t even = (count / size + (rank < count % size)) * type_bytes(arguments->call.dtype);
    offsets[rank + 1] = offsets[rank] + (arguments->input_sizes ? arguments->input_sizes[rank] : even);
  }
}

/* A reduction is one engine call, since the descriptor has all its sizes. */
static uint32_t continue_reduction(request *request) {
  muster_arguments *arguments = &request->arguments;
  const muster_call *descriptor = &arguments->call;
  comm *comm = request->comm;
  if (request->collective.phase > 0) return MUSTER_DONE;
  plan_call call = {.collective =
                        descriptor->traits & MUSTER_TRAIT_KEEPS_ALL ? MUSTER_OP_ALLREDUCE : descriptor->operation,
                    .root = descriptor->root,
                    .bytes = descriptor->count * type_bytes(descriptor->dtype)};
  uint64_t start = 0;
  arguments->input_bytes = arguments->output_bytes = call.bytes;
  if (call.collective == MUSTER_OP_REDUCE_SCATTER) {
    cut_shares(request, comm->offsets);
    call.offsets = comm->offsets;
    start = call.offsets[comm->rank];
    arguments->output_bytes = call.offsets[comm->rank + 1] - start;
  } else if (call.collective == MUSTER_OP_REDUCE && comm->rank != call.root) {
    arguments->output_bytes = 0;
  }
  call.in_place = (uintptr_t)arguments->output == (uintptr_t)arguments->input + start;
  const void *input = call.in_place ? arguments->input : input_apart(request, arguments->output_bytes);
  if (!call.in_place && !input) return MUSTER_FAULTED;
  engine_choose_fold(&comm->engine, &call, descriptor->dtype, descriptor->op);
  return begin_engine_call(request, 1, call, input, arguments->output);
}

static uint32_t continue_operation(request *request) {
  switch (request->arguments.call.operation) {
  case MUSTER_OP_TURN: return MUSTER_DONE;
  case MUSTER_OP_BARRIER:
    if (request->collective.phase > 0) return MUSTER_DONE;
    return begin_engine_call(request, 1, (plan_call){.collective = MUSTER_OP_BARRIER}, NULL, NULL);
  case MUSTER_OP_BROADCAST: return continue_broadcast(request);
  case MUSTER_OP_ALLGATHER:
  case MUSTER_OP_GATHER: return continue_gather(request);
  case MUSTER_OP_SCATTER: return continue_scatter(request);
  case MUSTER_OP_ALLTOALL: return continue_alltoall(request);
  default: return continue_reduction(request);
  }
}

static void count_call(request *request) {
  comm *comm = request->comm;
  const muster_call *call = &request->arguments.call;
  bool counts = !comm->is_counted && call->operation != MUSTER_OP_TURN && !(call->traits & MUSTER_TRAIT_UNCOUNTED);
  request->arguments.number = atomic_fetch_add_explicit(&comm->page->calls, counts, memory_order_relaxed) + counts;
  comm->is_counted |= counts;
  activity_begin(comm, MUSTER_COLLECTIVES, call);
}

typedef struct {
  request *request;
  uint32_t status;
} progress;

/* Goes on until the request ends, pauses, or has to wait, which is MUSTER_PENDING. */
static void advance(void *argument) {
  progress *progress = argument;
  request *request = progress->request;
  engine *engine = &request->comm->engine;
  do {
    step_result result = request->collective.is_running ? engine_advance(engine) : STEP_DONE;
    if (result != STEP_DONE) {
      progress->status = result == STEP_BLOCKED ? MUSTER_PENDING : MUSTER_FAULTED;
      if (result == STEP_FAILED) request->arguments.fault = engine->fault;
      request->arguments.fault.number = request->arguments.number;
      return;
    }
    request->collective.is_running = false;
    progress->status = continue_operation(request);
  } while (progress->status == NEXT_CALL);
}

static int32_t find_culprit(const comm *comm, int64_t stalled) {
  const engine *engine = &comm->engine;
  const blockage *blockage = &engine->blockage;
  if (engine->progress.closed) return engine->progress.closed - 1;
  if (is_beyond_hope(comm, blockage->awaited, blockage->read_socket, stalled)) return blockage->awaited;
  if (is_beyond_hope(comm, blockage->flooded, blockage->write_socket, stalled)) return blockage->flooded;
  return NOBODY;
}

/*
 * The standing control links report the first loss in the job. After it they may have holes; they say nothing of the
 * path between two other ranks; and only a rank's own agent knows that it has freed a split. So a long wait has a
 * watch.
 */
static void watch_if_doubtful(comm *comm, int32_t rank, int64_t stalled) {
  if (rank == NOBODY || stalled < SUSPICION_NS) return;
  bool is_doubtful = comm->page->id != MUSTER_ROOT_COMM || atomic_load(&comm->page->first_lost) != NOBODY;
  if (is_doubtful || (!is_local(comm, rank) && stalled >= SECOND / 2)) comm_ask(comm, WANT_WATCH, rank);
}

static void forget_stranding(collective_state *state) {
  state->stranded_since = 0;
  state->looked_last = false;
}

/* The close of a control link comes after the rank's reason for going, and none of its data is still on its way. */
static bool has_said_all(const comm *comm, int32_t rank) {
  const engine *engine = &comm->engine;
  return atomic_load(&comm->page->peers[rank].lost) == MUSTER_LOSS_CLOSED &&
         (engine->progress.closed || is_local(comm, rank));
}

/* Returns whether the engine call that waits has failed. */
static bool is_stranded(request *request, look *look) {
  comm *comm = request->comm;
  collective_state *state = &request->collective;
  int error = atomic_load(&comm->link_error);
  if (error && !comm->engine.blockage.on_segment) return request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, error);
  int32_t culprit = find_culprit(comm, look->stalled);
  watch_if_doubtful(comm, comm->engine.blockage.awaited, look->stalled);
  watch_if_doubtful(comm, comm->engine.blockage.flooded, look->stalled);
  if (culprit == NOBODY) {
    forget_stranding(state);
    return false;
  }
  if (!state->stranded_since) state->stranded_since = look->now;
  look->wait.has_deadline = true;
  if (!state->looked_last) {
    /* One more look at the step follows, since the rank may have done its part and gone after the last. */
    bool is_certain = has_said_all(comm, culprit);
    state->looked_last = is_certain || look->now - state->stranded_since >= GRACE_NS;
    look->wait.moved |= is_certain;
    return false;
  }
  bool is_lost = atomic_load(&comm->page->peers[culprit].lost) != MUSTER_LOSS_NONE;
  request_fault(request, is_lost ? MUSTER_FAULT_PEER_LOST : MUSTER_FAULT_LINK, culprit, comm->engine.progress.error);
  return true;
}

static bool has_lease(const request *request) {
  return request->comm->size == 1 || atomic_load(&request->comm->page->serving) == request->arguments.ticket;
}

static void end(lane *lane, request *request, uint32_t status) {
  comm *comm = request->comm;
  comm_page *page = comm->page;
  const muster_arguments *arguments = &request->arguments;
  int32_t kind = status == MUSTER_FAULTED ? arguments->fault.kind : MUSTER_FAULT_NONE;
  if (kind != MUSTER_FAULT_NONE && kind != MUSTER_FAULT_FAILED && kind != MUSTER_FAULT_CLOSED) {
    comm_fail_here(comm, &arguments->fault);
  }
  if (request->collective.copy) free(request->collective.copy);
  activity_end(comm, MUSTER_COLLECTIVES);
  if (!(arguments->flags & MUSTER_FLAG_KEEPS_TICKET)) {
    if (has_lease(request)) {
      comm->is_counted = false;
      atomic_store(&page->serving, arguments->ticket + 1);
      bell_ring(lane->bell);
    }
    atomic_fetch_sub(&page->drivers[comm->driver].collectives, 1);
  }
  request_settle(lane, request, status);
}

/* For a request that has not begun, or is between two engine calls. */
static bool has_failed(request *request) {
  comm_page *page = request->comm->page;
  if (atomic_load(&page->entered) + 1 < atomic_load(&page->failed_from)) return false;
  request_fault(request, atomic_load(&page->closed) ? MUSTER_FAULT_CLOSED : MUSTER_FAULT_FAILED, NOBODY, 0);
  return true;
}

static bool was_cancelled(request *request) {
  if (!atomic_load_explicit(&request->cancelled, memory_order_relaxed)) return false;
  request_fault(request, MUSTER_FAULT_CANCELLED, NOBODY, 0);
  return true;
}

/* Returns the request's new status. */
static uint32_t run(request *request, look *look) {
  comm *comm = request->comm;
  const blockage *blockage = &comm->engine.blockage;
  progress progress = {request, MUSTER_PENDING};
  if (was_cancelled(request)) return MUSTER_FAULTED;
  if (request->collective.phase == 0) {
    if (has_failed(request)) return MUSTER_FAULTED;
    count_call(request);
  }
  comm->engine.moved = false;
  if (!comm->kind->run_guarded) {
    advance(&progress);
  } else if (!comm->kind->run_guarded(advance, &progress)) {
    request_fault(request, MUSTER_FAULT_BAD_PAGE, comm->rank, 0);
    return MUSTER_FAULTED;
  }
  if (progress.status != MUSTER_PENDING) return progress.status;
  /* A transport that moved part of its data has not said what it waits for. */
  look->wait.moved |= comm->engine.moved;
  look->wait.on_bell = blockage->on_segment;
  wait_on_socket(look, blockage->read_socket, POLLIN);
  wait_on_socket(look, blockage->write_socket, POLLOUT);
  if (comm->engine.moved) forget_stranding(&request->collective);
  if (!look->now) return MUSTER_PENDING;
  if (!comm->engine.moved && is_stranded(request, look)) return MUSTER_FAULTED;
  int32_t awaited = blockage->awaited != NOBODY ? blockage->awaited : blockage->flooded;
  return request_is_overdue(request, look, awaited) ? MUSTER_FAULTED : MUSTER_PENDING;
}

static void review_queued(lane *lane, request *first, look *look) {
  for (request *each = first, *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    if (!was_cancelled(each) && !has_failed(each) && !request_is_overdue(each, look, NOBODY)) continue;
    look->wait.moved = true;
    end(lane, each, MUSTER_FAULTED);
  }
}

void collectives_look(comm *comm, look *look) {
  lane *lane = &comm->lanes[MUSTER_COLLECTIVES];
  request *first = TAILQ_FIRST(&lane->active);
  look->wait.on_bell = true;
  if (!first) return;
  request *queued = first;
  if (has_lease(first)) {
    queued = TAILQ_NEXT(first, chain);
    uint32_t status = is_pending(request_status(first)) ? run(first, look) : MUSTER_PENDING;
    look->wait.moved |= status != MUSTER_PENDING;
    if (status == MUSTER_NEEDS_ROOM) {
      request_settle(lane, first, status);
    } else if (status != MUSTER_PENDING) {
      end(lane, first, unless_closed(first, status));
    }
  }
  if (look->now) review_queued(lane, queued, look);
}
