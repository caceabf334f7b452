/* Writing, copying and comparing call descriptors. */
#ifndef MUSTER_DESCRIPTOR_H
#define MUSTER_DESCRIPTOR_H

#include "os/base.h"

#include <string.h>

static inline uint64_t stir(uint64_t digest, uint64_t value) {
  digest = (digest ^ value) * 0x9e3779b97f4a7c15U;
  return digest ^ (digest >> 29);
}

static inline bool is_reduction(int32_t operation) {
  return operation >= MUSTER_OP_ALLREDUCE && operation <= MUSTER_OP_REDUCE_SCATTER;
}

static inline bool is_message(int32_t operation) {
  return operation == MUSTER_OP_SEND || operation == MUSTER_OP_RECV;
}

/* Most calls have no text, and are spared its bytes. */
static inline void call_copy(muster_call *target, const muster_call *source) {
  memcpy(target, source, offsetof(muster_call, text));
  if (target->text_bytes > MUSTER_CALL_TEXT_BYTES) target->text_bytes = 0;
  if (target->text_bytes) memcpy(target->text, source->text, target->text_bytes);
}

/*
 * What all ranks must have in common. Ranks that move values may differ in type and rows, where one gives plain bytes,
 * so those are compared with the sizes.
 */
static inline uint64_t call_digest(const muster_call *call) {
  uint64_t shared_traits = call->traits & (MUSTER_TRAIT_TITLED | MUSTER_TRAIT_KEEPS_ALL);
  uint64_t digest = stir(call->name_digest, (uint64_t)call->root << 16 | shared_traits << 8 | call->operation);
  if (is_reduction(call->operation)) digest = stir(digest, call->count << 16 | (uint64_t)call->dtype << 8 | call->op);
  return is_reduction(call->operation) || call->traits & MUSTER_TRAIT_TITLED ? stir(digest, call->detail_digest)
                                                                             : digest;
}

/* Whether a caller that wants elements of a type can take a value. Plain bytes go with any type. */
static inline bool types_agree(uint32_t wanted, uint32_t given, uint32_t form) {
  if (wanted == MUSTER_UNTYPED) return true;
  if (given != MUSTER_UNTYPED) return given == wanted;
  return wanted == MUSTER_UINT8 || (form != MUSTER_FORM_JSON && form != MUSTER_FORM_PICKLE);
}

/* Replaces the detail with that of another call. */
void call_take_detail(muster_call *call, const muster_call *other);

#endif
