#include "comm/engine.h"

#include "control/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int engine_init(engine *engine, muster_world *world, int32_t rank, const int32_t *hosts, const muster_tuning *tuning) {
  size_t size = (size_t)world->size;
  const kernel_set *sets[KERNEL_SETS];
  usable_kernel_sets(sets);
  engine->world = world;
  engine->kernels = sets[0];
  engine->member_of = malloc(4 * size * sizeof(int32_t));
  engine->chunks_sent = calloc(2 * size, sizeof(uint32_t));
  /* Pages that no call touches cost nothing. */
  engine->scratch = aligned_alloc(CACHE_LINE, SCRATCH_BYTES + STAGING_BYTES);
  if (!engine->member_of || !engine->chunks_sent || !engine->scratch) return ENOMEM;
  engine->chunks_received = engine->chunks_sent + size;
  engine->staging = engine->scratch + SCRATCH_BYTES;

  int32_t *host_of = memcpy(engine->member_of + size, hosts, size * sizeof(int32_t));
  layout_init(&engine->layout, rank, world->size, host_of, host_of + size);
  engine->layout.tuning = *tuning;
  for (size_t other = 0; other < size; other++) engine->member_of[other] = NOBODY;
  for (int32_t member = 0; member < engine->layout.host.size; member++) {
    engine->member_of[engine->layout.host.ranks[member]] = member;
  }
  return 0;
}

void engine_destroy(engine *engine) {
  free(engine->member_of);
  free(engine->chunks_sent);
  free(engine->scratch);
  free(engine->list.steps);
}

step_result engine_fail(engine *engine, int32_t status, int32_t rank, int error) {
  engine->status = status;
  engine->fault.ranks[0] = rank;
  engine->fault.error = error;
  return STEP_FAILED;
}

step_result engine_mismatch(engine *engine, int32_t rank, const char *label, int32_t other, const char *other_label) {
  memcpy(engine->fault.labels[0], label, MUSTER_LABEL_BYTES - 1);
  memcpy(engine->fault.labels[1], other_label, MUSTER_LABEL_BYTES - 1);
  engine->fault.ranks[1] = other;
  return engine_fail(engine, MUSTER_MISMATCH, rank, 0);
}

void engine_enter(engine *engine) {
  muster_world *world = engine->world;
  uint64_t number = atomic_load_explicit(&world->entered, memory_order_relaxed) + 1;
  /* No peer can see anything of this call before the count: all that this rank publishes is released after it. */
  atomic_store_explicit(&world->entered, number, memory_order_release);
  engine->header.digest = engine->description_digest + number;
  engine->call.earlier_pieces = engine->gathered_pieces;
  engine->list.count = 0;
  engine->step_index = 0;
  engine->piece = 0;
  engine->more_pieces = true;
  engine->progress = (step_progress){0};
  engine->status = MUSTER_PENDING;
}

/* Sending and receiving advance together, or two ranks with full links would wait for each other for ever. */
static step_result exchange(engine *engine, const step *step) {
  step_result sending = STEP_DONE;
  step_result receiving = STEP_DONE;
  if (step->to != NOBODY) sending = (engine->member_of[step->to] == NOBODY ? tcp_send : shm_send)(engine, step);
  if (sending == STEP_FAILED) return STEP_FAILED;
  if (step->from != NOBODY) {
    receiving = (engine->member_of[step->from] == NOBODY ? tcp_receive : shm_receive)(engine, step);
  }
  return receiving == STEP_DONE ? sending : receiving;
}

static step_result run_step(engine *engine, const step *step) {
  if (step->kind == STEP_EXCHANGE) return exchange(engine, step);
  if (step->kind == STEP_HOST_BARRIER) return shm_host_barrier(engine, step);
  run_local_step(engine, step);
  return STEP_DONE;
}

static step_result check_world(engine *engine) {
  muster_world *world = engine->world;
  uint64_t number = atomic_load_explicit(&world->entered, memory_order_relaxed);
  if (number >= atomic_load(&world->failed_from)) return engine_fail(engine, MUSTER_FAILED, NOBODY, 0);
  if (number >= atomic_load(&world->doomed_from)) {
    return engine_fail(engine, MUSTER_PEER_LOST, atomic_load(&world->first_lost), 0);
  }
  return STEP_DONE;
}

step_result engine_advance(engine *engine) {
  engine->blockage = (blockage){NOBODY, NOBODY, -1, -1, false};
  if (check_world(engine) == STEP_FAILED) return STEP_FAILED;
  /* A rank that ends the first call may fail the world and go at once, and must have links to say so on. */
  if (atomic_load(&engine->world->standing_dials) > 0) return STEP_BLOCKED;
  if (!engine->segment && engine->layout.host.size > 1) {
    engine->segment = atomic_load(&engine->world->segment);
    engine->blockage.awaited = engine->segment ? NOBODY : engine->layout.host.ranks[0];
    if (!engine->segment) return STEP_BLOCKED;
  }
  for (;;) {
    for (; engine->step_index < engine->list.count; engine->step_index++) {
      step_result result = run_step(engine, &engine->list.steps[engine->step_index]);
      if (result != STEP_DONE) return result;
      engine->progress = (step_progress){0};
      engine->moved = true;
    }
    if (!engine->more_pieces) break;
    if (engine->piece > 0 && check_world(engine) == STEP_FAILED) return STEP_FAILED;
    engine->more_pieces = plan_piece(&engine->layout, &engine->call, engine->piece++, &engine->list);
    engine->step_index = 0;
    if (engine->list.out_of_memory) return engine_fail(engine, MUSTER_SYSTEM, NOBODY, ENOMEM);
  }
  muster_world *world = engine->world;
  atomic_store_explicit(&world->completed, atomic_load_explicit(&world->entered, memory_order_relaxed),
                        memory_order_relaxed);
  engine->gathered_pieces =
      engine->call.collective == MUSTER_OP_ALLGATHER ? engine->gathered_pieces + engine->piece : 0;
  engine->status = MUSTER_DONE;
  return STEP_DONE;
}
