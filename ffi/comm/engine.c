#include "comm/engine.h"

#include "comm/comm.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

bool engine_init(engine *engine, comm *comm) {
  comm_page *page = comm->page;
  size_t size = (size_t)page->size;
  const kernel_set *sets[KERNEL_SETS];
  usable_kernel_sets(sets);
  engine->comm = comm;
  engine->kernels = sets[0];
  engine->chunks_sent = page_array(page, CHUNKS_SENT);
  engine->chunks_received = page_array(page, CHUNKS_RECEIVED);
  engine->member_of = malloc(3 * size * sizeof(int32_t));
  /* Pages that no call touches cost nothing. */
  void *scratch = mmap(NULL, SCRATCH_BYTES + STAGING_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  engine->scratch = scratch == MAP_FAILED ? NULL : scratch;
  if (!engine->member_of || !engine->scratch) return false;
  engine->staging = engine->scratch + SCRATCH_BYTES;

  layout_init(&engine->layout, page->rank, page->size, page_array(page, HOSTS), engine->member_of + size);
  engine->layout.tuning = page->tuning;
  for (size_t other = 0; other < size; other++) engine->member_of[other] = NOBODY;
  for (int32_t member = 0; member < engine->layout.host.size; member++) {
    engine->member_of[engine->layout.host.ranks[member]] = member;
  }
  return true;
}

void engine_destroy(engine *engine) {
  free(engine->member_of);
  if (engine->scratch) munmap(engine->scratch, SCRATCH_BYTES + STAGING_BYTES);
  free(engine->list.steps);
}

step_result engine_fail(engine *engine, int32_t kind, int32_t rank, int error) {
  engine->fault = (muster_fault){.kind = kind, .rank = rank, .other = NOBODY, .error = error};
  call_copy(&engine->fault.call, &engine->header.call);
  return STEP_FAILED;
}

step_result engine_mismatch(engine *engine, int32_t rank, const muster_call *call, int32_t other,
                            const muster_call *other_call) {
  engine_fail(engine, MUSTER_FAULT_MISMATCH, rank, 0);
  engine->fault.other = other;
  call_copy(&engine->fault.call, call);
  call_copy(&engine->fault.other_call, other_call);
  return STEP_FAILED;
}

void engine_choose_fold(engine *engine, plan_call *call, int32_t type, int32_t op) {
  /* The caller turns numbers of no given type into truth values first, and divides their sum itself. */
  if (type == MUSTER_NUMBER)
    op = op == MUSTER_ALL ? MUSTER_MIN : op == MUSTER_ANY ? MUSTER_MAX : op == MUSTER_MEAN ? MUSTER_SUM : op;
  bool gives_truth = op == MUSTER_ALL || op == MUSTER_ANY || type == MUSTER_BOOL;
  engine->type = type;
  engine->op = op;
  engine->fold = find_fold(engine->kernels, type, op);
  call->needs_finish = op == MUSTER_MEAN || (gives_truth && engine->layout.world.size == 1);
}

/* An all-to-all's offsets are each rank's own, and have come from its peers. */
static uint64_t digest_sizes(const engine *engine, uint64_t digest) {
  const plan_call *call = &engine->call;
  digest = stir(digest, call->bytes << 8 | (uint64_t)call->collective);
  if (!call->offsets || call->collective == MUSTER_OP_ALLTOALL) return digest;
  for (int32_t rank = 1; rank < engine->layout.world.size; rank++) digest = stir(digest, call->offsets[rank]);
  return digest;
}

/* A reduction has just read what it overwrites, and a rank that passes data on to another host reads it again. */
static bool has_uncached_output(const engine *engine) {
  const plan_call *call = &engine->call;
  int32_t size = engine->layout.world.size;
  if (is_reduction(call->collective) || engine->layout.host.size < size) return false;
  if (call->collective == MUSTER_OP_ALLTOALL) return call->offsets[2 * size + 1] >= UNCACHED_BYTES;
  if (call->collective != MUSTER_OP_SCATTER) return call->bytes >= UNCACHED_BYTES;
  int32_t rank = engine->layout.world.index;
  return call->offsets[rank + 1] - call->offsets[rank] >= UNCACHED_BYTES;
}

void engine_begin(engine *engine, const muster_call *descriptor) {
  comm_page *page = engine->comm->page;
  uint64_t number = atomic_load_explicit(&page->entered, memory_order_relaxed) + 1;
  /* No peer can see anything of this call before the count: all that this rank publishes is released after it. */
  atomic_store_explicit(&page->entered, number, memory_order_release);
  call_copy(&engine->header.call, descriptor);
  engine->header.digest = digest_sizes(engine, call_digest(descriptor)) + number;
  engine->host_barriers = page->host_barriers;
  engine->call.earlier_pieces = page->gathered_pieces;
  engine->has_uncached_output = has_uncached_output(engine);
  engine->list.count = 0;
  engine->step_index = 0;
  engine->piece = 0;
  engine->more_pieces = true;
  engine->progress = (step_progress){0};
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
  comm_page *page = engine->comm->page;
  uint64_t number = atomic_load_explicit(&page->entered, memory_order_relaxed);
  if (number >= atomic_load(&page->failed_from)) {
    return engine_fail(engine, atomic_load(&page->closed) ? MUSTER_FAULT_CLOSED : MUSTER_FAULT_FAILED, NOBODY, 0);
  }
  if (number >= atomic_load(&page->doomed_from)) {
    return engine_fail(engine, MUSTER_FAULT_PEER_LOST, atomic_load(&page->first_lost), 0);
  }
  return STEP_DONE;
}

step_result engine_advance(engine *engine) {
  engine->blockage = (blockage){NOBODY, NOBODY, -1, -1, false};
  if (check_world(engine) == STEP_FAILED) return STEP_FAILED;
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
    if (engine->list.out_of_memory) return engine_fail(engine, MUSTER_FAULT_SYSTEM, NOBODY, ENOMEM);
  }
  /* A world of one has no lease, so its drivers may all be here at once. It has no use for these numbers. */
  if (engine->layout.world.size == 1) return STEP_DONE;
  comm_page *page = engine->comm->page;
  atomic_store_explicit(&page->completed, atomic_load_explicit(&page->entered, memory_order_relaxed),
                        memory_order_relaxed);
  page->host_barriers = engine->host_barriers;
  page->gathered_pieces = earlier_pieces_after(&engine->call, engine->piece);
  return STEP_DONE;
}
