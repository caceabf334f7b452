/* Both sides of the handshake that wire.h describes. It reads no byte past its own, for the sake of data links. */
#include "control/world.h"

#include <errno.h>
#include <string.h>

void handshake_greet(muster_world *world, link_t *link, const uint8_t *instance) {
  hello *hello = &link->transcript.hello;
  hello->greeting = own_greeting();
  hello->purpose = link->purpose;
  hello->rank = world->rank;
  memcpy(hello->instance, instance, MUSTER_INSTANCE_BYTES);
  fresh_nonce(world, hello->nonce);
  link->state = LINK_AWAITS_CHALLENGE;
  link_write(world, link, hello, sizeof *hello);
}

static int answer_hello(muster_world *world, link_t *link, int refusal) {
  challenge *challenge = &link->transcript.challenge;
  challenge->greeting = own_greeting();
  challenge->refused = refusal != 0;
  fresh_nonce(world, challenge->nonce);
  link->state = LINK_AWAITS_PROOF;
  link_write(world, link, challenge, sizeof *challenge);
  return refusal;
}

static int answer_challenge(muster_world *world, link_t *link) {
  if (link->transcript.challenge.refused) return ESRCH;
  dial_choose(world, link);
  proof proof = make_proof(dial_key(link->dial), &link->transcript, DIALER);
  link->state = LINK_AWAITS_WELCOME;
  link_write(world, link, &proof, sizeof proof);
  return 0;
}

static int send_with_file(const link_t *link, proof *welcome, int file) {
  union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
  } control = {0};
  struct iovec data = {welcome, sizeof *welcome};
  struct msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  control.header.cmsg_len = CMSG_LEN(sizeof(int));
  control.header.cmsg_level = SOL_SOCKET;
  control.header.cmsg_type = SCM_RIGHTS;
  memcpy(CMSG_DATA(&control.header), &file, sizeof file);
  return sendmsg(link->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? errno : 0;
}

static int answer_proof(muster_world *world, link_t *link, const proof *given) {
  if (!check_proof(world->key, &link->transcript, DIALER, given)) {
    link_write(world, link, &(proof){.refused = 1}, sizeof(proof));
    return EKEYREJECTED;
  }
  proof welcome = make_proof(world->key, &link->transcript, LISTENER);
  link->purpose = (purpose)link->transcript.hello.purpose;
  if (link->purpose == FOR_SEGMENT) {
    int error = send_with_file(link, &welcome, world->segment_file);
    link_close(world, link);
    return error;
  }
  if (link->purpose != FOR_QUESTION) link->rank = link->transcript.hello.rank;
  link_write(world, link, &welcome, sizeof welcome);
  link_opened(world, link);
  return 0;
}

static size_t expected_bytes(link_state state) {
  return state == LINK_AWAITS_HELLO       ? sizeof(hello)
         : state == LINK_AWAITS_CHALLENGE ? sizeof(challenge)
                                          : sizeof(proof);
}

int handshake_continue(muster_world *world, link_t *link) {
  size_t expected = expected_bytes(link->state);
  int error = link_read(link, expected - link->in.end);
  if (error) return error == EAGAIN ? 0 : error;
  const char *message = link->in.data;
  if (link->state == LINK_AWAITS_HELLO || link->state == LINK_AWAITS_CHALLENGE) {
    error = check_greeting(message, link->in.end);
    if (error == EPROTO && link->inbound) return answer_hello(world, link, error);
    if (error) return error;
  }
  if (link->in.end < expected) return 0;
  link->in.end = 0;

  proof proof;
  switch (link->state) {
  case LINK_AWAITS_HELLO:
    memcpy(&link->transcript.hello, message, sizeof(hello));
    return answer_hello(world, link, check_hello(&link->transcript.hello, world->instance, world->size));
  case LINK_AWAITS_CHALLENGE:
    memcpy(&link->transcript.challenge, message, sizeof(challenge));
    return answer_challenge(world, link);
  case LINK_AWAITS_PROOF: memcpy(&proof, message, sizeof proof); return answer_proof(world, link, &proof);
  default:
    memcpy(&proof, message, sizeof proof);
    if (!check_proof(dial_key(link->dial), &link->transcript, LISTENER, &proof)) return EKEYREJECTED;
    dial_succeeded(world, link);
    return 0;
  }
}
