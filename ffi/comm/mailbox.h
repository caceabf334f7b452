/*
 * The mailbox: the messages that have left their rings and have not been received, in memory that all of a rank's
 * processes share. Two hash tables find the oldest with a given source and tag, or tag alone, in constant time.
 *
 * Memory comes in cells of one size, chained, so that it never fragments. A message takes one, and more for its data if
 * that is not short. Cells go by number, since each process maps the pool at an address of its own; 0 is none.
 * Everything here needs the mailbox's lock, and whatever changes it needs an open journal.
 */
#ifndef MUSTER_MAILBOX_H
#define MUSTER_MAILBOX_H

#include "comm/journal.h"

enum { CELL_BYTES = 128, SHORT_MESSAGE_BYTES = 56, MAILBOX_BUCKETS = 1 << 16 };

typedef enum { BY_SOURCE_AND_TAG, BY_TAG, AMONG_OFFERS, MESSAGE_LISTS } message_list;

typedef enum {
  MESSAGE_OFFERED,
  MESSAGE_STORING, /* granted, and coming into cells */
  MESSAGE_STORED,
  MESSAGE_STREAMING /* granted, and coming straight into the buffer of the recv that has claimed it */
} message_state;

typedef struct {
  uint32_t previous;
  uint32_t next;
} message_links;

typedef struct {
  message_links links[MESSAGE_LISTS];
  int32_t source;
  uint32_t tag;
  uint8_t state;
  uint8_t form;
  uint8_t dtype;
  _Atomic uint32_t claim; /* the name of the driver that is receiving it; void once that driver has gone */
  uint32_t first_cell;
  uint32_t last_cell;
  uint32_t offer;
  uint32_t epoch;
  uint64_t bytes;
  uint64_t arrived;
  union {
    char short_data[SHORT_MESSAGE_BYTES];
    uint32_t filling;  /* the cell that the next data goes to */
    request *receiver; /* in the process that has the claim */
  };
} message;

struct mailbox_pool {
  uint32_t buckets[AMONG_OFFERS][MAILBOX_BUCKETS];
  /* After the cells comes, for each, the number of the next in its chain. */
  union {
    message message;
    char data[CELL_BYTES];
  } cells[];
};
_Static_assert(sizeof(message) == CELL_BYTES, "a message takes one cell");

/* Short messages take twice the room that they are charged, and each sender may overshoot the limit a little. */
static inline uint32_t pool_cells(const comm_page *page) {
  return (uint32_t)((2 * page->mailbox_bytes + 4 * MIB + (uint64_t)page->size * 64 * KIB) / CELL_BYTES);
}

static inline uint64_t pool_bytes(const comm_page *page) {
  return sizeof(mailbox_pool) + (uint64_t)pool_cells(page) * (CELL_BYTES + sizeof(uint32_t));
}

static inline message *message_at(const comm *comm, uint32_t number) {
  return &atomic_load_explicit(&comm->pool, memory_order_relaxed)->cells[number].message;
}

/* Also maps the pool, if the mailbox holds anything. Returns 0, EBUSY or ENOMEM. */
int mailbox_lock(comm *comm);
/* Tells the other drivers of any change since `version`. */
void mailbox_unlock(comm *comm, uint32_t version);

/* The oldest message with that tag from that source, which may be MUSTER_ANY_RANK. */
uint32_t mailbox_first(const comm *comm, int32_t source, uint32_t tag);
/* The next with the same tag, from any source. */
uint32_t mailbox_next_with_tag(const comm *comm, uint32_t number);
/* Adds a small message, or an offer. Returns false if there is no memory. */
bool mailbox_add(comm *comm, int32_t source, ring *ring, const record *record, const char *payload);
bool mailbox_has_room(const comm *comm, uint64_t bytes);
/* Takes an offer off its ring's list, with or without cells for its data. */
void mailbox_accept(comm *comm, ring *ring, uint32_t number, message_state state);
/* Makes a message that was streaming an offer again. */
void mailbox_reoffer(comm *comm, ring *ring, uint32_t number);
void mailbox_append(comm *comm, uint32_t number, const char *data, uint64_t bytes);
/* Returns false where `target` maps a file that has been cut short. */
bool mailbox_read(const comm *comm, uint32_t number, char *target);
void mailbox_remove(comm *comm, ring *ring, uint32_t number);
/* Gives the pool's memory back to the system, if the mailbox is empty. */
void mailbox_trim(comm *comm);

/* ---- intake.c: from the rings into the mailbox, or past it ---- */

typedef enum {
  INTAKE_IDLE,
  INTAKE_MOVED,
  INTAKE_DELIVERED, /* a small message, to the recv that waits */
  INTAKE_NO_MEMORY
} intake_result;

/*
 * Takes what a source's ring holds. `waiting` is a recv with nothing in the mailbox to wait behind, or null; this stops
 * at the first message for it. Only a caller that `is_receiver`, holding its lane's lock, may write to its driver's
 * buffers.
 */
intake_result intake_drain(comm *comm, int32_t source, request *waiting, bool is_receiver);
/* Grants that source's next offer for which the mailbox has room, and says whether small messages are welcome. */
void intake_grant_room(comm *comm, int32_t source);
/* Returns false if the ring is busy with another message. */
bool intake_grant_to(comm *comm, uint32_t number, request *receiver);
/* Lets the sender of a streamed message finish, and removes that message. */
void intake_confirm(comm *comm, uint32_t number);
/* For when a message has left the mailbox: has the agent grant its room to a sender that waits. */
void intake_offer_room(comm *comm);
/* Takes back the grant of a message whose recv has gone. */
void intake_revoke_if_orphaned(comm *comm, int32_t source);
/* That its ring has changed. One on another host hears by way of this rank's agent. */
void intake_tell_sender(comm *comm, int32_t source);
bool is_claimed(const comm *comm, const message *message);
/* Whether the rest of an offered message will never come. */
bool is_withdrawn(comm *comm, const message *message);
/* receive.c: whether a small message could go straight to this recv, and did. */
bool deliver_directly(request *request, int32_t source, const record *record, const char *payload);

static inline bool is_for(const request *request, int32_t source, uint32_t tag) {
  const muster_call *call = &request->arguments.call;
  return call->count == tag && (call->root == source || call->root == MUSTER_ANY_RANK);
}

#endif
