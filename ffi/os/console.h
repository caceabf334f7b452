/* The launcher's own output and error, which the children take turns to write. */
#ifndef MUSTER_CONSOLE_H
#define MUSTER_CONSOLE_H

#include "os/base.h"

enum { CHUNK_BYTES = 64 * 1024 };

typedef struct {
  pthread_mutex_t lock;
  const void *writer;
  char last;
  /* The cursor rests at the start of a progress bar of muster's, which is only drawn on a terminal. */
  bool shows_bar;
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

/* Both block until all is written, and return 0 or an errno. */
int write_all(int descriptor, const char *bytes, size_t length);
int sink_show(sink *to, int descriptor, const void *writer, const char *label, const char *bytes, size_t length);

#endif
