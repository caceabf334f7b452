#include "tasks.h"

#include <stdlib.h>

static void *allocate(uint64_t bytes) {
  void *memory = malloc(most(bytes, 1));
  CHECK(memory, "out of memory");
  return memory;
}

caller agent_of(participant *self, muster_comm *comm) {
  return (caller){self, comm, NULL, next_random(&self->random)};
}

caller client_of(participant *self, muster_comm *comm) {
  answer refusal;
  char name[32];
  (void)snprintf(name, sizeof name, "%lu", comm->id);
  caller caller = agent_of(self, comm);
  caller.client = client_connect(self->path, name, -1, &refusal);
  CHECK(caller.client, "cannot attach: %s", refusal.text);
  return caller;
}

caller any_caller(participant *self, muster_comm *comm) {
  return random_below(&self->random, 3) ? client_of(self, comm) : agent_of(self, comm);
}

void hang_up(caller *caller) {
  muster_control *control = caller->self->control;
  if (!caller->client) return;
  /* The agent sees the channel's end after all that the client did, which ThreadSanitizer cannot know without this. */
  if (control) pthread_mutex_lock(&control->lock);
  if (control) pthread_mutex_unlock(&control->lock);
  client_close(caller->client);
  caller->client = NULL;
}

/* ---- Making tasks ---- */

static void post_notification(comm *comm, uint64_t context) {
  (void)comm;
  sem_post((sem_t *)context);
}

task *new_task(caller *caller, uint8_t operation) {
  static _Atomic int32_t last_id;
  task *task = memset(allocate(sizeof *task), 0, sizeof *task);
  request_init(&task->request, caller->client ? caller->client->comm : caller->comm->comm, operation);
  task->caller = caller;
  task->id = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1;
  sem_init(&task->notified, 0, 0);
  task->request.notify = post_notification;
  task->request.context = (uintptr_t)&task->notified;
  return task;
}

static void set_room(task *task, room room, void *output, uint64_t bytes) {
  static const uint32_t flags[] = {0, MUSTER_FLAG_EXACT, MUSTER_FLAG_ALLOCATES, MUSTER_FLAG_ASKS_ROOM};
  arguments_of(task)->flags |= flags[room];
  if (room > EXACT_ROOM) return;
  arguments_of(task)->output = bytes ? output : NULL;
  arguments_of(task)->capacity = bytes;
}

static void overlap_buffers(task *task) {
  operands *operands = &task->operands;
  bool input_is_first = random_below(&task->caller->random, 2);
  uint64_t shift = random_below(&task->caller->random, input_is_first ? operands->input_bytes : operands->output_bytes);
  uint64_t input_at = input_is_first ? 0 : shift;
  uint64_t output_at = shift - input_at;
  uint8_t *both = task->owned[0] = allocate(most(input_at + operands->input_bytes, output_at + operands->output_bytes));
  operands->input = memcpy(both + input_at, operands->input, operands->input_bytes);
  operands->output = both + output_at;
}

task *new_collective(caller *caller, const call *call, room room, bool overlaps) {
  task *task = new_task(caller, (uint8_t)call->collective);
  muster_arguments *arguments = arguments_of(task);
  operands *operands = &task->operands;
  int32_t rank = task->request.comm->rank;
  uint8_t *reduced = reduced_inputs(call);
  task->call = *call;
  operands_init(operands, call, reduced, rank, overlaps && random_below(&caller->random, 2));
  free(reduced);
  if (overlaps && !operands->in_place) overlap_buffers(task);
  const uint64_t *received = operands->offsets + (call->collective == MUSTER_OP_ALLTOALL ? call->size + 1 : 0);
  for (int32_t other = 0; other < call->size; other++) {
    task->input_sizes[other] = operands->offsets[other + 1] - operands->offsets[other];
    task->expected_sizes[other] = received[other + 1] - received[other];
  }
  char name[32];
  muster_call_set_text(&arguments->call, name, (uint64_t)sprintf(name, "%lx", call->seed), NULL, 0);
  arguments->call.root = call->root;
  arguments->input = operands->input_bytes ? operands->input : NULL;
  arguments->input_bytes = operands->input_bytes;
  arguments->input_sizes = task->input_sizes;
  arguments->expected_sizes = task->expected_sizes;
  arguments->output_sizes = task->output_sizes;
  if (is_reduction(call->collective)) {
    arguments->call.dtype = MUSTER_UINT8;
    arguments->call.count = call->bytes;
    room = GIVEN_ROOM;
  } else if (call->collective == MUSTER_OP_BROADCAST && room == EXACT_ROOM) {
    arguments->call.traits = MUSTER_TRAIT_SIZED;
    arguments->call.count = call->bytes;
  }
  set_room(task, room, operands->output, operands->output_bytes);
  return task;
}

