/*
 * A libFuzzer target: the input is what a peer writes to one link, over a socket pair. Its first byte chooses the state
 * that the link starts in, since no fuzzer gets past a proof, and its second how the rest is cut into reads.
 */
#include "check.h"
#include "world.h"

#include <stdlib.h>
#include <string.h>

char current_case[512] = "the fuzzer's input";

enum { RANKS = 3, PEER = 1, MAILBOX_BYTES = 512, LIVENESS_MS = 60000 };
typedef enum { LISTENING, DIALING, CONTROL, ASKED, ASKING, ROLES } role;

static const uint8_t instance[MUSTER_INSTANCE_BYTES];
/* No address, so nothing is ever dialed. */
#define ROUTE "00000000000000000000000000000000 0\n"

/* With its service thread ended, the world does only what this thread makes it do. */
static muster_world *open_still_world(void) {
  int32_t error = 0;
  muster_world *world = muster_open(RANKS, instance, LIVENESS_MS, MAILBOX_BYTES, &error);
  CHECK(world, "cannot open a world: %s", muster_error_text(error));
  pthread_mutex_lock(&world->lock);
  world->closing = true;
  wake_service(world);
  pthread_mutex_unlock(&world->lock);
  pthread_join(world->service, NULL);
  world->closing = world->service_started = false;
  world->rank = 0;
  for (int32_t rank = 0; rank < RANKS; rank++) world->peers[rank].route = ROUTE;
  return world;
}

static link_t *add_link(muster_world *world, int socket, role role) {
  static const char letter[300];
  link_t *link = link_add(world, socket, LINK_AWAITS_HELLO);
  CHECK(link, "no link");
  link->inbound = role == LISTENING || role == ASKED;
  if (role == DIALING) {
    muster_ask(world, ROUTE, world->key, "?", 1, LIVENESS_MS);
    link->dial = LIST_FIRST(&world->dials);
    dial_connected(world, link);
  } else if (role == CONTROL) {
    link->purpose = FOR_CONTROL;
    link->rank = PEER;
    link_opened(world, link);
    muster_send(world, PEER, 0, 0, letter, sizeof letter);
    muster_send(world, PEER, 1, 0, letter, 0);
  } else if (role != LISTENING) {
    link_opened(world, link);
  }
  return link;
}

static void read_mail(muster_world *world) {
  uint64_t facts[2];
  int32_t error = 0;
  const void *letter = muster_peek(world, PEER, 0, facts, &error);
  if (!letter) return;
  uint8_t digest[DIGEST_BYTES];
  hmac_sha256(world->key, letter, facts[0], digest);
  muster_consume(world, PEER, 0);
}

static bool has_input(int socket) {
  char byte = 0;
  return recv(socket, &byte, 1, MSG_PEEK) > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int ends[2];
  if (size < 2) return 0;
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no socket pair");
  role role = data[0] % ROLES;
  size_t width = (size_t)data[1] + 1;
  muster_world *world = open_still_world();
  link_t *link = add_link(world, ends[0], role);
  int error = 0;
  for (size_t at = 2; at < size && !error && link->state != LINK_CLOSED; at += width) {
    CHECK(send(ends[1], data + at, least(width, size - at), MSG_NOSIGNAL) > 0, "cannot write");
    while (!error && link->state != LINK_CLOSED && has_input(ends[0])) {
      error = link->state == LINK_OPEN ? link_read(link, width) : handshake_continue(world, link);
      if (!error && link->state == LINK_OPEN) error = link_dispatch(world, link);
    }
    CHECK(role > DIALING || link->state != LINK_OPEN, "a link opens without the key");
    if (role == CONTROL) read_mail(world);
  }
  muster_close(world);
  close(ends[1]);
  return 0;
}
