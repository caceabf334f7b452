/*
 * The segment: the memory that a host's ranks share. It is a memfd, so it needs no /dev/shm and cannot be left behind.
 *
 * Host barriers. Each member has two slots and uses them in turn. It fills one, stamps it with the barrier's number,
 * and waits for everyone's stamp. Two are enough: a member refills a slot only after the barrier in between, and
 * everyone who came to that barrier had finished with the one before.
 *
 * Chunks carry data from one member to one other. Each member has a few, so the segment grows only linearly. A chunk's
 * ticket names its reader and its place in that pair's order; the reader clears the ticket when it is done.
 *
 * Sleep. A member sets `asleep` and looks once more before it sleeps, and whoever makes progress looks at `asleep`
 * afterwards. Both sides use sequentially consistent operations, so at least one of them sees the other.
 */
#ifndef MUSTER_SHM_SEGMENT_H
#define MUSTER_SHM_SEGMENT_H

#include "collectives/plan.h"

enum { SHM_CHUNKS = 4, SHM_CHUNK_BYTES = 64 * 1024 };

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t host_barrier;
  uint64_t digest;
  char data[SLOT_INLINE_BYTES + SLOT_BYTES];
  _Alignas(2 * CACHE_LINE) char label[MUSTER_LABEL_BYTES];
} slot;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t ticket;
  uint64_t bytes;
  _Alignas(CACHE_LINE) char data[SHM_CHUNK_BYTES];
} shm_chunk;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t bell; /* a futex */
  _Atomic uint32_t asleep;
  slot slots[2];
  shm_chunk chunks[SHM_CHUNKS];
} shm_rank;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t sleepers;
  shm_rank ranks[];
} shm_segment;

/* Every member sizes the file alike, so their order does not matter. Null with errno set on failure. */
shm_segment *segment_map(int file, int32_t members);
void segment_unmap(shm_segment *segment, int32_t members);

/* Declares that the member may sleep, and returns what `segment_sleep` needs. Look for progress between the two. */
uint32_t segment_doze(shm_segment *segment, int32_t member);
void segment_sleep(shm_segment *segment, int32_t member, uint32_t bell, int64_t nanoseconds);
void segment_rise(shm_segment *segment, int32_t member);
void segment_ring(shm_segment *segment, int32_t member);

static inline void segment_wake(shm_segment *segment, int32_t member) {
  shm_rank *rank = &segment->ranks[member];
  if (atomic_load(&rank->asleep) && atomic_exchange(&rank->asleep, 0)) segment_ring(segment, member);
}

#endif
