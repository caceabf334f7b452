/* Requests with buffers whose contents are known, made alike through a rank's agent and through its clients. */
#ifndef MUSTER_TEST_TASKS_H
#define MUSTER_TEST_TASKS_H

#include "threads.h"

#include <semaphore.h>

/* One driver of a communicator, for one thread to use. */
typedef struct {
  participant *self;
  muster_comm *comm;
  client *client; /* null for the agent */
  uint64_t random;
} caller;

typedef enum { GIVEN_ROOM, EXACT_ROOM, ALLOCATED_ROOM, ASKED_ROOM, ROOMS } room;

typedef struct {
  request request;
  caller *caller;
  int32_t id;
  bool is_detached; /* and its notification has not been taken */
  sem_t notified;
  void *owned[2];
  /* Of a collective. */
  call call;
  operands operands;
  uint64_t input_sizes[MOST_THREADS];
  uint64_t expected_sizes[MOST_THREADS];
  uint64_t output_sizes[MOST_THREADS];
} task;

caller agent_of(participant *self, muster_comm *comm);
caller client_of(participant *self, muster_comm *comm);
caller any_caller(participant *self, muster_comm *comm);
/* With requests under way that are not detached, this is what the agent sees of a kill. */
void hang_up(caller *caller);

task *new_task(caller *caller, uint8_t operation);
/* With `overlaps`, the output starts at some place in the input, or the other way round. */
task *new_collective(caller *caller, const call *call, room room, bool overlaps);
task *new_barrier(caller *caller, uint64_t name);
/* The contents follow from `mark`. */
task *new_send(caller *caller, int32_t to, uint32_t tag, uint64_t bytes, uint64_t mark);
task *new_recv(caller *caller, int32_t from, uint32_t tag, uint64_t bytes, room room);
void free_task(task *task);

/* It goes on by itself from here. */
task *start(task *task);
/* It goes on only while this thread waits for a request of the same driver and lane. */
task *start_by_hand(task *task);
/* One short wait. Returns the status. */
uint32_t nudge(task *task);
/* Waits until it ends or pauses, and returns the status. */
uint32_t settle(task *task);
/* Gives it room, if it has asked for that. */
void resume(task *task);
/* Each waits for the end, has any fault announced, and returns the fault's kind. */
int32_t finish(task *task);
int32_t cancel(task *task);
/* Starts it in one way or another, and finishes it. */
int32_t perform(task *task);

/* Each of these also frees the task. */
void check_collective(task *task);
void check_received(task *task, int32_t source, uint64_t bytes, uint64_t mark);
void expect(task *task, int32_t kind, int32_t wanted);
int32_t barrier(caller *caller, uint64_t name);
void send_one(caller *caller, int32_t to, uint32_t tag, uint64_t bytes, uint64_t mark);
void recv_one(caller *caller, int32_t from, uint32_t tag, uint64_t bytes, uint64_t mark);

void fill_message(uint8_t *data, uint64_t bytes, uint64_t mark);

static inline muster_arguments *arguments_of(task *task) {
  return &task->request.arguments;
}

static inline room any_room(caller *caller) {
  return (room)random_below(&caller->random, ROOMS);
}

#endif
