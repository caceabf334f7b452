#include "control/wire.h"

#include <errno.h>
#include <string.h>

greeting own_greeting(void) {
  return (greeting){{'m', 'u', 's', 't', 'e', 'r'}, WIRE_VERSION};
}

int check_greeting(const void *data, size_t bytes) {
  greeting own = own_greeting();
  if (memcmp(data, own.magic, least(bytes, sizeof own.magic)) != 0) return ESRCH;
  return bytes >= sizeof own && memcmp(data, &own, sizeof own) != 0 ? EPROTO : 0;
}

int check_hello(const hello *hello, const uint8_t *instance, int32_t size) {
  if (hello->purpose >= PURPOSES || memcmp(hello->instance, instance, MUSTER_INSTANCE_BYTES) != 0) return ESRCH;
  return hello->purpose == FOR_QUESTION || hello->member < size ? 0 : ESRCH;
}

proof make_proof(const uint8_t *key, transcript *transcript, side side) {
  proof proof = {0};
  transcript->side = (char)side;
  hmac_sha256(key, transcript, sizeof *transcript, proof.digest);
  return proof;
}

bool check_proof(const uint8_t *key, transcript *transcript, side side, const proof *given) {
  proof expected = make_proof(key, transcript, side);
  /* Every byte is compared, so the time taken tells nothing. */
  uint32_t difference = given->refused;
  for (int index = 0; index < DIGEST_BYTES; index++) difference |= expected.digest[index] ^ given->digest[index];
  return difference == 0;
}

bool loss_is_valid(const muster_loss *loss, int32_t size) {
  return loss->member >= 0 && loss->member < size && loss->kind > MUSTER_LOSS_NONE &&
         loss->kind < MUSTER_LOSS_INTERRUPTED;
}

bool frame_is_valid(const frame *frame, purpose purpose) {
  if ((purpose == FOR_QUESTION) != (frame->type == FRAME_MESSAGE)) return false;
  switch (frame->type) {
  case FRAME_BEAT:
  case FRAME_WATCH:
  case FRAME_OPEN_RING:
  case FRAME_RING_OPEN:
  case FRAME_FREED: return frame->bytes == 0;
  case FRAME_LOSS: return frame->bytes == sizeof(muster_loss);
  case FRAME_NOTICE: return frame->bytes >= sizeof(muster_notice) && frame->bytes <= FRAME_BYTES;
  case FRAME_MAIL:
  case FRAME_MESSAGE: return frame->bytes <= FRAME_BYTES;
  default: return false;
  }
}
