/*
 * A world, and the service that runs behind its collectives. Three threads touch it: the caller's, the worker that
 * takes over long calls, and the service thread, which owns every link but those that carry collectives. `lock` guards
 * everything but the engine, which belongs to whoever drives it, and the atomics, through which the service tells it.
 */
#ifndef MUSTER_WORLD_H
#define MUSTER_WORLD_H

#include "comm/engine.h"
#include "control/wire.h"

#include <netinet/in.h>
#include <sys/queue.h>
#include <sys/un.h>

enum { MAX_ADDRESSES = 32, MAX_LISTENERS = MAX_ADDRESSES + 2, KNOWN_HOSTS = 256 };

typedef struct {
  socklen_t length;
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
  };
} address;

typedef struct {
  char *data;
  size_t start;
  size_t end;
  size_t capacity;
} byte_queue;

typedef enum {
  LINK_LISTENING,
  LINK_CONNECTING,
  LINK_AWAITS_HELLO,
  LINK_AWAITS_CHALLENGE,
  LINK_AWAITS_PROOF,
  LINK_AWAITS_WELCOME,
  LINK_OPEN,
  LINK_CLOSED /* until the service's next turn, so that no pointer to it dangles within this one */
} link_state;

typedef struct dial dial;

/* At which of its addresses a host has answered. */
typedef struct {
  uint64_t host;
  int choice;
} known_host;

typedef struct link {
  TAILQ_ENTRY(link) chain;
  int socket;
  link_state state;
  purpose purpose;
  int32_t rank;
  int32_t question; /* its id, once one has been asked on this link */
  bool inbound;
  bool closes_when_sent;
  bool has_more; /* a letter has more chunks for it */
  bool wants_to_write;
  dial *dial;
  int passed_file;
  int64_t heard_at;
  transcript transcript;
  byte_queue in;
  byte_queue out;
} link_t;

typedef struct letter letter;
TAILQ_HEAD(letter_list, letter);

typedef struct {
  _Atomic int data_socket;
  _Atomic int32_t lost; /* a muster_loss_kind */
  bool dialed[PURPOSES];
  link_t *control;
  const char *route;
  int64_t stalled_since;      /* when the collective link was first seen repeating itself, or 0 */
  struct letter_list inbox;   /* in the order sent */
  struct letter_list pending; /* the letters of the inbox that are not complete */
  struct letter_list outbox;
} peer;

typedef struct event {
  STAILQ_ENTRY(event) chain;
  int32_t fields[4];
  char payload[];
} event;

typedef struct {
  pthread_t thread;
  pthread_cond_t wanted;
  bool started;
  bool busy;
  uint32_t repeats;
  double seconds;
} worker;

struct muster_world {
  engine engine;
  _Atomic uint64_t entered; /* calls begun, counted from 1 */
  _Atomic uint64_t completed;
  _Atomic uint64_t doomed_from; /* the first call that a lost rank cannot have completed */
  _Atomic uint64_t failed_from;
  _Atomic int32_t first_lost;
  _Atomic(shm_segment *) segment;
  _Atomic int32_t standing_dials; /* to neighbours, still under way */
  int engine_bell;
  worker worker;

  _Alignas(CACHE_LINE) pthread_mutex_t lock;
  int32_t size;
  int32_t rank; /* NOBODY until the world starts */
  peer *peers;
  char *routes;
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  uint8_t key[MUSTER_KEY_BYTES];
  uint8_t nonce_seed[MUSTER_KEY_BYTES];
  uint64_t nonces;
  int64_t liveness;
  int segment_file;

  pthread_t service;
  bool service_started;
  bool closing;
  int poller;
  int service_bell;
  TAILQ_HEAD(, link) links;
  LIST_HEAD(, dial) dials;
  address reached_at; /* the first of this host's addresses at which another host has proved itself */
  known_host known_hosts[KNOWN_HOSTS];
  int32_t next_id;
  int32_t visitor_limit;
  int64_t accept_paused_until;
  int64_t starved_since; /* of descriptors to accept with, or 0 */
  int64_t stalls_checked_at;
  int64_t beat_at;

  muster_loss first_loss;
  char *cause;
  uint32_t cause_bytes;
  int64_t mailbox_room; /* below zero while it holds a letter that a recv asked for */

