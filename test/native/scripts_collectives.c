/* Collectives that succeed. */
#include "scripts.h"

enum { CALLERS = 3, TURNS = 2 * COLLECTIVES };

static uint64_t most_bytes(const participant *self) {
  return self->job->tuning.segment > 64 * KIB ? 2 * MIB : 8 * KIB;
}

static void open_callers(participant *self, muster_comm *comm, caller *callers) {
  callers[0] = agent_of(self, comm);
  for (int index = 1; index < CALLERS; index++) callers[index] = client_of(self, comm);
}

static void close_callers(caller *callers) {
  for (int index = 0; index < CALLERS; index++) hang_up(&callers[index]);
}

static void run_collective(caller *caller, const call *call) {
  task *task = new_collective(caller, call, any_room(caller), random_below(&caller->random, 2));
  perform(task);
  check_collective(task);
}

/* Each rank chooses for itself who calls, where the result goes, and whether that overlaps the input. */
void collectives(participant *self) {
  uint64_t shared = self->job->seed;
  caller callers[CALLERS];
  open_callers(self, self->root, callers);
  for (int32_t turn = 0; turn < TURNS; turn++) {
    call call = random_call(&shared, self->job->size, turn % COLLECTIVES, most_bytes(self));
    run_collective(&callers[random_below(&self->random, CALLERS)], &call);
  }
  CHECK(muster_comm_calls(self->root) == TURNS, "%lu calls are counted", muster_comm_calls(self->root));
  close_callers(callers);
}

/* All are started before any is waited for, so the lease passes among the drivers' workers. */
void queued_collectives(participant *self) {
  uint64_t shared = self->job->seed;
  caller callers[CALLERS];
  task *tasks[TURNS];
  open_callers(self, self->root, callers);
  for (int turn = 0; turn < TURNS; turn++) {
    call call = random_call(&shared, self->job->size, (int32_t)random_below(&shared, COLLECTIVES), 64 * KIB);
    caller *caller = &callers[random_below(&self->random, CALLERS)];
    tasks[turn] = new_collective(caller, &call, any_room(caller), turn % 2);
  }
  for (int turn = 0; turn < TURNS; turn++) start(tasks[turn]);
  for (int turn = 0; turn < TURNS; turn++) {
    finish(tasks[turn]);
    check_collective(tasks[turn]);
  }
  CHECK(muster_comm_calls(self->root) == TURNS, "%lu calls are counted", muster_comm_calls(self->root));
  close_callers(callers);
}

static task *with_ticket(task *task, uint32_t ticket, uint32_t flags) {
  arguments_of(task)->ticket = ticket;
  arguments_of(task)->flags |= MUSTER_FLAG_HAS_TICKET | flags;
  return task;
}

/* The agent takes two places, and makes its calls last first. A client's call that started before them waits. */
void tickets(participant *self) {
  caller agent = agent_of(self, self->root);
  caller client = client_of(self, self->root);
  uint32_t first = muster_comm_take_ticket(self->root);
  uint32_t second = muster_comm_take_ticket(self->root);
  task *fourth = start(new_barrier(&client, 4));
  task *third = start(with_ticket(new_barrier(&agent, 3), second, 0));
  for (uint64_t name = 1; name <= 2; name++) {
    task *step = with_ticket(new_barrier(&agent, name), first, MUSTER_FLAG_KEEPS_TICKET);
    expect(step, perform(step), MUSTER_FAULT_NONE);
  }
  CHECK(is_pending(request_status(&third->request)) && is_pending(nudge(fourth)), "a call has jumped the queue");
  task *turn = with_ticket(new_task(&agent, MUSTER_OP_TURN), first, 0);
  expect(turn, perform(turn), MUSTER_FAULT_NONE);
  expect(fourth, finish(fourth), MUSTER_FAULT_NONE);
  expect(third, finish(third), MUSTER_FAULT_NONE);
  CHECK(muster_comm_calls(self->root) == 3, "the steps of one call count as %lu", muster_comm_calls(self->root) - 2);

  task *timed = new_barrier(&agent, 5);
  timed->is_detached = muster_request_time(self->root, arguments_of(timed), timed->id, 5) == MUSTER_DETACHED;
  await_event(self, MUSTER_EVENT_SETTLED, timed->id);
  CHECK(arguments_of(timed)->timeout > 0 && muster_comm_calls(self->root) == 8, "the timed calls were not made");
  check_collective(timed);
  hang_up(&client);
}

/* Parts run beside the root world, in the reverse of its order, and each rank frees its own as soon as it is done. */
void splits(participant *self) {
  uint64_t shared = self->job->seed;
  caller root = any_caller(self, self->root);
  for (uint32_t round = 0; round < 3; round++) {
    int32_t members[MOST_THREADS];
    int32_t size = 0;
    uint64_t colours = next_random(&shared);
    uint32_t own = colours >> self->rank & 1;
    for (int32_t rank = self->job->size; rank-- > 0;) {
      if ((colours >> rank & 1) == own) members[size++] = rank;
    }
    muster_comm *part = make_comm(self, 1 + 2 * round + own, members, size);
    CHECK(barrier(&root, round) == MUSTER_FAULT_NONE, "the root world has failed");
    task *beside = start(new_barrier(&root, round));
    caller caller = any_caller(self, part);
    int32_t rank = part->comm->rank;
    CHECK(rank < size && size > 0, "rank %d is not in its part", rank);
    for (int turn = 0; turn < 3; turn++) {
      call call = random_call(&colours, size, (int32_t)random_below(&shared, COLLECTIVES), 256 * KIB);
      run_collective(&caller, &call);
    }
    send_one(&caller, (rank + 1) % size, 0, 100 * KIB, round);
    recv_one(&caller, (rank + size - 1) % size, 0, 100 * KIB, round);
    hang_up(&caller);
    free_comm(part);
    expect(beside, finish(beside), MUSTER_FAULT_NONE);
  }
  hang_up(&root);
}
