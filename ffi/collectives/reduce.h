/* Element-wise arithmetic on byte ranges. Nothing needs to be aligned. */
#ifndef MUSTER_REDUCE_H
#define MUSTER_REDUCE_H

#include "os/base.h"

/*
 * target = left op right; the target may be either operand. Every kernel is commutative to the bit, on every CPU: a NaN
 * result is always the same NaN, and -0 is less than +0. So two ranks that fold each other's data get the same bits.
 */
typedef void fold_kernel(void *target, const void *left, const void *right, size_t bytes);

/* What a mean needs besides the sum. A target may be its source. */
typedef struct {
  void (*divide)(void *target, const void *source, size_t bytes, double divisor);
  /* Replaces what is not finite in the target by the source's quotient, which stays finite if the source is. */
  void (*recover)(void *target, const void *source, size_t bytes, double divisor);
  /* Whether some element would not be finite if it were multiplied by this power of two. */
  bool (*overflows)(const void *data, size_t bytes, double factor);
} mean_kernels;

typedef struct {
  fold_kernel *fold[MUSTER_NUMBER][MUSTER_OPERATORS];
  mean_kernels mean[MUSTER_NUMBER];
  fold_kernel *merge; /* bitwise or */
} kernel_set;

enum { KERNEL_SETS = 3 };

/* The sets that this CPU can run, the fastest first. Returns how many. */
int usable_kernel_sets(const kernel_set *sets[KERNEL_SETS]);

/* Null if the type has no such operator. A mean folds as a sum. */
fold_kernel *find_fold(const kernel_set *set, int32_t type, int32_t op);

/*
 * A copy for another core to read. Writing past the cache spares taking each line back from that core first, which
 * between cores that share no cache costs three times what the trip through memory does.
 */
void copy_past_cache(char *target, const char *source, size_t bytes);
/* A result of this size leaves the cache before it is whole, so it too is written past it, which spares reading it. */
#define UNCACHED_BYTES (16 * MIB)

size_t type_bytes(int32_t type);

#endif
