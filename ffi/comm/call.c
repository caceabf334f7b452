/* Starting collectives: on the caller's thread while that is quick, then on the world's worker. */
#include "control/world.h"

#include <errno.h>
#include <string.h>

/* Anything larger would keep the caller's event loop waiting for milliseconds. */
#define INLINE_BYTES (4 * MIB)

static uint64_t stir(uint64_t digest, uint64_t value) {
  digest = (digest ^ value) * 0x9e3779b97f4a7c15U;
  return digest ^ (digest >> 29);
}

static void describe_call(engine *engine, const char *description) {
  const plan_call *call = &engine->call;
  size_t length = strlen(description);
  uint64_t digest = stir(stir(length, call->bytes), (uint64_t)call->root << 24 | (uint64_t)call->collective << 16 |
                                                        (uint64_t)engine->type << 8 | (uint64_t)engine->op);
  for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, description + done, least(sizeof word, length - done));
    digest = stir(digest, word);
  }
  engine->description_digest = digest;
  engine->label_bytes = least(length + 1, MUSTER_LABEL_BYTES);
  strncpy(engine->header.label, description, MUSTER_LABEL_BYTES - 1);
}

static void run_repeatedly(muster_world *world, uint32_t repeats) {
  engine *engine = &world->engine;
  int64_t began = now_ns();
  engine_drive(engine, true);
  for (uint32_t done = 1; done < repeats && engine->status == MUSTER_DONE; done++) {
    engine_enter(engine);
    engine_drive(engine, true);
  }
  world->worker.seconds = (double)(now_ns() - began) / SECOND;
}

static void *work(void *argument) {
  muster_world *world = argument;
  worker *worker = &world->worker;
  pthread_mutex_lock(&world->lock);
  while (!world->closing) {
    if (!worker->busy) {
      pthread_cond_wait(&worker->wanted, &world->lock);
      continue;
    }
    pthread_mutex_unlock(&world->lock);
    run_repeatedly(world, worker->repeats);
    pthread_mutex_lock(&world->lock);
    worker->busy = false;
    post_event(world, MUSTER_EVENT_FINISHED, 0, world->engine.status, NULL, 0);
  }
  pthread_mutex_unlock(&world->lock);
  return NULL;
}

static int32_t hand_over(muster_world *world, uint32_t repeats) {
  worker *worker = &world->worker;
  int error = worker->started ? 0 : start_thread(&worker->thread, work, world);
  if (error) {
    engine_fail(&world->engine, MUSTER_SYSTEM, NOBODY, error);
    return MUSTER_SYSTEM;
  }
  worker->started = true;
  pthread_mutex_lock(&world->lock);
  worker->busy = true;
  worker->repeats = repeats;
  pthread_mutex_unlock(&world->lock);
  pthread_cond_signal(&worker->wanted);
  return MUSTER_PENDING;
}

int32_t muster_begin(muster_world *world, int32_t collective, int32_t type, int32_t op, int32_t root, const void *input,
                     void *output, uint64_t bytes, const uint64_t *offsets, const char *description, uint32_t repeats) {
  engine *engine = &world->engine;
  bool reduces = collective >= MUSTER_OP_ALLREDUCE && collective <= MUSTER_OP_REDUCE_SCATTER;
  bool gives_truth = op == MUSTER_ALL || op == MUSTER_ANY || type == MUSTER_BOOL;
  engine->fold = find_fold(engine->kernels, type, op);
  if (!engine->fold || root < 0 || root >= world->size || (reduces && bytes % type_bytes(type) != 0)) {
    engine_fail(engine, MUSTER_SYSTEM, NOBODY, EINVAL);
    return MUSTER_SYSTEM;
  }
  engine->call = (plan_call){.collective = collective, .root = root, .bytes = bytes, .offsets = offsets};
  uint64_t own_start = collective == MUSTER_OP_REDUCE_SCATTER ? offsets[engine->layout.world.index] : 0;
  if (reduces) engine->call.in_place = (uintptr_t)output == (uintptr_t)input + own_start;
  if (collective == MUSTER_OP_ALLGATHER) {
    engine->call.in_place = (uintptr_t)input == (uintptr_t)output + offsets[engine->layout.world.index];
  }
  engine->call.needs_finish = op == MUSTER_MEAN || (gives_truth && world->size == 1);
  engine->input = input;
  engine->output = output;
  engine->type = type;
  engine->op = op;
  describe_call(engine, description);
  engine_enter(engine);

  uint64_t moved = collective == MUSTER_OP_ALLTOALL ? offsets[world->size] + offsets[2 * world->size + 1] : bytes;
  if (repeats == 0 && moved <= INLINE_BYTES) engine_drive(engine, false);
  return engine->status == MUSTER_PENDING ? hand_over(world, repeats) : engine->status;
}

const muster_fault *muster_last_fault(muster_world *world) {
  return &world->engine.fault;
}

double muster_last_seconds(muster_world *world) {
  return world->worker.seconds;
}
