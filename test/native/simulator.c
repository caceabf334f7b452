#include "simulator.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

#define SLOT_CAPACITY (SLOT_INLINE_BYTES + SLOT_BYTES)

/* Only a fold may write to a slot of the last barrier, and only over what it has just read there. */
typedef enum { READING, WRITING, WRITING_BACK } access_kind;

static int32_t rank_of(const simulated_rank *rank) {
  return rank->layout.world.index;
}

static simulated_call *call_of(simulated_rank *rank) {
  return &rank->calls[rank->calls_ended];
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
  const operands *operands = &call_of(rank)->operands;
  uint8_t *bases[] = {operands->input, operands->output, rank->scratch};
  uint64_t limits[] = {operands->input_bytes, operands->output_bytes, SCRATCH_BYTES, SLOT_CAPACITY, SLOT_CAPACITY};
  if (bytes == 0) return rank->scratch;
  CHECK(spot.area <= SLOT && spot.offset <= limits[spot.area] && bytes <= limits[spot.area] - spot.offset,
        "rank %d uses %lu bytes at %lu of area %d", rank_of(rank), bytes, spot.offset, spot.area);
  CHECK(access != WRITING || (spot.area != INPUT && spot.area != SLOT), "rank %d writes to area %d", rank_of(rank),
        spot.area);
  CHECK(spot.area < NEXT_SLOT || rank->layout.host.size > 1, "rank %d has no segment", rank_of(rank));
  if (spot.area < NEXT_SLOT) return bases[spot.area] + spot.offset;
  call_of(rank)->slot_bytes += bytes;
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

static void combine(simulated_rank *rank, combiner combiner, uint8_t *target, const uint8_t *source, uint64_t bytes) {
  CHECK(!overlap(target, bytes, source, bytes), "rank %d copies onto its source", rank_of(rank));
  CHECK(combiner != FOLDING || bytes % call_of(rank)->element == 0, "rank %d folds part of an element", rank_of(rank));
  if (combiner == COPYING) memcpy(target, source, bytes);
  for (uint64_t at = 0; combiner == FOLDING && at < bytes; at++) target[at] += source[at];
  for (uint64_t at = 0; combiner == MERGING && at < bytes; at++) target[at] |= source[at];
}

static const step *current_step(const simulated_rank *rank) {
  return &rank->list.steps[rank->step_index];
}

/* The engine reads `operand` and writes `target` in one pass, so they must be the same bytes or lie apart. */
static uint8_t *take_operand(simulated_rank *rank, spot target, spot operand, uint64_t bytes) {
  uint8_t *result = resolve(rank, target, bytes, WRITING);
  const uint8_t *own = resolve(rank, operand, bytes, READING);
  if (own != result) combine(rank, COPYING, result, own, bytes);
  return result;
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
  bool crosses_hosts = sender->layout.host_of[from] != sender->layout.host_of[to];
  if (call_of(sender)->digest != call_of(receiver)->digest) {
    /* Chunks have no header. */
    CHECK(in->agreement && crosses_hosts, "rank %d takes data from another call of rank %d", to, from);
    receiver->met_mismatch = true;
    return true;
  }
  CHECK(out->send_bytes == in->bytes, "rank %d sends %lu bytes, rank %d expects %lu", from, out->send_bytes, to,
        in->bytes);
  const uint8_t *source = sender->outgoing ? sender->outgoing : resolve(sender, out->source, in->bytes, READING);
  combine(receiver, in->combiner, take_operand(receiver, in->target, in->operand, in->bytes), source, in->bytes);
  receiver->received = true;
  /* A real link does buffer, so the sender learns nothing. */
  call_of(receiver)->heard_from |= call_of(sender)->heard_from;
  if (!crosses_hosts) return true;
  call_of(sender)->sent_bytes += in->bytes;
  call_of(sender)->peers |= (uint64_t)1 << to;
  call_of(receiver)->peers |= (uint64_t)1 << from;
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
    own->digest = call_of(rank)->digest;
    own->heard_from = call_of(rank)->heard_from;
  }
  rank->entered_step = true;
  for (int32_t member = 0; member < members; member++) {
    if (member_at(rank, member)->host_barriers < rank->host_barriers) return false;
  }
  for (int32_t member = 0; member < members; member++) {
    const simulated_slot *slot = &member_at(rank, member)->slots[rank->host_barriers % 2];
    rank->met_mismatch |= slot->digest != call_of(rank)->digest;
    call_of(rank)->heard_from |= slot->heard_from;
  }
  CHECK(step->agreement || !rank->met_mismatch, "rank %d meets another call outside the agreement", rank_of(rank));
  return !rank->met_mismatch;
}

static void fold_slots(simulated_rank *rank, const step *step) {
  static uint8_t result[SLOT_CAPACITY];
  const team *host = &rank->layout.host;
  bool averages = step->combiner == AVERAGING;
  CHECK(step->bytes <= sizeof result, "rank %d folds more than a slot", rank_of(rank));
  CHECK(!averages || host->size == rank->layout.world.size, "rank %d averages part of the world", rank_of(rank));
  memcpy(result, resolve(rank, step->operand, step->bytes, READING), step->bytes);
  for (int32_t member = 0; member < host->size; member++) {
    if (member == host->index) continue;
    const uint8_t *operand = resolve(rank, (spot){SLOT, member, step->source.offset}, step->bytes, READING);
    combine(rank, averages ? FOLDING : step->combiner, result, operand, step->bytes);
  }
  if (averages) finish_bytes(result, step->bytes);
  bool writes_back = step->target.area == SLOT && step->target.offset == step->source.offset;
  memcpy(resolve(rank, step->target, step->bytes, writes_back ? WRITING_BACK : WRITING), result, step->bytes);
  for (int32_t member = 0; step->kind == STEP_FOLD_SHARE && member < host->size; member++) {
    spot slot = {SLOT, member, step->source.offset};
    if (member != host->index) memcpy(resolve(rank, slot, step->bytes, WRITING_BACK), result, step->bytes);
  }
}

