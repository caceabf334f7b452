/*
 * A slot of `muster map`: a small process that runs one task after another. It is a subreaper, so whatever a task
 * starts stays below it, and it ends all of that when the task is over or when the command has gone, however it went.
 *
 * It reads requests from standard input, and answers on standard output with the frames of src/util/frames.ts.
 */
#include "os/console.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* From SIGTERM to SIGKILL. */
#define GRACE (2 * SECOND)
/* For a process that a task has left running, such as the tee of `> >(tee …)`. */
#define LINGER SECOND
/* A process that outlasts SIGKILL this long is stuck in the kernel or another user's, and is left behind. */
#define UNKILLABLE (5 * SECOND)
/* No single wait counts for more than twice this, so that a job's suspension does not use up a task's time. */
enum { SLICE_MILLISECONDS = 250, HEAD_BYTES = 5 };

/* Followed by the arguments and the task's own variables, each ended by a zero byte. No arguments: stop the task. */
typedef struct {
  uint32_t bytes, arguments, variables, seconds, milliseconds;
} request;

typedef struct {
  int32_t status, error, flags;
} ending;

typedef struct {
  pid_t group;
  bool is_running;
  int pipes[2];
  /* Until the next step: SIGTERM, SIGKILL, or giving up on what it left running. */
  int64_t time_left;
  bool is_stopping;
  ending end;
} task;

typedef struct {
  int signals;
  /* The variables that every task gets. */
  char *variables;
  size_t variable_bytes;
  int32_t variable_count;
  bool is_abandoned;
  /* Where the PATH had the last program, or empty. */
  char program[PATH_MAX];
  char frame[HEAD_BYTES + CHUNK_BYTES];
} slot;

static bool read_all(void *into, size_t length) {
  for (char *next = into; length > 0;) {
    ssize_t got = read(STDIN_FILENO, next, length);
    if (got < 0 && errno == EAGAIN) {
      poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
      continue;
    }
    if (got <= 0) return false;
    next += got;
    length -= (size_t)got;
  }
  return true;
}

static void send_frame(slot *self, int type, uint32_t length) {
  self->frame[0] = (char)type;
  memcpy(self->frame + 1, &length, sizeof length);
  if (write_all(STDOUT_FILENO, self->frame, HEAD_BYTES + length)) self->is_abandoned = true;
}

/* Returns 0 for a process that has gone. */
static long parent_of(long pid, long *group) {
  char path[64], stat[256] = {0}, *end;
  int file = snprintf(path, sizeof path, "/proc/%ld/stat", pid) < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC);
  char *name_end = file >= 0 && read(file, stat, sizeof stat - 1) > 0 ? strrchr(stat, ')') : NULL;
  close_quietly(file);
  if (!name_end) return 0;
  /* After the name come the state, the parent and the group. */
  long parent = strtol(name_end + 3, &end, 10);
  *group = strtol(end, NULL, 10);
  return parent;
}

/* Signals the descendants of this process that are outside the task's group. */
static void signal_strays(pid_t group, int number) {
  DIR *all = opendir("/proc");
  for (struct dirent *entry; all && (entry = readdir(all));) {
    char *end;
    long pid = strtol(entry->d_name, &end, 10), own_group = group;
    long ancestor = *end ? 0 : parent_of(pid, &own_group);
    while (own_group != group && ancestor > 1 && ancestor != getpid()) ancestor = parent_of(ancestor, &(long){0});
    if (own_group != group && ancestor == getpid()) kill((pid_t)pid, number);
  }
  if (all) closedir(all);
}

/* Reaps what has ended, and returns whether any child is left. */
static bool reap(task *current) {
  int status;
  pid_t pid;
  while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
    if (pid != current->group || !current->is_running) continue;
    current->is_running = false;
    current->end.status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    if (!current->is_stopping) current->time_left = LINGER;
  }
  return pid == 0;
}

/* In rounds, since each process that dies hands its children to this one. */
static void kill_descendants(task *current) {
  if (current->group > 0 && reap(current)) kill(-current->group, SIGKILL);
  for (int64_t deadline = now_ns() + UNKILLABLE; reap(current) && now_ns() < deadline; poll(NULL, 0, 2))
    signal_strays(NOBODY, SIGKILL);
}

static void stop(task *current, int32_t why) {
  if (current->is_stopping || !current->is_running) return;
  current->is_stopping = true;
  current->end.flags |= why;
  current->time_left = GRACE;
  kill(-current->group, SIGTERM);
  kill(-current->group, SIGCONT);
  signal_strays(current->group, SIGTERM);
}

/* A scheduler's SIGTERM reaches the task too, whose status then says nothing of its work. */
static void take_signals(slot *self, task *current) {
  struct signalfd_siginfo info;
  while (read(self->signals, &info, sizeof info) > 0)
    if (info.ssi_signo == SIGTERM || info.ssi_signo == SIGINT) current->end.flags |= MUSTER_TASK_INTERRUPTED;
}

