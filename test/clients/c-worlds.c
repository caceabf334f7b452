#include "c-checks.h"

#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

static void split(void) {
  muster_world *half, *inner, *most, *again;
  OK(muster_split(job, rank % 2, -rank, &half));
  CHECK(muster_size(half) == (size + 1 - rank % 2) / 2 && muster_rank(half) == muster_size(half) - 1 - rank / 2);
  OK(muster_split(half, 0, 0, &inner));
  CHECK(muster_rank(inner) == muster_rank(half));
  OK(muster_split(job, rank == 0 ? -1 : 7, 0, &most));
  CHECK(rank == 0 ? !most : muster_rank(most) == rank - 1 && muster_size(most) == size - 1);
  if (most) check_usable(most);
  muster_close(most);

  /* Closing a second handle frees nothing. */
  char *name = strdup(muster_world_name(half));
  OK(muster_connect(name, &again));
  check_usable(again);
  muster_close(again);
  check_usable(half);
  muster_close(half);
  check_usable(inner);
  muster_close(inner);
  FAILS(muster_connect(name, &again), MUSTER_USAGE, name);
  free(name);
  check_usable(job);
}

static void regroup(void) {
  muster_world *all, *rest = NULL;
  int lost[2] = {-1, -1}, count = -1, is_replacement = -1;
  OK(muster_split(job, 0, 0, &all));
  if (rank > 0) {
    FAILS(muster_regroup(all, 1, NULL), MUSTER_USAGE, "next is NULL");
    FAILS(muster_regroup(all, size, &rest), MUSTER_PEER_LOST, "needs at least");
    OK(muster_regroup(all, 1, &rest));
    CHECK(muster_rank(rest) == rank - 1 && muster_size(rest) == size - 1);
    OK(muster_lost(rest, lost, 2, &count));
    OK(muster_is_replacement(rest, &is_replacement));
    CHECK(count == 1 && lost[0] == 0 && lost[1] == -1 && is_replacement == 0);
    check_usable(rest);
    muster_close(rest);
  }
  muster_close(all);
  OK(muster_lost(job, NULL, 0, &count));
  CHECK(count == 0);
}

static void *wait_until_closed(void *world) {
  FAILS(muster_recv(world, NULL, 0, rank, 0, NULL), MUSTER_USAGE, "closed");
  return NULL;
}

static void *split_until_closed(void *world) {
  muster_world *part;
  FAILS(muster_split(world, 0, 0, &part), MUSTER_USAGE, "closed");
  return NULL;
}

static void closed(void) {
  muster_world *first, *second;
  muster_request request;
  pthread_t thread;
  OK(muster_split(job, 0, 0, &first));
  OK(muster_irecv(first, NULL, 0, rank, 1, &request));
  FAILS(muster_wait(job, request, NULL), MUSTER_USAGE, "not of this world");
  CHECK(pthread_create(&thread, NULL, wait_until_closed, first) == 0);
  usleep(20000);
  muster_close(first);
  CHECK(pthread_join(thread, NULL) == 0);

  /* The second has the first one's memory. */
  OK(muster_split(job, 0, 0, &second));
  FAILS(muster_barrier(first), MUSTER_USAGE, "closed");
  FAILS(muster_wait(first, request, NULL), MUSTER_USAGE, "closed");
  FAILS(muster_set_timeout(first, 1), MUSTER_USAGE, "closed");
  CHECK(muster_rank(first) == -1 && !muster_world_name(first));
  muster_close(first);
  check_usable(second);

  /* Only rank 0 calls this split. */
  if (rank == 0 && size > 1) {
    CHECK(pthread_create(&thread, NULL, split_until_closed, second) == 0);
    usleep(20000);
    muster_close(second);
    CHECK(pthread_join(thread, NULL) == 0);
  }
  OK(muster_barrier(job));
  muster_close(second);
}

static void forks(void) {
  muster_world *part;
  muster_request request;
  int value = 0;
  OK(muster_split(job, 0, 0, &part));
  OK(muster_irecv(job, &value, sizeof value, rank, 20, &request));
  pid_t child = fork();
  if (child == 0) {
    CHECK(muster_rank(job) == rank);
    FAILS(muster_wait(job, request, NULL), MUSTER_USAGE, "this process");
    OK(muster_ibarrier(job, &request));
    OK(muster_wait(job, request, NULL));
    check_usable(part);
    OK(muster_send(job, &(int){42}, sizeof(int), rank, 20));
    muster_close(part);
    _exit(0);
  }
  await_success(child);
  OK(muster_wait(job, request, NULL));
  CHECK(value == 42);
  if ((child = fork()) == 0) {
    muster_close(part);
    muster_close(job);
    _exit(0);
  }
  await_success(child);
  check_usable(part);
  muster_close(part);
}

static void *connect_and_send(void *unused) {
  muster_world *own;
  OK(muster_connect(NULL, &own));
  OK(muster_send(own, NULL, 0, rank, 21));
  muster_close(own);
  return unused;
}