static void copy(simulated_rank *rank, const step *step) {
  uint8_t *target = resolve(rank, step->target, step->bytes, WRITING);
  combine(rank, COPYING, target, resolve(rank, step->source, step->bytes, READING), step->bytes);
  if (step->target.area < NEXT_SLOT && step->source.area < NEXT_SLOT) call_of(rank)->copied_bytes += step->bytes;
}

/* Tripling stands in for scaling: it too passes through a sum, and can be checked against the plain one. */
static void scale_down(simulated_rank *rank, const step *step) {
  uint8_t *target = take_operand(rank, step->target, step->source, step->bytes);
  for (uint64_t at = 0; at < step->bytes; at++) target[at] *= 3;
}

static void recover(simulated_rank *rank, const step *step) {
  const uint8_t *mean = resolve(rank, step->target, step->bytes, WRITING);
  const uint8_t *scaled_sum = resolve(rank, step->source, step->bytes, READING);
  for (uint64_t at = 0; at < step->bytes; at++) {
    /* Modulo 256, 171 undoes 3. */
    uint8_t recovered = (uint8_t)(scaled_sum[at] * 171);
    finish_bytes(&recovered, 1);
    CHECK(recovered == mean[at], "rank %d has a wrong scaled sum at %lu", rank_of(rank), at);
  }
  call_of(rank)->recovered_bytes += step->bytes;
}

static void flag_large(simulated_rank *rank, const step *step) {
  const uint8_t *large = call_of(rank)->large_value;
  if (large && overlap(resolve(rank, step->source, step->bytes, READING), step->bytes, large, 1)) {
    *resolve(rank, step->target, 1, WRITING) = 1;
  }
}

static bool run_step(simulated_rank *rank, const step *step, bool *moved) {
  switch (step->kind) {
  case STEP_EXCHANGE: return exchange(rank, step, moved);
  case STEP_HOST_BARRIER: return host_barrier(rank, step);
  case STEP_STREAM:
    CHECK(step->target.area == NEXT_SLOT && step->target.offset % 16 == 0, "rank %d streams askew", rank_of(rank));
    copy(rank, step);
    break;
  case STEP_COPY: copy(rank, step); break;
  case STEP_ZERO: memset(resolve(rank, step->target, step->bytes, WRITING), 0, step->bytes); break;
  case STEP_FINISH: finish_bytes(take_operand(rank, step->target, step->source, step->bytes), step->bytes); break;
  case STEP_FOLD_SLOTS:
  case STEP_FOLD_SHARE: fold_slots(rank, step); break;
  case STEP_FLAG_LARGE: flag_large(rank, step); break;
  case STEP_READ_FLAG: call_of(rank)->plan.may_overflow = *resolve(rank, step->source, 1, READING); break;
  case STEP_SCALE_DOWN: scale_down(rank, step); break;
  case STEP_RECOVER: recover(rank, step); break;
  default: CHECK(false, "the simulator does not know steps of kind %d", step->kind);
  }
  return true;
}

static void begin_call(simulated_rank *rank, uint64_t earlier_pieces) {
  call_of(rank)->plan.earlier_pieces = earlier_pieces;
  call_of(rank)->heard_from = (uint64_t)1 << rank_of(rank);
  rank->piece = rank->list.count = rank->step_index = 0;
  rank->more_pieces = true;
}

static void end_call(simulated_rank *rank, int32_t calls) {
  const simulated_call *call = call_of(rank);
  uint64_t earlier_pieces = earlier_pieces_after(&call->plan, rank->piece);
  if (rank->rotates_after_any_call) earlier_pieces = most(earlier_pieces, call->plan.earlier_pieces);
  operands_check(&call->operands, rank_of(rank));
  if (++rank->calls_ended < calls) begin_call(rank, earlier_pieces);
}

/* Returns whether anything happened. */
static bool advance(simulated_rank *rank, int32_t calls) {
  bool moved = false;
  while (rank->calls_ended < calls && !rank->met_mismatch) {
    if (rank->step_index < rank->list.count) {
      moved |= !rank->entered_step;
      if (!run_step(rank, current_step(rank), &moved)) break;
      rank->entered_step = false;
      rank->step_index++;
    } else if (rank->more_pieces) {
      rank->more_pieces = plan_piece(&rank->layout, &call_of(rank)->plan, rank->piece++, &rank->list);
      rank->step_index = 0;
    } else {
      end_call(rank, calls);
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
  rank->met_mismatch = rank->entered_step = false;
  rank->calls_ended = 0;
  rank->host_barriers = 0;
  begin_call(rank, 0);
}

void simulate(simulated_rank *ranks, int32_t size, int32_t calls, uint64_t *random) {
  int32_t order[MAX_RANKS] = {0};
  for (int32_t rank = 0; rank < size; rank++) reset(&ranks[rank]);
  for (bool moved = true; moved;) {
    moved = false;
    for (int32_t rank = 0; rank < size; rank++) {
      uint64_t place = random_below(random, (uint64_t)rank + 1);
      order[rank] = order[place];
      order[place] = rank;
    }
    for (int32_t turn = 0; turn < size; turn++) moved |= advance(&ranks[order[turn]], calls);
  }
}
