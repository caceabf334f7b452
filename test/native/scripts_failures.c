/* Calls that fail, and what goes on after them. */
#include "scripts.h"

#include <sys/mman.h>

enum { LARGE_BYTES = 3 * MAILBOX_BYTES };

static void pass_barrier(caller *caller, uint64_t name) {
  int32_t kind = barrier(caller, name);
  CHECK(kind == MUSTER_FAULT_NONE, "rank %d ends a call that all made with fault %d", caller->self->rank, kind);
}

/* A rank may hear of a failure from another before it finds it for itself. */
static void expect_loss(task *task, int32_t rank) {
  int32_t kind = finish(task);
  CHECK(kind != MUSTER_FAULT_PEER_LOST || arguments_of(task)->fault.rank == rank, "rank %d is blamed for rank %d",
        arguments_of(task)->fault.rank, rank);
  expect(task, kind == MUSTER_FAULT_FAILED ? MUSTER_FAULT_PEER_LOST : kind, MUSTER_FAULT_PEER_LOST);
}

/* The ranks but the chosen one can still write to each other. */
static void exchange_among_rest(caller *caller) {
  const participant *self = caller->self;
  int32_t to = rank_after(self, self->rank);
  int32_t from = rank_before(self, self->rank);
  if (to == chosen_rank(self)) to = rank_after(self, to);
  if (from == chosen_rank(self)) from = rank_before(self, from);
  task *send = start(new_send(caller, to, 50, LARGE_BYTES, 1));
  recv_one(caller, from, 50, LARGE_BYTES, 1);
  expect(send, finish(send), MUSTER_FAULT_NONE);
}

/* A rank that goes straight after a call spoils that call for nobody, and the next for everybody. */
void lost_rank(participant *self) {
  caller caller = any_caller(self, self->root);
  pass_barrier(&caller, 1);
  if (!is_chosen(self)) {
    expect_loss(start(new_barrier(&caller, 2)), chosen_rank(self));
    exchange_among_rest(&caller);
  }
  hang_up(&caller);
  if (is_chosen(self)) leave(self);
}

/* The same for a rank that frees a part, of which the root world notices nothing. */
void departed_rank(participant *self) {
  muster_comm *part = make_comm(self, 1, (int32_t[]){0, 1, 2, 3, 4, 5, 6, 7}, self->job->size);
  line_up(self);
  caller root = agent_of(self, self->root);
  caller caller = any_caller(self, part);
  pass_barrier(&caller, 1);
  if (!is_chosen(self)) {
    task *recv = start(new_recv(&caller, chosen_rank(self), 0, 0, GIVEN_ROOM));
    task *send = start(new_send(&caller, chosen_rank(self), 0, LARGE_BYTES, 0));
    expect_loss(start(new_barrier(&caller, 2)), chosen_rank(self));
    expect(recv, finish(recv), MUSTER_FAULT_PEER_LOST);
    expect(send, finish(send), MUSTER_FAULT_PEER_LOST);
    exchange_among_rest(&caller);
    line_up(self);
  }
  hang_up(&caller);
  free_comm(part);
  if (is_chosen(self)) line_up(self);
  pass_barrier(&root, 1);
}

/* What the others have confirmed is received after they have gone. What they only offered is not. */
void lost_senders(participant *self) {
  static const uint64_t sizes[] = {0, 100, RECORD_BYTES + 1};
  caller caller = any_caller(self, self->root);
  if (!is_chosen(self)) {
    task *offered = start(new_send(&caller, chosen_rank(self), 0, LARGE_BYTES, 0));
    for (uint32_t index = 0; index < 2U + (self->job->size < 4); index++) {
      send_one(&caller, chosen_rank(self), 0, sizes[index], index);
    }
    muster_comm_leave(self->root);
    expect(offered, finish(offered), MUSTER_FAULT_CLOSED);
    hang_up(&caller);
    muster_comm_free(self->root);
    self->root = NULL;
    leave(self);
  }
  line_up(self);
  if (!is_chosen(self)) return;
  for (int32_t rank = rank_after(self, self->rank); rank != self->rank; rank = rank_after(self, rank)) {
    for (uint32_t index = 0; index < 2U + (self->job->size < 4); index++) {
      task *recv = new_recv(&caller, rank, 0, 0, random_below(&self->random, 2) ? ASKED_ROOM : ALLOCATED_ROOM);
      perform(recv);
      check_received(recv, rank, sizes[index], index);
    }
    task *recv = new_recv(&caller, rank, 0, 0, ALLOCATED_ROOM);
    expect(recv, perform(recv), MUSTER_FAULT_PEER_LOST);
  }
  task *recv = new_recv(&caller, MUSTER_ANY_RANK, 0, 0, ALLOCATED_ROOM);
  expect(recv, perform(recv), MUSTER_FAULT_PEER_LOST);
  hang_up(&caller);
}

