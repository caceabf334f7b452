/* Copies children's output: a thread for each, so that a stalled reader holds up the children but never the launcher.
 */
#include "os/console.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
  /* A longer line is passed on in pieces, which bounds memory. */
  LINE_BYTES = 1024 * 1024,
  TAIL_BYTES = 3000,
  /* How long an unfinished line with a carriage return, a progress bar, is held back. */
  PROGRESS_MILLISECONDS = 100,
};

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
  /* The launcher decides which open line is a prompt, so this child's are looked at again while they last. */
  bool may_prompt;
  atomic_bool holds_open_line, show_open_line;
  size_t tail_length;
  char tail[TAIL_BYTES];
  char label[256];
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
  int error =
      from->shown ? sink_show(relay->console->sinks[index], index + 1, writer, relay->label, from->held, length) : 0;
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
    bool open_line = relay->may_prompt && (streams[0].length > 0 || streams[1].length > 0);
    atomic_store(&relay->holds_open_line, open_line);
    poll(waits, 3, open_line || streams[0].due || streams[1].due ? PROGRESS_MILLISECONDS : -1);
    draining = waits[2].revents != 0;
    bool prompts = atomic_exchange(&relay->show_open_line, false) && open_line;
    for (int index = 0; index < 2; index++) {
      if (prompts && !waits[index].revents) release(relay, index, streams[index].length);
      /* A pipe holds at most 1 MiB; the bound is for a writer that outlived the job. */
      int reads = draining ? 64 : waits[index].revents != 0;
      while (reads-- > 0 && pump(relay, index)) continue;
      if (draining || (streams[index].due && streams[index].due <= now_ns()))
        release(relay, index, streams[index].length);
    }
  }
  atomic_store(&relay->holds_open_line, false);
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
    relay->may_prompt = (shown & 4) != 0;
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

int32_t muster_relay_open_line(muster_relay *relay, int32_t show) {
  if (show) atomic_store(&relay->show_open_line, true);
  return atomic_load(&relay->holds_open_line);
}

int32_t muster_relay_join(muster_relay *relay, int32_t milliseconds) {
  return -join_within(relay->thread, milliseconds * MILLISECOND);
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
