/* The shared-memory transport: host barriers and chunks in the segment. */
#include "comm/comm.h"
#include "comm/descriptor.h"

#include <string.h>

/* A peer that is in step posts within this many turns, and a loop that does nothing else sees that soonest. */
#define POST_SPINS 32

static void post(engine *engine, const step *step) {
  slot *own = slot_of(engine, engine->layout.host.index, ++engine->host_barriers);
  if (step->agreement) call_copy(&own->call, &engine->header.call);
  own->digest = engine->header.digest;
  atomic_store(&own->host_barrier, engine->host_barriers);
}

/* Everyone compares with the first member, so that all name the same pair. */
static step_result compare_calls(engine *engine) {
  const team *host = &engine->layout.host;
  const slot *first = slot_of(engine, 0, engine->host_barriers);
  for (int32_t member = 1; member < host->size; member++) {
    const slot *other = slot_of(engine, member, engine->host_barriers);
    if (other->digest != first->digest) {
      return engine_mismatch(engine, host->ranks[0], &first->call, host->ranks[member], &other->call);
    }
  }
  return STEP_DONE;
}

step_result shm_host_barrier(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  step_progress *progress = &engine->progress;
  int spins = progress->posted || engine->comm->page->crowded ? 0 : POST_SPINS;
  if (!progress->posted) post(engine, step);
  progress->posted = true;
  for (; progress->present < host->size; progress->present++) {
    const slot *other = slot_of(engine, progress->present, engine->host_barriers);
    for (; spins > 0 && atomic_load(&other->host_barrier) != engine->host_barriers; spins--) relax();
    if (atomic_load(&other->host_barrier) != engine->host_barriers) {
      engine->blockage.awaited = host->ranks[progress->present];
      engine->blockage.on_segment = true;
      return STEP_BLOCKED;
    }
  }
  /* The last to post is sure to get here without waiting, so sleepers are woken once, and only when they can go on. */
  if (atomic_load(&engine->segment->sleepers)) {
    for (int32_t member = 0; member < host->size; member++) {
      if (member != host->index) segment_wake(engine->segment, member);
    }
  }
  return step->agreement ? compare_calls(engine) : STEP_DONE;
}

static uint64_t ticket_for(int32_t reader, uint32_t serial) {
  return ((uint64_t)reader + 1) << 32 | serial;
}

static shm_chunk *find_chunk(const engine *engine, int32_t member, uint64_t ticket) {
  shm_chunk *chunks = engine->segment->ranks[member].chunks;
  for (int index = 0; index < SHM_CHUNKS; index++) {
    if (atomic_load(&chunks[index].ticket) == ticket) return &chunks[index];
  }
  return NULL;
}

step_result shm_send(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  int32_t reader = engine->member_of[step->to];
  uint64_t *sent = &engine->progress.sent;
  while (*sent < step->send_bytes) {
    shm_chunk *chunk = find_chunk(engine, host->index, 0);
    if (!chunk) {
      /* Chunks from earlier steps may be what is in the way. */
      uint64_t ticket = atomic_load(&engine->segment->ranks[host->index].chunks[0].ticket);
      engine->blockage.flooded = ticket ? host->ranks[(ticket >> 32) - 1] : step->to;
      engine->blockage.on_segment = true;
      return STEP_BLOCKED;
    }
    uint64_t bytes = least(SHM_CHUNK_BYTES, step->send_bytes - *sent);
    chunk->bytes = bytes;
    memcpy(chunk->data, locate(engine, step->source) + *sent, bytes);
    atomic_store(&chunk->ticket, ticket_for(reader, engine->chunks_sent[reader]++));
    segment_wake(engine->segment, reader);
    *sent += bytes;
    engine->moved = true;
  }
  return STEP_DONE;
}

step_result shm_receive(engine *engine, const step *step) {
  int32_t writer = engine->member_of[step->from];
  uint64_t *received = &engine->progress.received;
  while (*received < step->bytes) {
    if (overwrites_source(step) && *received >= engine->progress.sent) return STEP_BLOCKED;
    shm_chunk *chunk =
        find_chunk(engine, writer, ticket_for(engine->layout.host.index, engine->chunks_received[writer]));
    if (!chunk) {
      engine->blockage.awaited = step->from;
      engine->blockage.on_segment = true;
      return STEP_BLOCKED;
    }
    char *target = locate(engine, step->target) + *received;
    uint64_t bytes = least(chunk->bytes, step->bytes - *received);
    if (step->combiner == COPYING) {
      engine_copy(engine, step->target.area, target, chunk->data, bytes);
    } else {
      kernel_for(engine, step->combiner)(target, locate(engine, step->operand) + *received, chunk->data, bytes);
    }
    engine->chunks_received[writer]++;
    atomic_store(&chunk->ticket, 0);
    segment_wake(engine->segment, writer);
    *received += bytes;
    engine->moved = true;
  }
  return STEP_DONE;
}
