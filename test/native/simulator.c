#include "simulator.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

#define SLOT_CAPACITY (SLOT_INLINE_BYTES + SLOT_BYTES)

typedef enum { READING, WRITING } access_kind;

static int32_t rank_of(const simulated_rank *rank) {
  return rank->layout.world.index;
}

static simulated_rank *other_rank(simulated_rank *rank, int32_t other) {
  CHECK(other >= 0 && other < rank->layout.world.size, "rank %d names rank %d", rank_of(rank), other);
  return rank + (other - rank_of(rank));
}

static simulated_rank *member_at(simulated_rank *rank, int32_t member) {
  CHECK(member >= 0 && member < rank->layout.host.size, "rank %d names member %d", rank_of(rank), member);
  return other_rank(rank, team_rank(&rank->layout.host, member));
}

static uint8_t *resolve(simulated_rank *rank, spot spot, uint64_t bytes, access_kind access) {
  const operands *operands = &rank->operands;
  uint8_t *bases[] = {operands->input, operands->output, rank->scratch};
  uint64_t limits[] = {operands->input_bytes, operands->output_bytes, SCRATCH_BYTES, SLOT_CAPACITY, SLOT_CAPACITY};
  if (bytes == 0) return rank->scratch;
  CHECK(spot.area <= SLOT && spot.offset <= limits[spot.area] && bytes <= limits[spot.area] - spot.offset,
        "rank %d uses %lu bytes at %lu of area %d", rank_of(rank), bytes, spot.offset, spot.area);
  CHECK(access == READING || (spot.area != INPUT && spot.area != SLOT), "rank %d writes to area %d", rank_of(rank),
        spot.area);
  CHECK(spot.area < NEXT_SLOT || rank->layout.host.size > 1, "rank %d has no segment", rank_of(rank));
  if (spot.area < NEXT_SLOT) return bases[spot.area] + spot.offset;
  if (spot.area == NEXT_SLOT) {
    const team *host = &rank->layout.host;
    CHECK(spot.member >= 0 && spot.member < host->size, "rank %d fills a slot %d places on", rank_of(rank),
          spot.member);
    return member_at(rank, (host->index + spot.member) % host->size)->slots[(rank->host_barriers + 1) % 2].data +
           spot.offset;
  }
  CHECK(rank->host_barriers > 0, "rank %d reads a slot before any barrier", rank_of(rank));
  return member_at(rank, spot.member)->slots[rank->host_barriers % 2].data + spot.offset;
}