  bool mailbox_overflowed; /* some letter waits for room */

  STAILQ_HEAD(, event) events;
  event *last_event;
  int event_sockets[2];
};

/* world.c */
void post_event(muster_world *world, int32_t kind, int32_t id, int32_t code, const void *payload, size_t bytes);
void wake_engine(muster_world *world);
void wake_service(muster_world *world);
void fresh_nonce(muster_world *world, uint8_t nonce[NONCE_BYTES]);
int32_t fresh_id(muster_world *world);
/* Maps the segment from this file, which stays open. Returns 0 or an errno. */
int attach_segment(muster_world *world, int file);
/* Asks for the collective link to a rank. Takes the lock. */
void request_link(muster_world *world, int32_t rank);

/* The collective link to a rank, or -1 while it is being made. */
static inline int world_link(muster_world *world, int32_t rank) {
  int socket = atomic_load(&world->peers[rank].data_socket);
  if (socket < 0) request_link(world, rank);
  return socket;
}

/* device.c */
/* Reads the next blank-separated address of a line, and moves past it. */
bool parse_address(const char **text, int32_t port, const uint8_t *instance, address *parsed);

void note_reached_at(muster_world *world, int socket);

/* link.c */
link_t *link_add(muster_world *world, int socket, link_state state);
void link_close(muster_world *world, link_t *link);
/* Takes the socket out of the service's hands, and closes the rest of the link. */
int link_detach(muster_world *world, link_t *link);
void link_write(muster_world *world, link_t *link, const void *data, size_t bytes);
/* Queues a frame and returns the room for its payload; null if the link is gone. Flush it afterwards. */
char *link_draft(link_t *link, frame_type type, uint64_t number, size_t bytes);
void link_send(muster_world *world, link_t *link, frame_type type, uint64_t number, const void *payload, size_t bytes);
void link_flush(muster_world *world, link_t *link);
/* Reads at most `limit` more bytes. Returns 0, EAGAIN, or why the link has ended. */
int link_read(link_t *link, size_t limit);
void links_sweep(muster_world *world);

/* stall.c */
void keep_alive(const muster_world *world, int socket);
void stalls_tend(muster_world *world, int64_t now);

/* handshake.c */
void handshake_greet(muster_world *world, link_t *link, const uint8_t *instance);
/* Returns 0, or why the link must end. */
int handshake_continue(muster_world *world, link_t *link);

/* dial.c */
void dial_peer(muster_world *world, int32_t rank, purpose purpose);
const uint8_t *dial_key(const dial *dial);
void dial_connected(muster_world *world, link_t *link);
/* The right listener has answered on this link, so the others are given up. */
void dial_choose(muster_world *world, link_t *link);
void dial_succeeded(muster_world *world, link_t *link);
void dial_attempt_failed(muster_world *world, link_t *link, int error);
/* Starts and gives up attempts that are due, and returns when the next are. */
int64_t dials_tend(muster_world *world, int64_t now);
void dials_destroy(muster_world *world);

/* service.c */
void *serve(void *argument);
/* Puts a link that has passed the handshake to its purpose. */
void link_opened(muster_world *world, link_t *link);
/* Acts on the whole frames that a link has read. Returns 0, or why the link must end. */
int link_dispatch(muster_world *world, link_t *link);

/* health.c */
void note_loss(muster_world *world, muster_loss loss, uint64_t doomed_from);
void note_failure(muster_world *world, uint64_t failed_from, const void *cause, uint32_t bytes);
void tell_news(muster_world *world, link_t *link);
/* Makes sure that the loss of this rank would be noticed here. The second takes the lock. */
void watch_rank(muster_world *world, int32_t rank);
void request_watch(muster_world *world, int32_t rank);
void watch_neighbours(muster_world *world);
int64_t health_tend(muster_world *world, int64_t now);

/* mailbox.c */
/* Returns false for a frame that makes no sense. */
bool mail_receive(muster_world *world, link_t *link, const frame *frame, const char *payload);
/* Offers waiting letters, and queues the next chunk if the link has room. */
void mail_pump(muster_world *world, int32_t rank);
void mail_destroy(muster_world *world, peer *peer);

#endif
