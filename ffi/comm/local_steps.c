/* The steps that touch no link, and so never wait or fail: copies and folds within this rank's memory and the slots. */
#include "comm/engine.h"

#include <string.h>

/* Partial results of this size stay in the first-level cache. */
#define BLOCK_BYTES (8 * KIB)

static void finish(const engine *engine, void *data, uint64_t bytes) {
  if (engine->op == MUSTER_MEAN) {
    engine->kernels->divide[engine->type](data, bytes, engine->layout.world.size);
  } else {
    engine->fold(data, data, data, bytes);
  }
}

static char *in_slot(const engine *engine, int32_t member, uint64_t offset) {
  return locate(engine, (spot){SLOT, member, offset});
}

/* Every member folds in the members' order, so the bits do not depend on who does it. */
static void fold_slots(const engine *engine, const step *step) {
  const team *host = &engine->layout.host;
  fold_kernel *fold = kernel_for(engine, step->combiner);
  char *target = locate(engine, step->target);
  /* The target is an operand until the last pass. */
  _Alignas(CACHE_LINE) char partial[BLOCK_BYTES];
  for (uint64_t done = 0; done < step->bytes; done += BLOCK_BYTES) {
    uint64_t bytes = least(BLOCK_BYTES, step->bytes - done);
    uint64_t offset = step->source.offset + done;
    const char *so_far = NULL;
    for (int32_t member = 0; member < host->size; member++) {
      const char *operand = member == host->index ? target + done : in_slot(engine, member, offset);
      char *result = member == host->size - 1 ? target + done : partial;
      if (so_far) fold(result, so_far, operand, bytes);
      so_far = so_far ? result : operand;
    }
    for (int32_t member = 0; step->kind == STEP_FOLD_SHARE && member < host->size; member++) {
      if (member != host->index) memcpy(in_slot(engine, member, offset), target + done, bytes);
    }
  }
}

void run_local_step(engine *engine, const step *step) {
  char *target = locate(engine, step->target);
  switch (step->kind) {
  case STEP_COPY: memcpy(target, locate(engine, step->source), step->bytes); break;
  case STEP_STREAM: copy_past_cache(target, locate(engine, step->source), step->bytes); break;
  case STEP_ZERO: memset(target, 0, step->bytes); break;
  case STEP_FINISH: finish(engine, target, step->bytes); break;
  default: fold_slots(engine, step);
  }
}
