/*
 * Reaching a listener that has several addresses, most of which may lead nowhere. They are tried in order, each as soon
 * as the one before has failed or been quiet for a moment, and the first on which the right listener answers is kept.
 */
#include "world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define STAGGER_NS (40 * MILLISECOND)
#define RETRY_NS (20 * MILLISECOND)
#define CONNECT_NS (10 * SECOND)

struct dial {
  LIST_ENTRY(dial) chain;
  purpose purpose;
  int32_t rank;
  int32_t id;
  int32_t port;
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  uint8_t key[MUSTER_KEY_BYTES];
  char *addresses;
  const char *untried;
  int attempts; /* under way */
  int error;    /* the most telling so far */
  bool worth_retrying;
  bool standing;
  int64_t next_at;
  int64_t patience;
  int64_t deadline;
  char *question;
  uint32_t question_bytes;
};

static int hex_digit(char digit) {
  return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static dial *add_dial(muster_world *world, const char *route, const uint8_t *key, int64_t patience) {
  size_t length = strcspn(route, "\n");
  dial *dial = length > (size_t)2 * MUSTER_INSTANCE_BYTES ? calloc(1, sizeof *dial) : NULL;
  if (!dial) return NULL;
  for (size_t index = 0; index < MUSTER_INSTANCE_BYTES; index++) {
    dial->instance[index] = (uint8_t)(hex_digit(route[2 * index]) * 16 + hex_digit(route[2 * index + 1]));
  }
  char *addresses;
  dial->port = (int32_t)strtol(route + (size_t)2 * MUSTER_INSTANCE_BYTES, &addresses, 10);
  dial->untried = dial->addresses = strndup(addresses, strcspn(addresses, "\n"));
  if (!dial->addresses) {
    free(dial);
    return NULL;
  }
  memcpy(dial->key, key, MUSTER_KEY_BYTES);
  dial->rank = NOBODY;
  dial->patience = patience;
  dial->deadline = now_ns() + patience;
  LIST_INSERT_HEAD(&world->dials, dial, chain);
  wake_service(world);
  return dial;
}

static void close_attempts(muster_world *world, dial *dial, const link_t *spared) {
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (link->dial != dial || link == spared) continue;
    link->dial = NULL;
    link_close(world, link);
  }
  dial->attempts = spared != NULL;
}

static void remove_dial(muster_world *world, dial *dial) {
  close_attempts(world, dial, NULL);
  LIST_REMOVE(dial, chain);
  if (dial->standing && atomic_fetch_sub(&world->standing_dials, 1) == 1) wake_engine(world);
  free(dial->addresses);
  free(dial->question);
  free(dial);
}

void dials_destroy(muster_world *world) {
  while (!LIST_EMPTY(&world->dials)) remove_dial(world, LIST_FIRST(&world->dials));
}

static void report_unreached(muster_world *world, int32_t rank, int error) {
  int32_t kind = error == ECONNREFUSED || error == ESRCH ? MUSTER_LOSS_REFUSED : MUSTER_LOSS_UNREACHABLE;
  note_loss(world, (muster_loss){rank, kind, world->rank, error}, UINT64_MAX);
}

void dial_peer(muster_world *world, int32_t rank, purpose purpose) {
  peer *peer = &world->peers[rank];
  if (peer->dialed[purpose]) return;
  peer->dialed[purpose] = true;
  /* Once the world has formed, a rank that does not answer may be paused, and has until the liveness limit. */
  uint64_t patience = least(world->completed ? UINT64_MAX : CONNECT_NS, (uint64_t)world->liveness);
  dial *dial = add_dial(world, peer->route, world->key, (int64_t)patience);
  if (!dial) {
    report_unreached(world, rank, ENOMEM);
    return;
  }
  dial->purpose = purpose;
  dial->rank = rank;
  dial->standing = purpose == FOR_CONTROL && world->entered == 0;
  if (dial->standing) atomic_fetch_add(&world->standing_dials, 1);
}

int32_t muster_ask(muster_world *world, const char *route, const uint8_t *key, const void *question, uint32_t bytes,
                   int32_t connect_ms) {
  char *copy = malloc(bytes + 1);
  if (!copy) return -ENOMEM;
  memcpy(copy, question, bytes);
  pthread_mutex_lock(&world->lock);
  int32_t id = -EINVAL;
  dial *dial = add_dial(world, route, key, connect_ms * MILLISECOND);
  if (dial) {
    id = dial->id = fresh_id(world);
    dial->question = copy;
    dial->question_bytes = bytes;
  } else {
    free(copy);
  }
  pthread_mutex_unlock(&world->lock);
  return id;
}

