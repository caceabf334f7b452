#include "calls.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

enum { TUNING_FIELDS = sizeof(muster_tuning) / sizeof(uint64_t) };

call random_call(uint64_t *random, int32_t size, int32_t collective, uint64_t most_bytes) {
  static const uint64_t elements[] = {1, 8, sizeof(muster_number)};
  call call = {.seed = next_random(random), .size = size, .collective = collective, .element = 1};
  if (collective == MUSTER_OP_BARRIER) return call;
  if (is_reduction(collective)) call.element = elements[random_below(random, COUNT(elements))];
  call.root = (int32_t)random_below(random, (uint64_t)size);
  /* Every order of magnitude is as likely, and half of the sizes are at or next to a power of two. */
  uint64_t scale = (uint64_t)1 << random_below(random, 64 - (uint64_t)__builtin_clzll(most_bytes));
  if (random_below(random, 2)) scale = most(scale, most_bytes >> random_below(random, 5));
  uint64_t count = scale / call.element;
  count = random_below(random, 2) ? random_below(random, count + 1) : most(count + random_below(random, 3), 1) - 1;
  call.bytes = count * call.element;
  return call;
}

static void *allocate(uint64_t bytes) {
  void *memory = malloc(most(bytes, 1));
  CHECK(memory, "out of memory");
  return memory;
}

/* Bytes `start` onwards of an endless stream that is different for each call and each `stream`. */
static void fill(uint8_t *target, const call *call, int32_t stream, uint64_t start, uint64_t bytes) {
  uint64_t key = scramble(call->seed + (uint64_t)stream);
  for (uint64_t at = start; at < start + bytes;) {
    uint64_t word = scramble(key + at / 8) >> (at % 8 * 8);
    uint64_t taken = least(8 - at % 8, start + bytes - at);
    if (taken == 8) memcpy(target + at - start, &word, 8);
    if (taken < 8) memcpy(target + at - start, &word, taken);
    at += taken;
  }
}

uint8_t *reduced_inputs(const call *call) {
  if (!is_reduction(call->collective)) return NULL;
  uint8_t *sum = memset(allocate(call->bytes), 0, call->bytes);
  uint8_t *input = allocate(call->bytes);
  for (int32_t rank = 0; rank < call->size; rank++) {
    fill(input, call, rank, 0, call->bytes);
    for (uint64_t at = 0; at < call->bytes; at++) sum[at] += input[at];
  }
  free(input);
  return sum;
}

/* Blocks are even in some calls. In the others they are ragged, and many are empty. */
static void cut_blocks(const call *call, uint64_t *offsets) {
  uint64_t random = call->seed;
  offsets[0] = 0;
  for (int32_t rank = 0; rank < call->size; rank++) {
    uint64_t weight = call->seed % 3 ? random_below(&random, 3) * random_below(&random, 100) : 1;
    offsets[rank + 1] = offsets[rank] + weight;
  }
  uint64_t total = most(offsets[call->size], 1);
  for (int32_t rank = 0; rank < call->size; rank++) {
    offsets[rank] = call->bytes / call->element * offsets[rank] / total * call->element;
  }
  offsets[call->size] = call->bytes;
}

static uint64_t pair_bytes(const call *call, int32_t from, int32_t to) {
  uint64_t draw = scramble(call->seed + (uint64_t)from * MAX_RANKS + (uint64_t)to);
  return draw % 4 ? (draw >> 8) % (call->bytes / (uint64_t)call->size + 2) : 0;
}

static void make_buffers(operands *operands, uint64_t input_bytes, uint64_t output_bytes) {
  operands->input_bytes = input_bytes;
  operands->output_bytes = output_bytes;
  operands->input = operands->owned[0] = allocate(input_bytes);
  operands->output = operands->owned[1] = memset(allocate(output_bytes), 0xa5, output_bytes);
  operands->expected = allocate(output_bytes);
}

static void init_reduce(operands *operands, const call *call, const uint8_t *reduced, int32_t rank) {
  uint64_t start = call->collective == MUSTER_OP_REDUCE_SCATTER ? operands->offsets[rank] : 0;
  uint64_t end = call->collective == MUSTER_OP_REDUCE_SCATTER ? operands->offsets[rank + 1] : call->bytes;
  if (call->collective == MUSTER_OP_REDUCE && rank != call->root) end = 0;
  make_buffers(operands, call->bytes, end - start);
  fill(operands->input, call, rank, 0, call->bytes);
  memcpy(operands->expected, reduced + start, end - start);
  if (operands->in_place) operands->output = operands->input + start;
}

