/*
 * The control plane: an agent's listeners, its links to other agents and its channels to its clients, for a root world
 * and all that are split from it. The service thread owns every socket but those that carry calls. `lock` guards all of
 * this, and is never held while a user's memory or a mailbox is touched, so nothing can hold up a heartbeat.
 */
#ifndef MUSTER_CONTROL_H
#define MUSTER_CONTROL_H

#include "comm/comm.h"
#include "control/wire.h"
#include "os/sockets.h"

#include <netinet/in.h>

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
  LINK_PARKED, /* a data link of the root world that has come before this rank's table */
  LINK_CLIENT,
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
  int32_t member;
  uint64_t comm;
  int32_t id; /* of its question, once one has been asked, or of its client */
  bool inbound;
  bool has_spoken; /* a frame has come */
  bool closes_when_sent;
  bool ends_with_reset;
  bool wants_to_write;
  int write_error;
  dial *dial;
  int passed_file;
  int64_t heard_at;
  transcript transcript;
  byte_queue in;
  byte_queue out;
  /* A client's place in the page, and for each rank a bit for each kind of link that it waits for. */
  int32_t driver;
  uint8_t *wanted;
} link_t;

typedef struct {
  muster_loss loss;
  link_t *link; /* a control link */
  bool is_dialed;
  bool shares_stack;
  bool is_excluded;
  byte_queue mail; /* frames that wait for a link */
  const char *route;
} peer;

/* What the agent keeps for each rank of a communicator. */
typedef struct {
  int32_t member;
  uint8_t wants; /* of this rank's drivers, as bits */
  bool is_lost;
  bool is_watching;   /* it is to be told if this rank frees the communicator */
  int64_t stalled_at; /* when one of its links was first seen repeating itself, or 0 */
} comm_rank;

struct muster_comm {
  LIST_ENTRY(muster_comm) chain;
  muster_control *control;
  comm *comm; /* the agent's own hold on it */
  uint64_t id;
  comm_rank *ranks;
  int32_t *rank_of; /* each member's, or NOBODY */
  int32_t drivers;  /* places in the page that have been in use */
  uint32_t version_at_trim;
  /* The inbox thread's: when it is to empty the rings, or 0, and how long it waits if the mailbox is locked. */
  LIST_ENTRY(muster_comm) due_chain;
  int64_t due_at;
  int64_t retry_after;
};

typedef struct notice {
  TAILQ_ENTRY(notice) chain;
  uint32_t bytes; /* of `head` and what follows it: a muster_loss, or a cause */
  muster_notice head;
} notice;

typedef struct event {
  STAILQ_ENTRY(event) chain;
  int32_t fields[4];
  _Alignas(16) char payload[];
} event;

typedef struct inbound inbound;

/* `lock` is taken before the control plane's, and guards the lists but `arrived`. */
typedef struct {
  pthread_mutex_t lock;
  pthread_t thread;
  bool is_started;
  bool closing;
  int poller;
  LIST_HEAD(, inbound) arrived;
  LIST_HEAD(, inbound) links;
  LIST_HEAD(, muster_comm) due;
} inbox;

struct muster_control {
  pthread_mutex_t lock;
  int32_t size;
  int32_t member; /* NOBODY until it starts */
  peer *peers;
  char *routes;
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  uint8_t key[MUSTER_KEY_BYTES];
  uint8_t nonce_seed[MUSTER_KEY_BYTES];
  uint64_t nonces;
  int64_t liveness;
  uint64_t mailbox_bytes;
  int segment_file;
  int doorbell;
  int32_t first_dials; /* still under way */
  bool is_ready;
  bool lacks_segment;
  bool may_be_left_out; /* the others may have gone on without it, so it cannot tell what their ends mean */
  bool has_formed;      /* the root communicator exists, or has */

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

  LIST_HEAD(, muster_comm) comms;
  TAILQ_HEAD(, notice) notices;
  int32_t notice_count;
  inbox inbox;

  STAILQ_HEAD(, event) events;
  event *last_event;
  bool has_lost_events;
  int event_sockets[2];
};

/* Unless they say otherwise, these need the lock. */

/* control.c */
void post_event(muster_control *control, int32_t kind, int32_t id, int32_t code, const void *payload, size_t bytes);
void wake_service(muster_control *control);
void fresh_nonce(muster_control *control, uint8_t nonce[NONCE_BYTES]);
int32_t fresh_id(muster_control *control);
void check_ready(muster_control *control);

/* device.c */
/* Reads the next blank-separated address of a line, and moves past it. */
bool parse_address(const char **text, int32_t port, const uint8_t *instance, address *parsed);
void note_reached_at(muster_control *control, int socket);

/* link.c */
link_t *link_add(muster_control *control, int socket, link_state state);
void link_close(muster_control *control, link_t *link);
/* Takes the socket out of the service's hands, and closes the rest of the link. */
int link_detach(muster_control *control, link_t *link);
/* For a stream with a hole in it, as when memory runs out. Its reader must not take that for an orderly end. */
void link_reset(link_t *link);
/* Also if this process is killed. */
void link_end_with_reset(link_t *link);
void link_write(muster_control *control, link_t *link, const void *data, size_t bytes);
void link_send(muster_control *control, link_t *link, frame_type type, uint64_t number, const void *payload,
               size_t bytes);