task *new_barrier(caller *caller, uint64_t name) {
  return new_collective(caller, &(call){.seed = name, .size = caller->comm->comm->size, .element = 1}, GIVEN_ROOM, 0);
}

void fill_message(uint8_t *data, uint64_t bytes, uint64_t mark) {
  uint64_t key = scramble(mark + 1);
  for (uint64_t at = 0; at < bytes; at += sizeof key) {
    uint64_t word = scramble(key + at);
    if (bytes - at >= sizeof word) __builtin_memcpy(data + at, &word, sizeof word);
    if (bytes - at < sizeof word) memcpy(data + at, &word, bytes - at);
  }
}

task *new_send(caller *caller, int32_t to, uint32_t tag, uint64_t bytes, uint64_t mark) {
  task *task = new_task(caller, MUSTER_OP_SEND);
  muster_arguments *arguments = arguments_of(task);
  arguments->call.root = to;
  arguments->call.count = tag;
  arguments->input = task->owned[0] = bytes ? allocate(bytes) : NULL;
  arguments->input_bytes = bytes;
  arguments->form = mark % 2 ? MUSTER_FORM_RAW : MUSTER_FORM_BINARY;
  fill_message(task->owned[0], bytes, mark);
  return task;
}

task *new_recv(caller *caller, int32_t from, uint32_t tag, uint64_t bytes, room room) {
  task *task = new_task(caller, MUSTER_OP_RECV);
  arguments_of(task)->call.root = from;
  arguments_of(task)->call.count = tag;
  set_room(task, room, task->owned[0] = allocate(bytes), bytes);
  return task;
}

void free_task(task *task) {
  if (arguments_of(task)->flags & MUSTER_FLAG_ALLOCATES) free(arguments_of(task)->output);
  operands_destroy(&task->operands);
  sem_destroy(&task->notified);
  free(task->owned[0]);
  free(task->owned[1]);
  free(task);
}

/* ---- Running them ---- */

task *start_by_hand(task *task) {
  request_start(&task->request);
  return task;
}

task *start(task *task) {
  caller *caller = task->caller;
  uint32_t status = caller->client ? request_detach(&start_by_hand(task)->request)
                                   : muster_request_start(caller->comm, arguments_of(task), task->id);
  task->is_detached = status == MUSTER_DETACHED;
  return task;
}

uint32_t nudge(task *task) {
  return request_wait(&task->request, 0, &(wait_clock){0});
}

/* The agent's interface has given it a notification of its own. */
static bool is_agents_own(const task *task) {
  return task->request.notify != post_notification;
}

/* A client may also wait for a request that it has detached. */
uint32_t settle(task *task) {
  caller *caller = task->caller;
  if (!task->is_detached || (caller->client && random_below(&caller->random, 2))) {
    int64_t patience = random_below(&caller->random, 2) ? -1 : MILLISECOND;
    for (wait_clock clock = {0}; is_pending(request_wait(&task->request, patience, &clock));) continue;
  }
  if (task->is_detached && !is_agents_own(task)) sem_wait(&task->notified);
  if (task->is_detached && is_agents_own(task)) await_event(caller->self, MUSTER_EVENT_SETTLED, task->id);
  task->is_detached = false;
  uint32_t status = request_status(&task->request);
  CHECK(!is_pending(status), "a request that goes on was said to have settled");
  return status;
}

void resume(task *task) {
  muster_arguments *arguments = arguments_of(task);
  if (request_status(&task->request) == MUSTER_NEEDS_ROOM) {
    free(task->owned[1]);
    arguments->output = task->owned[1] = allocate(arguments->output_bytes);
    arguments->capacity = arguments->output_bytes;
  }
  if (is_agents_own(task)) {
    task->is_detached = muster_request_resume(arguments) == MUSTER_DETACHED;
  } else {
    request_resume(&task->request);
  }
}

static bool is_paused(uint32_t status) {
  return status == MUSTER_NEEDS_ROOM || status == MUSTER_RECEIVED;
}