static void init_alltoall(operands *operands, const call *call, int32_t rank) {
  uint64_t *out = operands->offsets;
  uint64_t *in = out + call->size + 1;
  out[0] = in[0] = 0;
  for (int32_t other = 0; other < call->size; other++) {
    out[other + 1] = out[other] + pair_bytes(call, rank, other);
    in[other + 1] = in[other] + pair_bytes(call, other, rank);
  }
  make_buffers(operands, out[call->size], in[call->size]);
  for (int32_t other = 0; other < call->size; other++) {
    fill(operands->input + out[other], call, rank * MAX_RANKS + other, 0, out[other + 1] - out[other]);
    fill(operands->expected + in[other], call, other * MAX_RANKS + rank, 0, in[other + 1] - in[other]);
  }
}

/* The other collectives copy parts of one whole. */
static void init_copy(operands *operands, const call *call, int32_t rank) {
  bool is_root = rank == call->root;
  bool gathers = call->collective == MUSTER_OP_ALLGATHER || call->collective == MUSTER_OP_GATHER;
  bool scatters = call->collective == MUSTER_OP_SCATTER;
  uint64_t start = operands->offsets[rank];
  uint64_t own = operands->offsets[rank + 1] - start;
  bool gets_whole = call->collective == MUSTER_OP_ALLGATHER || is_root == gathers;
  make_buffers(operands, gathers ? own : call->bytes * is_root, scatters ? own : call->bytes * gets_whole);
  if (operands->in_place) operands->input = operands->output + start;
  fill(operands->input, call, 0, gathers ? start : 0, operands->input_bytes);
  fill(operands->expected, call, 0, scatters ? start : 0, operands->output_bytes);
}

void operands_init(operands *operands, const call *call, const uint8_t *reduced, int32_t rank, bool in_place) {
  operands->in_place = in_place && (is_reduction(call->collective) || call->collective == MUSTER_OP_ALLGATHER);
  cut_blocks(call, operands->offsets);
  switch (call->collective) {
  case MUSTER_OP_ALLREDUCE:
  case MUSTER_OP_REDUCE:
  case MUSTER_OP_REDUCE_SCATTER: init_reduce(operands, call, reduced, rank); break;
  case MUSTER_OP_ALLTOALL: init_alltoall(operands, call, rank); break;
  default: init_copy(operands, call, rank);
  }
}

void operands_check(const operands *operands, int32_t rank) {
  if (memcmp(operands->output, operands->expected, operands->output_bytes) == 0) return;
  for (uint64_t at = 0; at < operands->output_bytes; at++) {
    CHECK(operands->output[at] == operands->expected[at], "rank %d has a wrong byte at %lu", rank, at);
  }
}

void operands_destroy(operands *operands) {
  free(operands->owned[0]);
  free(operands->owned[1]);
  free(operands->expected);
}

void place_ranks(uint64_t *random, placement placement, int32_t size, int32_t *host_of) {
  int32_t width = 2 + (int32_t)random_below(random, (uint64_t)size / 2);
  int32_t hosts = 0;
  for (int32_t rank = 0; rank < size; rank++) {
    switch (placement) {
    case ONE_HOST: host_of[rank] = 0; break;
    case HOST_EACH: host_of[rank] = rank; break;
    case IN_BLOCKS: host_of[rank] = rank / width; break;
    case IN_TURN: host_of[rank] = rank % width; break;
    default: host_of[rank] = (int32_t)least(random_below(random, (uint64_t)width + 1), (uint64_t)hosts);
    }
    if (host_of[rank] == hosts) hosts++;
  }
}

muster_tuning shrunken_tuning(uint64_t *random, uint64_t algorithm) {
  uint64_t fields[TUNING_FIELDS];
  muster_tuning tuning;
  for (int field = 0; field < TUNING_FIELDS; field++) fields[field] = (uint64_t)CACHE_LINE << random_below(random, 5);
  memcpy(&tuning, fields, sizeof tuning);
  tuning.algorithm = algorithm;
  tuning.direct_ranks = random_below(random, 8);
  return tuning;
}

muster_tuning given_tuning(int count, char **values) {
  uint64_t fields[TUNING_FIELDS];
  muster_tuning tuning;
  CHECK(count == TUNING_FIELDS, "muster_tuning has %d fields, but %d were given", TUNING_FIELDS, count);
  for (int field = 0; field < TUNING_FIELDS; field++) fields[field] = strtoull(values[field], NULL, 10);
  memcpy(&tuning, fields, sizeof tuning);
  return tuning;
}