void announced_failure(participant *self) {
  caller caller = any_caller(self, self->root);
  task *recv = start(new_recv(&caller, MUSTER_ANY_RANK, 0, 0, GIVEN_ROOM));
  pass_barrier(&caller, 1);
  if (is_chosen(self)) muster_control_fail(self->control, MUSTER_ROOT_COMM, MUSTER_FAILS_ALL, "out of coal", 11);
  CHECK(barrier(&caller, 2) == MUSTER_FAULT_FAILED, "rank %d misses a failure", self->rank);
  expect(recv, finish(recv), MUSTER_FAULT_FAILED);
  heard_event event = await_event(self, MUSTER_EVENT_FAILURE, ANY_ID);
  CHECK(!strcmp(event.payload + sizeof(muster_notice), "out of coal"), "the cause is lost");
  hang_up(&caller);
}

/* Each kind of failure has a part to itself, since it is the end of that. */
static void in_parts(participant *self, uint32_t kinds, void (*fail)(caller *caller, uint32_t kind)) {
  for (uint32_t kind = 0; kind < kinds; kind++) {
    muster_comm *part = make_comm(self, 1 + kind, (int32_t[]){0, 1, 2, 3, 4, 5, 6, 7}, self->job->size);
    line_up(self);
    caller caller = kind % 2 ? client_of(self, part) : any_caller(self, part);
    fail(&caller, kind);
    line_up(self);
    hang_up(&caller);
    free_comm(part);
  }
  caller root = agent_of(self, self->root);
  pass_barrier(&root, 1);
}

static call large_call(const participant *self, int32_t collective) {
  return (call){
      self->job->seed / 3 * 3, self->job->size, collective, rank_after(self, chosen_rank(self)), 1, LARGE_BYTES};
}

typedef enum { OTHER_NAME, OTHER_TYPE, OTHER_SIZE, OTHER_PART, SMALL_ROOM, DISAGREEMENTS } disagreement;

static void disagree(caller *caller, uint32_t kind) {
  static const int32_t collectives[] = {MUSTER_OP_ALLREDUCE, MUSTER_OP_ALLGATHER, MUSTER_OP_BROADCAST,
                                        MUSTER_OP_ALLTOALL, MUSTER_OP_SCATTER};
  bool differs = is_chosen(caller->self);
  call call = large_call(caller->self, collectives[kind]);
  task *task = new_collective(caller, &call, kind == SMALL_ROOM ? GIVEN_ROOM : EXACT_ROOM, false);
  muster_arguments *arguments = arguments_of(task);
  if (kind == OTHER_NAME && differs) muster_call_set_text(&arguments->call, "other", 5, NULL, 0);
  if (kind == OTHER_TYPE) arguments->call.dtype = differs ? MUSTER_INT8 : MUSTER_BOOL;
  if (kind == OTHER_SIZE) arguments->call.count += differs;
  if (kind == OTHER_PART) task->expected_sizes[0] += differs;
  if (kind == SMALL_ROOM) arguments->capacity -= differs;
  int32_t found = perform(task);
  const muster_fault *fault = &arguments->fault;
  CHECK(found != MUSTER_FAULT_MISMATCH || memcmp(&fault->call, &fault->other_call, offsetof(muster_call, text)) != 0,
        "both sides show the same call");
  if (kind < OTHER_PART) {
    expect(task, found == MUSTER_FAULT_FAILED ? MUSTER_FAULT_MISMATCH : found, MUSTER_FAULT_MISMATCH);
  } else if (!differs && found == MUSTER_FAULT_NONE) {
    /* An all-to-all that is relayed has all of its data by the time that its sizes are known. */
    check_collective(task);
    CHECK(barrier(caller, 2) == MUSTER_FAULT_FAILED, "a refusal fails nothing");
  } else {
    expect(task, found, !differs ? MUSTER_FAULT_FAILED : kind == OTHER_PART ? MUSTER_FAULT_SIZE : MUSTER_FAULT_ROOM);
  }
}