static bool overlap(const uint8_t *a, uint64_t a_bytes, const uint8_t *b, uint64_t b_bytes) {
  return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static void combine(const simulated_rank *rank, combiner combiner, uint8_t *target, const uint8_t *source,
                    uint64_t bytes) {
  CHECK(!overlap(target, bytes, source, bytes), "rank %d copies onto its source", rank_of(rank));
  CHECK(combiner != FOLDING || bytes % rank->element == 0, "rank %d folds part of an element", rank_of(rank));
  if (combiner == COPYING) memcpy(target, source, bytes);
  for (uint64_t at = 0; combiner == FOLDING && at < bytes; at++) target[at] += source[at];
  for (uint64_t at = 0; combiner == MERGING && at < bytes; at++) target[at] |= source[at];
}

static const step *current_step(const simulated_rank *rank) {
  return &rank->list.steps[rank->step_index];
}

static void enter_exchange(simulated_rank *rank, const step *step) {
  rank->sent = step->to == NOBODY;
  rank->received = step->from == NOBODY;
  CHECK(step->to != rank_of(rank) && step->from != rank_of(rank), "rank %d has a link to itself", rank_of(rank));
  if (rank->sent || rank->received) return;
  const uint8_t *source = resolve(rank, step->source, step->send_bytes, READING);
  const uint8_t *target = resolve(rank, step->target, step->bytes, WRITING);
  if (!overlap(source, step->send_bytes, target, step->bytes)) return;
  /* The engine lets what it receives trail what it sends, but only over the very same bytes. */
  CHECK(step->source.area == step->target.area && source == target && step->bytes <= step->send_bytes,
        "rank %d receives into what it has yet to send", rank_of(rank));
  rank->outgoing = malloc(step->send_bytes);
  CHECK(rank->outgoing, "out of memory");
  memcpy(rank->outgoing, source, step->send_bytes);
}

static bool is_exchanging(const simulated_rank *rank) {
  return rank->entered_step && !rank->met_mismatch && current_step(rank)->kind == STEP_EXCHANGE;
}

static bool transfer(simulated_rank *sender, simulated_rank *receiver) {
  if (!is_exchanging(sender) || !is_exchanging(receiver) || sender->sent || receiver->received) return false;
  const step *out = current_step(sender);
  const step *in = current_step(receiver);
  int32_t from = rank_of(sender);
  int32_t to = rank_of(receiver);
  if (out->to != to || in->from != from) return false;
  sender->sent = true;
  CHECK(out->agreement == in->agreement, "of ranks %d and %d, only one expects a digest", from, to);
  if (sender->digest != receiver->digest) {
    /* Chunks have no header. */
    bool has_digest = in->agreement && sender->layout.host_of[from] != sender->layout.host_of[to];
    CHECK(has_digest, "rank %d takes data from another call of rank %d", to, from);
    receiver->met_mismatch = true;
    return true;
  }
  CHECK(out->send_bytes == in->bytes, "rank %d sends %lu bytes, rank %d expects %lu", from, out->send_bytes, to,
        in->bytes);
  const uint8_t *source = sender->outgoing ? sender->outgoing : resolve(sender, out->source, in->bytes, READING);
  combine(receiver, in->combiner, resolve(receiver, in->target, in->bytes, WRITING), source, in->bytes);
  receiver->received = true;
  /* A real link does buffer, so the sender learns nothing. */
  receiver->heard_from |= sender->heard_from;
  sender->peers |= (uint64_t)1 << to;
  receiver->peers |= (uint64_t)1 << from;
  return true;
}

static bool exchange(simulated_rank *rank, const step *step, bool *moved) {
  if (!rank->entered_step) enter_exchange(rank, step);
  rank->entered_step = true;
  if (!rank->sent) *moved |= transfer(rank, other_rank(rank, step->to));
  if (!rank->received) *moved |= transfer(other_rank(rank, step->from), rank);
  if (!rank->sent || !rank->received) return false;
  free(rank->outgoing);
  rank->outgoing = NULL;
  return true;
}

static bool host_barrier(simulated_rank *rank, const step *step) {
  int32_t members = rank->layout.host.size;
  CHECK(members > 1, "rank %d has no segment", rank_of(rank));
  if (!rank->entered_step) {
    simulated_slot *own = &rank->slots[++rank->host_barriers % 2];
    own->digest = rank->digest;
    own->heard_from = rank->heard_from;
  }
  rank->entered_step = true;
  for (int32_t member = 0; member < members; member++) {
    if (member_at(rank, member)->host_barriers < rank->host_barriers) return false;
  }
  for (int32_t member = 0; member < members; member++) {
    const simulated_slot *slot = &member_at(rank, member)->slots[rank->host_barriers % 2];
    rank->met_mismatch |= slot->digest != rank->digest;
    rank->heard_from |= slot->heard_from;
  }
  CHECK(step->agreement || !rank->met_mismatch, "rank %d meets another call outside the agreement", rank_of(rank));
  return !rank->met_mismatch;
}

static void fold_slots(simulated_rank *rank, const step *step, uint8_t *target) {
  for (int32_t member = 0; member < rank->layout.host.size; member++) {
    if (member == rank->layout.host.index) continue;
    spot slot = {SLOT, member, step->source.offset};
    combine(rank, step->combiner, target, resolve(rank, slot, step->bytes, READING), step->bytes);
  }
}

static void fold_share(simulated_rank *rank, const step *step, uint8_t *target) {
  fold_slots(rank, step, target);
  for (int32_t member = 0; member < rank->layout.host.size; member++) {
    spot slot = {SLOT, member, step->source.offset};
    /* This is the one step that may write to a slot of the last barrier. */
    if (member != rank->layout.host.index) memcpy(resolve(rank, slot, step->bytes, READING), target, step->bytes);
  }
}

static bool run_step(simulated_rank *rank, const step *step, bool *moved) {
  if (step->kind == STEP_EXCHANGE) return exchange(rank, step, moved);
  if (step->kind == STEP_HOST_BARRIER) return host_barrier(rank, step);
  uint8_t *target = resolve(rank, step->target, step->bytes, WRITING);
  switch (step->kind) {
  case STEP_STREAM:
  case STEP_COPY: combine(rank, COPYING, target, resolve(rank, step->source, step->bytes, READING), step->bytes); break;
  case STEP_ZERO: memset(target, 0, step->bytes); break;
  case STEP_FINISH: finish_bytes(target, step->bytes); break;
  case STEP_FOLD_SLOTS: fold_slots(rank, step, target); break;
  case STEP_FOLD_SHARE: fold_share(rank, step, target); break;
  default: CHECK(false, "the simulator does not know steps of kind %d", step->kind);
  }
  return true;
}

/* Returns whether anything happened. */
static bool advance(simulated_rank *rank) {
  bool moved = false;
  while (!rank->ended && !rank->met_mismatch) {
    if (rank->step_index < rank->list.count) {
      const step *step = current_step(rank);
      moved |= !rank->entered_step;
      if (!run_step(rank, step, &moved)) break;
      rank->entered_step = false;
      rank->step_index++;
    } else if (rank->more_pieces) {
      rank->more_pieces = plan_piece(&rank->layout, &rank->call, rank->piece++, &rank->list);
      rank->step_index = 0;
    } else {
      rank->ended = true;
      operands_check(&rank->operands, rank_of(rank));
    }
    moved = true;
  }
  return moved;
}

/* Scratch memory and slots keep what earlier calls left in them, as the engine's do. */
static void reset(simulated_rank *rank) {
  if (!rank->scratch) {
    rank->scratch = calloc(1, SCRATCH_BYTES);
    rank->slots[0].data = calloc(1, SLOT_CAPACITY);
    rank->slots[1].data = calloc(1, SLOT_CAPACITY);
  }
  free(rank->outgoing);
  rank->outgoing = NULL;
  rank->ended = rank->met_mismatch = rank->entered_step = false;
  rank->peers = rank->piece = rank->list.count = rank->step_index = rank->host_barriers = 0;
  rank->heard_from = (uint64_t)1 << rank_of(rank);
  rank->more_pieces = true;
}

void simulate(simulated_rank *ranks, int32_t size, uint64_t *random) {
  int32_t order[MAX_RANKS] = {0};
  for (int32_t rank = 0; rank < size; rank++) {
    uint64_t place = random_below(random, (uint64_t)rank + 1);
    order[rank] = order[place];
    order[place] = rank;
    reset(&ranks[rank]);
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (int32_t turn = 0; turn < size; turn++) moved |= advance(&ranks[order[turn]]);
  }
}
