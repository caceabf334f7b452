/*
 * The ring: the queue of records from one rank to another, in memory that the receiver's agent holds. On one host the
 * sender writes it. Between hosts the same records cross a TCP link, and the receiver's agent writes them.
 *
 * A small message is one record, and is sent once that is in the ring. Any other is first offered. The receiver grants
 * one offer at a time, when a recv asks for it or the mailbox has room; the sender streams it; the receiver confirms
 * it; and the sender says that it has seen that. Until it confirms, the receiver may revoke the grant, and the sender
 * starts afresh under the next. So a recv that is interrupted, or killed, loses nothing.
 */
#ifndef MUSTER_RING_H
#define MUSTER_RING_H

#include "os/base.h"

enum {
  RING_RECORDS = 512,
  RING_BYTES = 256 * 1024,
  RECORD_INLINE_BYTES = 32,
  RECORD_BYTES = 64 * 1024, /* the longest payload, and so the longest small message */
};

typedef enum {
  RECORD_MESSAGE,
  RECORD_OFFER, /* number: the sender's id for it, which is never 0 */
  RECORD_DATA,  /* number: the grant's serial */
  RECORD_SEEN,  /* number: the serial that was confirmed */
  RECORD_KINDS
} record_kind;

typedef struct {
  uint8_t kind;
  uint8_t form;
  uint8_t dtype;
  uint8_t unused;
  uint32_t tag;
  uint32_t length; /* of this record's payload */
  uint32_t number;
  uint32_t epoch; /* of an offer: see `comm_page` */
} record_head;

typedef struct {
  _Alignas(CACHE_LINE) _Atomic uint32_t stamp; /* 1 more than its position, once it is whole */
  record_head head;
  uint64_t bytes; /* of an offered message */
  char payload[RECORD_INLINE_BYTES];
} record;

/* Positions count up for ever, and wrap. */
typedef struct {
  uint32_t records;
  uint32_t bytes;
} ring_cursor;

/* What the receiver tells the sender. */
typedef struct {
  _Atomic uint64_t grant; /* a serial in the upper half; in the lower, the id of the offer, or 0 */
  _Atomic uint32_t confirmed;
  _Atomic uint32_t full; /* the mailbox is, so even a small message must be offered */
} ring_status;

/* What goes back over a TCP link. */
typedef struct {
  uint64_t grant;
  uint32_t confirmed;
  uint32_t full;
  uint32_t records; /* that are in the ring, or have been */
  uint32_t unused;
} ring_report;

typedef struct {
  _Alignas(2 * CACHE_LINE) ring_status status;

  _Alignas(2 * CACHE_LINE) _Atomic ring_cursor taken;

  /* The receiver's own, under the mailbox's lock. */
  _Alignas(2 * CACHE_LINE) uint32_t stream; /* the message that is granted, or 0 */
  uint32_t offers;                          /* the list of those that are not */
  uint32_t unseen_in;                       /* 0, or 1 more than the epoch of a confirmation that is not seen yet */

  /* Between the receiver and its agent, for a sender on another host. */
  _Atomic uint32_t agent_waits; /* for room */
  _Atomic uint32_t reported;    /* the last confirmation that has been sent back */
  _Atomic uint32_t is_arriving; /* a message has been acknowledged, and is about to be in the ring */
  _Atomic uint32_t link_ended;

  _Alignas(4 * KIB) record records[RING_RECORDS];
  char data[RING_BYTES];
} ring;

static inline bool record_is_valid(const record *record) {
  const record_head *head = &record->head;
  bool has_payload = head->kind == RECORD_MESSAGE || head->kind == RECORD_DATA;
  if (head->kind == RECORD_OFFER && (head->number == 0 || record->bytes > INT64_MAX / 4)) return false;
  return head->kind < RECORD_KINDS && head->length <= (has_payload ? RECORD_BYTES : 0);
}

/* The position after a record. A payload never wraps, so it may skip the end of the ring. */
static inline ring_cursor ring_next(ring_cursor at, uint32_t length) {
  uint32_t lines = length > RECORD_INLINE_BYTES ? (length + CACHE_LINE - 1) & ~(uint32_t)(CACHE_LINE - 1) : 0;
  uint32_t left = RING_BYTES - at.bytes % RING_BYTES;
  return (ring_cursor){at.records + 1, at.bytes + lines + (lines > left ? left : 0)};
}

static inline record *ring_record(ring *ring, ring_cursor at) {
  return &ring->records[at.records % RING_RECORDS];
}

static inline char *ring_payload(ring *ring, ring_cursor at, uint32_t length) {
  if (length <= RECORD_INLINE_BYTES) return ring_record(ring, at)->payload;
  return ring->data + (length > RING_BYTES - at.bytes % RING_BYTES ? 0 : at.bytes % RING_BYTES);
}

static inline bool ring_fits(ring_cursor taken, ring_cursor end) {
  return end.records - taken.records <= RING_RECORDS && end.bytes - taken.bytes <= RING_BYTES;
}

/* `taken` is the writer's copy, which spares it the receiver's cache line for as long as it shows room. */
static inline bool ring_has_room(ring *ring, ring_cursor *taken, ring_cursor end) {
  if (ring_fits(*taken, end)) return true;
  *taken = atomic_load(&ring->taken);
  return ring_fits(*taken, end);
}

static inline void ring_publish(ring *ring, ring_cursor at) {
  atomic_store(&ring_record(ring, at)->stamp, at.records + 1);
}

/* The receiver's next record, or null. */
static inline record *ring_peek(ring *ring) {
  ring_cursor at = atomic_load_explicit(&ring->taken, memory_order_relaxed);
  record *record = ring_record(ring, at);
  return atomic_load(&record->stamp) == at.records + 1 ? record : NULL;
}

#endif
