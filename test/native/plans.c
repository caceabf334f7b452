/* plans results | mismatches | full-size TUNING...: checks the plans in the simulator, and prints how many calls ran.
 */
#include "check.h"
#include "simulator.h"

#include <stdlib.h>
#include <string.h>

char current_case[512];

static simulated_rank ranks[MAX_RANKS];
static int32_t host_of[MAX_RANKS];
static uint64_t random_state = 1;
static uint64_t calls_run;
static uint64_t earlier_pieces;

static uint64_t draw(uint64_t limit) {
  return random_below(&random_state, limit);
}

/* Gives the call to a set of ranks. Each works in place or not by itself. */
static void assign(const call *call, uint64_t members, const muster_tuning *tuning) {
  bool needs_finish = is_reduction(call->collective) && draw(2);
  uint8_t *reduced = reduced_inputs(call);
  if (needs_finish) finish_bytes(reduced, call->bytes);
  for (int32_t index = 0; index < call->size; index++) {
    simulated_rank *rank = &ranks[index];
    if (!(members >> index & 1)) continue;
    layout_init(&rank->layout, index, call->size, host_of, rank->teams);
    rank->layout.tuning = *tuning;
    operands_init(&rank->operands, call, reduced, index, draw(2));
    rank->call = (plan_call){.collective = call->collective,
                             .root = call->root,
                             .bytes = call->bytes,
                             .offsets = rank->operands.offsets,
                             .earlier_pieces = earlier_pieces,
                             .in_place = rank->operands.in_place,
                             .needs_finish = needs_finish};
    rank->element = call->element;
    rank->digest = call->seed;
  }
  free(reduced);
}

static void run(int32_t size) {
  simulate(ranks, size, &random_state);
  for (int32_t rank = 0; rank < size; rank++) operands_destroy(&ranks[rank].operands);
  calls_run++;
}

static void check_results(const call *call, const muster_tuning *tuning) {
  assign(call, UINT64_MAX, tuning);
  run(call->size);
  int doublings = 64 - __builtin_clzll((uint64_t)call->size);
  bool needs_few_peers = call->collective <= MUSTER_OP_BROADCAST;
  /* A forced algorithm has links among all ranks besides the agreement's among the leaders. */
  int most_peers = tuning->algorithm == MUSTER_AUTO ? doublings + 3 : 2 * doublings + 3;
  for (int32_t index = 0; index < call->size; index++) {
    const simulated_rank *rank = &ranks[index];
    int peers = __builtin_popcountll(rank->peers);
    CHECK(rank->ended, "deadlock: rank %d is at step %u of piece %lu", index, rank->step_index, rank->piece - 1);
    CHECK(__builtin_popcountll(rank->heard_from) == call->size, "rank %d may end before all have begun", index);
    CHECK(!needs_few_peers || peers <= most_peers, "rank %d has %d peers", index, peers);
    CHECK(rank->host_barriers == ranks[rank->layout.host.ranks[0]].host_barriers,
          "rank %d is out of step with its host", index);
  }
}

/* One rank, or any set of them, makes another call. */
static void check_mismatch(const call *first, const muster_tuning *tuning, uint64_t most_bytes) {
  int32_t size = first->size;
  uint64_t everyone = UINT64_MAX >> (64 - size);
  uint64_t dissenters = draw(2) ? (uint64_t)1 << draw((uint64_t)size) : 1 + draw(everyone - 1);
  call second = random_call(&random_state, size, draw(2) ? first->collective : (int32_t)draw(COLLECTIVES), most_bytes);
  assign(first, ~dissenters, tuning);
  assign(&second, dissenters, tuning);
  run(size);
  bool noticed = false;
  for (int32_t rank = 0; rank < size; rank++) {
    CHECK(!ranks[rank].ended, "rank %d ends a call that not all made", rank);
    noticed |= ranks[rank].met_mismatch;
  }
  CHECK(noticed, "nobody notices that ranks %#lx make call %d of %lu bytes", dissenters, second.collective,
        second.bytes);
}

/* Every collective with every algorithm and placement. With no tuning given, each call draws a shrunken one. */
static void sweep(int32_t size, uint64_t most_bytes, const muster_tuning *given, bool disagree) {
  for (placement placement = 0; placement < PLACEMENTS; placement++) {
    for (uint64_t algorithm = 0; algorithm <= (given ? MUSTER_AUTO : MUSTER_HOST); algorithm++) {
      for (int32_t turn = 0; turn < COLLECTIVES; turn++) {
        muster_tuning tuning = given ? *given : shrunken_tuning(&random_state, algorithm);
        call call = random_call(&random_state, size, turn, most_bytes);
        earlier_pieces = draw(2) * draw(100);
        place_ranks(&random_state, placement, size, host_of);
        NAME_CASE("call %lu: collective %d of %lu bytes, root %d, %d ranks, placement %d, algorithm %lu", calls_run,
                  call.collective, call.bytes, call.root, size, placement, algorithm);
        if (disagree) {
          check_mismatch(&call, &tuning, most_bytes);
        } else {
          check_results(&call, &tuning);
        }
      }
    }
  }
}

int main(int count, char **arguments) {
  CHECK(count >= 2, "no mode");
  if (strcmp(arguments[1], "full-size") == 0) {
    muster_tuning tuning = given_tuning(count - 2, arguments + 2);
    for (int32_t size = 2; size <= 5; size++) sweep(size, MIB, &tuning, false);
    sweep(2, 4 * SCRATCH_BYTES, &tuning, false);
    sweep(19, 2 * MIB, &tuning, false);
  } else {
    bool disagree = strcmp(arguments[1], "mismatches") == 0;
    for (int32_t size = disagree ? 2 : 1; size <= MAX_RANKS; size++) {
      for (int32_t round = 0; round <= 24 / size; round++) sweep(size, size <= 8 ? 32 * KIB : 4 * KIB, NULL, disagree);
    }
  }
  printf("%lu calls\n", calls_run);
  return 0;
}
