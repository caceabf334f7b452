/* What a collective is made of: its operation, its elements and the thresholds that choose its algorithm. */
#ifndef MUSTER_TYPES_H
#define MUSTER_TYPES_H

#include <stdint.h>

enum muster_collective {
  MUSTER_BARRIER,
  MUSTER_REDUCE, /* of `bytes`; this rank keeps the part from offsets[0] to offsets[1] */
  MUSTER_BROADCAST,
  MUSTER_ALLGATHER, /* rank r's block is offsets[r] to offsets[r + 1] of the whole */
  MUSTER_GATHER,
  MUSTER_SCATTER,
  MUSTER_ALLTOALL /* size + 1 offsets into the input, then as many into the output */
};

enum muster_type {
  MUSTER_INT8,
  MUSTER_UINT8,
  MUSTER_INT32,
  MUSTER_UINT32,
  MUSTER_INT64,
  MUSTER_UINT64,
  MUSTER_FLOAT16,
  MUSTER_BFLOAT16,
  MUSTER_FLOAT32,
  MUSTER_FLOAT64,
  MUSTER_BOOL,
  MUSTER_NUMBER, /* a muster_number; sum, product, min and max only */
  MUSTER_TYPES
};

enum muster_operator { MUSTER_SUM, MUSTER_MIN, MUSTER_MAX, MUSTER_PRODUCT, MUSTER_ALL, MUSTER_ANY, MUSTER_MEAN };

enum { MUSTER_NUMBER_FRACTIONAL = 1, MUSTER_NUMBER_OVERFLOWED = 2, MUSTER_NUMBER_NOT_BOOLEAN = 4 };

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
  uint64_t host_chunk;     /* what a rank puts on the board for one meeting */
  uint64_t doubling_pair;  /* recursive doubling up to this between two hosts */
  uint64_t doubling;       /* and up to this among more */
  uint64_t ring_share;     /* the ring from this much for each host */
  uint64_t segment;        /* what a ring or chain passes on at a time */
  uint64_t merge;          /* copying collectives up to this ride on the opening exchange */
  uint64_t broadcast_tree; /* a tree up to this, a chain above */
  uint64_t direct_ranks;   /* gather and scatter link the root to every rank in worlds up to this size */
} muster_tuning;

#endif
