/* Most of these fail a world of their own, and then go on in the job's, of at least two ranks. */
#include "c-checks.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static muster_world *new_world(void) {
  muster_world *world;
  OK(muster_split(job, 0, 0, &world));
  return world;
}

/* No rank frees the world before all have seen it fail. */
static void end_world(muster_world *world) {
  check_usable(job);
  muster_close(world);
}

static void mismatches(void) {
  char data[64] = "";
  muster_world *world = new_world();
  OK(muster_set_collective_name(world, rank == 0 ? "load" : "save"));
  FAILS(muster_barrier(world), MUSTER_MISMATCH, "load");
  end_world(world);

  world = new_world();
  FAILS(muster_allreduce(world, data, data, 1, rank == 0 ? MUSTER_INT32 : MUSTER_FLOAT32, MUSTER_SUM), MUSTER_MISMATCH,
        "float32");
  end_world(world);

  world = new_world();
  FAILS(muster_broadcast(world, data, rank == 1 ? 17 : 19, 0), MUSTER_MISMATCH, "17");
  end_world(world);

  world = new_world();
  FAILS(muster_allgather(world, data, data, rank == 1 ? 2 : 3), MUSTER_MISMATCH, "");
  end_world(world);

  /* The same total, cut in two ways. */
  size_t counts[8] = {rank == 0 ? 1 : 3, rank == 0 ? 3 : 1};
  world = new_world();
  FAILS(muster_reduce_scatterv(world, data, data + 32, counts, MUSTER_INT8, MUSTER_SUM), MUSTER_MISMATCH, "");
  end_world(world);
}

static void aborts(void) {
  muster_world *world = new_world();
  OK(muster_barrier(job));
  if (rank == 1) OK(muster_abort(world, "out of disk"));
  FAILS(muster_recv(world, NULL, 0, 1, 0, NULL), MUSTER_PEER_LOST, "out of disk");
  end_world(world);
}

/* Rank 1 only waits for a message, so it learns of the failure from rank 0's agent, or never. */
static void unwatched_timeout(void) {
  muster_world *world = new_world();
  muster_request request = 0;
  OK(muster_barrier(job));
  if (rank == 0) {
    OK(muster_set_timeout(world, 0.05));
    OK(muster_ibarrier(world, &request));
  } else {
    FAILS(muster_recv(world, NULL, 0, 0, 0, NULL), MUSTER_TIMEOUT, "timed out");
  }
  OK(muster_barrier(job));
  if (rank == 0) FAILS(muster_wait(world, request, NULL), MUSTER_TIMEOUT, "timed out");
  end_world(world);
}

static void closed_inside_collective(void) {
  muster_world *world = new_world();
  muster_world *second;
  muster_request request;
  if (rank == 0) {
    OK(muster_connect(muster_world_name(world), &second));
    OK(muster_ibarrier(second, &request));
    muster_close(second);
  } else {
    FAILS(muster_recv(world, NULL, 0, 0, 0, NULL), MUSTER_PEER_LOST, "rank 0");
  }
  end_world(world);
}

typedef enum { IN_COLLECTIVE, IN_SEND, IN_RECV, BETWEEN_CALLS } moment;

