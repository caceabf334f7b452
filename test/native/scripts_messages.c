/* Messages between ranks that all live. In a job of one, a rank writes to itself. */
#include "scripts.h"

#include "comm/mailbox.h"

#include <stdlib.h>

enum { LARGEST_STORED = MAILBOX_BYTES - 80, STREAMED_BYTES = 3 * MAILBOX_BYTES + 1 };

static const uint64_t SIZES[] = {0,
                                 1,
                                 RECORD_INLINE_BYTES,
                                 RECORD_INLINE_BYTES + 1,
                                 SHORT_MESSAGE_BYTES,
                                 SHORT_MESSAGE_BYTES + 1,
                                 CELL_BYTES,
                                 CELL_BYTES + 1,
                                 RECORD_BYTES - 1,
                                 RECORD_BYTES,
                                 RECORD_BYTES + 1,
                                 LARGEST_STORED,
                                 LARGEST_STORED + 1,
                                 STREAMED_BYTES};

/* One rank's ends of the way round the job. */
typedef struct {
  caller sender;
  caller receiver;
  int32_t to;
  int32_t from;
} ends;

static ends open_ends(participant *self) {
  caller sender = any_caller(self, self->root);
  return (ends){sender, any_caller(self, self->root), rank_after(self, self->rank), rank_before(self, self->rank)};
}

static void close_ends(ends *ends) {
  participant *self = ends->sender.self;
  comm *comm = self->root->comm;
  line_up(self);
  while (mailbox_lock(comm) != 0) sched_yield();
  const mailbox_state *mailbox = &comm->page->mailbox;
  CHECK(!mailbox->messages && mailbox->room == MAILBOX_BYTES, "the mailbox is left with %u messages and room for %ld",
        mailbox->messages, mailbox->room);
  mailbox_unlock(comm, 0);
  hang_up(&ends->sender);
  hang_up(&ends->receiver);
}

static void finish_send(task *send) {
  expect(send, finish(send), MUSTER_FAULT_NONE);
}

void awaited_messages(participant *self) {
  ends ends = open_ends(self);
  for (uint32_t index = 0; index < COUNT(SIZES); index++) {
    task *recv = start(new_recv(&ends.receiver, ends.from, 7, SIZES[index], any_room(&ends.receiver)));
    line_up(self);
    task *send = start(new_send(&ends.sender, ends.to, 7, SIZES[index], index));
    finish(recv);
    check_received(recv, ends.from, SIZES[index], index);
    finish_send(send);
  }
  close_ends(&ends);
}

/* Below the mailbox's limit a send ends with no recv, and its message outlives the process that sent it. */
void stored_messages(participant *self) {
  ends ends = open_ends(self);
  for (uint32_t index = 0; SIZES[index] <= LARGEST_STORED; index++) {
    caller sender = any_caller(self, self->root);
    send_one(&sender, ends.to, UINT32_MAX, SIZES[index], index);
    hang_up(&sender);
    line_up(self);
    recv_one(&ends.receiver, ends.from, UINT32_MAX, SIZES[index], index);
    line_up(self);
  }
  close_ends(&ends);
}

void messages_last_first(participant *self) {
  enum { MESSAGES = COUNT(SIZES) };
  ends ends = open_ends(self);
  task *sends[MESSAGES];
  for (uint32_t tag = 0; tag < MESSAGES; tag++)
    sends[tag] = start(new_send(&ends.sender, ends.to, tag, SIZES[tag], tag));
  for (uint32_t tag = MESSAGES; tag-- > 0;) recv_one(&ends.receiver, ends.from, tag, SIZES[tag], tag);
  for (uint32_t tag = 0; tag < MESSAGES; tag++) finish_send(sends[tag]);
  close_ends(&ends);
}

static uint64_t flood_bytes(uint64_t index) {
  return index % 32 ? scramble(index) % 300 : scramble(index) % (2 * (uint64_t)RECORD_BYTES);
}

/* More records than a ring has, and more bytes than the mailbox. The one behind them all is still received. */
void full_mailbox(participant *self) {
  enum { MESSAGES = RING_RECORDS + 100 };
  ends ends = open_ends(self);
  task *sends[MESSAGES + 1];
  for (uint32_t index = 0; index <= MESSAGES; index++) {
    sends[index] = new_send(&ends.sender, ends.to, index == MESSAGES, flood_bytes(index), index);
    start_by_hand(sends[index]);
  }
  task *last = sends[MESSAGES];
  last->is_detached = request_detach(&last->request) == MUSTER_DETACHED;
  recv_one(&ends.receiver, ends.from, 1, flood_bytes(MESSAGES), MESSAGES);
  finish_send(last);
  int waiting = 0;
  for (uint32_t index = 0; index < MESSAGES; index++) {
    sends[index]->is_detached = request_detach(&sends[index]->request) == MUSTER_DETACHED;
    waiting += sends[index]->is_detached;
  }
  CHECK(waiting > 0, "the mailbox has taken more than its limit");
  line_up(self);
  for (uint32_t index = 0; index < MESSAGES; index++) recv_one(&ends.receiver, ends.from, 0, flood_bytes(index), index);
  for (uint32_t index = 0; index < MESSAGES; index++) finish_send(sends[index]);
  close_ends(&ends);
}

