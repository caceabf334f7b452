/*
 * plans results | mismatches | sequences | planted-fault | full-size TUNING... | traffic TUNING... | shares TUNING...:
 * checks the plans in the simulator, and prints how many calls ran.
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

static uint64_t draw(uint64_t limit) {
  return random_below(&random_state, limit);
}

static void form_world(int32_t size, placement placement, const muster_tuning *tuning) {
  place_ranks(&random_state, placement, size, host_of);
  for (int32_t index = 0; index < size; index++) {
    layout_init(&ranks[index].layout, index, size, host_of, ranks[index].teams);
    ranks[index].layout.tuning = *tuning;
  }
}

/* Makes this the call at `place` for a set of ranks. Each works in place or not by itself. */
static void assign(const call *call, int32_t place, uint64_t members, bool is_mean) {
  uint8_t *reduced = reduced_inputs(call);
  if (is_mean) finish_bytes(reduced, call->bytes);
  for (int32_t index = 0; index < call->size; index++) {
    simulated_call *own = &ranks[index].calls[place];
    if (!(members >> index & 1)) continue;
    *own = (simulated_call){.element = call->element, .digest = call->seed};
    operands_init(&own->operands, call, reduced, index, draw(2));
    own->plan = (plan_call){.collective = call->collective,
                            .root = call->root,
                            .bytes = call->bytes,
                            .offsets = own->operands.offsets,
                            .in_place = own->operands.in_place,
                            .needs_finish = is_mean};
    if (is_mean && call->bytes && !draw((uint64_t)call->size + 1)) {
      own->large_value = own->operands.input + draw(call->bytes);
    }
  }
  free(reduced);
}

static void assign_at_random(const call *call, int32_t place, uint64_t members) {
  assign(call, place, members, is_reduction(call->collective) && draw(2));
}

static void run(int32_t size, int32_t calls) {
  simulate(ranks, size, calls, &random_state);
  for (int32_t rank = 0; rank < size; rank++) {
    for (int32_t place = 0; place < calls; place++) operands_destroy(&ranks[rank].calls[place].operands);
  }
  calls_run += (uint64_t)calls;
}

static void check_ended_call(int32_t size, int32_t place) {
  const layout *layout = &ranks[0].layout;
  bool is_forced = layout->tuning.algorithm != MUSTER_AUTO && layout->tuning.algorithm != MUSTER_HOST;
  bool is_over_links = size > 1 && (is_forced || layout->leaders.size > 1);
  int doublings = 64 - __builtin_clzll((uint64_t)size);
  /* A forced algorithm has links among all ranks besides the agreement's among the leaders. */
  int most_peers = layout->tuning.algorithm == MUSTER_AUTO ? doublings + 3 : 2 * doublings + 3;
  /* Hosts of different sizes take turns at the rails, so a rank may meet all of the two hosts beside its own. */
  int32_t largest_host = 0;
  for (int32_t rank = 0; rank < size; rank++) {
    if (ranks[rank].layout.host.size > largest_host) largest_host = ranks[rank].layout.host.size;
  }
  if (largest_host > layout->smallest_host) most_peers += 2 * largest_host;
  bool may_overflow = false;
  for (int32_t rank = 0; rank < size; rank++) may_overflow |= ranks[rank].calls[place].large_value != NULL;
  for (int32_t rank = 0; rank < size; rank++) {
    const simulated_call *call = &ranks[rank].calls[place];
    int peers = __builtin_popcountll(call->peers);
    CHECK(__builtin_popcountll(call->heard_from) == size, "rank %d may end before all have begun", rank);
    CHECK(call->plan.collective > MUSTER_OP_BROADCAST || peers <= most_peers, "rank %d has %d peers", rank, peers);
    CHECK(!may_overflow || !is_over_links || call->recovered_bytes == call->operands.output_bytes,
          "the mean of rank %d may overflow", rank);
  }
}

static void run_to_the_end(int32_t size, int32_t calls) {
  run(size, calls);
  for (int32_t index = 0; index < size; index++) {
    const simulated_rank *rank = &ranks[index];
    CHECK(rank->calls_ended == calls, "deadlock: rank %d is at step %u of piece %lu of call %d", index,
          rank->step_index, rank->piece - 1, rank->calls_ended);
    CHECK(rank->host_barriers == ranks[rank->layout.host.ranks[0]].host_barriers,
          "rank %d is out of step with its host", index);
  }
  for (int32_t place = 0; place < calls; place++) check_ended_call(size, place);
}

