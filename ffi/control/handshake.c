/* Both sides of the handshake that wire.h describes. It reads no byte past its own, for the sake of data links. */
#include "control/control.h"

#include <errno.h>
#include <string.h>

void handshake_greet(muster_control *control, link_t *link, const uint8_t *instance) {
  hello *hello = &link->transcript.hello;
  hello->greeting = own_greeting();
  hello->purpose = link->purpose;
  hello->member = (uint16_t)control->member;
  hello->comm_serial = link->comm % (1U << MUSTER_COMM_SERIAL_BITS);
  hello->comm_founder = (uint16_t)(link->comm >> MUSTER_COMM_SERIAL_BITS);
  memcpy(hello->instance, instance, MUSTER_INSTANCE_BYTES);
  fresh_nonce(control, hello->nonce);
  link->state = LINK_AWAITS_CHALLENGE;
  link_write(control, link, hello, sizeof *hello);
}

static int answer_hello(muster_control *control, link_t *link, int refusal) {
  challenge *challenge = &link->transcript.challenge;
  challenge->greeting = own_greeting();
  challenge->refused = refusal != 0;
  fresh_nonce(control, challenge->nonce);
  link->state = LINK_AWAITS_PROOF;
  link_write(control, link, challenge, sizeof *challenge);
  return refusal;
}

static int answer_challenge(muster_control *control, link_t *link) {
  if (link->transcript.challenge.refused) return ESRCH;
  dial_choose(control, link);
  proof proof = make_proof(dial_key(link->dial), &link->transcript, DIALER);
  link->state = LINK_AWAITS_WELCOME;
  link_write(control, link, &proof, sizeof proof);
  return 0;
}

static int answer_proof(muster_control *control, link_t *link, const proof *given) {
  if (!check_proof(control->key, &link->transcript, DIALER, given)) {
    link_write(control, link, &(proof){.refused = 1}, sizeof(proof));
    return EKEYREJECTED;
  }
  proof welcome = make_proof(control->key, &link->transcript, LISTENER);
  const hello *hello = &link->transcript.hello;
  link->purpose = (purpose)hello->purpose;
  link->comm = (uint64_t)hello->comm_founder << MUSTER_COMM_SERIAL_BITS | hello->comm_serial;
  if (link->purpose == FOR_SEGMENT) {
    int error = send_with_files(link->socket, &welcome, sizeof welcome, &control->segment_file, 1) < 0 ? errno : 0;
    link_close(control, link);
    return error;
  }
  if (link->purpose != FOR_QUESTION) link->member = hello->member;
  link_write(control, link, &welcome, sizeof welcome);
  link_opened(control, link);
  return 0;
}

static size_t expected_bytes(link_state state) {
  return state == LINK_AWAITS_HELLO       ? sizeof(hello)
         : state == LINK_AWAITS_CHALLENGE ? sizeof(challenge)
                                          : sizeof(proof);
}

int handshake_continue(muster_control *control, link_t *link) {
  size_t expected = expected_bytes(link->state);
  int error = link_read(link, expected - link->in.end);
  if (error) return error == EAGAIN ? 0 : error;
  const char *message = link->in.data;
  if (link->state == LINK_AWAITS_HELLO || link->state == LINK_AWAITS_CHALLENGE) {
    error = check_greeting(message, link->in.end);
    if (error == EPROTO && link->inbound) return answer_hello(control, link, error);
    if (error) return error;
  }
  if (link->in.end < expected) return 0;
  link->in.end = 0;

  proof proof;
  switch (link->state) {
  case LINK_AWAITS_HELLO:
    memcpy(&link->transcript.hello, message, sizeof(hello));
    return answer_hello(control, link, check_hello(&link->transcript.hello, control->instance, control->size));
  case LINK_AWAITS_CHALLENGE:
    memcpy(&link->transcript.challenge, message, sizeof(challenge));
    return answer_challenge(control, link);
  case LINK_AWAITS_PROOF: memcpy(&proof, message, sizeof proof); return answer_proof(control, link, &proof);
  default:
    memcpy(&proof, message, sizeof proof);
    if (!check_proof(dial_key(link->dial), &link->transcript, LISTENER, &proof)) return EKEYREJECTED;
    dial_succeeded(control, link);
    return 0;
  }
}