void mismatches(participant *self) {
  in_parts(self, DISAGREEMENTS, disagree);
}

typedef enum { UNSEEN, KILLED, QUEUED, KILLED_QUEUED, PAUSED, MIDWAY, OVERDUE, STAGES } call_stage;

/* The task is freed at once, so any later use of its buffers shows. */
static void interrupt_own_call(caller *caller, task *task, call_stage stage) {
  bool is_queued = stage == QUEUED || stage == KILLED_QUEUED;
  if (is_queued) muster_comm_take_ticket(caller->comm);
  if (stage == OVERDUE) arguments_of(task)->timeout = MILLISECOND;
  if (stage == PAUSED || stage == OVERDUE) {
    settle(start(task));
  } else {
    start_by_hand(task);
  }
  if (stage == MIDWAY && settle(task) == MUSTER_NEEDS_ROOM) resume(task);
  if (stage != UNSEEN) nudge(task);
  if (stage == KILLED || stage == KILLED_QUEUED) {
    hang_up(caller);
    free_task(task);
    return;
  }
  int32_t kind = cancel(task);
  if (stage == MIDWAY && kind == MUSTER_FAULT_NONE) {
    check_collective(task);
    task = start_by_hand(new_barrier(caller, 2));
    kind = cancel(task);
  }
  expect(task, kind, stage == OVERDUE ? MUSTER_FAULT_TIMEOUT : MUSTER_FAULT_CANCELLED);
}

static void interrupt_collective(caller *caller, uint32_t stage) {
  participant *self = caller->self;
  call call = large_call(self, self->job->seed % 2 ? MUSTER_OP_ALLGATHER : MUSTER_OP_ALLTOALL);
  task *task = new_collective(caller, &call, is_chosen(self) ? ASKED_ROOM : any_room(caller), false);
  if (is_chosen(self)) interrupt_own_call(caller, task, (call_stage)stage);
  if (stage == OVERDUE) line_up(self);
  if (is_chosen(self)) return;
  start(task);
  while (settle(task) == MUSTER_NEEDS_ROOM) resume(task);
  if (request_status(&task->request) == MUSTER_DONE && (stage == MIDWAY || stage == PAUSED)) {
    check_collective(task);
    task = start(new_barrier(caller, 2));
  }
  expect_loss(task, chosen_rank(self));
  if (stage != OVERDUE) exchange_among_rest(caller);
}

void interrupted_collectives(participant *self) {
  in_parts(self, STAGES, interrupt_collective);
}

/* Its receiver, which may have a part of the message by then, gets none of it. */
static void interrupt_send(caller *caller, uint32_t kind) {
  participant *self = caller->self;
  bool is_receiver = self->rank == rank_after(self, chosen_rank(self));
  if (is_chosen(self)) send_one(caller, rank_after(self, self->rank), 1, 8, 0);
  task *first = is_chosen(self) ? new_send(caller, rank_after(self, self->rank), 0, 4 * MIB, 0)
                                : new_recv(caller, chosen_rank(self), 0, 4 * MIB, GIVEN_ROOM);
  start_by_hand(first);
  for (uint32_t turn = 0; turn < 2 * (kind / 2 * 3); turn++) {
    if (is_chosen(self) == turn % 2) nudge(first);
    line_up(self);
  }
  bool is_whole = false;
  if (is_chosen(self)) {
    /* Between hosts the first may be through before it is interrupted, but nobody receives this one. */
    task *unwanted = start_by_hand(new_send(caller, rank_after(self, self->rank), 2, 4 * MIB, 0));
    if (kind % 2) {
      hang_up(caller);
    } else {
      int32_t found = cancel(first);
      CHECK(found == MUSTER_FAULT_CANCELLED || found == MUSTER_FAULT_NONE, "fault %d", found);
      int32_t next = cancel(unwanted);
      CHECK(next == (found == MUSTER_FAULT_NONE ? MUSTER_FAULT_CANCELLED : MUSTER_FAULT_FAILED), "fault %d", next);
    }
    free_task(unwanted);
  } else {
    int32_t found = finish(first);
    is_whole = found == MUSTER_FAULT_NONE && is_receiver;
    CHECK(is_whole || found == MUSTER_FAULT_PEER_LOST, "fault %d", found);
  }
  if (is_whole) check_received(first, chosen_rank(self), 4 * MIB, 0);
  if (!is_whole) free_task(first);
  if (is_receiver) recv_one(caller, chosen_rank(self), 1, 8, 0);
  if (!is_chosen(self)) exchange_among_rest(caller);
}