/* Returns false if there is no memory. */
bool queue_frame(byte_queue *queue, frame_type type, uint64_t number, const void *payload, size_t bytes);
void link_flush(muster_control *control, link_t *link);
void link_await_room(muster_control *control, link_t *link, bool wants_to_write);
/* Reads at most `limit` more bytes. Returns 0, EAGAIN, EPIPE at its orderly end, or why else the link has ended. */
int link_read(link_t *link, size_t limit);
void links_sweep(muster_control *control);

/* stall.c */
void keep_alive(const muster_control *control, int socket);
void stalls_tend(muster_control *control, int64_t now);

/* handshake.c */
void handshake_greet(muster_control *control, link_t *link, const uint8_t *instance);
/* Returns 0, or why the link must end. */
int handshake_continue(muster_control *control, link_t *link);

/* dial.c */
void parse_instance(const char *route, uint8_t *instance);
void dial_peer(muster_control *control, int32_t member, purpose purpose, uint64_t comm);
/* After a control link was reset. If the member does not answer at once, it has ended. */
void dial_again(muster_control *control, int32_t member);
const uint8_t *dial_key(const dial *dial);
void dial_connected(muster_control *control, link_t *link);
/* The right listener has answered on this link, so the others are given up. */
void dial_choose(muster_control *control, link_t *link);
void dial_succeeded(muster_control *control, link_t *link);
void dial_attempt_failed(muster_control *control, link_t *link, int error);
/* Starts and gives up attempts that are due, and returns when the next are. */
int64_t dials_tend(muster_control *control, int64_t now);
void dials_destroy(muster_control *control);

/* service.c */
void *serve(void *argument);
/* Puts a link that has passed the handshake to its purpose. */
void link_opened(muster_control *control, link_t *link);
/* Acts on the whole frames that a link has read. Returns 0, or why the link must end. */
int link_dispatch(muster_control *control, link_t *link);

/* health.c */
void flood(muster_control *control, frame_type type, uint64_t number, const void *payload, size_t bytes);
/* A loss that this member has seen for itself, and that is not known to be an end. */
muster_loss witnessed(const muster_control *control, int32_t member, int32_t kind, int error);
bool can_vouch_for_ends(muster_control *control);
void note_loss(muster_control *control, muster_loss loss);
/* Makes sure that the loss of this member would be noticed here. */
void watch_member(muster_control *control, int32_t member);
void watch_neighbours(muster_control *control);
int64_t health_tend(muster_control *control, int64_t now);

/* mail.c */
void take_mail(muster_control *control, link_t *link, uint64_t comm, const char *text, uint32_t bytes);
void send_waiting_mail(muster_control *control, link_t *link);
void drop_waiting_mail(peer *peer);

/* notices.c */
/* `payload` is a muster_notice and what follows it. Returns false if that makes no sense. */
bool take_notice(muster_control *control, const char *payload, uint32_t bytes);
/* Marks a rank of a communicator as lost, and dooms the calls that it cannot have completed. */
void lose_rank(muster_comm *comm, muster_loss loss);
void tell_notices(muster_control *control, link_t *link, uint64_t comm);
/* Tells a new link what has flooded of this member's worlds, since that may have been lost with an earlier link. */
void tell_flooded_notices(muster_control *control, link_t *link);
/* Applies what was heard before the communicator existed. */
void apply_notices(muster_comm *comm);
/* Of one that is freed, its doom; with none, all. */
void forget_notices(muster_control *control, const muster_comm *comm);

/* comms.c */
muster_comm *find_comm(const muster_control *control, uint64_t id);
/* Acts on a driver's wish. */
void comm_wants(muster_comm *comm, want want, int32_t rank);
/* Takes over a data or message link. */
void comm_link_opened(muster_control *control, link_t *link);
/* Asks a member that has just been reached for what drivers want of it. */
void send_watches(muster_control *control, link_t *link);
void take_watch(muster_control *control, link_t *link, uint64_t id, bool sends);
void take_watch_reply(muster_control *control, link_t *link, uint64_t id, bool is_open);

/* clients.c */
void client_tend(muster_control *control, link_t *link, uint32_t events);
/* Passes on the links that clients wait for. */
void clients_supply(muster_comm *comm);
void clients_dismiss(muster_comm *comm);

/* inbox.c */
/* Starts the thread if need be. Returns 0 or an errno. */
int inbox_start(muster_control *control);
/* Takes over the receiving end of a message link. Returns 0 or an errno. */
int inbox_adopt(muster_comm *comm, int32_t source, int socket);
/* These two need the inbox's lock too, and no lock, respectively. */
void inbox_forget(muster_comm *comm);
void inbox_stop(muster_control *control);

#endif
