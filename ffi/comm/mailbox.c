#include "comm/mailbox.h"

#include <errno.h>
#include <sys/mman.h>

/* What a message counts for, besides its data. */
#define OVERHEAD_BYTES 80

static mailbox_pool *pool_of(const comm *comm) {
  return atomic_load_explicit(&comm->pool, memory_order_relaxed);
}

static uint32_t *chains_of(const comm *comm) {
  return (uint32_t *)&pool_of(comm)->cells[pool_cells(comm->page)];
}

int mailbox_lock(comm *comm) {
  mailbox_state *mailbox = &comm->page->mailbox;
  if (!try_lock(&mailbox->lock, comm->driver)) return EBUSY;
  if (mailbox->messages == 0 || comm_pool(comm)) return 0;
  unlock(&mailbox->lock);
  return ENOMEM;
}

void mailbox_unlock(comm *comm, uint32_t version) {
  mailbox_state *mailbox = &comm->page->mailbox;
  bool has_changed = atomic_load(&mailbox->version) != version;
  unlock(&mailbox->lock);
  if (has_changed) bell_ring(comm->lanes[MUSTER_MESSAGES].bell);
}

static void note_change(comm *comm) {
  atomic_fetch_add(&comm->page->mailbox.version, 1);
}

/* ---- Lists are circular, and known by their first message. ---- */

static uint32_t *bucket_for(const comm *comm, int32_t source, uint32_t tag) {
  uint64_t hash = stir(stir((uint32_t)source, 0), tag);
  return &pool_of(comm)->buckets[source == MUSTER_ANY_RANK ? BY_TAG : BY_SOURCE_AND_TAG][hash % MAILBOX_BUCKETS];
}

static message_links *links_of(const comm *comm, uint32_t number, message_list list) {
  return &message_at(comm, number)->links[list];
}

static void set_link(const comm *comm, uint32_t *link, uint32_t number) {
  JOURNAL_SAVE(comm, *link);
  *link = number;
}

static void list_append(const comm *comm, uint32_t *first, message_list list, uint32_t number) {
  if (!*first) set_link(comm, first, number);
  uint32_t last = *first == number ? number : links_of(comm, *first, list)->previous;
  JOURNAL_SAVE(comm, *links_of(comm, number, list));
  *links_of(comm, number, list) = (message_links){last, *first};
  set_link(comm, &links_of(comm, last, list)->next, number);
  set_link(comm, &links_of(comm, *first, list)->previous, number);
}

static void list_remove(const comm *comm, uint32_t *first, message_list list, uint32_t number) {
  message_links own = *links_of(comm, number, list);
  set_link(comm, &links_of(comm, own.previous, list)->next, own.next);
  set_link(comm, &links_of(comm, own.next, list)->previous, own.previous);
  if (*first == number) set_link(comm, first, own.next == number ? 0 : own.next);
}

static void set_state(const comm *comm, message *held, message_state state) {
  JOURNAL_SAVE(comm, held->state);
  held->state = (uint8_t)state;
}

static uint32_t find_from(const comm *comm, uint32_t number, int32_t source, uint32_t tag) {
  uint32_t first = *bucket_for(comm, source, tag);
  while (number) {
    const message *each = message_at(comm, number);
    if (each->tag == tag && (each->source == source || source == MUSTER_ANY_RANK)) break;
    number = each->links[source == MUSTER_ANY_RANK ? BY_TAG : BY_SOURCE_AND_TAG].next;
    if (number == first) return 0;
  }
  return number;
}

uint32_t mailbox_first(const comm *comm, int32_t source, uint32_t tag) {
  return comm->page->mailbox.messages ? find_from(comm, *bucket_for(comm, source, tag), source, tag) : 0;
}

uint32_t mailbox_next_with_tag(const comm *comm, uint32_t number) {
  const message *held = message_at(comm, number);
  uint32_t next = held->links[BY_TAG].next;
  return next == *bucket_for(comm, MUSTER_ANY_RANK, held->tag) ? 0 : find_from(comm, next, MUSTER_ANY_RANK, held->tag);
}

/* ---- Cells ---- */

static uint64_t cells_for(uint64_t bytes) {
  return (bytes + CELL_BYTES - 1) / CELL_BYTES;
}

static bool has_cells(const comm *comm, uint64_t count) {
  const mailbox_state *mailbox = &comm->page->mailbox;
  return count <= (uint64_t)mailbox->spare_cells + pool_cells(comm->page) - 1 - mailbox->used_cells;
}

static uint32_t take_cell(comm *comm) {
  mailbox_state *mailbox = &comm->page->mailbox;
  if (!mailbox->spare_cells) return ++mailbox->used_cells;
  uint32_t cell = mailbox->free_cells;
  mailbox->free_cells = chains_of(comm)[cell];
  mailbox->spare_cells--;
  return cell;
}

/* A chain goes back whole, so that its cells stay in order for the next long message. */
static void free_chain(comm *comm, uint32_t first, uint32_t last, uint64_t count) {
  mailbox_state *mailbox = &comm->page->mailbox;
  chains_of(comm)[last] = mailbox->free_cells;
  mailbox->free_cells = first;
  mailbox->spare_cells += (uint32_t)count;
}

static void take_room(comm *comm, message *held) {
  uint32_t *chains = chains_of(comm);
  comm->page->mailbox.room -= (int64_t)held->bytes + OVERHEAD_BYTES;
  if (held->bytes <= SHORT_MESSAGE_BYTES) return;
  JOURNAL_SAVE(comm, held->first_cell);
  held->filling = held->first_cell = held->last_cell = take_cell(comm);
  for (uint64_t left = cells_for(held->bytes) - 1; left > 0; left--) {
    held->last_cell = chains[held->last_cell] = take_cell(comm);
  }
}