void interrupted_sends(participant *self) {
  in_parts(self, 4, interrupt_send);
}

/* A world of one does not stay failed, and nothing of a send that was given up is received. */
void lone_recovery(participant *self) {
  caller agent = agent_of(self, self->root);
  for (uint32_t turn = 0; turn < 6; turn++) {
    caller caller = client_of(self, self->root);
    task *send = start_by_hand(new_send(&caller, 0, 0, 4 * MIB, 0));
    task *recv = start_by_hand(new_recv(&agent, 0, 0, 4 * MIB, GIVEN_ROOM));
    for (uint32_t looks = 0; looks < turn / 2 * 3; looks++) nudge(looks % 2 ? recv : send);
    if (turn % 2) expect(send, cancel(send), MUSTER_FAULT_CANCELLED);
    hang_up(&caller);
    if (turn % 2 == 0) free_task(send);
    await_event(self, MUSTER_EVENT_CLIENT_GONE, ANY_ID);
    expect(recv, finish(recv), MUSTER_FAULT_FAILED);
    pass_barrier(&agent, turn);
    send = start(new_send(&agent, 0, 0, LARGE_BYTES, turn));
    recv_one(&agent, 0, 0, LARGE_BYTES, turn);
    expect(send, finish(send), MUSTER_FAULT_NONE);
  }
}

/* A recv into a file that was cut short leaves its message. A collective fails. */
void bad_pages(participant *self) {
  caller agent = agent_of(self, self->root);
  int file = muster_memory_file();
  void *hole = mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  for (uint64_t bytes = LARGE_BYTES; bytes > 0; bytes /= 256) {
    task *send = start(new_send(&agent, rank_after(self, self->rank), 0, bytes, 0));
    task *recv = new_recv(&agent, rank_before(self, self->rank), 0, bytes, GIVEN_ROOM);
    arguments_of(recv)->output = hole;
    expect(recv, perform(recv), MUSTER_FAULT_BAD_PAGE);
    recv_one(&agent, rank_before(self, self->rank), 0, bytes, 0);
    expect(send, finish(send), MUSTER_FAULT_NONE);
  }
  line_up(self);
  call call = large_call(self, MUSTER_OP_ALLREDUCE);
  task *task = new_collective(&agent, &call, GIVEN_ROOM, false);
  if (is_chosen(self)) arguments_of(task)->input = hole;
  expect(task, perform(task), is_chosen(self) ? MUSTER_FAULT_BAD_PAGE : MUSTER_FAULT_FAILED);
  munmap(hole, LARGE_BYTES);
  close(file);
}

/* Ranks leave with calls of every kind under way, while their links are still being made. */
void abrupt_close(participant *self) {
  enum { TASKS = 4 };
  caller callers[] = {agent_of(self, self->root), client_of(self, self->root)};
  task *tasks[TASKS] = {0};
  for (int index = 0; index < TASKS; index++) {
    caller *caller = &callers[random_below(&self->random, 2)];
    if (index == 0) tasks[index] = new_send(caller, rank_after(self, self->rank), 0, LARGE_BYTES, 0);
    if (index == 1) tasks[index] = new_recv(caller, MUSTER_ANY_RANK, 1, 0, ALLOCATED_ROOM);
    if (index > 1 && !is_chosen(self)) tasks[index] = new_barrier(caller, 1);
    if (tasks[index]) start(tasks[index]);
  }
  usleep((useconds_t)random_below(&self->random, 1000));
  muster_comm_leave(self->root);
  for (int index = 0; index < TASKS; index++) {
    if (!tasks[index]) continue;
    CHECK(finish(tasks[index]) != MUSTER_FAULT_NONE, "a call succeeds that no other rank has made");
    free_task(tasks[index]);
  }
  muster_comm_free(self->root);
  self->root = NULL;
  leave(self);
  /* A client outlives its agent. */
  task *late = new_recv(&callers[1], 0, 0, 0, GIVEN_ROOM);
  expect(late, perform(late), MUSTER_FAULT_CLOSED);
  hang_up(&callers[1]);
}
