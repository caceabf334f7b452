/*
 * Jobs whose ranks are threads of this process. Each rank has a thread for its script, and one that stands in for the
 * agent's TypeScript: it attaches clients, answers them, and announces the failures that they report.
 */
#ifndef MUSTER_TEST_THREADS_H
#define MUSTER_TEST_THREADS_H

#include "calls.h"
#include "check.h"
#include "client/client.h"
#include "control/control.h"

enum { MOST_THREADS = 8, ROUTE_BYTES = 64, MAILBOX_BYTES = 256 * 1024, ANY_ID = -1, PATIENCE_MS = 60000 };

typedef struct {
  int32_t kind;
  int32_t id;
  int32_t code;
  int32_t bytes;
  _Alignas(8) char payload[256]; /* its start */
} heard_event;

typedef struct job job;

typedef struct {
  job *job;
  int32_t rank;
  uint64_t random;
  muster_control *control; /* null once the rank has left */
  muster_comm *root;
  char route[ROUTE_BYTES];
  char path[ROUTE_BYTES];
  int listener;
  int event_socket;
  pthread_t thread;
  pthread_t agent;
  uint64_t comm_of_client[1024];

  pthread_mutex_t lock;
  pthread_cond_t changed;
  heard_event held[2048]; /* the events that no script has taken yet */
  int held_count;
} participant;

typedef void script(participant *self);

struct job {
  int32_t size;
  int32_t host_of[MOST_THREADS];
  muster_tuning tuning;
  uint64_t seed;
  script *script;
  uint8_t key[MUSTER_KEY_BYTES];
  pthread_barrier_t barrier;
  participant participants[MOST_THREADS];
};

/* Runs the script as every rank, and has them leave once all are through it. */
void run_job(job *job);
/* The other ranks see no more of this than they would of the rank's death. */
void leave(participant *self);
/* Waits for all ranks' scripts, without the library's help. */
void line_up(participant *self);
heard_event await_event(participant *self, int32_t kind, int32_t id);
/* Tells the other ranks of a fault, with the scope that src/comm/faults.ts gives it. */
void announce_fault(participant *self, uint64_t comm, const muster_fault *fault);
/* Every member makes the same call. Parts with different serials have different memory. */
muster_comm *make_comm(participant *self, uint32_t serial, const int32_t *members, int32_t size);
void free_comm(muster_comm *comm);

/* The rank that the job's seed singles out. */
static inline int32_t chosen_rank(const participant *self) {
  return (int32_t)(self->job->seed % (uint64_t)self->job->size);
}

static inline bool is_chosen(const participant *self) {
  return self->rank == chosen_rank(self);
}

static inline int32_t rank_after(const participant *self, int32_t rank) {
  return (rank + 1) % self->job->size;
}

static inline int32_t rank_before(const participant *self, int32_t rank) {
  return (rank + self->job->size - 1) % self->job->size;
}

#endif
