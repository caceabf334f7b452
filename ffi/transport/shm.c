/* The shared-memory transport: meetings and parcels on the board. */
#include "comm/engine.h"

#include <string.h>

static bool cast_vote(engine *engine, const step *step) {
  if (step->kind == STEP_ATTACH_FILES) return files_attach(engine);
  if (step->kind != STEP_OFFER_FILE || engine->offer.descriptor < 0) return false;
  file_offer *offer = &engine->board->desks[engine->layout.host.index].offer;
  if (memcmp(offer, &engine->offer, sizeof *offer) != 0) *offer = engine->offer;
  return true;
}

static void post(engine *engine, const step *step) {
  bool vote = cast_vote(engine, step);
  slot *own = slot_of(engine, engine->layout.host.index, ++engine->meetings);
  if (step->opening) memcpy(own->label, engine->header.label, engine->label_bytes);
  own->vote = vote;
  own->digest = engine->header.digest;
  atomic_store(&own->meeting, engine->meetings);
}

/* Everyone compares with the first member, so that all name the same pair. */
static step_result read_slots(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  const slot *first = slot_of(engine, 0, engine->meetings);
  bool unanimous = first->vote;
  for (int32_t member = 1; member < host->size; member++) {
    const slot *other = slot_of(engine, member, engine->meetings);
    if (other->digest != first->digest) {
      return engine_mismatch(engine, host->ranks[0], first->label, host->ranks[member], other->label);
    }
    unanimous = unanimous && other->vote;
  }
  if (step->kind != STEP_MEET) engine->request.files_shared = unanimous;
  return STEP_DONE;
}

step_result shm_meet(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  step_progress *progress = &engine->progress;
  if (step->kind == STEP_ATTACH_FILES && !engine->request.files_shared) return STEP_DONE;
  if (!progress->posted) post(engine, step);
  progress->posted = true;
  for (; progress->present < host->size; progress->present++) {
    if (atomic_load(&slot_of(engine, progress->present, engine->meetings)->meeting) != engine->meetings) {
      engine->blockage.awaited = host->ranks[progress->present];
      engine->blockage.on_board = true;
      return STEP_BLOCKED;
    }
  }
  /* The last to post is sure to get here without waiting, so sleepers are woken once, and only when they can go on. */
  if (atomic_load(&engine->board->sleepers)) {
    for (int32_t member = 0; member < host->size; member++) {
      if (member != host->index) board_wake(engine->board, member);
    }
  }
  return step->opening || step->kind != STEP_MEET ? read_slots(engine, step) : STEP_DONE;
}

void shm_fold_slots(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  fold_kernel *fold = kernel_for(engine, step->combiner);
  char *target = locate(engine, step->target);
  /* Partial results stay in a block that fits the first-level cache; the target is an operand until the last pass. */
  _Alignas(CACHE_LINE) char partial[8 * KIB];
  uint64_t width = host->size == 2 ? step->bytes : sizeof partial;
  for (uint64_t done = 0; done < step->bytes; done += width) {
    const char *so_far = NULL;
    for (int32_t member = 0; member < host->size; member++) {
      const char *operand = member == host->index
                                ? target + done
                                : slot_of(engine, member, engine->meetings)->data + step->source.offset + done;
      char *result = member == host->size - 1 ? target + done : partial;
      if (so_far) fold(result, so_far, operand, least(width, step->bytes - done));
      so_far = so_far ? result : operand;
    }
  }
}

void shm_fold_share(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  for (int32_t member = 0; member < host->size; member++) {
    engine->operands[member] = slot_of(engine, member, engine->meetings)->data + step->source.offset;
  }
  engine->operands[host->index] = locate(engine, step->target);
  engine_fold_operands(engine, 0, step->bytes, false);
}

static uint64_t ticket_for(int32_t reader, uint32_t serial) {
  return ((uint64_t)reader + 1) << 32 | serial;
}

static parcel *find_parcel(const engine *engine, int32_t member, uint64_t ticket) {
  parcel *parcels = engine->board->desks[member].parcels;
  for (int index = 0; index < PARCELS; index++) {
    if (atomic_load(&parcels[index].ticket) == ticket) return &parcels[index];
  }
  return NULL;
}

step_result shm_send(engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  int32_t reader = engine->member_of[step->to];
  uint64_t *sent = &engine->progress.sent;
  while (*sent < step->send_bytes) {
    parcel *parcel = find_parcel(engine, host->index, 0);
    if (!parcel) {
      /* Parcels from earlier steps may be what is in the way. */
      uint64_t ticket = atomic_load(&engine->board->desks[host->index].parcels[0].ticket);
      engine->blockage.flooded = ticket ? host->ranks[(ticket >> 32) - 1] : step->to;
      engine->blockage.on_board = true;
      return STEP_BLOCKED;
    }
    uint64_t bytes = least(PARCEL_BYTES, step->send_bytes - *sent);
    parcel->bytes = bytes;
    memcpy(parcel->data, locate(engine, step->source) + *sent, bytes);
    atomic_store(&parcel->ticket, ticket_for(reader, engine->parcels_sent[reader]++));
    board_wake(engine->board, reader);
    *sent += bytes;
    engine->moved = true;
  }
  return STEP_DONE;
}

step_result shm_receive(engine *engine, const step *step) {
  int32_t writer = engine->member_of[step->from];
  uint64_t *received = &engine->progress.received;
  while (*received < step->bytes) {
    if (overwrites_source(step) && *received >= engine->progress.sent) return STEP_BLOCKED;
    parcel *parcel =
        find_parcel(engine, writer, ticket_for(engine->layout.host.index, engine->parcels_received[writer]));
    if (!parcel) {
      engine->blockage.awaited = step->from;
      engine->blockage.on_board = true;
      return STEP_BLOCKED;
    }
    char *target = locate(engine, step->target) + *received;
    uint64_t bytes = least(parcel->bytes, step->bytes - *received);
    if (step->combiner == COPYING) {
      memcpy(target, parcel->data, bytes);
    } else {
      kernel_for(engine, step->combiner)(target, target, parcel->data, bytes);
    }
    engine->parcels_received[writer]++;
    atomic_store(&parcel->ticket, 0);
    board_wake(engine->board, writer);
    *received += bytes;
    engine->moved = true;
  }
  return STEP_DONE;
}
