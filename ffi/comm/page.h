/*
 * The page: one rank's state in one communicator, which its agent and all of its clients map. Each of these processes
 * is a driver. It runs its own calls, on its own memory, and the agent is one more.
 *
 * Collectives take tickets, and the call whose ticket is being served has the lease: the right to use the data links,
 * this rank's slots and the engine's cursors. Locks here hold a driver's number and are only ever tried, so a process
 * that is stopped holds up no timeout. The agent learns of a driver's end from its channel, and clears up after it.
 */
#ifndef MUSTER_PAGE_H
#define MUSTER_PAGE_H

#include "transport/ring.h"

enum { MAX_DRIVERS = 256, AGENT_DRIVER = 0 };

typedef _Atomic uint32_t driver_lock;

typedef struct {
  /* Odd while a process has this place. With the place, it makes a name that no other driver has had. */
  _Alignas(CACHE_LINE) _Atomic uint32_t generation;
  _Atomic uint32_t collectives; /* started and not ended */
  _Atomic uint32_t sends;
  muster_activity activity[MUSTER_LANES];
} driver;

/* The sending end of the ring to one rank. */
typedef struct {
  driver_lock writer;
  ring_cursor written;
  ring_cursor taken;
  _Atomic uint32_t offers;
  /* Over TCP: the receiver's last report, and the start of its next. */
  driver_lock reader;
  ring_status status;
  _Atomic uint32_t reported_records;
  uint32_t partial_bytes;
  ring_report partial;
} outbound;

typedef struct {
  _Atomic int32_t lost;       /* a muster_loss_kind */
  _Atomic uint32_t may_send;  /* its agent knows of this rank's ring */
  _Atomic uint32_t is_source; /* this rank's agent knows of its ring */
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  outbound outbound;
} page_peer;

typedef struct {
  driver_lock lock;
  _Atomic uint32_t version;     /* changes whenever a waiting recv should look again */
  _Atomic uint32_t wants_room;  /* some sender waits for it */
  _Atomic uint32_t wants_agent; /* whose doorbell could not be rung */
  uint32_t messages;
  uint32_t free_cells;
  uint32_t spare_cells;   /* how many those are */
  uint32_t used_cells;    /* those past this number are free too */
  uint32_t touched_cells; /* since the pool's memory was last given back */
  int64_t room;
} mailbox_state;

/* See journal.h. The longest change, which adds a message, saves 19 fields. */
enum { JOURNAL_CLOSED, JOURNAL_OPEN, JOURNAL_WHOLE, JOURNAL_FIELDS = 32 };

typedef struct {
  uint32_t area;
  uint32_t bytes;
  uint64_t offset;
  uint64_t value;
} saved_field;

typedef struct {
  _Atomic uint32_t state;
  _Atomic uint32_t count;
  int32_t source;
  /* What that source's ring is to show afterwards. */
  uint32_t confirmed;
  uint64_t grant;
  ring_cursor taken;
  saved_field fields[JOURNAL_FIELDS];
} mailbox_journal;

typedef struct {
  /* These never change. */
  uint64_t id;
  int32_t rank;
  int32_t size;
  int32_t host_size;
  int32_t crowded; /* this host has more ranks than they have CPUs */
  int64_t liveness;
  uint64_t mailbox_bytes;
  uint64_t segment_offset; /* in the host's file, or if this rank shares memory with none, in its own */
  muster_tuning tuning;

  /* News, mostly from the agent. Engine calls are counted from 1, and a call that users count may make several. */
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t failed_from;
  _Atomic uint64_t doomed_from; /* the first engine call that a lost rank cannot have completed */
  _Atomic int32_t first_lost;
  _Atomic uint32_t closed;
  _Atomic uint32_t messages_failed;
  _Atomic uint32_t failure_met; /* a call has ended with it, so not even a message that has arrived is received */
  _Atomic uint32_t epoch;       /* a world of one does not stay failed: this counts up, and ends the calls under way */
  _Atomic uint32_t sources;     /* how many ranks have a ring to this one */
  _Atomic uint32_t fault_state; /* 1 while `fault` is written, and then 2 */
  muster_fault fault;           /* the first with which a driver has failed the world */

  _Alignas(2 * CACHE_LINE) _Atomic uint32_t next_ticket;
  _Atomic uint32_t serving;
  _Atomic uint64_t entered;
  _Atomic uint64_t completed;
  _Atomic uint64_t calls;
  uint32_t host_barriers;
  uint64_t gathered_pieces;

  _Alignas(2 * CACHE_LINE) mailbox_state mailbox;
  _Alignas(CACHE_LINE) mailbox_journal journal;
  driver drivers[MAX_DRIVERS];
  /* After these come four arrays of 32-bit numbers, each with room for every rank: see `page_array`. */
  page_peer peers[];
} comm_page;

typedef enum { HOSTS, SOURCES, CHUNKS_SENT, CHUNKS_RECEIVED, PAGE_ARRAYS } page_array_name;

static inline void *page_array(comm_page *page, page_array_name name) {
  return (uint32_t *)&page->peers[page->size] + (size_t)name * (size_t)page->size;
}

static inline bool try_lock(driver_lock *lock, int32_t driver) {
  uint32_t free = 0;
  return atomic_compare_exchange_strong(lock, &free, (uint32_t)driver + 1);
}

static inline void unlock(driver_lock *lock) {
  atomic_store_explicit(lock, 0, memory_order_release);
}

/* From now on every call on this rank ends at once. */
static inline void page_close(comm_page *page) {
  atomic_store(&page->closed, 1);
  atomic_store(&page->messages_failed, 1);
  atomic_store(&page->failed_from, 0);
}

static inline void lower_to(_Atomic uint64_t *number, uint64_t limit) {
  uint64_t held = atomic_load(number);
  while (limit < held && !atomic_compare_exchange_weak(number, &held, limit)) continue;
}

#endif
