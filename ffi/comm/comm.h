/*
 * A communicator, as one driver holds it: its mappings of the shared memory, its copies of the links, and its requests.
 *
 * A request runs in one of two lanes, collectives or messages. Any thread that waits for a request makes progress on
 * its whole lane, and a worker thread does so for requests that nobody waits for. A collective goes from
 * `request_start` through collective.c, which takes the lease and says which engine calls to make, to engine.c, which
 * runs their plans over the transports.
 */
#ifndef MUSTER_COMM_H
#define MUSTER_COMM_H

#include "comm/descriptor.h"
#include "comm/engine.h"
#include "comm/page.h"

#include <poll.h>
#include <sys/queue.h>

/* What a driver can ask of its agent about one rank. The first two are answered with a socket. */
typedef enum {
  WANT_DATA_LINK,
  WANT_MESSAGE_LINK,
  WANT_WATCH,   /* that the loss of that rank, or its leaving, be noticed */
  WANT_TO_SEND, /* the same, and that its agent look at this rank's ring */
  WANTS
} want;
enum { LINK_KINDS = WANT_MESSAGE_LINK + 1 };

typedef struct comm comm;
typedef struct request request;
TAILQ_HEAD(request_list, request);

/* How the agent and a client differ. */
typedef struct {
  /* It must not wait for the answer, which is a socket in `links` or news in the page, and then `comm_wake`. */
  void (*ask)(comm *comm, want want, int32_t rank);
  /* Only the agent works on mapped files, and so needs these two. See guard.h. */
  bool (*run_guarded)(void (*function)(void *), void *argument);
  int32_t (*copy)(void *target, const void *source, uint64_t bytes);
} driver_kind;

/* Why a lane can go no further. */
typedef struct {
  bool moved; /* something has happened, so it may be worth another look at once */
  bool on_bell;
  bool is_contended; /* nothing will announce that a lock is free */
  bool has_deadline;
  int sockets;
  struct pollfd polled[8];
} lane_wait;

/* A look at a lane. One in many is a review, which also acts on timeouts and lost ranks. */
typedef struct {
  int64_t now;     /* 0 unless it is a review; without the time for which this process was suspended */
  int64_t stalled; /* since the lane last moved */
  bool is_slow;    /* the lane has been stalled for longer than peers that are at work would take */
  lane_wait wait;
} look;

typedef struct {
  _Atomic(request *) started; /* the newest first, until a look moves them to `active` */
  _Atomic bool has_news;      /* a request has been resumed or cancelled */
  _Atomic int waiters;
  _Atomic int detached;
  _Atomic int64_t suspended; /* in all */
  _Atomic int64_t suspended_until;
  bell *bell;

  pthread_mutex_t lock; /* held for a look, and never while waiting */
  struct request_list active;

  pthread_mutex_t worker_lock;
  pthread_cond_t worker_changed;
  bool has_worker;
  bool closing;
  comm *comm;
} lane;

/* What this driver alone knows of one rank. */
typedef struct {
  _Atomic int links[LINK_KINDS]; /* sockets, or -1 */
  _Atomic uint8_t asked;         /* a bit for each want */
  _Atomic(ring *) inbound;
  ring *outbound;
  /* The last looks at the sends in which one to this rank could not start, and in which its agent was rung. */
  uint32_t blocked_in;
  uint32_t rung_in;
} comm_peer;

typedef struct mailbox_pool mailbox_pool;

#define DOORBELL_PREFIX "muster-doorbell-"

/* The descriptors that a driver needs. They stay their giver's, and must stay open. */
typedef struct {
  int page;     /* -1 if the memory is this process's alone */
  int segment;  /* the host's */
  int doorbell; /* a datagram socket, for waking agents */
} comm_files;

struct comm {
  comm_page *page;
  int32_t rank;
  int32_t size;
  int32_t driver;
  uint32_t name; /* of this driver, in claims on messages */
  const driver_kind *kind;
  void *owner;
  comm_files files;
  comm_peer *peers;
  _Atomic int link_error; /* why a link that was asked for could not be taken */
  _Atomic(mailbox_pool *) pool;
  engine engine;
  lane lanes[MUSTER_LANES];