/* Returns whether there was anything to pass on. */
static bool relay(slot *self, task *current, int index) {
  if (current->pipes[index] < 0) return false;
  ssize_t got = read(current->pipes[index], self->frame + HEAD_BYTES, CHUNK_BYTES);
  if (got > 0) send_frame(self, MUSTER_TASK_OUTPUT + index, (uint32_t)got);
  if (got > 0 || (got < 0 && errno == EAGAIN)) return got > 0;
  close(current->pipes[index]);
  current->pipes[index] = -1;
  return false;
}

static void watch(slot *self, task *current) {
  while (!self->is_abandoned) {
    if (!reap(current)) return;
    if (current->time_left <= 0 && current->is_stopping) return;
    if (current->time_left <= 0 && !current->is_running) {
      current->end.flags |= MUSTER_TASK_LEFT_PROCESSES;
      return;
    }
    if (current->time_left <= 0) stop(current, MUSTER_TASK_OVERDUE);
    struct pollfd waits[] = {{current->pipes[0], POLLIN, 0},
                             {current->pipes[1], POLLIN, 0},
                             {self->signals, POLLIN, 0},
                             {STDIN_FILENO, POLLIN, 0}};
    int64_t began = now_ns();
    poll(waits, 4, (int)least((uint64_t)(current->time_left / MILLISECOND) + 1, SLICE_MILLISECONDS));
    for (int index = 0; index < 2; index++)
      if (waits[index].revents) relay(self, current, index);
    current->time_left -= (int64_t)least((uint64_t)(now_ns() - began), MILLISECOND * 2 * SLICE_MILLISECONDS);
    if (waits[2].revents) take_signals(self, current);
    request order;
    if (waits[3].revents && read_all(&order, sizeof order))
      stop(current, MUSTER_TASK_INTERRUPTED);
    else if (waits[3].revents)
      self->is_abandoned = true;
  }
}

/* Each miss of an exec costs a hundredth of an empty task, so the answer is kept, as a shell keeps it. */
static const char *find_program(slot *self, const char *name) {
  const char *last = strrchr(self->program, '/');
  if (strchr(name, '/')) return name;
  if (last && strcmp(last + 1, name) == 0 && access(self->program, X_OK) == 0) return self->program;
  for (const char *next = getenv("PATH"); next;) {
    int length = (int)strcspn(next, ":");
    int written =
        snprintf(self->program, sizeof self->program, "%.*s/%s", length ? length : 1, length ? next : ".", name);
    struct stat found;
    if (written < (int)sizeof self->program && stat(self->program, &found) == 0 && S_ISREG(found.st_mode) &&
        access(self->program, X_OK) == 0)
      return self->program;
    next = next[length] ? next + length + 1 : NULL;
  }
  self->program[0] = 0;
  return name;
}

static void run(slot *self, const request *order, char *strings) {
  int32_t out[2] = {-1, -1}, err[2] = {-1, -1};
  int32_t pid = muster_pipe(out);
  if (pid == 0) pid = muster_pipe(err);
  if (pid == 0)
    pid = muster_spawn(find_program(self, strings), strings, (int32_t)order->arguments,
                       (int32_t)order->variables + self->variable_count, (int32_t[]){-1, out[1], err[1]}, 0, 0);
  close_quietly(out[1]);
  close_quietly(err[1]);
  task current = {.group = pid, .is_running = pid > 0, .pipes = {out[0], err[0]}, .end.error = pid < 0 ? -pid : 0};
  current.time_left = order->seconds * SECOND + order->milliseconds * MILLISECOND;
  watch(self, &current);
  if (self->is_abandoned) current.end.flags |= MUSTER_TASK_INTERRUPTED;
  kill_descendants(&current);
  if (current.is_running) current.end.status = 128 + SIGKILL;
  for (int index = 0; index < 2; index++) {
    /* A pipe holds at most 1 MiB; the bound is for a writer that could not be killed. */
    for (int reads = 0; reads < 64 && relay(self, &current, index);) reads++;
    close_quietly(current.pipes[index]);
  }
  take_signals(self, &current);
  memcpy(self->frame + HEAD_BYTES, &current.end, sizeof current.end);
  send_frame(self, MUSTER_TASK_END, sizeof current.end);
}

/* A map that is itself a task has inherited the variables that it gives its own tasks. */
static bool pack_variables(slot *self) {
  unsetenv("MUSTER_ITEM");
  unsetenv("MUSTER_ITEM_INDEX");
  unsetenv("MUSTER_SLOT");
  for (char **each = environ; *each; each++, self->variable_count++) self->variable_bytes += strlen(*each) + 1;
  char *next = self->variables = malloc(self->variable_bytes + 1);
  for (char **each = environ; next && *each; each++) next = stpcpy(next, *each) + 1;
  return next != NULL;
}

int32_t muster_task_slot(void) {
  slot self = {0};
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  self.signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
  if (self.signals < 0 || muster_adopt_orphans() < 0 || !pack_variables(&self)) return 1;
  for (request order; !self.is_abandoned && read_all(&order, sizeof order);) {
    if (order.arguments == 0) continue;
    char *strings = malloc(order.bytes + self.variable_bytes);
    self.is_abandoned = !strings || !read_all(strings, order.bytes);
    if (!self.is_abandoned) {
      memcpy(strings + order.bytes, self.variables, self.variable_bytes);
      run(&self, &order, strings);
    }
    free(strings);
  }
  free(self.variables);
  return 0;
}