void muster_withdraw(muster_world *world, int32_t id) {
  pthread_mutex_lock(&world->lock);
  dial *dial = LIST_FIRST(&world->dials);
  while (dial && dial->id != id) dial = LIST_NEXT(dial, chain);
  if (dial) remove_dial(world, dial);
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) {
    if (link->question == id) link_close(world, link);
  }
  pthread_mutex_unlock(&world->lock);
}

const uint8_t *dial_key(const dial *dial) {
  return dial->key;
}

static void give_up(muster_world *world, dial *dial, int error) {
  if (dial->purpose == FOR_QUESTION) {
    post_event(world, MUSTER_EVENT_ANSWER, dial->id, error, NULL, 0);
  } else if (dial->purpose != FOR_CONTROL || !world->peers[dial->rank].control) {
    report_unreached(world, dial->rank, error);
  }
  remove_dial(world, dial);
}

/* A refusal is the peer's own host speaking. No route says only that one of its addresses is not for us. */
static int weight(int error) {
  if (error == 0) return 0;
  if (error == ENETUNREACH || error == EADDRNOTAVAIL || error == EAFNOSUPPORT) return 1;
  if (error == ESRCH) return 2;
  if (error == EHOSTUNREACH) return 3;
  return error == ECONNREFUSED ? 4 : 5;
}

static void note_error(dial *dial, int error) {
  if (weight(error) > weight(dial->error)) dial->error = error;
  /* A busy listener sheds visitors, and this process may be short of descriptors for a moment. */
  if (error == ECONNRESET || error == EPIPE || error == EAGAIN || error == EMFILE || error == ENFILE) {
    dial->worth_retrying = true;
  }
  dial->next_at = 0;
}

void dial_attempt_failed(muster_world *world, link_t *link, int error) {
  dial *dial = link->dial;
  link->dial = NULL;
  dial->attempts--;
  if (error == EKEYREJECTED) {
    give_up(world, dial, error);
  } else {
    note_error(dial, error);
  }
}

void dial_connected(muster_world *world, link_t *link) {
  handshake_greet(world, link, link->dial->instance);
}

void dial_choose(muster_world *world, link_t *link) {
  dial *dial = link->dial;
  close_attempts(world, dial, link);
  dial->untried += strlen(dial->untried);
}

void dial_succeeded(muster_world *world, link_t *link) {
  dial *dial = link->dial;
  link->dial = NULL;
  link->rank = dial->rank;
  link->question = dial->id;
  link_opened(world, link);
  if (dial->question) link_send(world, link, FRAME_MESSAGE, 0, dial->question, dial->question_bytes);
  remove_dial(world, dial);
}

static void attempt(muster_world *world, dial *dial, const address *address) {
  int dialer = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (dialer < 0 || (connect(dialer, &address->any, address->length) < 0 && errno != EINPROGRESS)) {
    note_error(dial, errno);
    close_quietly(dialer);
    return;
  }
  link_t *link = link_add(world, dialer, LINK_CONNECTING);
  if (!link) {
    note_error(dial, ENOMEM);
    return;
  }
  link->dial = dial;
  link->purpose = dial->purpose;
  dial->attempts++;
}

/* Returns when the dial next needs tending, or 0 if it has ended. */
static int64_t tend(muster_world *world, dial *dial, int64_t now) {
  address address;
  /* Time that this process spent stopped was no fault of the listener's. */
  if (now > dial->deadline + dial->patience / 4) dial->deadline = now + dial->patience;
  if (now >= dial->deadline) {
    give_up(world, dial, dial->attempts || !dial->error ? ETIMEDOUT : dial->error);
    return 0;
  }
  while (now >= dial->next_at && *dial->untried) {
    if (!parse_address(&dial->untried, dial->port, dial->instance, &address)) continue;
    dial->next_at = now + STAGGER_NS;
    attempt(world, dial, &address);
  }
  if (!*dial->untried && dial->worth_retrying) {
    dial->untried = dial->addresses;
    dial->worth_retrying = false;
    dial->next_at = now + RETRY_NS;
    close_attempts(world, dial, NULL);
    if (dial->error != EMFILE && dial->error != ENFILE) dial->error = 0;
  }
  if (*dial->untried) return dial->next_at;
  if (dial->attempts) return dial->deadline;
  give_up(world, dial, dial->error ? dial->error : ENETUNREACH);
  return 0;
}

int64_t dials_tend(muster_world *world, int64_t now) {
  int64_t soonest = INT64_MAX;
  for (dial *dial = LIST_FIRST(&world->dials), *next; dial; dial = next) {
    next = LIST_NEXT(dial, chain);
    int64_t due = tend(world, dial, now);
    if (due && due < soonest) soonest = due;
  }
  return soonest;
}