  /* The lane of messages. */
  uint32_t looks;
  uint32_t mailbox_seen; /* its version when the requests were last matched */
  bool must_match;
  uint32_t next_source;
  uint32_t receives;
  /* The lane of collectives. */
  bool is_counted;   /* the call that has the lease */
  uint64_t *offsets; /* room for an all-to-all's */
  char *buffer;      /* for the exchange of sizes */
  uint64_t buffer_bytes;
};

typedef struct {
  uint32_t phase;
  bool is_running; /* an engine call */
  bool looked_last;
  bool is_relayed;
  int64_t stranded_since;
  char *copy; /* of an input that overlaps the output */
} collective_state;

typedef struct {
  uint32_t phase;
  uint32_t id;
  uint32_t serial;
  uint64_t moved;
  int32_t link_error;
  int64_t stranded_since;
  uint32_t written; /* of a record that is partly on a link */
  uint32_t records; /* that the receiver must have for this one to be there */
} send_state;

typedef struct {
  uint32_t phase;
  uint32_t message; /* the one that it has claimed */
  uint32_t serial;
  bool has_bad_page;
} receive_state;

struct request {
  TAILQ_ENTRY(request) chain;
  request *older;
  comm *comm;
  /* Called once a detached request has ended or paused, by when it may have been freed, and so with `context` alone. */
  void (*notify)(comm *comm, uint64_t context);
  uint64_t context;
  _Atomic bool cancelled;
  uint32_t epoch;
  int64_t waiting_since;
  union {
    collective_state collective;
    send_state send;
    receive_state receive;
  };
  muster_arguments arguments;
};

/* ---- comm.c ---- */

/* Makes the page of a new communicator. Returns its file, or -1 if it could only be `mapped`; null with errno set. */
int page_create(const muster_comm_plan *plan, uint64_t mailbox_bytes, comm_page **mapped);
/* Takes over `mapped`, or if that is null maps `files.page`. Null with errno set on failure. */
comm *comm_open(comm_files files, comm_page *mapped, int32_t driver, const driver_kind *kind, void *owner);
/* No request may be under way, and no thread waiting. It closes the links. */
void comm_close(comm *comm);
/* For a forked child, which has nothing else of it. */
void comm_close_links(comm *comm);
/* Has every waiting call of this rank, in any process, look at the news. */
void comm_wake(comm *comm);
/* Null if the ring cannot be mapped. */
ring *comm_inbound(comm *comm, int32_t source);
ring *comm_outbound(comm *comm, int32_t target);
mailbox_pool *comm_pool(comm *comm);
/* Has the agent of a rank on this host, or this rank's own, empty its rings and pass on their status. */
void comm_ring_agent(comm *comm, int32_t rank);
/* Fails the world on this rank, at once and for every driver. It is for the agent to tell the other ranks. */
void comm_fail_here(comm *comm, const muster_fault *fault);

static inline bool is_local(const comm *comm, int32_t rank) {
  return comm->engine.member_of[rank] != NOBODY;
}

/* Asks once. */
static inline void comm_ask(comm *comm, want want, int32_t rank) {
  _Atomic uint8_t *asked = &comm->peers[rank].asked;
  uint8_t bit = (uint8_t)(1U << want);
  if (!(atomic_load(asked) & bit) && !(atomic_fetch_or(asked, bit) & bit)) comm->kind->ask(comm, want, rank);
}

/* The link to a rank, or -1 while it is being made. */
static inline int comm_link(comm *comm, want kind, int32_t rank) {
  int socket = atomic_load(&comm->peers[rank].links[kind]);
  if (socket < 0) comm_ask(comm, kind, rank);
  return socket;
}

/* Returns false where a mapped file has been cut short. */
static inline bool comm_copy(const comm *comm, void *target, const void *source, uint64_t bytes) {
  if (comm->kind->copy) return comm->kind->copy(target, source, bytes) == 0;
  if (bytes) memcpy(target, source, bytes);
  return true;
}

/* ---- progress.c: the life of a request. Its memory is the caller's, and must stay until it has ended. ---- */

/* Untyped bytes in the form MUSTER_FORM_BINARY, with no name and no timeout. */
static inline void request_init(request *request, comm *comm, uint8_t operation) {
  memset(request, 0, offsetof(struct request, arguments.call.text));
  request->comm = comm;
  request->arguments.call.operation = operation;
  request->arguments.call.dtype = MUSTER_UNTYPED;
  request->arguments.form = MUSTER_FORM_BINARY;
  request->arguments.timeout = -1;
}

