/* Runs, as one rank, the checks that its arguments name. */
#include "c-checks.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

muster_world *job;
int rank;
int size;
__thread int last_status;

bool error_has(const char *words) {
  return strstr(muster_error(), words);
}

void fail(const char *file, int line, const char *what) {
  (void)fprintf(stderr, "rank %d, %s:%d: %s\nlast status %d, last error: %s\n", rank, file, line, what, last_status,
                muster_error());
  _exit(99);
}

static unsigned char pattern_at(size_t index, int seed) {
  return (unsigned char)((index + (size_t)seed * 7919 + 1) * 0x9e3779b97f4a7c15U >> 56);
}

void write_pattern(unsigned char *data, size_t bytes, int seed) {
  for (size_t index = 0; index < bytes; index++) data[index] = pattern_at(index, seed);
}

bool has_pattern(const unsigned char *data, size_t bytes, int seed) {
  for (size_t index = 0; index < bytes; index++) {
    if (data[index] != pattern_at(index, seed)) return false;
  }
  return true;
}

void *zeros(size_t bytes) {
  void *data = calloc(bytes + 1, 1);
  CHECK(data);
  return data;
}

unsigned char *patterned(size_t bytes, int seed) {
  unsigned char *data = zeros(bytes);
  write_pattern(data, bytes, seed);
  return data;
}

void check_usable(muster_world *world) {
  int sum = muster_rank(world) + 1;
  OK(muster_allreduce(world, &sum, &sum, 1, MUSTER_INT32, MUSTER_SUM));
  CHECK(sum == muster_size(world) * (muster_size(world) + 1) / 2);
}

void await_success(int child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int run_shell(const char *script) {
  int status = -1;
  pid_t child = fork();
  if (child == 0) _exit(execlp("bash", "bash", "-ec", script, (char *)NULL));
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void run(const char *name) {
  const check *lists[] = {COLLECTIVE_CHECKS, MESSAGE_CHECKS, WORLD_CHECKS, FAILURE_CHECKS, NULL};
  for (size_t list = 0; lists[list]; list++) {
    for (const check *each = lists[list]; each->name; each++) {
      if (strcmp(each->name, name) != 0) continue;
      each->run();
      return;
    }
  }
  fail(__FILE__, __LINE__, name);
}

int main(int argc, char **argv) {
  if (getenv("IGNORE_SIGCHLD")) (void)signal(SIGCHLD, SIG_IGN);
  int status = muster_connect(getenv("WORLD"), &job);
  if (status != MUSTER_OK) {
    printf("%s\n", muster_error());
    return job ? 99 : status;
  }
  rank = muster_rank(job);
  size = muster_size(job);
  for (int index = 1; index < argc; index++) run(argv[index]);
  muster_close(job);
  printf("%d passed\n", rank);
  return 0;
}
