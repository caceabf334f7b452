/*
 * Reaching a listener that has several addresses, most of which may lead nowhere. They are tried in order, each as soon
 * as the one before has failed or been quiet for a moment, and the first on which the right listener answers is kept.
 * The next dial to that host begins with it.
 */
#include "control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The first address gets a head start, since it is the one that the host prefers. */
#define HEAD_START_NS (40 * MILLISECOND)
#define STAGGER_NS (10 * MILLISECOND)
#define RETRY_NS (20 * MILLISECOND)
#define CONNECT_NS (10 * SECOND)
#define REDIAL_NS (500 * MILLISECOND)

typedef struct {
  address address;
  link_t *link; /* while it is under way */
  int error;
  int64_t retry_at; /* or 0 */
} attempt;

struct dial {
  LIST_ENTRY(dial) chain;
  purpose purpose;
  int32_t member;
  uint64_t comm;
  int32_t id;
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  uint8_t key[MUSTER_KEY_BYTES];
  bool is_first; /* one of those that forming waits for */
  bool is_repeat;
  int64_t next_at;
  int64_t patience;
  int64_t deadline;
  char *question;
  uint32_t question_bytes;
  uint64_t host; /* a hash of the addresses, which a host's ranks have in common */
  bool first_is_proven;
  int begun;
  int count;
  attempt attempts[MAX_ADDRESSES];
};

static int hex_digit(char digit) {
  return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

void parse_instance(const char *route, uint8_t *instance) {
  for (size_t index = 0; index < MUSTER_INSTANCE_BYTES; index++) {
    instance[index] = (uint8_t)(hex_digit(route[2 * index]) * 16 + hex_digit(route[2 * index + 1]));
  }
}

static uint64_t hash_line(const char *text) {
  uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
  for (; *text && *text != '\n'; text++) hash = (hash ^ (uint8_t)*text) * 0x100000001b3;
  return hash;
}

static void plan_attempts(muster_control *control, dial *dial, const char *addresses, int32_t port) {
  dial->host = hash_line(addresses);
  while (dial->count < MAX_ADDRESSES && *addresses && *addresses != '\n') {
    dial->count += parse_address(&addresses, port, dial->instance, &dial->attempts[dial->count].address);
  }
  const known_host *known = &control->known_hosts[dial->host % KNOWN_HOSTS];
  if (known->host != dial->host || known->choice >= dial->count) return;
  attempt proven = dial->attempts[known->choice];
  memmove(&dial->attempts[1], &dial->attempts[0], (size_t)known->choice * sizeof proven);
  dial->attempts[0] = proven;
  dial->first_is_proven = true;
}

static dial *add_dial(muster_control *control, const char *route, const uint8_t *key, int64_t patience) {
  size_t length = strcspn(route, "\n");
  dial *dial = length > (size_t)2 * MUSTER_INSTANCE_BYTES ? calloc(1, sizeof *dial) : NULL;
  if (!dial) return NULL;
  parse_instance(route, dial->instance);
  char *addresses;
  int32_t port = (int32_t)strtol(route + (size_t)2 * MUSTER_INSTANCE_BYTES, &addresses, 10);
  plan_attempts(control, dial, addresses, port);
  memcpy(dial->key, key, MUSTER_KEY_BYTES);
  dial->member = NOBODY;
  dial->patience = patience;
  dial->deadline = now_ns() + patience;
  LIST_INSERT_HEAD(&control->dials, dial, chain);
  wake_service(control);
  return dial;
}

static void close_attempts(muster_control *control, dial *dial, const link_t *spared) {
  for (attempt *each = dial->attempts; each < dial->attempts + dial->begun; each++) {
    if (!each->link || each->link == spared) continue;
    each->link->dial = NULL;
    link_close(control, each->link);
  }
}

static void remove_dial(muster_control *control, dial *dial) {
  close_attempts(control, dial, NULL);
  LIST_REMOVE(dial, chain);
  control->first_dials -= dial->is_first;
  if (dial->is_first) check_ready(control);
  free(dial->question);
  free(dial);
}

void dials_destroy(muster_control *control) {
  while (!LIST_EMPTY(&control->dials)) remove_dial(control, LIST_FIRST(&control->dials));
}

static void report_unreached(muster_control *control, int32_t member, int error, bool was_reset) {
  bool is_refused = error == ECONNREFUSED || error == ESRCH;
  int32_t kind = is_refused ? MUSTER_LOSS_REFUSED : MUSTER_LOSS_UNREACHABLE;
  muster_loss loss = witnessed(control, member, was_reset ? MUSTER_LOSS_CLOSED : kind, was_reset ? EPIPE : error);
  /* Between hosts, it may be a firewall that refuses. */
  loss.is_end = is_refused && control->peers[member].shares_stack;
  note_loss(control, loss);
}

static dial *dial_member(muster_control *control, int32_t member, purpose purpose, uint64_t patience) {
  const char *route = control->peers[member].route;
  dial *dial =
      route ? add_dial(control, route, control->key, (int64_t)least(patience, (uint64_t)control->liveness)) : NULL;
  if (!dial) {
    report_unreached(control, member, ENOMEM, !route);
    return NULL;
  }
  dial->purpose = purpose;
  dial->member = member;
  return dial;
}

void dial_peer(muster_control *control, int32_t member, purpose purpose, uint64_t comm) {
  const muster_comm *root = find_comm(control, MUSTER_ROOT_COMM);
  /* Once the world has formed, a rank that does not answer may be paused, and has until the liveness limit. */
  bool has_formed = root && atomic_load(&root->comm->page->completed) > 0;
  dial *dial = dial_member(control, member, purpose, has_formed ? UINT64_MAX : CONNECT_NS);
  if (!dial) return;
  dial->comm = comm;
  dial->is_first = !control->is_ready;
  control->first_dials += dial->is_first;
}

void dial_again(muster_control *control, int32_t member) {
  dial *dial = dial_member(control, member, FOR_CONTROL, REDIAL_NS);
  if (dial) dial->is_repeat = true;
}

int32_t muster_control_ask(muster_control *control, const char *route, const uint8_t *key, const void *question,
                           uint32_t bytes, int32_t connect_ms) {
  char *copy = malloc(bytes + 1);
  if (!copy) return -ENOMEM;
  memcpy(copy, question, bytes);
  pthread_mutex_lock(&control->lock);
  int32_t id = -EINVAL;
  dial *dial = add_dial(control, route, key, connect_ms * MILLISECOND);
  if (dial) {
    id = dial->id = fresh_id(control);
    dial->question = copy;
    dial->question_bytes = bytes;
  } else {
    free(copy);
  }
  pthread_mutex_unlock(&control->lock);
  return id;
}

void muster_control_withdraw(muster_control *control, int32_t id) {
  pthread_mutex_lock(&control->lock);
  dial *dial = LIST_FIRST(&control->dials);
  while (dial && dial->id != id) dial = LIST_NEXT(dial, chain);
  if (dial) remove_dial(control, dial);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) {
    if (link->id == id) link_close(control, link);
  }
  pthread_mutex_unlock(&control->lock);
}

