/*
 * The segment: the memory that a communicator's ranks on one host share. All of a host's segments lie in one memfd, so
 * they need no /dev/shm and cannot be left behind. After the ranks comes a ring for each ordered pair of them.
 *
 * Host barriers. Each member has two slots and uses them in turn. It fills one, stamps it with the barrier's number,
 * and waits for everyone's stamp. Two are enough: a member refills a slot only after the barrier in between, and
 * everyone who came to that barrier had finished with the one before.
 *
 * Chunks carry data from one member to one other. Each member has a few, so the segment grows only linearly. A chunk's
 * ticket names its reader and its place in that pair's order; the reader clears the ticket when it is done.
 */
#ifndef MUSTER_SHM_SEGMENT_H
#define MUSTER_SHM_SEGMENT_H

#include "collectives/plan.h"
#include "os/memory.h"
#include "transport/bell.h"
#include "transport/ring.h"

enum { SHM_CHUNKS = 4, SHM_CHUNK_BYTES = 64 * 1024 };

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t host_barrier;
  uint64_t digest;
  char data[SLOT_INLINE_BYTES + SLOT_BYTES];
  _Alignas(2 * CACHE_LINE) muster_call call;
} slot;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t ticket;
  uint64_t bytes;
  _Alignas(CACHE_LINE) char data[SHM_CHUNK_BYTES];
} shm_chunk;

typedef struct {
  bell bells[MUSTER_LANES];
  slot slots[2];
  shm_chunk chunks[SHM_CHUNKS];
} shm_rank;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t sleepers; /* in the lane of collectives */
  _Atomic int32_t released;
  shm_rank ranks[];
} shm_segment;

static inline uint64_t segment_head_bytes(int32_t members) {
  return whole_pages(sizeof(shm_segment) + (uint64_t)members * sizeof(shm_rank));
}

static inline uint64_t segment_ring_offset(int32_t members, int32_t source, int32_t target) {
  uint64_t index = (uint64_t)target * (uint64_t)members + (uint64_t)source;
  return segment_head_bytes(members) + index * whole_pages(sizeof(ring));
}

static inline void segment_wake(shm_segment *segment, int32_t member) {
  bell_ring(&segment->ranks[member].bells[MUSTER_COLLECTIVES]);
}

#endif