/* How many of the next `bytes`, from `skipped` bytes into a cell, lie side by side. Moves `cell` to where the rest is.
 */
static uint64_t next_run(const comm *comm, uint32_t *cell, uint64_t skipped, uint64_t bytes) {
  const uint32_t *chains = chains_of(comm);
  uint64_t run = CELL_BYTES - skipped;
  for (; run < bytes && chains[*cell] == *cell + 1; run += CELL_BYTES) ++*cell;
  if (run <= bytes) *cell = chains[*cell];
  return least(run, bytes);
}

void mailbox_append(comm *comm, uint32_t number, const char *data, uint64_t bytes) {
  message *held = message_at(comm, number);
  JOURNAL_SAVE(comm, held->arrived);
  JOURNAL_SAVE(comm, held->filling);
  for (uint64_t done = 0, run = bytes; done < bytes; done += run) {
    char *target = held->short_data + held->arrived % CELL_BYTES;
    if (held->first_cell) {
      target = (char *)pool_of(comm)->cells + (uint64_t)held->filling * CELL_BYTES + held->arrived % CELL_BYTES;
      run = next_run(comm, &held->filling, held->arrived % CELL_BYTES, bytes - done);
    }
    memcpy(target, data + done, run);
    held->arrived += run;
  }
  if (held->arrived < held->bytes) return;
  set_state(comm, held, MESSAGE_STORED);
  note_change(comm);
}

bool mailbox_read(const comm *comm, uint32_t number, char *target) {
  const message *held = message_at(comm, number);
  if (!held->first_cell) return comm_copy(comm, target, held->short_data, held->bytes);
  uint32_t cell = held->first_cell;
  for (uint64_t done = 0, run = 0; done < held->bytes; done += run) {
    const char *source = (const char *)pool_of(comm)->cells + (uint64_t)cell * CELL_BYTES;
    run = next_run(comm, &cell, 0, held->bytes - done);
    if (!comm_copy(comm, target + done, source, run)) return false;
  }
  return true;
}

/* ---- Messages ---- */

bool mailbox_add(comm *comm, int32_t source, ring *ring, const record *record, const char *payload) {
  const record_head *head = &record->head;
  if (!comm_pool(comm) || !has_cells(comm, 1 + cells_for(head->length))) return false;
  uint32_t number = take_cell(comm);
  message *added = message_at(comm, number);
  *added = (message){.source = source, .tag = head->tag, .form = head->form, .dtype = head->dtype};
  list_append(comm, bucket_for(comm, source, head->tag), BY_SOURCE_AND_TAG, number);
  list_append(comm, bucket_for(comm, MUSTER_ANY_RANK, head->tag), BY_TAG, number);
  comm->page->mailbox.messages++;
  if (head->kind == RECORD_OFFER) {
    added->bytes = record->bytes;
    added->offer = head->number;
    added->epoch = head->epoch;
    list_append(comm, &ring->offers, AMONG_OFFERS, number);
    note_change(comm);
  } else {
    added->bytes = head->length;
    take_room(comm, added);
    mailbox_append(comm, number, payload, head->length);
  }
  return true;
}

bool mailbox_has_room(const comm *comm, uint64_t bytes) {
  return (int64_t)bytes + OVERHEAD_BYTES <= comm->page->mailbox.room && has_cells(comm, cells_for(bytes));
}

void mailbox_accept(comm *comm, ring *ring, uint32_t number, message_state state) {
  message *held = message_at(comm, number);
  list_remove(comm, &ring->offers, AMONG_OFFERS, number);
  set_state(comm, held, state);
  held->arrived = 0;
  if (state == MESSAGE_STORING) take_room(comm, held);
}

void mailbox_reoffer(comm *comm, ring *ring, uint32_t number) {
  set_state(comm, message_at(comm, number), MESSAGE_OFFERED);
  list_append(comm, &ring->offers, AMONG_OFFERS, number);
  set_link(comm, &ring->offers, number);
  note_change(comm);
}

void mailbox_remove(comm *comm, ring *ring, uint32_t number) {
  mailbox_state *mailbox = &comm->page->mailbox;
  const message *held = message_at(comm, number);
  list_remove(comm, bucket_for(comm, held->source, held->tag), BY_SOURCE_AND_TAG, number);
  list_remove(comm, bucket_for(comm, MUSTER_ANY_RANK, held->tag), BY_TAG, number);
  if (held->state == MESSAGE_OFFERED) list_remove(comm, &ring->offers, AMONG_OFFERS, number);
  if (held->state == MESSAGE_STORING || held->state == MESSAGE_STORED) {
    mailbox->room += (int64_t)held->bytes + OVERHEAD_BYTES;
  }
  if (held->first_cell) free_chain(comm, held->first_cell, held->last_cell, cells_for(held->bytes));
  free_chain(comm, number, number, 1);
  /* Starting afresh puts the cells back in order. */
  if (--mailbox->messages == 0) {
    mailbox->touched_cells = (uint32_t)most(mailbox->touched_cells, mailbox->used_cells);
    mailbox->used_cells = mailbox->spare_cells = 0;
  }
  note_change(comm);
}

void mailbox_trim(comm *comm) {
  mailbox_state *mailbox = &comm->page->mailbox;
  if (mailbox->messages > 0 || (uint64_t)mailbox->touched_cells * CELL_BYTES < MIB || !comm_pool(comm)) return;
  madvise(pool_of(comm), pool_bytes(comm->page), MADV_REMOVE);
  mailbox->touched_cells = 0;
}
