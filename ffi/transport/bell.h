/*
 * A futex on which threads of any process wait for progress in shared memory.
 *
 * A waiter arms the bell and looks once more before it sleeps, and whoever makes progress looks at the bell afterwards.
 * Both sides use sequentially consistent operations, so at least one of them sees the other.
 */
#ifndef MUSTER_BELL_H
#define MUSTER_BELL_H

#include "os/base.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint32_t rings;
  _Atomic uint32_t armed;
} bell;

/* Returns what `bell_sleep` needs. */
static inline uint32_t bell_arm(bell *bell) {
  uint32_t rings = atomic_load(&bell->rings);
  atomic_store(&bell->armed, 1);
  return rings;
}

static inline void bell_sleep(bell *bell, uint32_t rings, int64_t nanoseconds) {
  struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
  syscall(SYS_futex, &bell->rings, FUTEX_WAIT, rings, &limit, NULL, 0);
}

static inline void bell_ring(bell *bell) {
  if (!atomic_load(&bell->armed) || !atomic_exchange(&bell->armed, 0)) return;
  atomic_fetch_add(&bell->rings, 1);
  syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

#endif
