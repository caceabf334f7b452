/*
 * A libFuzzer target: the input is what a peer writes to one link, over a socket pair. Its first byte chooses the state
 * that the link starts in, since no fuzzer gets past a proof, and its second how the rest is cut into reads.
 */
#include "check.h"
#include "control/world.h"

#include <sys/random.h>

char current_case[512] = "the fuzzer's input";

enum { RANKS = 3, PEER = 1, MAILBOX_BYTES = 512, LIVENESS_MS = 60000 };
typedef enum { LISTENING, DIALING, CONTROL, ASKED, ASKING, ROLES } role;

/* No address, so no peer is ever dialed. */
#define ROUTE "00000000000000000000000000000000 0\n"

/* With its service thread ended, the world does only what this thread makes it do. */
static muster_world *open_still_world(const uint8_t *instance) {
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

/* A link can only belong to a dial that made it, so the world dials its own local socket, and the peer accepts. */
static link_t *dial_self(muster_world *world, int *peer_end) {
  char route[64];
  char *end = route;
  for (int index = 0; index < MUSTER_INSTANCE_BYTES; index++) end += sprintf(end, "%02x", world->instance[index]);
  (void)sprintf(end, " 0 @ ");
  CHECK(muster_listen_locally(world) >= 0, "cannot listen");
  muster_ask(world, route, world->key, "?", 1, LIVENESS_MS);
  dials_tend(world, now_ns());
  link_t *listener = TAILQ_FIRST(&world->links);
  link_t *link = TAILQ_NEXT(listener, chain);
  *peer_end = accept(listener->socket, NULL, NULL);
  CHECK(link && *peer_end >= 0, "cannot dial");
  dial_connected(world, link);
  return link;
}

static link_t *add_link(muster_world *world, role role, int *peer_end) {
  static const char letter[300];
  int ends[2];
  if (role == DIALING) return dial_self(world, peer_end);
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "no socket pair");
  *peer_end = ends[1];
  link_t *link = link_add(world, ends[0], LINK_AWAITS_HELLO);
  CHECK(link, "no link");
  link->inbound = role == LISTENING || role == ASKED;
  if (role == CONTROL) {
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
  if (size < 2) return 0;
  role role = data[0] % ROLES;
  size_t width = (size_t)data[1] + 1;
  /* A hello has to name the instance, so it is all zeros, except where it names a socket that must be ours alone. */
  uint8_t instance[MUSTER_INSTANCE_BYTES] = {0};
  if (role == DIALING) CHECK(getrandom(instance, sizeof instance, 0) == sizeof instance, "no random bytes");
  muster_world *world = open_still_world(instance);
  int peer_end = -1;
  link_t *link = add_link(world, role, &peer_end);
  int error = 0;
  for (size_t at = 2; at < size && !error && link->state != LINK_CLOSED; at += width) {
    CHECK(send(peer_end, data + at, least(width, size - at), MSG_NOSIGNAL) > 0, "cannot write");
    while (!error && link->state != LINK_CLOSED && has_input(link->socket)) {
      error = link->state == LINK_OPEN ? link_read(link, width) : handshake_continue(world, link);
      if (!error && link->state == LINK_OPEN) error = link_dispatch(world, link);
    }
    CHECK(role > DIALING || link->state != LINK_OPEN, "a link opens without the key");
    if (role == CONTROL) read_mail(world);
  }
  muster_close(world);
  close(peer_end);
  return 0;
}