/* The children hold whatever the threads had open, and outlive them. */
static void connect_beside_forks(void) {
  pthread_t threads[2];
  pid_t children[8];
  for (size_t index = 0; index < COUNT(threads); index++) {
    CHECK(pthread_create(&threads[index], NULL, connect_and_send, NULL) == 0);
  }
  for (size_t index = 0; index < COUNT(children); index++) {
    if ((children[index] = fork()) == 0) _exit(pause());
    CHECK(children[index] > 0);
    usleep(200);
  }
  for (size_t index = 0; index < COUNT(threads); index++) {
    CHECK(pthread_join(threads[index], NULL) == 0);
    OK(muster_recv(job, NULL, 0, rank, 21, NULL));
  }
  for (size_t index = 0; index < COUNT(children); index++) kill(children[index], SIGKILL);
}

static void no_handlers(void) {
  struct sigaction action;
  sigset_t blocked;
  CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0);
  for (int number = 1; number < 32; number++) {
    CHECK(sigaction(number, NULL, &action) == 0 && !sigismember(&blocked, number));
    CHECK(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
  }
}

static void ignore(int number) {
  (void)number;
}

/* The handler does not restart system calls. */
static void signals(void) {
  muster_world *own, *part;
  CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL) == 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL) == 0);
  OK(muster_connect(NULL, &own));
  OK(muster_split(own, 0, 0, &part));
  OK(muster_set_timeout(own, 0.02 * rank));
  FAILS(muster_recv(own, NULL, 0, rank, 22, NULL), MUSTER_TIMEOUT, "timed out");
  check_usable(part);
  muster_close(part);
  muster_close(own);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0 && signal(SIGALRM, SIG_IGN) == ignore);
}

int agent_pid(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  struct ucred peer;
  (void)snprintf(address.sun_path, sizeof address.sun_path, "%s", getenv("MUSTER_SOCKET"));
  int agent = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(connect(agent, (struct sockaddr *)&address, sizeof address) == 0);
  CHECK(getsockopt(agent, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.pid > 1);
  close(agent);
  return peer.pid;
}

typedef struct {
  long descriptors, mappings, kilobytes;
} usage;

static usage usage_of(int pid) {
  usage usage = {0};
  char text[512];
  (void)snprintf(text, sizeof text, "/proc/%d/fd", pid);
  DIR *directory = opendir(text);
  CHECK(directory);
  while (readdir(directory)) usage.descriptors++;
  closedir(directory);
  (void)snprintf(text, sizeof text, "/proc/%d/smaps", pid);
  FILE *maps = fopen(text, "r");
  CHECK(maps);
  while (fgets(text, sizeof text, maps)) {
    if (strncmp(text, "Rss:", 4) != 0) continue;
    usage.mappings++;
    usage.kilobytes += strtol(text + 4, NULL, 10);
  }
  (void)fclose(maps);
  return usage;
}

static void use_world(muster_world *world) {
  int own = muster_rank(world), count = muster_size(world), from = -1;
  muster_request request;
  OK(muster_irecv(world, &from, sizeof from, MUSTER_ANY_RANK, 0, &request));
  OK(muster_send(world, &own, sizeof own, (own + 1) % count, 0));
  OK(muster_wait(world, request, NULL));
  CHECK((from + 1) % count == own);
  check_usable(world);
}

static void make_and_free(int worlds) {
  for (int index = 0; index < worlds; index++) {
    muster_world *part;
    OK(muster_split(job, 0, (rank + index) % size, &part));
    use_world(part);
    muster_close(part);
  }
  OK(muster_barrier(job));
}

/* The agent closes a world's links a moment after it has answered, and its heap swings with the collector. */
static void expect_no_growth(int pid, usage before, usage slack) {
  for (int tries = 0;; tries++) {
    usage now = usage_of(pid);
    if (now.descriptors <= before.descriptors + slack.descriptors && now.mappings <= before.mappings + slack.mappings &&
        now.kilobytes <= before.kilobytes + slack.kilobytes) {
      return;
    }
    if (tries == 100) {
      (void)fprintf(stderr, "%s: descriptors %ld to %ld, mappings %ld to %ld, KiB %ld to %ld\n",
                    pid == getpid() ? "client" : "agent", before.descriptors, now.descriptors, before.mappings,
                    now.mappings, before.kilobytes, now.kilobytes);
      fail(__FILE__, __LINE__, "it has grown");
    }
    usleep(100000);
  }
}

static void thousand_worlds(void) {
  int agent = agent_pid();
  make_and_free(500);
  usage own = usage_of(getpid());
  usage agents = usage_of(agent);
  make_and_free(1000);
  expect_no_growth(getpid(), own, (usage){0, 8, 256});
  expect_no_growth(agent, agents, (usage){4, 40, 6000});
  OK(muster_barrier(job));
}

static void live_worlds(void) {
  muster_world *parts[64];
  for (int index = 0; index < 64; index++) OK(muster_split(job, 0, (rank + index) % size, &parts[index]));
  for (int index = 0; index < 64; index++) use_world(parts[index]);
  for (int index = 0; index < 64; index++) muster_close(parts[index]);
}

static void say_world(void) {
  printf("%s of %d\n", muster_world_name(job), size);
}

const check WORLD_CHECKS[] = {{"split", split},
                              {"closed", closed},
                              {"regroup", regroup},
                              {"forks", forks},
                              {"connect_beside_forks", connect_beside_forks},
                              {"no_handlers", no_handlers},
                              {"signals", signals},
                              {"thousand_worlds", thousand_worlds},
                              {"live_worlds", live_worlds},
                              {"say_world", say_world},
                              {NULL, NULL}};
