#include "comm/descriptor.h"

static uint64_t digest_text(const char *text, uint64_t bytes) {
  uint64_t digest = bytes;
  for (uint64_t done = 0; done < bytes; done += sizeof(uint64_t)) {
    uint64_t word = 0;
    memcpy(&word, text + done, least(sizeof word, bytes - done));
    digest = stir(digest, word);
  }
  return bytes ? digest | 1 : 0;
}

/* Returns the bytes written, with the zero. A text that is cut short ends in an ellipsis. */
static uint32_t put_text(char *target, uint64_t room, const char *text, uint64_t bytes) {
  static const char ellipsis[] = "…";
  if (bytes < room) {
    if (bytes) memcpy(target, text, bytes);
    target[bytes] = 0;
    return (uint32_t)bytes + 1;
  }
  uint64_t kept = room - sizeof ellipsis;
  while (kept > 0 && (text[kept] & 0xc0) == 0x80) kept--;
  memcpy(target, text, kept);
  memcpy(target + kept, ellipsis, sizeof ellipsis);
  return (uint32_t)(kept + sizeof ellipsis);
}

void muster_call_set_text(muster_call *call, const char *name, uint64_t name_bytes, const char *detail,
                          uint64_t detail_bytes) {
  enum { SHORTEST_NAME_BYTES = 48 };
  uint64_t name_room = MUSTER_CALL_TEXT_BYTES - least(detail_bytes + 1, MUSTER_CALL_TEXT_BYTES - SHORTEST_NAME_BYTES);
  call->name_digest = digest_text(name, name_bytes);
  call->detail_digest = digest_text(detail, detail_bytes);
  uint32_t used = put_text(call->text, name_room, name, name_bytes);
  used += put_text(call->text + used, MUSTER_CALL_TEXT_BYTES - used, detail, detail_bytes);
  call->text_bytes = name_bytes || detail_bytes ? used : 0;
}

void call_take_detail(muster_call *call, const muster_call *other) {
  /* Both calls have the same name, or the ranks would not have come this far. */
  call->text_bytes = (uint32_t)least(other->text_bytes, MUSTER_CALL_TEXT_BYTES);
  memcpy(call->text, other->text, call->text_bytes);
  call->detail_digest = other->detail_digest;
}