static void kill_caller(muster_world *world, moment moment) {
  pid_t child = fork();
  if (child == 0) {
    size_t bytes = 65 * MIB;
    muster_request request;
    if (moment == IN_COLLECTIVE) OK(muster_ibarrier(world, &request));
    if (moment == IN_SEND) OK(muster_isend(world, zeros(bytes), bytes, 1, 1, &request));
    if (moment == IN_RECV) OK(muster_irecv(world, zeros(bytes), bytes, 1, 1, &request));
    if (moment == BETWEEN_CALLS) check_usable(world);
    usleep(20000);
    (void)raise(SIGKILL);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
}

static void killed_callers(void) {
  for (moment moment = IN_COLLECTIVE; moment <= IN_SEND; moment++) {
    muster_world *world = new_world();
    if (rank == 0) kill_caller(world, moment);
    if (rank != 0) FAILS(muster_recv(world, NULL, 0, 0, 0, NULL), MUSTER_PEER_LOST, "rank 0");
    OK(muster_barrier(job));
    FAILS(muster_barrier(world), MUSTER_PEER_LOST, moment == IN_SEND ? "send" : "");
    end_world(world);
  }

  int value = 0;
  if (rank == 0) kill_caller(job, IN_RECV);
  OK(muster_barrier(job));
  if (rank == 1) OK(muster_send(job, &(int){42}, sizeof(int), 0, 1));
  if (rank == 0) OK(muster_recv(job, &value, sizeof value, 1, 1, NULL));
  CHECK(rank != 0 || value == 42);
  if (rank == 0) kill_caller(job, BETWEEN_CALLS);
  if (rank != 0) check_usable(job);
  check_usable(job);
}

/* A recv that is killed while its message streams in leaves that message whole. */
static void killed_while_receiving(void) {
  size_t bytes = 65 * MIB;
  if (rank == 1) {
    unsigned char *data = patterned(bytes, 4);
    OK(muster_send(job, data, bytes, 0, 2));
    free(data);
  } else if (rank == 0) {
    unsigned char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int status;
    CHECK(data != MAP_FAILED);
    pid_t child = fork();
    if (child == 0) {
      CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && mprotect(data + 8 * MIB, MIB, PROT_NONE) == 0);
      _exit(muster_recv(job, data, bytes, 1, 2, NULL));
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    OK(muster_recv(job, data, bytes, 1, 2, NULL));
    CHECK(has_pattern(data, bytes, 4));
  }
  check_usable(job);
}

enum { STEPPED_BYTES = 200, STEPPED_TAGS = 3, STRIDE = 149 };

/* Its first recv moves two messages into the mailbox, and its second removes one. Returns whether it was cut short. */
static bool kill_receiver_after(muster_world *world, long instructions, unsigned char (*received)[STEPPED_BYTES]) {
  int status = 0;
  pid_t child = fork();
  if (child == 0) {
    for (int round = 0; round < 2; round++) {
      for (int tag = STEPPED_TAGS - 1; tag >= 0; tag--) {
        OK(muster_send(world, patterned(STEPPED_BYTES, tag), STEPPED_BYTES, 0, tag));
      }
      /* The first round maps the memory. */
      unsigned char unused[STEPPED_BYTES];
      for (int tag = 0; round == 0 && tag < STEPPED_TAGS; tag++)
        OK(muster_recv(world, unused, STEPPED_BYTES, 0, tag, NULL));
    }
    CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0);
    for (int tag = 0; tag < 2; tag++) OK(muster_recv(world, received[tag], STEPPED_BYTES, 0, tag, NULL));
    _exit(0);
  }
  while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    CHECK((instructions-- > 0 ? ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) : kill(child, SIGKILL)) == 0);
  }
  CHECK(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  return status != 0;
}

/* Wherever a recv is killed, each message is either whole in its buffer or there for the next, and never there twice.
 */
static void killed_at_any_instruction(void) {
  size_t bytes = (size_t)STEPPED_TAGS * STEPPED_BYTES;
  unsigned char(*received)[STEPPED_BYTES] =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(received != MAP_FAILED);
  bool was_cut_short = rank == 0;
  /* Stepping is slow, so each run tries other places. */
  long instructions = getpid() % STRIDE;
  for (; was_cut_short; instructions += STRIDE) {
    was_cut_short = kill_receiver_after(job, instructions, memset(received, 0, bytes));
    for (int tag = 0; tag < STEPPED_TAGS; tag++) {
      muster_message message;
      OK(muster_send(job, NULL, 0, 0, tag));
      OK(muster_recv(job, received[tag], STEPPED_BYTES, 0, tag, &message));
      CHECK(has_pattern(received[tag], STEPPED_BYTES, tag));
      if (message.bytes > 0) OK(muster_recv(job, NULL, 0, 0, tag, NULL));
    }
  }
  CHECK(rank != 0 || instructions > 1000);
  check_usable(job);
}

static bool is_stopped(int pid) {
  char text[512];
  (void)snprintf(text, sizeof text, "/proc/%d/stat", pid);
  FILE *file = fopen(text, "r");
  CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
  return strstr(text, ") T ");
}