/* A place among the collectives, for MUSTER_FLAG_HAS_TICKET. Some request must give it up in the end. */
uint32_t comm_take_ticket(comm *comm);
/* Takes its place in the order. The arguments must make sense: ranks in range, and a fold for the type and operator. */
void request_start(request *request);
/*
 * Makes progress until the request ends or pauses, and returns its status. That is still MUSTER_PENDING, or
 * MUSTER_DETACHED, after about `patience` nanoseconds of waiting, unless that is negative; or sooner, upon a signal.
 * With a patience of 0 it spins for a few microseconds at most. `clock` carries one wait over several of these.
 */
typedef struct {
  int64_t stalled_since;
  bool has_called_agent;
} wait_clock;
uint32_t request_wait(request *request, int64_t patience, wait_clock *clock);
/* Leaves a pending request to a worker thread, and returns its status. `notify` follows only MUSTER_DETACHED. */
uint32_t request_detach(request *request);
/* After MUSTER_NEEDS_ROOM or MUSTER_RECEIVED. The request is then pending. */
void request_resume(request *request);
/*
 * From any thread. A request that has not ended yet soon does, at the next wait, and from then on leaves its buffers
 * alone. A recv then either is done or has consumed nothing. Any other request that was not done fails the world.
 */
void request_cancel(request *request);
/* The same, but a request that is paused stays so. */
void request_interrupt(request *request);

/* Of the timeout of a request that has ended, or INT64_MAX if it has none. */
int64_t request_time_left(const request *request);

static inline uint32_t request_status(const request *request) {
  return atomic_load_explicit((const _Atomic uint32_t *)&request->arguments.status, memory_order_acquire);
}

static inline bool is_pending(uint32_t status) {
  return status >= MUSTER_PENDING;
}

/* ---- Between the lanes and progress.c ---- */

void lanes_init(comm *comm);
void lanes_destroy(comm *comm);
/* Ends or pauses the request. Its owner may free it at once, so this is the last use of it. */
void request_settle(lane *lane, request *request, uint32_t status);
muster_fault *request_fault(request *request, int32_t kind, int32_t rank, int error);
/* In a review: whether the request has waited for its whole timeout. If so, its fault says that. */
bool request_is_overdue(request *request, look *look, int32_t awaited);
/* Sets `output` for a result of `output_bytes`, as the flags say. Returns MUSTER_DONE, _FAULTED or _NEEDS_ROOM. */
uint32_t request_find_room(request *request, bool has_asked, int32_t giver);
void wait_on_socket(look *look, int socket, short events);
void activity_begin(comm *comm, int32_t lane, const muster_call *call);
void activity_end(comm *comm, int32_t lane);
/* Whether a wait for a rank, perhaps on a socket, can no longer end well. */
bool is_beyond_hope(const comm *comm, int32_t rank, int socket, int64_t stalled);

static inline bool messages_have_failed(const request *request) {
  const comm_page *page = request->comm->page;
  return atomic_load(&page->messages_failed) || atomic_load(&page->epoch) != request->epoch;
}

static inline int32_t message_failure(const comm *comm) {
  return atomic_load(&comm->page->closed) ? MUSTER_FAULT_CLOSED : MUSTER_FAULT_FAILED;
}

/* Once a world is freed its segment may be emptied at any moment, so what a call has read from it does not count. */
static inline uint32_t unless_closed(request *request, uint32_t status) {
  if (status != MUSTER_DONE || !atomic_load(&request->comm->page->closed)) return status;
  request_fault(request, MUSTER_FAULT_CLOSED, NOBODY, 0);
  return MUSTER_FAULTED;
}

/* A rank that fails tells the others why before it goes. This is how long that news has to overtake its loss. */
#define GRACE_NS (250 * MILLISECOND)
/* A wait this long may be for a rank that has gone. */
#define SUSPICION_NS (50 * MILLISECOND)

void collectives_look(comm *comm, look *look);
void sends_look(comm *comm, look *look);
void receives_look(comm *comm, look *look, bool has_news);

#endif