/* Two drivers wait at once. A message's size tells its place, and each is received once. */
void any_source(participant *self) {
  enum { EACH = 8, ROOM_BYTES = STREAMED_BYTES };
  static const uint64_t sizes[EACH] = {3, ROOM_BYTES, 100, RECORD_BYTES + 5, 0, ROOM_BYTES - 1, 5000, 40};
  ends ends = open_ends(self);
  caller second = client_of(self, self->root);
  caller *receivers[] = {&ends.receiver, &second};
  task *sends[EACH];
  uint32_t seen[MOST_THREADS] = {0};
  for (uint32_t place = 0; place < EACH; place++) {
    sends[place] =
        start(new_send(&ends.sender, chosen_rank(self), 3, sizes[place], place + (uint64_t)self->rank * EACH));
  }
  for (int32_t pair = 0; is_chosen(self) && pair < self->job->size * EACH / 2; pair++) {
    task *recvs[2];
    for (int index = 0; index < 2; index++) {
      room room = random_below(&self->random, 2) ? GIVEN_ROOM : ALLOCATED_ROOM;
      recvs[index] = start(new_recv(receivers[random_below(&self->random, 2)], MUSTER_ANY_RANK, 3, ROOM_BYTES, room));
    }
    for (int index = 0; index < 2; index++) {
      CHECK(finish(recvs[index]) == MUSTER_FAULT_NONE, "a recv from any rank fails");
      int32_t source = arguments_of(recvs[index])->source;
      uint32_t place = 0;
      while (place < EACH - 1 && sizes[place] != arguments_of(recvs[index])->output_bytes) place++;
      CHECK(!(seen[source] >> place & 1), "a message has come twice");
      seen[source] |= 1U << place;
      check_received(recvs[index], source, sizes[place], place + (uint64_t)source * EACH);
    }
    for (int32_t rank = 0; rank < self->job->size; rank++) CHECK(!(seen[rank] & (seen[rank] + 1)), "one has overtaken");
  }
  for (uint32_t place = 0; place < EACH; place++) finish_send(sends[place]);
  hang_up(&second);
  close_ends(&ends);
}

typedef enum { CANCELS, IS_KILLED, DECLINES_ROOM, DECLINES_DATA, LACKS_ROOM, WANTS_OTHER_TYPE, TIMES_OUT, WAYS } way;

/* None of these recvs consumes the message: those that could come to its end hold it. */
static void give_up_recv(participant *self, int32_t from, uint64_t bytes, way way) {
  caller caller = way == IS_KILLED ? client_of(self, self->root) : any_caller(self, self->root);
  task *recv = new_recv(&caller, from, 0, bytes - (way == LACKS_ROOM), way == DECLINES_ROOM ? ASKED_ROOM : GIVEN_ROOM);
  muster_arguments *arguments = arguments_of(recv);
  arguments->flags |= MUSTER_FLAG_HOLDS;
  if (way == WANTS_OTHER_TYPE) arguments->call.dtype = MUSTER_INT32;
  if (way == TIMES_OUT) arguments->timeout = 0;
  if (way <= IS_KILLED) {
    start_by_hand(recv);
    for (uint64_t looks = random_below(&self->random, 6); looks > 0; looks--) nudge(recv);
  } else if (settle(start(recv)) == MUSTER_FAULTED && way == LACKS_ROOM) {
    CHECK(arguments->fault.given == bytes && arguments->fault.wanted == bytes - 1, "the sizes are not told");
  }
  int32_t wanted = way == LACKS_ROOM ? MUSTER_FAULT_ROOM : way == WANTS_OTHER_TYPE ? MUSTER_FAULT_TYPE : 0;
  if (way == TIMES_OUT && request_status(&recv->request) == MUSTER_FAULTED) wanted = MUSTER_FAULT_TIMEOUT;
  if (way != IS_KILLED) expect(recv, cancel(recv), wanted ? wanted : MUSTER_FAULT_CANCELLED);
  hang_up(&caller);
  if (way == IS_KILLED) free_task(recv);
}

