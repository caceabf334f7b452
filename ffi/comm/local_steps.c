/* The steps that touch no link, and so never wait or fail: copies and folds within this rank's memory and the slots. */
#include "comm/engine.h"

#include <string.h>

/* Partial results of this size stay in the first-level cache. */
#define BLOCK_BYTES (8 * KIB)

static const mean_kernels *mean_of(const engine *engine) {
  return &engine->kernels->mean[engine->type];
}

/* A power of two that is at least twice the world's size, which leaves room for a sum that rounds up at every step. */
static double headroom(const engine *engine) {
  return (double)((uint64_t)4 << (63 - __builtin_clzll((uint64_t)engine->layout.world.size)));
}

static void finish(const engine *engine, char *target, const char *source, uint64_t bytes) {
  if (engine->op == MUSTER_MEAN) {
    mean_of(engine)->divide(target, source, bytes, engine->layout.world.size);
  } else {
    engine->kernels->fold[engine->type][MUSTER_ANY](target, source, source, bytes);
  }
}

static void recover(const engine *engine, char *target, const char *scaled_sum, uint64_t bytes) {
  mean_of(engine)->recover(target, scaled_sum, bytes, engine->layout.world.size / headroom(engine));
}

static char *in_slot(const engine *engine, const step *step, int32_t member) {
  return locate(engine, (spot){SLOT, member, step->source.offset});
}

static const char *operand_of(const engine *engine, const step *step, int32_t member) {
  return member == engine->layout.host.index ? locate(engine, step->operand) : in_slot(engine, step, member);
}

/* In the members' order, so the bits do not depend on who folds. The result may lie where any operand does. */
static void fold_block(const engine *engine, const step *step, uint64_t start, uint64_t bytes, char *result) {
  _Alignas(CACHE_LINE) char partial[BLOCK_BYTES];
  fold_kernel *fold = kernel_for(engine, step->combiner);
  int32_t last = engine->layout.host.size - 1;
  const char *so_far = operand_of(engine, step, 0) + start;
  for (int32_t member = 1; member <= last; member++) {
    fold(member == last ? result : partial, so_far, operand_of(engine, step, member) + start, bytes);
    so_far = partial;
  }
}

static void sum_scaled_down(const engine *engine, const step *step, uint64_t start, uint64_t bytes, char *sum) {
  _Alignas(CACHE_LINE) char term[BLOCK_BYTES];
  for (int32_t member = 0; member < engine->layout.host.size; member++) {
    mean_of(engine)->divide(member ? term : sum, operand_of(engine, step, member) + start, bytes, headroom(engine));
    if (member) engine->fold(sum, sum, term, bytes);
  }
}

/* The same arithmetic as plan_mean.c has between hosts. */
static void average_block(const engine *engine, const step *step, uint64_t start, uint64_t bytes, char *result) {
  _Alignas(CACHE_LINE) char sum[BLOCK_BYTES];
  _Alignas(CACHE_LINE) char scaled_sum[BLOCK_BYTES];
  fold_block(engine, step, start, bytes, sum);
  bool overflowed = mean_of(engine)->overflows(sum, bytes, 1);
  if (overflowed) sum_scaled_down(engine, step, start, bytes, scaled_sum);
  finish(engine, result, sum, bytes);
  if (overflowed) recover(engine, result, scaled_sum, bytes);
}

static void fold_slots(const engine *engine, const step *step, char *target) {
  const team *host = &engine->layout.host;
  for (uint64_t start = 0; start < step->bytes; start += BLOCK_BYTES) {
    uint64_t bytes = least(BLOCK_BYTES, step->bytes - start);
    (step->combiner == AVERAGING ? average_block : fold_block)(engine, step, start, bytes, target + start);
    for (int32_t member = 0; step->kind == STEP_FOLD_SHARE && member < host->size; member++) {
      if (member != host->index) memcpy(in_slot(engine, step, member) + start, target + start, bytes);
    }
  }
}

void engine_copy(const engine *engine, area target_area, char *target, const char *source, uint64_t bytes) {
  if (engine->has_uncached_output && target_area == OUTPUT) {
    copy_past_cache(target, source, bytes);
  } else {
    memcpy(target, source, bytes);
  }
}

void run_local_step(engine *engine, const step *step) {
  char *target = locate(engine, step->target);
  const char *source = locate(engine, step->source);
  switch (step->kind) {
  case STEP_COPY: engine_copy(engine, step->target.area, target, source, step->bytes); break;
  case STEP_STREAM: copy_past_cache(target, source, step->bytes); break;
  case STEP_ZERO: memset(target, 0, step->bytes); break;
  case STEP_FINISH: finish(engine, target, source, step->bytes); break;
  case STEP_FLAG_LARGE:
    if (mean_of(engine)->overflows(source, step->bytes, headroom(engine))) *target = 1;
    break;
  case STEP_READ_FLAG: engine->call.may_overflow = *source; break;
  case STEP_SCALE_DOWN: mean_of(engine)->divide(target, source, step->bytes, headroom(engine)); break;
  case STEP_RECOVER: recover(engine, target, source, step->bytes); break;
  default: fold_slots(engine, step, target);
  }
}
