#include "comm/journal.h"

#include "comm/mailbox.h"

typedef enum { IN_PAGE, IN_RING, IN_POOL } saved_area;

/* A process ends between two instructions, so only the compiler could show the agent its writes out of order. */
static void set_in_order(_Atomic uint32_t *word, uint32_t value) {
  atomic_signal_fence(memory_order_seq_cst);
  atomic_store_explicit(word, value, memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
}

static ring *changed_ring(const comm *comm) {
  return atomic_load_explicit(&comm->peers[comm->page->journal.source].inbound, memory_order_relaxed);
}

static char *start_of(const comm *comm, saved_area area) {
  if (area == IN_POOL) return (char *)atomic_load_explicit(&comm->pool, memory_order_relaxed);
  return area == IN_RING ? (char *)changed_ring(comm) : (char *)comm->page;
}

void journal_save(const comm *comm, const void *field, uint32_t bytes) {
  mailbox_journal *journal = &comm->page->journal;
  uintptr_t address = (uintptr_t)field;
  saved_area area = IN_POOL;
  if (address - (uintptr_t)comm->page < sizeof(comm_page)) area = IN_PAGE;
  if (address - (uintptr_t)changed_ring(comm) < sizeof(ring)) area = IN_RING;
  uint32_t count = atomic_load_explicit(&journal->count, memory_order_relaxed);
  saved_field *saved = &journal->fields[count];
  *saved = (saved_field){area, bytes, address - (uintptr_t)start_of(comm, area), 0};
  memcpy(&saved->value, field, bytes);
  set_in_order(&journal->count, count + 1);
}

void journal_begin(comm *comm, int32_t source) {
  mailbox_journal *journal = &comm->page->journal;
  const mailbox_state *mailbox = &comm->page->mailbox;
  journal->source = source;
  const ring *ring = changed_ring(comm);
  journal->grant = atomic_load(&ring->status.grant);
  journal->confirmed = atomic_load(&ring->status.confirmed);
  journal->taken = atomic_load(&ring->taken);
  set_in_order(&journal->count, 0);
  JOURNAL_SAVE(comm, mailbox->messages);
  JOURNAL_SAVE(comm, mailbox->free_cells);
  JOURNAL_SAVE(comm, mailbox->spare_cells);
  JOURNAL_SAVE(comm, mailbox->used_cells);
  JOURNAL_SAVE(comm, mailbox->room);
  JOURNAL_SAVE(comm, ring->stream);
  JOURNAL_SAVE(comm, ring->unseen_in);
  set_in_order(&journal->state, JOURNAL_OPEN);
}

void journal_commit(comm *comm) {
  mailbox_journal *journal = &comm->page->journal;
  ring *ring = changed_ring(comm);
  ring_status *status = &ring->status;
  set_in_order(&journal->state, JOURNAL_WHOLE);
  bool is_news = atomic_load(&status->grant) != journal->grant || atomic_load(&status->confirmed) != journal->confirmed;
  if (is_news) {
    atomic_store(&status->grant, journal->grant);
    atomic_store(&status->confirmed, journal->confirmed);
  }
  atomic_store(&ring->taken, journal->taken);
  set_in_order(&journal->state, JOURNAL_CLOSED);
  if (is_news) intake_tell_sender(comm, journal->source);
}

bool journal_recover(comm *comm) {
  mailbox_journal *journal = &comm->page->journal;
  uint32_t state = atomic_load(&journal->state);
  if (state == JOURNAL_CLOSED) return true;
  if (!comm_pool(comm) || !comm_inbound(comm, journal->source)) return false;
  if (state == JOURNAL_WHOLE) journal_commit(comm);
  for (uint32_t left = state == JOURNAL_OPEN ? atomic_load(&journal->count) : 0; left > 0; left--) {
    const saved_field *saved = &journal->fields[left - 1];
    memcpy(start_of(comm, saved->area) + saved->offset, &saved->value, saved->bytes);
  }
  atomic_store(&journal->state, JOURNAL_CLOSED);
  intake_tell_sender(comm, journal->source);
  return true;
}
