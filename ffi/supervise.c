/*
 * What the launcher needs and Bun does not offer: children that die with their parent, orphans to adopt and reap, and
 * real pipes (a child cannot open /dev/stdout on Bun's socket pairs) that are copied without blocking the event loop.
 */
#include "base.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* Processes */

enum { SIGNALLED = 256, SPAWN_STACK_BYTES = 64 * 1024 };

typedef struct {
  const char *path;
  char **argv, **envp;
  const int32_t *stdio;
  bool keeper;
  pid_t parent;
  int error;
} spawn_request;

int32_t muster_adopt_orphans(void) {
  return prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? 0 : -errno;
}

int32_t muster_signal_is_ignored(int32_t number) {
  struct sigaction action;
  return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static bool redirect(const int32_t stdio[3]) {
  for (int target = 0; target < 3; target++) {
    int source = stdio[target] >= 0 ? stdio[target] : open("/dev/null", O_RDWR | O_CLOEXEC);
    if (source < 0 || (source == target ? fcntl(target, F_SETFD, 0) : dup2(source, target)) < 0) return false;
  }
  return true;
}

/* Shares the parent's memory until exec, so no handler of the parent's may run here. */
static int become_child(void *argument) {
  spawn_request *request = argument;
  for (int number = 1; number < NSIG; number++) {
    /* nohup's wish is passed on, and a keeper must survive the user's signals until it has handlers for them. */
    bool ignore = number == SIGHUP ? muster_signal_is_ignored(number)
                                   : request->keeper && (number == SIGUSR1 || number == SIGUSR2);
    struct sigaction action = {.sa_handler = ignore ? SIG_IGN : SIG_DFL};
    sigaction(number, &action, NULL);
  }
  sigset_t none;
  sigemptyset(&none);
  if ((request->keeper ? setsid() : setpgid(0, 0)) >= 0 &&
      prctl(PR_SET_PDEATHSIG, request->keeper ? SIGALRM : SIGKILL) == 0 && getppid() == request->parent &&
      redirect(request->stdio) && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
    execvpe(request->path, request->argv, request->envp);
  request->error = errno;
  _exit(127);
}

static char *point_at(char **pointers, int32_t count, char *strings) {
  for (int32_t index = 0; index < count; index++, strings += strlen(strings) + 1) pointers[index] = strings;
  return strings;
}

int32_t muster_spawn(const char *path, char *strings, int32_t arguments, int32_t variables, const int32_t stdio[3],
                     int32_t keeper) {
  /* For a script without "#!", execvpe copies the argument pointers onto the stack. */
  size_t stack_bytes = SPAWN_STACK_BYTES + 16 * (size_t)arguments;
  char *stack = malloc(stack_bytes);
  char **pointers = calloc((size_t)arguments + (size_t)variables + 2, sizeof *pointers);
  int32_t result = -ENOMEM;
  if (stack && pointers) {
    spawn_request request = {path, pointers, pointers + arguments + 1, stdio, keeper != 0, getpid(), 0};
    point_at(request.envp, variables, point_at(request.argv, arguments, strings));
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(become_child, stack + stack_bytes, CLONE_VM | CLONE_VFORK | SIGCHLD, &request);
    result = pid < 0 ? -errno : request.error ? -request.error : pid;
    if (request.error) waitpid(pid, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
  }
  free((void *)pointers);
  free(stack);
  return result;
}

int32_t muster_ended_child(void) {
  siginfo_t info = {0};
  return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 ? info.si_pid : -errno;
}

int32_t muster_reap(int32_t pid) {
  int status = 0;
  if (waitpid(pid, &status, WNOHANG) < 0) return -errno;
  return WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

int32_t muster_shares_group(int32_t pid) {
  return getpgid(pid) == getpgrp();
}

/* Only the read end is non-blocking: programs expect their output to block. */
int32_t muster_pipe(int32_t ends[2]) {
  if (pipe2(ends, O_CLOEXEC) < 0) return -errno;
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return 0;
}

/* Whether a server could bind the port on every address of both families. */
int32_t muster_try_port(int32_t port) {
  struct sockaddr_in6 any6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
  struct sockaddr_in any4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
  int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), off = 0, bound;
  if (probe >= 0) {
    setsockopt(probe, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    bound = bind(probe, (struct sockaddr *)&any6, sizeof any6);
  } else {
    probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (probe < 0) return -errno;
    bound = bind(probe, (struct sockaddr *)&any4, sizeof any4);
  }
  int32_t result = bound == 0 ? 0 : -errno;
  close(probe);
  return result;
}

/* The console: the launcher's own output and error, which the children take turns to write. */

enum {
  CHUNK_BYTES = 64 * 1024,
  /* A longer line is passed on in pieces, which bounds memory. */
  LINE_BYTES = 1024 * 1024,
  TAIL_BYTES = 3000,
  /* How long an unfinished line with a carriage return, a progress bar, is held back. */
  PROGRESS_MILLISECONDS = 100,
};

typedef struct {
  pthread_mutex_t lock;
  const void *writer;
  char last;
  int error;
  size_t used;
  char staged[CHUNK_BYTES];
} sink;

struct muster_console {
  /* Both point to one sink where output and error are one file. */
  sink *sinks[2];
  sink storage[2];
  int draining;
  bool whole_lines;
};

static int write_all(int descriptor, const char *bytes, size_t length) {
  while (length > 0) {
    ssize_t written = write(descriptor, bytes, length);
    if (written >= 0) {
      bytes += written;
      length -= (size_t)written;
    } else if (errno == EAGAIN) {
      poll(&(struct pollfd){.fd = descriptor, .events = POLLOUT}, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

static void flush_sink(sink *to, int descriptor) {
  if (!to->error) to->error = write_all(descriptor, to->staged, to->used);
  to->used = 0;
}

static void stage(sink *to, int descriptor, const char *bytes, size_t length) {
  if (to->used + length > sizeof to->staged) flush_sink(to, descriptor);
  if (length <= sizeof to->staged) {
    memcpy(to->staged + to->used, bytes, length);
    to->used += length;
  } else if (!to->error) {
    to->error = write_all(descriptor, bytes, length);
  }
  to->last = bytes[length - 1];
}

/* A label starts each line, and each redrawing of one. */
static void stage_labelled(sink *to, int descriptor, const char *label, const char *bytes, size_t length) {
  for (size_t start = 0, end = 0; start < length; start = ++end) {
    while (end + 1 < length && bytes[end] != '\n' && bytes[end] != '\r') end++;
    bool fresh = to->last == '\n' || (to->last == '\r' && bytes[start] != '\n');
    if (fresh && bytes[start] != '\r') stage(to, descriptor, label, strlen(label));
    stage(to, descriptor, bytes + start, end + 1 - start);
  }
}

/* The only byte ever added without a label is a newline between two writers, where the first left its line open. */
static int show(sink *to, int descriptor, const void *writer, const char *label, const char *bytes, size_t length) {
  pthread_mutex_lock(&to->lock);
  if (to->writer != writer && to->last != '\n' && to->last != '\r' && bytes[0] != '\r') stage(to, descriptor, "\n", 1);
  to->writer = writer;
  if (*label)
    stage_labelled(to, descriptor, label, bytes, length);
  else
    stage(to, descriptor, bytes, length);
  flush_sink(to, descriptor);
  int error = to->error;
  pthread_mutex_unlock(&to->lock);
  return error;
}

muster_console *muster_console_create(int32_t whole_lines) {
  muster_console *console = calloc(1, sizeof *console);
  if (!console) return NULL;
  console->draining = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (console->draining < 0) {
    free(console);
    return NULL;
  }
  struct stat out, err;
  bool same = fstat(1, &out) == 0 && fstat(2, &err) == 0 && out.st_dev == err.st_dev && out.st_ino == err.st_ino;
  for (int index = 0; index < 2; index++) {
    pthread_mutex_init(&console->storage[index].lock, NULL);
    console->storage[index].last = '\n';
    console->sinks[index] = &console->storage[same ? 0 : index];
  }
  console->whole_lines = whole_lines != 0;
  return console;
}

void muster_console_set_draining(muster_console *console, int32_t draining) {
  eventfd_t count;
  if (draining) {
    eventfd_write(console->draining, 1);
    return;
  }
  eventfd_read(console->draining, &count);
  console->storage[0].writer = console->storage[1].writer = NULL;
}

/* Only while no relay runs. */
void muster_console_end_error_line(muster_console *console) {
  sink *to = console->sinks[1];
  if (to->last != '\n') show(to, 2, to->writer, "", "\n", 1);
}

/* Relays: a thread for each child, so that a stalled reader holds up the children but never the launcher. */

typedef struct {
  int pipe;
  bool shown;
  char *held;
  size_t length, capacity;
  /* When a progress bar in `held` is due, or 0. */
  int64_t due;
} stream;

struct muster_relay {
  muster_console *console;
  pthread_t thread;
  sem_t started;
  stream streams[2];
  int log, log_error, console_error;
  /* Nonzero if the thread has a descriptor table of its own, of this size. */
  int private_table;
  size_t tail_length;
  char tail[TAIL_BYTES];
  char label[64];
};

static void remember_tail(muster_relay *relay, const char *bytes, size_t length) {
  size_t fresh = length < TAIL_BYTES ? length : TAIL_BYTES;
  size_t kept = relay->tail_length < TAIL_BYTES - fresh ? relay->tail_length : TAIL_BYTES - fresh;
  memmove(relay->tail, relay->tail + relay->tail_length - kept, kept);
  memcpy(relay->tail + kept, bytes + length - fresh, fresh);
  relay->tail_length = kept + fresh;
}

static void close_stream(stream *from) {
  close_quietly(from->pipe);
  from->pipe = -1;
}

/* Passes on the first `length` held bytes. If the console is gone, so is the pipe, and the child gets its SIGPIPE. */
static void release(muster_relay *relay, int index, size_t length) {
  stream *from = &relay->streams[index];
  if (length == 0) return;
  remember_tail(relay, from->held, length);
  if (relay->log >= 0 && !relay->log_error) relay->log_error = write_all(relay->log, from->held, length);
  const void *writer = relay->console->whole_lines ? (void *)from : (void *)relay;
  int error = from->shown ? show(relay->console->sinks[index], index + 1, writer, relay->label, from->held, length) : 0;
  if (error) {
    relay->console_error = error;
    close_stream(from);
  }
  from->length -= length;
  memmove(from->held, from->held + length, from->length);
  from->due = 0;
}

static bool make_room(stream *from) {
  if (from->capacity - from->length >= CHUNK_BYTES / 2) return true;
  size_t capacity = from->capacity ? 2 * from->capacity : CHUNK_BYTES;
  char *held = capacity <= (size_t)2 * LINE_BYTES ? realloc(from->held, capacity) : NULL;
  if (!held) return false;
  from->held = held;
  from->capacity = capacity;
  return true;
}

/* Reads once, and returns whether there was anything to read. */
static bool pump(muster_relay *relay, int index) {
  stream *from = &relay->streams[index];
  if (from->length > LINE_BYTES || !make_room(from)) release(relay, index, from->length);
  if (from->pipe < 0) return false;
  ssize_t got = read(from->pipe, from->held + from->length, from->capacity - from->length);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
  if (got <= 0) {
    release(relay, index, from->length);
    close_stream(from);
    return false;
  }
  char *fresh = from->held + from->length, *newline = memrchr(fresh, '\n', (size_t)got);
  from->length += (size_t)got;
  char *open_line = newline ? newline + 1 : fresh;
  bool redraws = memchr(open_line, '\r', (size_t)(fresh + got - open_line)) != NULL;
  if (!relay->console->whole_lines)
    release(relay, index, from->length);
  else if (newline)
    release(relay, index, (size_t)(open_line - from->held));
  if (redraws && from->length > 0 && !from->due) from->due = now_ns() + PROGRESS_MILLISECONDS * MILLISECOND;
  return true;
}

/* The limit on descriptors holds for each table, so threads with their own lift the limit on children. */
static void take_private_table(muster_relay *relay) {
  enum { CLOSE_RANGE_CALL = 436, CLOSE_RANGE_UNSHARING = 2 };
  /* Containers often forbid unshare, and kernels before 5.9 lack close_range. */
  if (unshare(CLONE_FILES) < 0 && syscall(CLOSE_RANGE_CALL, ~0U, ~0U, CLOSE_RANGE_UNSHARING) < 0) {
    relay->private_table = 0;
    return;
  }
  for (int other = 3; other < relay->private_table; other++)
    if (other != relay->streams[0].pipe && other != relay->streams[1].pipe && other != relay->log &&
        other != relay->console->draining)
      close(other);
}

static void *run_relay(void *argument) {
  muster_relay *relay = argument;
  stream *streams = relay->streams;
  if (relay->private_table) take_private_table(relay);
  sem_post(&relay->started);
  for (bool draining = false; !draining && (streams[0].pipe >= 0 || streams[1].pipe >= 0);) {
    struct pollfd waits[3] = {{streams[0].pipe, POLLIN, 0}, {streams[1].pipe, POLLIN, 0}};
    waits[2] = (struct pollfd){relay->console->draining, POLLIN, 0};
    poll(waits, 3, streams[0].due || streams[1].due ? PROGRESS_MILLISECONDS : -1);
    draining = waits[2].revents != 0;
    for (int index = 0; index < 2; index++) {
      /* A pipe holds at most 1 MiB; the bound is for a writer that outlived the job. */
      int reads = draining ? 64 : waits[index].revents != 0;
      while (reads-- > 0 && pump(relay, index)) continue;
      if (draining || (streams[index].due && streams[index].due <= now_ns()))
        release(relay, index, streams[index].length);
    }
  }
  close_stream(&streams[0]);
  close_stream(&streams[1]);
  close_quietly(relay->log);
  return NULL;
}

static int start_relay_thread(muster_relay *relay) {
  struct rlimit limit;
  bool scarce = getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)relay->streams[1].pipe > limit.rlim_cur / 4;
  relay->private_table = scarce ? (int)limit.rlim_cur : 0;
  sem_init(&relay->started, 0, 0);
  int error = start_thread(&relay->thread, run_relay, relay);
  if (!error && scarce)
    while (sem_wait(&relay->started) < 0) continue;
  return error;
}

muster_relay *muster_relay_start(muster_console *console, const char *label, int32_t log, int32_t shown,
                                 int32_t ends[2]) {
  int32_t out[2] = {-1, -1}, err[2] = {-1, -1};
  muster_relay *relay = calloc(1, sizeof *relay);
  int error = relay ? -muster_pipe(out) : ENOMEM;
  if (!error) error = -muster_pipe(err);
  if (!error) {
    relay->console = console;
    relay->log = log;
    relay->streams[0] = (stream){.pipe = out[0], .shown = (shown & 1) != 0};
    relay->streams[1] = (stream){.pipe = err[0], .shown = (shown & 2) != 0};
    memcpy(relay->label, label, strnlen(label, sizeof relay->label - 1));
    error = start_relay_thread(relay);
  }
  const int unneeded[] = {out[0], err[0], log, out[1], err[1]};
  int count = error ? 5 : relay->private_table ? 3 : 0;
  for (int index = 0; index < count; index++) close_quietly(unneeded[index]);
  ends[0] = error ? error : out[1];
  ends[1] = err[1];
  if (!error) return relay;
  free(relay);
  return NULL;
}

int32_t muster_relay_join(muster_relay *relay, int32_t milliseconds) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  int64_t nanoseconds = until.tv_nsec + milliseconds * MILLISECOND;
  until.tv_sec += nanoseconds / SECOND;
  until.tv_nsec = nanoseconds % SECOND;
  return -pthread_timedjoin_np(relay->thread, NULL, &until);
}

void muster_relay_destroy(muster_relay *relay, char *tail, int32_t capacity, int32_t summary[3]) {
  size_t length = relay->tail_length < (size_t)capacity ? relay->tail_length : (size_t)capacity;
  memcpy(tail, relay->tail + relay->tail_length - length, length);
  summary[0] = (int32_t)length;
  summary[1] = relay->console_error;
  summary[2] = relay->log_error;
  sem_destroy(&relay->started);
  free(relay->streams[0].held);
  free(relay->streams[1].held);
  free(relay);
}