const uint8_t *dial_key(const dial *dial) {
  return dial->key;
}

static void give_up(muster_control *control, dial *dial, int error) {
  if (dial->purpose == FOR_QUESTION) {
    post_event(control, MUSTER_EVENT_ANSWER, dial->id, error, NULL, 0);
  } else if (dial->purpose != FOR_CONTROL || !control->peers[dial->member].link) {
    report_unreached(control, dial->member, error, dial->is_repeat);
  }
  remove_dial(control, dial);
}

/* A refusal is the peer's own host speaking. No route says only that one of its addresses is not for us. */
static int weight(int error) {
  if (error == ENETUNREACH || error == EADDRNOTAVAIL || error == EAFNOSUPPORT) return 1;
  if (error == ESRCH) return 2;
  if (error == EHOSTUNREACH) return 3;
  if (error == ECONNREFUSED) return 4;
  return error == EMFILE || error == ENFILE ? 6 : 5;
}

static int most_telling_error(const dial *dial) {
  int error = ENETUNREACH;
  for (const attempt *each = dial->attempts; each < dial->attempts + dial->begun; each++) {
    int own = each->link ? ETIMEDOUT : each->error;
    if (weight(own) >= weight(error)) error = own;
  }
  return error;
}

static void note_error(dial *dial, attempt *attempt, int error) {
  attempt->link = NULL;
  attempt->error = error;
  /* A busy listener sheds visitors, and this process may be short of descriptors for a moment. */
  if (error == ECONNRESET || error == EPIPE || error == EAGAIN || error == EMFILE || error == ENFILE) {
    attempt->retry_at = now_ns() + RETRY_NS;
  }
  dial->next_at = 0;
}

