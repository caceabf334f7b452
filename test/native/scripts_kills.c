/* Clients that are processes of their own, and are killed wherever they happen to be. */
#include "scripts.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

static const uint64_t SIZES[] = {3 * (uint64_t)MAILBOX_BYTES, 100, 2 * (uint64_t)RECORD_BYTES};

static call nth_call(uint64_t number, int32_t size) {
  return random_call(&number, size, (int32_t)(number % COLLECTIVES), 256 * KIB);
}

/* Makes collectives until one fails. */
static void call_on(caller *caller, int32_t size) {
  for (uint64_t number = 0;; number++) {
    call call = nth_call(number, size);
    task *task = new_collective(caller, &call, any_room(caller), false);
    if (perform(task) != MUSTER_FAULT_NONE) {
      free_task(task);
      return;
    }
    check_collective(task);
  }
}

void run_victim(const char *path, const char *work) {
  answer refusal;
  caller caller = {.client = client_connect(path, "0", -1, &refusal)};
  CHECK(caller.client, "cannot attach: %s", refusal.text);
  close(STDOUT_FILENO);
  if (strcmp(work, "calls") == 0) call_on(&caller, caller.client->comm->size);
  for (uint32_t turn = 0; strcmp(work, "peeks") == 0; turn++) {
    task *recv = new_recv(&caller, MUSTER_ANY_RANK, turn % COUNT(SIZES), 0, ALLOCATED_ROOM);
    arguments_of(recv)->flags |= MUSTER_FLAG_HOLDS;
    CHECK(settle(start_by_hand(recv)) == MUSTER_RECEIVED, "a message has gone");
    expect(recv, cancel(recv), MUSTER_FAULT_CANCELLED);
  }
}

/* Returns whether its end has failed the world. */
static bool start_and_kill(participant *self, char *work) {
  posix_spawn_file_actions_t actions;
  int ends[2];
  pid_t victim = 0;
  int status = 0;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "no socket pair");
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  CHECK(posix_spawn(&victim, "/proc/self/exe", &actions, NULL, (char *[]){"worlds", self->path, work, NULL}, environ) ==
            0,
        "cannot start a client");
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  (void)!read(ends[0], &status, 1);
  close(ends[0]);
  usleep((useconds_t)random_below(&self->random, 20000));
  kill(victim, SIGKILL);
  CHECK(waitpid(victim, &status, 0) == victim && WIFSIGNALED(status), "the client has ended by itself");
  return await_event(self, MUSTER_EVENT_CLIENT_GONE, ANY_ID).bytes > 0;
}

/* No rank gets a wrong result, or waits for ever. If the client was between two calls, the agent ends the world. */
void killed_caller(participant *self) {
  caller agent = agent_of(self, self->root);
  if (!is_chosen(self)) {
    call_on(&agent, self->job->size);
  } else if (!start_and_kill(self, "calls")) {
    task *task = start_by_hand(new_barrier(&agent, 0));
    expect(task, cancel(task), MUSTER_FAULT_CANCELLED);
  }
}

/* A recv that is killed loses nothing. */
void killed_receiver(participant *self) {
  enum { MESSAGES = COUNT(SIZES) };
  caller agent = agent_of(self, self->root);
  int32_t sender = rank_before(self, chosen_rank(self));
  task *sends[MESSAGES] = {0};
  for (uint32_t tag = 0; self->rank == sender && tag < MESSAGES; tag++) {
    sends[tag] = start(new_send(&agent, chosen_rank(self), tag, SIZES[tag], tag));
  }
  CHECK(!is_chosen(self) || !start_and_kill(self, "peeks"), "a killed recv has failed the world");
  for (uint32_t tag = 0; is_chosen(self) && tag < MESSAGES; tag++) {
    task *recv = new_recv(&agent, sender, tag, SIZES[tag], any_room(&agent));
    perform(recv);
    check_received(recv, sender, SIZES[tag], tag);
  }
  line_up(self);
  for (uint32_t tag = 0; tag < MESSAGES && sends[tag]; tag++) {
    int32_t kind = finish(sends[tag]);
    CHECK(kind == MUSTER_FAULT_NONE, "a send ends with fault %d", kind);
    free_task(sends[tag]);
  }
}
