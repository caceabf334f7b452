#include "os/console.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

int write_all(int descriptor, const char *bytes, size_t length) {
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

#define BAR_END "\x1b[K\r"

/* Without a label, all that is added is a newline where another writer left its line open, and the erasing of a bar. */
int sink_show(sink *to, int descriptor, const void *writer, const char *label, const char *bytes, size_t length) {
  pthread_mutex_lock(&to->lock);
  if (to->writer != writer && to->last != '\n' && to->last != '\r' && bytes[0] != '\r') stage(to, descriptor, "\n", 1);
  if (to->shows_bar) stage(to, descriptor, BAR_END, strlen(BAR_END));
  to->shows_bar = length >= strlen(BAR_END) && memcmp(bytes + length - strlen(BAR_END), BAR_END, strlen(BAR_END)) == 0;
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
  if (to->last != '\n') sink_show(to, 2, to->writer, "", "\n", 1);
}
