/*
 * Runs the real plans of a whole world in one thread. Links buffer nothing: a send waits for its receive. Ranks take
 * turns in a random order and each runs as far ahead as it can, into its next calls too, which is what would expose a
 * slot that is reused early.
 */
#ifndef MUSTER_TEST_SIMULATOR_H
#define MUSTER_TEST_SIMULATOR_H

#include "calls.h"
#include "collectives/plan.h"

enum { LONGEST_SEQUENCE = 8 };

typedef struct {
  uint8_t *data;
  uint64_t digest;
  uint64_t heard_from;
} simulated_slot;

/* One rank's side of one call. */
typedef struct {
  /* The caller sets these. */
  plan_call plan;
  operands operands;
  uint64_t element;
  uint64_t digest;
  const uint8_t *large_value; /* a byte of the input that stands for a value whose sum may overflow, or null */

  /* What became of it. Sets of ranks are bits. */
  uint64_t heard_from;   /* the ranks that it knows to have begun */
  uint64_t peers;        /* the ranks on other hosts that it had a link to */
  uint64_t sent_bytes;   /* to other hosts */
  uint64_t slot_bytes;   /* written to slots, or read from them */
  uint64_t copied_bytes; /* within its own memory */
  uint64_t recovered_bytes;
} simulated_call;

typedef struct {
  /* The caller sets these. */
  layout layout;
  int32_t teams[2 * MAX_RANKS];
  simulated_call calls[LONGEST_SEQUENCE];
  bool rotates_after_any_call; /* a planted fault: all-gathers go on passing slots round after other calls */

  int32_t calls_ended;
  bool met_mismatch;
  uint64_t piece;
  step_list list;
  uint32_t step_index;
  bool more_pieces;
  bool entered_step;
  bool sent;
  bool received;
  uint8_t *outgoing; /* a copy of the source, where the step receives into it */
  uint32_t host_barriers;
  simulated_slot slots[2];
  uint8_t *scratch;
} simulated_rank;

/* The simulator's stand-in for turning a sum into a mean. Doing it twice, or not at all, shows. */
static inline void finish_bytes(uint8_t *data, uint64_t bytes) {
  for (uint64_t at = 0; at < bytes; at++) data[at] += 0x35;
}

/* Runs until no rank can move, checking each step as it runs and each output at the moment that its call ends. */
void simulate(simulated_rank *ranks, int32_t size, int32_t calls, uint64_t *random);

#endif
