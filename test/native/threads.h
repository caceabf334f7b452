/* Worlds whose ranks are threads of this process, and which use nothing but muster.h. */
#ifndef MUSTER_TEST_THREADS_H
#define MUSTER_TEST_THREADS_H

#include "calls.h"

enum { MOST_THREADS = 8, ROUTE_BYTES = 64, MAILBOX_BYTES = 64 * 1024 };

typedef struct {
  int32_t kind;
  int32_t id;
  int32_t code;
  int32_t bytes;
  char payload[256]; /* its start */
} notice;

typedef struct job job;

typedef struct {
  job *job;
  int32_t rank;
  muster_world *world; /* null once the rank has left */
  int event_socket;
  char route[ROUTE_BYTES];
  notice held[256]; /* events that came while another kind was awaited */
  int held_count;
  pthread_t thread;
} participant;

struct job {
  int32_t size;
  int32_t host_of[MOST_THREADS];
  muster_tuning tuning;
  uint64_t seed;
  void (*script)(participant *self);
  uint8_t key[MUSTER_KEY_BYTES];
  pthread_barrier_t barrier;
  participant participants[MOST_THREADS];
};

/* Runs the script as every rank, and closes their worlds once all are through it. */
void run_job(job *job);
void leave(participant *self);
/* Waits for all threads, without the library's help. */
void line_up(participant *self);
notice await_event(participant *self, int32_t kind);
int32_t begin_call(participant *self, const call *call, const operands *operands);
int32_t await_call(participant *self, int32_t status);

#endif
