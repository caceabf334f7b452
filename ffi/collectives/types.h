/* What a collective is made of: its operation, its elements and the thresholds that choose its algorithm. */
#ifndef MUSTER_TYPES_H
#define MUSTER_TYPES_H

#define MUSTER_DECLARATIONS_ONLY
#include "include/muster.h"

#include <stdint.h>

/* `plan_call` says what the sizes, offsets and buffers of each are. */
enum muster_collective {
  MUSTER_OP_BARRIER,
  MUSTER_OP_ALLREDUCE,
  MUSTER_OP_REDUCE,
  MUSTER_OP_REDUCE_SCATTER,
  MUSTER_OP_BROADCAST,
  MUSTER_OP_ALLGATHER,
  MUSTER_OP_GATHER,
  MUSTER_OP_SCATTER,
  MUSTER_OP_ALLTOALL
};

/* After the public types comes one for numbers of no given type: a muster_number. */
enum { MUSTER_NUMBER = MUSTER_COMPLEX128 + 1, MUSTER_TYPES };
enum { MUSTER_OPERATORS = MUSTER_BXOR + 1 };

enum {
  MUSTER_NUMBER_FRACTIONAL = 1,
  MUSTER_NUMBER_OVERFLOWED = 2, /* `exact` has left the range of a 64-bit integer */
  MUSTER_NUMBER_NOT_BOOLEAN = 4,
  MUSTER_NUMBER_SCALED = 8 /* `approximate` is a sum too large for a double, divided by 2^64 */
};

/* A number of no given type is reduced both ways at once, so that one round settles its type and its value. */
typedef struct {
  __int128 exact;
  double approximate;
  uint64_t flags;
} muster_number;

enum muster_algorithm { MUSTER_AUTO, MUSTER_DOUBLING, MUSTER_HALVING, MUSTER_RING, MUSTER_HOST };

/* Sizes in bytes at which algorithms change over. Every rank must have the same. */
typedef struct {
  uint64_t algorithm;      /* a muster_algorithm to use whatever the size */
  uint64_t host_whole;     /* up to this, counted over a host's other ranks, each folds all inputs itself */
  uint64_t host_chunk;     /* what a rank puts in the segment for one barrier */
  uint64_t doubling_pair;  /* recursive doubling up to this for an all-reduce between two hosts */
  uint64_t doubling;       /* and up to this for other reductions */
  uint64_t ring_share;     /* the ring from this much for each host */
  uint64_t segment;        /* what a ring or chain passes on at a time */
  uint64_t merge;          /* copying collectives up to this ride on the agreement exchange */
  uint64_t broadcast_tree; /* a tree up to this, a chain above */
  uint64_t direct_ranks;   /* gather and scatter link the root to every rank in worlds up to this size */
} muster_tuning;

#endif