static int32_t conclude(task *task) {
  const caller *caller = task->caller;
  const muster_fault *fault = &arguments_of(task)->fault;
  answer answer;
  if (request_status(&task->request) == MUSTER_DONE) return MUSTER_FAULT_NONE;
  CHECK(fault->kind != MUSTER_FAULT_NONE, "a fault has no kind");
  if (caller->client) {
    CHECK(client_explain(caller->client, &task->request, &answer) != 0, "a fault is worded as a success");
  } else {
    announce_fault(caller->self, caller->comm->id, fault);
  }
  return fault->kind;
}

int32_t finish(task *task) {
  while (is_paused(settle(task))) resume(task);
  return conclude(task);
}

int32_t cancel(task *task) {
  if (is_agents_own(task)) {
    if (task->is_detached) muster_request_interrupt(arguments_of(task));
    if (is_paused(settle(task))) muster_request_cancel(arguments_of(task));
  } else {
    /* It may pause just as it is cancelled. */
    do request_cancel(&task->request);
    while (is_paused(settle(task)));
  }
  return conclude(task);
}

int32_t perform(task *task) {
  return finish(task->caller->client && random_below(&task->caller->random, 3) ? start_by_hand(task) : start(task));
}

/* ---- Checking them ---- */

void check_collective(task *task) {
  const muster_arguments *arguments = arguments_of(task);
  operands *operands = &task->operands;
  int32_t rank = task->request.comm->rank;
  int32_t collective = task->call.collective;
  CHECK(arguments->status == MUSTER_DONE, "rank %d ends operation %d with fault %d, of rank %d and error %d", rank,
        collective, arguments->fault.kind, arguments->fault.rank, arguments->fault.error);
  bool is_root = rank == task->call.root;
  CHECK(arguments->output_bytes == operands->output_bytes || (collective == MUSTER_OP_BROADCAST && is_root),
        "operation %d gives %lu bytes for %lu", collective, arguments->output_bytes, operands->output_bytes);
  if (operands->output_bytes) operands->output = arguments->output;
  operands_check(operands, rank);
  if (collective == MUSTER_OP_ALLGATHER || collective == MUSTER_OP_ALLTOALL ||
      (collective == MUSTER_OP_GATHER && is_root)) {
    CHECK(!memcmp(task->output_sizes, task->expected_sizes, sizeof task->output_sizes), "the parts' sizes are wrong");
  }
  free_task(task);
}

void check_received(task *task, int32_t source, uint64_t bytes, uint64_t mark) {
  const muster_arguments *arguments = arguments_of(task);
  CHECK(arguments->status == MUSTER_DONE, "a recv of %lu bytes from rank %d ends with fault %d and error %d", bytes,
        source, arguments->fault.kind, arguments->fault.error);
  CHECK(arguments->source == source && arguments->output_bytes == bytes, "%lu bytes from rank %d, for %lu from %d",
        arguments->output_bytes, arguments->source, bytes, source);
  uint8_t *expected = allocate(bytes);
  fill_message(expected, bytes, mark);
  CHECK(!bytes || !memcmp(arguments->output, expected, bytes), "a message of %lu bytes is wrong", bytes);
  CHECK(arguments->form == (mark % 2 ? MUSTER_FORM_RAW : MUSTER_FORM_BINARY), "a message's form is wrong");
  free(expected);
  free_task(task);
}

void expect(task *task, int32_t kind, int32_t wanted) {
  CHECK(kind == wanted, "rank %d ends operation %d with fault %d and error %d, for %d", task->caller->self->rank,
        arguments_of(task)->call.operation, kind, arguments_of(task)->fault.error, wanted);
  free_task(task);
}

int32_t barrier(caller *caller, uint64_t name) {
  task *task = new_barrier(caller, name);
  int32_t kind = perform(task);
  free_task(task);
  return kind;
}

void send_one(caller *caller, int32_t to, uint32_t tag, uint64_t bytes, uint64_t mark) {
  task *task = new_send(caller, to, tag, bytes, mark);
  expect(task, perform(task), MUSTER_FAULT_NONE);
}

void recv_one(caller *caller, int32_t from, uint32_t tag, uint64_t bytes, uint64_t mark) {
  task *task = new_recv(caller, from, tag, bytes, any_room(caller));
  if (!random_below(&caller->random, 4)) arguments_of(task)->flags |= MUSTER_FLAG_HOLDS;
  perform(task);
  check_received(task, from, bytes, mark);
}