static attempt *attempt_of(const link_t *link) {
  attempt *each = link->dial->attempts;
  while (each->link != link) each++;
  return each;
}

void dial_attempt_failed(muster_control *control, link_t *link, int error) {
  dial *dial = link->dial;
  attempt *attempt = attempt_of(link);
  link->dial = NULL;
  note_error(dial, attempt, error);
  /* Once the peer's own host has said no, waiting for its dead ends would only delay the news. */
  bool is_gone = dial->first_is_proven && attempt == dial->attempts && (error == ECONNREFUSED || error == ESRCH);
  if (is_gone || error == EKEYREJECTED) give_up(control, dial, error);
}

void dial_connected(muster_control *control, link_t *link) {
  dial *dial = link->dial;
  /* The network works, so the peer may just be slow, and unless the asker is in a hurry it gets the liveness limit. */
  if (dial->patience >= CONNECT_NS && dial->patience < control->liveness) {
    dial->deadline += control->liveness - dial->patience;
    dial->patience = control->liveness;
  }
  handshake_greet(control, link, dial->instance);
}

void dial_choose(muster_control *control, link_t *link) {
  dial *dial = link->dial;
  attempt *chosen = attempt_of(link);
  if (dial->count > 1 && !dial->first_is_proven) {
    control->known_hosts[dial->host % KNOWN_HOSTS] = (known_host){dial->host, (int)(chosen - dial->attempts)};
  }
  close_attempts(control, dial, link);
  dial->attempts[0] = *chosen;
  dial->begun = dial->count = 1;
}

void dial_succeeded(muster_control *control, link_t *link) {
  dial *dial = link->dial;
  attempt_of(link)->link = NULL;
  link->dial = NULL;
  link->member = dial->member;
  link->id = dial->id;
  link_opened(control, link);
  if (dial->question) link_send(control, link, FRAME_MESSAGE, 0, dial->question, dial->question_bytes);
  remove_dial(control, dial);
}

static void begin(muster_control *control, dial *dial, attempt *attempt) {
  const address *address = &attempt->address;
  attempt->retry_at = 0;
  int dialer = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (dialer < 0 || (connect(dialer, &address->any, address->length) < 0 && errno != EINPROGRESS)) {
    note_error(dial, attempt, errno);
    close_quietly(dialer);
    return;
  }
  attempt->link = link_add(control, dialer, LINK_CONNECTING);
  if (!attempt->link) {
    note_error(dial, attempt, ENOMEM);
    return;
  }
  attempt->link->dial = dial;
  attempt->link->purpose = dial->purpose;
  attempt->link->comm = dial->comm;
}

/* Returns when the dial next needs tending, or 0 if it has ended. */
static int64_t tend(muster_control *control, dial *dial, int64_t now) {
  /* Time that this process spent stopped was no fault of the listener's. */
  if (now > dial->deadline + dial->patience / 4) dial->deadline = now + dial->patience;
  while (now >= dial->next_at && dial->begun < dial->count) {
    dial->next_at = now + (dial->begun == 0 ? HEAD_START_NS : STAGGER_NS);
    begin(control, dial, &dial->attempts[dial->begun++]);
  }
  uint64_t due = dial->begun < dial->count ? (uint64_t)dial->next_at : UINT64_MAX;
  for (attempt *each = dial->attempts; now < dial->deadline && each < dial->attempts + dial->begun; each++) {
    if (each->retry_at && now >= each->retry_at) begin(control, dial, each);
    if (each->retry_at) due = least(due, (uint64_t)each->retry_at);
    if (each->link) due = least(due, (uint64_t)dial->deadline);
  }
  if (now < dial->deadline && due != UINT64_MAX) return (int64_t)most(due, 1);
  give_up(control, dial, most_telling_error(dial));
  return 0;
}

int64_t dials_tend(muster_control *control, int64_t now) {
  int64_t soonest = INT64_MAX;
  for (dial *dial = LIST_FIRST(&control->dials), *next; dial; dial = next) {
    next = LIST_NEXT(dial, chain);
    int64_t due = tend(control, dial, now);
    if (due && due < soonest) soonest = due;
  }
  return soonest;
}