void revoked_grants(participant *self) {
  static const uint64_t sizes[] = {20, 5000, RECORD_BYTES + 1, STREAMED_BYTES};
  ends ends = open_ends(self);
  for (uint32_t index = 0; index < COUNT(sizes); index++) {
    task *send = new_send(&ends.sender, ends.to, 0, sizes[index], index);
    arguments_of(send)->call.dtype = MUSTER_INT8;
    start(send);
    task *behind = start(new_send(&ends.sender, ends.to, 0, 9, 9));
    for (int turn = 0; turn < WAYS; turn++) give_up_recv(self, ends.from, sizes[index], (way)((turn + 2) % WAYS));
    recv_one(&ends.receiver, ends.from, 0, sizes[index], index);
    recv_one(&ends.receiver, ends.from, 0, 9, 9);
    finish_send(send);
    finish_send(behind);
  }
  close_ends(&ends);
}

/* A recv that is cancelled just as its message comes either has it or has left it. */
void late_cancels(participant *self) {
  ends ends = open_ends(self);
  for (uint32_t turn = 0; turn < 2 * COUNT(SIZES); turn++) {
    uint64_t bytes = SIZES[turn % COUNT(SIZES)];
    task *recv = start(new_recv(&ends.receiver, ends.from, 0, bytes, GIVEN_ROOM));
    task *send = start(new_send(&ends.sender, ends.to, 0, bytes, turn));
    usleep((useconds_t)random_below(&self->random, 300));
    if (cancel(recv) == MUSTER_FAULT_NONE) {
      check_received(recv, ends.from, bytes, turn);
    } else {
      free_task(recv);
      recv_one(&ends.receiver, ends.from, 0, bytes, turn);
    }
    finish_send(send);
  }
  close_ends(&ends);
}

typedef struct {
  caller caller;
  uint32_t tag;
  pthread_t thread;
} worker;

static void *exchange_messages(void *argument) {
  worker *worker = argument;
  const participant *self = worker->caller.self;
  for (uint64_t turn = 0; turn < 12; turn++) {
    uint64_t bytes = SIZES[scramble(self->job->seed + turn * 8 + worker->tag) % COUNT(SIZES)];
    task *send = start(new_send(&worker->caller, rank_after(self, self->rank), worker->tag, bytes, turn));
    recv_one(&worker->caller, rank_before(self, self->rank), worker->tag, bytes, turn);
    finish_send(send);
  }
  return NULL;
}

/* Two threads share one client, a third has another, and the agent makes collectives meanwhile. */
void threads_at_once(participant *self) {
  caller clients[] = {client_of(self, self->root), client_of(self, self->root)};
  worker workers[3];
  for (uint32_t tag = 0; tag < COUNT(workers); tag++) {
    workers[tag] = (worker){.caller = clients[tag % 2], .tag = tag};
    workers[tag].caller.random += tag;
    pthread_create(&workers[tag].thread, NULL, exchange_messages, &workers[tag]);
  }
  caller agent = agent_of(self, self->root);
  for (uint64_t turn = 0; turn < 8; turn++) {
    CHECK(barrier(turn % 2 ? &agent : clients, turn) == MUSTER_FAULT_NONE, "messages hold up a collective");
  }
  for (uint32_t tag = 0; tag < COUNT(workers); tag++) pthread_join(workers[tag].thread, NULL);
  hang_up(&clients[0]);
  hang_up(&clients[1]);
}

/* The agent is late, and another world's rings fill its doorbell's queue, just as a recv grants an offer. */
void crowded_doorbell(participant *self) {
  const uint64_t other_world = 999;
  ends ends = open_ends(self);
  inbox *inbox = &self->control->inbox;
  task *send = start(new_send(&ends.sender, ends.to, 0, STREAMED_BYTES, 0));
  task *recv = start_by_hand(new_recv(&ends.receiver, ends.from, 0, STREAMED_BYTES, ASKED_ROOM));
  CHECK(settle(recv) == MUSTER_NEEDS_ROOM, "the offer has not come");
  for (;; usleep(1000)) {
    pthread_mutex_lock(&inbox->lock);
    if (!self->root->due_at) break;
    pthread_mutex_unlock(&inbox->lock);
  }
  struct sockaddr_un name;
  socklen_t length = abstract_name(&name, DOORBELL_PREFIX, self->control->instance);
  while (sendto(self->control->doorbell, &other_world, sizeof other_world, 0, (void *)&name, length) > 0) continue;
  resume(recv);
  nudge(recv);
  pthread_mutex_unlock(&inbox->lock);
  finish(recv);
  check_received(recv, ends.from, STREAMED_BYTES, 0);
  finish_send(send);
  close_ends(&ends);
}
