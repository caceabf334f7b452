/*
 * The board: the memory that a host's ranks share. It is a memfd, so it needs no /dev/shm and cannot be left behind.
 *
 * Meetings. Each member has two slots and uses them in turn. It fills one, stamps it with the meeting's number, and
 * waits for everyone's stamp. Two are enough: a member refills a slot only after the meeting in between, and everyone
 * who came to that meeting had finished with the one before.
 *
 * Parcels carry data from one member to one other. Each member has a few, so the board grows only linearly. A parcel's
 * ticket names its reader and its place in that pair's order; the reader clears the ticket when it is done.
 *
 * Sleep. A member sets `asleep` and looks once more before it sleeps, and whoever makes progress looks at `asleep`
 * afterwards. Both sides use sequentially consistent operations, so at least one of them sees the other.
 */
#ifndef MUSTER_BOARD_H
#define MUSTER_BOARD_H

#include "collectives/plan.h"

enum { PARCELS = 4, PARCEL_BYTES = 64 * 1024 };

/* How another rank on this host can find the file that a member works on. */
typedef struct {
  int32_t pid;
  int32_t descriptor;
  uint64_t device;
  uint64_t inode;
  uint64_t offset;
} file_offer;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t meeting;
  uint32_t vote;
  uint64_t digest;
  char data[SLOT_INLINE_BYTES + SLOT_BYTES];
  _Alignas(2 * CACHE_LINE) char label[MUSTER_LABEL_BYTES];
} slot;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t ticket;
  uint64_t bytes;
  _Alignas(CACHE_LINE) char data[PARCEL_BYTES];
} parcel;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t bell; /* a futex */
  _Atomic uint32_t asleep;
  _Alignas(2 * CACHE_LINE) file_offer offer; /* rewritten only when it changes, so it stays in readers' caches */
  slot slots[2];
  parcel parcels[PARCELS];
} desk;

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t sleepers;
  desk desks[];
} board;

/* Every member sizes the file alike, so their order does not matter. Null with errno set on failure. */
board *board_map(int file, int32_t members);
void board_unmap(board *board, int32_t members);

/* Declares that the member may sleep, and returns what `board_sleep` needs. Look for progress between the two. */
uint32_t board_doze(board *board, int32_t member);
void board_sleep(board *board, int32_t member, uint32_t bell, int64_t nanoseconds);
void board_rise(board *board, int32_t member);
void board_ring(board *board, int32_t member);

static inline void board_wake(board *board, int32_t member) {
  desk *desk = &board->desks[member];
  if (atomic_load(&desk->asleep) && atomic_exchange(&desk->asleep, 0)) board_ring(board, member);
}

#endif
