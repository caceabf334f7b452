/* The engine runs one collective at a time, step by step, and can stop and resume between any two system calls. */
#ifndef MUSTER_ENGINE_H
#define MUSTER_ENGINE_H

#include "collectives/reduce.h"
#include "transport/shm_segment.h"

#define STAGING_BYTES (256 * KIB)

typedef enum { STEP_DONE, STEP_BLOCKED, STEP_FAILED } step_result;

/* What precedes the data of an agreement step on a TCP link. */
typedef struct {
  uint64_t digest;
  muster_call call;
} call_header;

/* How far the current step has come. Headers count as bytes sent and received. */
typedef struct {
  uint64_t sent;
  uint64_t received;
  uint32_t staged; /* bytes of an element that is still incomplete, at the start of the staging buffer */
  int32_t present; /* members seen at this barrier, counting from the first */
  int32_t closed;  /* 0, or 1 more than a rank whose link has ended */
  int32_t error;   /* with which it has */
  bool posted;
} step_progress;

/* What a blocked step waits for. */
typedef struct {
  int32_t awaited; /* the rank that it needs to hear from */
  int32_t flooded; /* the rank that has to make room */
  int read_socket;
  int write_socket;
  bool on_segment;
} blockage;

typedef struct engine {
  struct comm *comm;
  layout layout;
  const kernel_set *kernels;
  shm_segment *segment;
  int32_t *member_of; /* a rank's place in this host's segment, or NOBODY */
  /* These are in the page, or are copied from and to it with each call. */
  uint32_t *chunks_sent;
  uint32_t *chunks_received;
  uint32_t host_barriers;

  char *scratch;
  char *staging;

  plan_call call;
  const char *input;
  char *output;
  int32_t type;
  int32_t op;
  fold_kernel *fold;
  call_header header;
  call_header incoming;

  step_list list;
  uint32_t step_index;
  uint64_t piece;
  bool more_pieces;
  step_progress progress;
  blockage blockage;
  bool moved; /* something has happened since the last look */
  bool has_uncached_output;

  muster_fault fault;
} engine;

/* Returns false if there is no memory. */
bool engine_init(engine *engine, struct comm *comm);
void engine_destroy(engine *engine);
/* For a reduction that is about to begin. The type must have the operator. */
void engine_choose_fold(engine *engine, plan_call *call, int32_t type, int32_t op);
/* Begins the call that `call`, `input` and `output` describe. The caller must have the lease. */
void engine_begin(engine *engine, const muster_call *descriptor);
/* Runs steps until the call ends or would have to wait. After STEP_FAILED, `fault` says why. */
step_result engine_advance(engine *engine);

step_result engine_fail(engine *engine, int32_t kind, int32_t rank, int error);
step_result engine_mismatch(engine *engine, int32_t rank, const muster_call *call, int32_t other,
                            const muster_call *other_call);

/* Runs any step but an exchange or a host barrier. */
void run_local_step(engine *engine, const step *step);
void engine_copy(const engine *engine, area target_area, char *target, const char *source, uint64_t bytes);

/* The transports. Each moves what it can of the step's one direction, and says whether that is complete. */
step_result tcp_send(engine *engine, const step *step);
step_result tcp_receive(engine *engine, const step *step);
step_result shm_send(engine *engine, const step *step);
step_result shm_receive(engine *engine, const step *step);
step_result shm_host_barrier(engine *engine, const step *step);

static inline slot *slot_of(const engine *engine, int32_t member, uint32_t host_barrier) {
  return &engine->segment->ranks[member].slots[host_barrier % 2];
}

static inline int32_t member_ahead(const engine *engine, int32_t places) {
  int32_t member = engine->layout.host.index + places;
  return member < engine->layout.host.size ? member : member - engine->layout.host.size;
}

static inline char *locate(const engine *engine, spot spot) {
  switch (spot.area) {
  case INPUT: return (char *)engine->input + spot.offset;
  case OUTPUT: return engine->output + spot.offset;
  case SCRATCH: return engine->scratch + spot.offset;
  case NEXT_SLOT:
    return slot_of(engine, member_ahead(engine, spot.member), engine->host_barriers + 1)->data + spot.offset;
  default: return slot_of(engine, spot.member, engine->host_barriers)->data + spot.offset;
  }
}

static inline fold_kernel *kernel_for(const engine *engine, combiner combiner) {
  return combiner == MERGING ? engine->kernels->merge : engine->fold;
}

/* Where a step receives into the very bytes that it sends, it may not receive past what has gone. */
static inline bool overwrites_source(const step *step) {
  return step->to != NOBODY && step->source.area == step->target.area && step->source.offset == step->target.offset &&
         step->send_bytes > 0;
}

#endif
