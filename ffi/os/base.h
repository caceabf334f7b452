/* Small things that every part of the library uses. */
#ifndef MUSTER_BASE_H
#define MUSTER_BASE_H

#include "bindings.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#define KIB ((uint64_t)1024)
#define MIB (1024 * KIB)
#define MICROSECOND ((int64_t)1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define CACHE_LINE 64
#define NOBODY (-1)

/* For each turn of a loop that spins. */
static inline void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
}

static inline uint64_t least(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static inline uint64_t most(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

static inline int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

/* Starts a thread that takes none of the process's signals. Returns 0 or an errno. */
int start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
/* Returns 0, or ETIMEDOUT if the thread is still running. */
int join_within(pthread_t thread, int64_t nanoseconds);

/* Closes a descriptor that may be -1, keeping errno. */
void close_quietly(int descriptor);

#endif