/* That these calls return at all is the check, since only this process wakes the agent. */
static void stopped_agent(void) {
  muster_world *world = new_world();
  check_usable(world);
  if (rank == 0) {
    int agent = agent_pid();
    OK(muster_set_timeout(world, 0.05));
    CHECK(kill(agent, SIGSTOP) == 0);
    while (!is_stopped(agent)) usleep(1000);
    /* A child's first call has to reach the agent before it can start. */
    pid_t child = fork();
    if (child == 0) _exit(muster_barrier(world) != MUSTER_TIMEOUT);
    int status = muster_barrier(world);
    int childs_status = -1;
    waitpid(child, &childs_status, 0);
    CHECK(kill(agent, SIGCONT) == 0 && childs_status == 0);
    FAILS(status, MUSTER_TIMEOUT, "does not answer");
  } else {
    FAILS(muster_recv(world, NULL, 0, 0, 0, NULL), MUSTER_TIMEOUT, "timed out");
  }
  end_world(world);
}

/* The peers wait in the split, which the agent could still make when it wakes. */
static void split_with_stopped_agent(void) {
  muster_world *world = new_world();
  muster_world *part;
  check_usable(world);
  if (rank == 0) {
    int agent = agent_pid();
    OK(muster_set_timeout(world, 0.05));
    CHECK(kill(agent, SIGSTOP) == 0);
    while (!is_stopped(agent)) usleep(1000);
    int status = muster_split(world, 0, 0, &part);
    CHECK(kill(agent, SIGCONT) == 0);
    FAILS(status, MUSTER_TIMEOUT, "does not answer");
  } else {
    FAILS(muster_split(world, 0, 0, &part), MUSTER_PEER_LOST, "the caller of split");
  }
  end_world(world);
}

/* With no word from the agent, an error still has its kind. */
static void too_little_room_with_stopped_agent(void) {
  muster_world *world = new_world();
  muster_message message;
  int agent = agent_pid();
  OK(muster_send(world, "four", 4, rank, 0));
  OK(muster_set_timeout(world, 0));
  CHECK(kill(agent, SIGSTOP) == 0);
  while (!is_stopped(agent)) usleep(1000);
  int status = muster_recv(world, NULL, 0, rank, 0, &message);
  CHECK(kill(agent, SIGCONT) == 0);
  /* The agent may have been stopped with the mailbox's lock. */
  CHECK(status == MUSTER_TIMEOUT || (status == MUSTER_USAGE && message.bytes == 4));
  end_world(world);
}

static char *trap;
static bool trap_suspends;

static void spring_trap(int unused) {
  (void)unused;
  pid_t own = getpid();
  mprotect(trap, 64 * KIB, PROT_READ | PROT_WRITE);
  if (!trap_suspends) {
    usleep(50000);
  } else if (fork() == 0) {
    kill(own, SIGSTOP);
    usleep(2500000);
    _exit(kill(own, SIGCONT));
  } else {
    wait(NULL);
  }
}

/* Rank 0 waits, is suspended for longer than its timeout while it copies, and then has to wait again. */
static void suspended_in_transfer(void) {
  size_t bytes = 16 * MIB;
  muster_world *world = new_world();
  char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(data != MAP_FAILED);
  memset(data, 1, bytes);
  trap_suspends = rank == 0;
  trap = data + (rank == 0 ? 4 : 12) * MIB;
  CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = spring_trap}, NULL) == 0);
  CHECK(mprotect(trap, 64 * KIB, PROT_NONE) == 0);
  check_usable(world);
  if (rank == 0) OK(muster_set_timeout(world, 2));
  if (rank != 0) usleep(50000);
  OK(muster_allreduce(world, data, data, bytes, MUSTER_INT8, MUSTER_SUM));
  CHECK(data[0] == size && memcmp(data, data + 1, bytes - 1) == 0);
  end_world(world);
}

static void left(void) {
  CHECK(run_shell("muster leave") == 0);
  FAILS(muster_barrier(job), MUSTER_PEER_LOST, "");
  FAILS(muster_send(job, NULL, 0, rank, 0), MUSTER_PEER_LOST, "");
}

const check FAILURE_CHECKS[] = {{"mismatches", mismatches},
                                {"aborts", aborts},
                                {"unwatched_timeout", unwatched_timeout},
                                {"closed_inside_collective", closed_inside_collective},
                                {"killed_callers", killed_callers},
                                {"killed_while_receiving", killed_while_receiving},
                                {"killed_at_any_instruction", killed_at_any_instruction},
                                {"stopped_agent", stopped_agent},
                                {"split_with_stopped_agent", split_with_stopped_agent},
                                {"too_little_room_with_stopped_agent", too_little_room_with_stopped_agent},
                                {"suspended_in_transfer", suspended_in_transfer},
                                {"left", left},
                                {NULL, NULL}};
