/* One rank's side of a random collective call, with the result that it must get. Reductions are sums of bytes. */
#ifndef MUSTER_TEST_CALLS_H
#define MUSTER_TEST_CALLS_H

#include "comm/descriptor.h"

enum { MAX_RANKS = 64, COLLECTIVES = MUSTER_OP_ALLTOALL + 1 };

/* What all ranks agree on. Data and block sizes follow from the seed. */
typedef struct {
  uint64_t seed;
  int32_t size;
  int32_t collective;
  int32_t root;
  uint64_t element; /* the bytes in one; no range cuts through it */
  uint64_t bytes;
} call;

typedef struct {
  uint64_t offsets[2 * (MAX_RANKS + 1)];
  uint8_t *input;
  uint8_t *output;
  uint8_t *expected;
  uint64_t input_bytes;
  uint64_t output_bytes;
  bool in_place;
  uint8_t *owned[2];
} operands;

call random_call(uint64_t *random, int32_t size, int32_t collective, uint64_t most_bytes);
/* The sum of all inputs of a reduction, which the caller frees. Null for other calls. */
uint8_t *reduced_inputs(const call *call);
/* Each buffer has its exact size, for the sanitizers' sake. Only reductions and all-gathers can be in place. */
void operands_init(operands *operands, const call *call, const uint8_t *reduced, int32_t rank, bool in_place);
void operands_check(const operands *operands, int32_t rank);
void operands_destroy(operands *operands);

/* Ways to put ranks on hosts. */
typedef enum { ONE_HOST, HOST_EACH, IN_BLOCKS, IN_TURN, AT_RANDOM, PLACEMENTS } placement;
void place_ranks(uint64_t *random, placement placement, int32_t size, int32_t *host_of);

/* Thresholds of a few cache lines, each drawn by itself, so that a little data crosses them all. */
muster_tuning shrunken_tuning(uint64_t *random, uint64_t algorithm);
/* The product's thresholds, from a program's arguments. */
muster_tuning given_tuning(int count, char **values);

#endif