/* One rank, or any set of them, makes another call. */
static void check_mismatch(const call *first, uint64_t most_bytes) {
  int32_t size = first->size;
  uint64_t everyone = UINT64_MAX >> (64 - size);
  uint64_t dissenters = draw(2) ? (uint64_t)1 << draw((uint64_t)size) : 1 + draw(everyone - 1);
  call second = random_call(&random_state, size, draw(2) ? first->collective : (int32_t)draw(COLLECTIVES), most_bytes);
  assign_at_random(first, 0, ~dissenters);
  assign_at_random(&second, 0, dissenters);
  run(size, 1);
  bool noticed = false;
  for (int32_t rank = 0; rank < size; rank++) {
    CHECK(ranks[rank].calls_ended == 0, "rank %d ends a call that not all made", rank);
    noticed |= ranks[rank].met_mismatch;
  }
  CHECK(noticed, "nobody notices that ranks %#lx make call %d of %lu bytes", dissenters, second.collective,
        second.bytes);
}

/* Every collective with every algorithm and placement. With no tuning given, each call draws a shrunken one. */
static void sweep(int32_t size, uint64_t most_bytes, const muster_tuning *given, bool disagree) {
  for (placement placement = 0; placement < PLACEMENTS; placement++) {
    for (uint64_t algorithm = 0; algorithm <= (given ? MUSTER_AUTO : MUSTER_HOST); algorithm++) {
      for (int32_t collective = 0; collective < COLLECTIVES; collective++) {
        muster_tuning tuning = given ? *given : shrunken_tuning(&random_state, algorithm);
        call call = random_call(&random_state, size, collective, most_bytes);
        form_world(size, placement, &tuning);
        NAME_CASE("call %lu: collective %d of %lu bytes, root %d, %d ranks, placement %d, algorithm %lu", calls_run,
                  call.collective, call.bytes, call.root, size, placement, algorithm);
        if (disagree) {
          check_mismatch(&call, most_bytes);
        } else {
          assign_at_random(&call, 0, UINT64_MAX);
          run_to_the_end(size, 1);
        }
      }
    }
  }
}

/* Slots are what one call leaves to the next, so most worlds here share them, and all-gathers pass them round. */
static void check_sequence(int32_t size) {
  placement placement = draw(2) ? ONE_HOST : draw(PLACEMENTS);
  muster_tuning tuning = shrunken_tuning(&random_state, draw(2) ? MUSTER_AUTO : draw(MUSTER_HOST + 1));
  form_world(size, placement, &tuning);
  NAME_CASE("the sequence from call %lu: %d ranks, placement %d, algorithm %lu", calls_run, size, placement,
            tuning.algorithm);
  for (int32_t place = 0; place < LONGEST_SEQUENCE; place++) {
    int32_t collective = draw(4) ? (int32_t)draw(COLLECTIVES) : MUSTER_OP_ALLGATHER;
    call call = random_call(&random_state, size, collective, 8 * KIB);
    assign_at_random(&call, place, UINT64_MAX);
  }
  run_to_the_end(size, LONGEST_SEQUENCE);
}

typedef struct {
  uint64_t between_hosts;
  uint64_t in_slots;
  uint64_t copied;
} traffic;

static traffic traffic_of(int32_t size, int32_t collective, uint64_t bytes) {
  call call = {next_random(&random_state), size, collective, (int32_t)draw((uint64_t)size), 8, bytes};
  traffic sum = {0};
  assign(&call, 0, UINT64_MAX, false);
  run_to_the_end(size, 1);
  for (int32_t rank = 0; rank < size; rank++) {
    sum.between_hosts += ranks[rank].calls[0].sent_bytes;
    sum.in_slots += ranks[rank].calls[0].slot_bytes;
    sum.copied += ranks[rank].calls[0].copied_bytes;
  }
  return sum;
}

/* With `by_ring`, or two hosts, the halving is exact. Recursive halving adds a little for its way to the owners. */
static void check_traffic(int32_t size, placement placement, const muster_tuning *tuning, bool by_ring) {
  form_world(size, placement, tuning);
  uint64_t hosts = (uint64_t)ranks[0].layout.leaders.size;
  uint64_t bytes = by_ring ? tuning->ring_share * hosts : 2 * tuning->doubling;
  NAME_CASE("the traffic of %lu bytes among %d ranks, placement %d", bytes, size, placement);
  traffic all = traffic_of(size, MUSTER_OP_ALLREDUCE, bytes);
  traffic rooted = traffic_of(size, MUSTER_OP_REDUCE, bytes);
  traffic scattered = traffic_of(size, MUSTER_OP_REDUCE_SCATTER, bytes);
  uint64_t half = (hosts - 1) * bytes;
  CHECK(all.between_hosts == 2 * half, "an all-reduce sends %lu bytes", all.between_hosts);
  CHECK(all.copied == 0, "an all-reduce copies %lu bytes within a rank", all.copied);
  bool is_exact = by_ring || hosts <= 2;
  uint64_t doublings = 63 - (uint64_t)__builtin_clzll(hosts);
  uint64_t last_hop = hosts == (uint64_t)1 << doublings ? 0 : bytes;
  CHECK(rooted.between_hosts <= half + (is_exact ? 0 : doublings * bytes / 2 + last_hop), "a reduce sends %lu bytes",
        rooted.between_hosts);
  CHECK(scattered.between_hosts <= half + (is_exact ? 0 : last_hop), "a reduce-scatter sends %lu bytes",
        scattered.between_hosts);
  if (hosts > 1) return;
  CHECK(2 * scattered.in_slots == all.in_slots, "a reduce-scatter moves %lu bytes", scattered.in_slots);
  /* The others' shares of the result still go to the root, in and out of its slot. */
  CHECK(rooted.in_slots <= all.in_slots / 2 + (size == 2 ? 0 : 2 * bytes), "a reduce moves %lu bytes", rooted.in_slots);
}

static void check_even_shares(int32_t size, placement placement, const muster_tuning *tuning) {
  form_world(size, placement, tuning);
  uint64_t bytes = 32 * tuning->segment * (uint64_t)size;
  uint64_t sent_by_host[MAX_RANKS] = {0};
  NAME_CASE("the shares of %lu bytes among %d ranks, placement %d", bytes, size, placement);
  traffic_of(size, MUSTER_OP_ALLREDUCE, bytes);
  for (int32_t rank = 0; rank < size; rank++) sent_by_host[host_of[rank]] += ranks[rank].calls[0].sent_bytes;
  for (int32_t rank = 0; rank < size; rank++) {
    uint64_t sent = ranks[rank].calls[0].sent_bytes;
    CHECK(5 * sent * (uint64_t)ranks[rank].layout.host.size <= 6 * sent_by_host[host_of[rank]],
          "rank %d sends %lu of its host's %lu bytes", rank, sent, sent_by_host[host_of[rank]]);
  }
}

int main(int count, char **arguments) {
  CHECK(count >= 2, "no mode");
  const char *mode = arguments[1];
  if (strcmp(mode, "full-size") == 0) {
    muster_tuning tuning = given_tuning(count - 2, arguments + 2);
    for (int32_t size = 2; size <= 5; size++) sweep(size, MIB, &tuning, false);
    sweep(2, 4 * SCRATCH_BYTES, &tuning, false);
    sweep(19, 2 * MIB, &tuning, false);
  } else if (strcmp(mode, "traffic") == 0) {
    muster_tuning tuning = given_tuning(count - 2, arguments + 2);
    for (int32_t size = 2; size <= 9; size++) {
      for (int32_t turn = 0; turn < 2 * PLACEMENTS; turn++) check_traffic(size, turn / 2, &tuning, turn % 2);
    }
  } else if (strcmp(mode, "shares") == 0) {
    muster_tuning tuning = given_tuning(count - 2, arguments + 2);
    tuning.segment /= 256;
    tuning.ring_share /= 256;
    tuning.doubling = tuning.doubling_pair = CACHE_LINE;
    for (int32_t size = 3; size <= 12; size++) {
      for (placement placement = IN_BLOCKS; placement < PLACEMENTS; placement++) {
        check_even_shares(size, placement, &tuning);
      }
    }
  } else if (strcmp(mode, "sequences") == 0 || strcmp(mode, "planted-fault") == 0) {
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
      ranks[rank].rotates_after_any_call = strcmp(mode, "sequences") != 0;
    for (int32_t turn = 0; turn < 4000; turn++) check_sequence(2 + turn % 8);
  } else {
    bool disagree = strcmp(mode, "mismatches") == 0;
    for (int32_t size = disagree ? 2 : 1; size <= MAX_RANKS; size++) {
      for (int32_t round = 0; round <= 24 / size; round++) sweep(size, size <= 8 ? 32 * KIB : 4 * KIB, NULL, disagree);
    }
  }
  printf("%lu calls\n", calls_run);
  return 0;
}
