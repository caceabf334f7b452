/* The receiving end of the rings, as ring.h describes them. Whichever driver holds the mailbox's lock runs it. */
#include "comm/mailbox.h"

bool is_claimed(const comm *comm, const message *message) {
  uint32_t claim = atomic_load(&message->claim);
  if (!claim) return false;
  uint32_t generation = atomic_load(&comm->page->drivers[claim % MAX_DRIVERS].generation);
  return claim == generation * MAX_DRIVERS + claim % MAX_DRIVERS;
}

bool is_withdrawn(comm *comm, const message *message) {
  if (message->state == MESSAGE_STORED || (message->state == MESSAGE_STREAMING && message->arrived == message->bytes)) {
    return false;
  }
  if (message->epoch != atomic_load(&comm->page->epoch) && comm->size == 1) return true;
  return atomic_load(&comm->page->peers[message->source].lost) && !ring_peek(comm_inbound(comm, message->source));
}

void intake_tell_sender(comm *comm, int32_t source) {
  const engine *engine = &comm->engine;
  if (is_local(comm, source)) {
    bell_ring(&engine->segment->ranks[engine->member_of[source]].bells[MUSTER_MESSAGES]);
  } else {
    comm_ring_agent(comm, comm->rank);
  }
}

static uint32_t serial_of(uint64_t grant) {
  return (uint32_t)(grant >> 32);
}

static void set_grant(comm *comm, ring *ring, uint32_t number) {
  mailbox_journal *journal = &comm->page->journal;
  uint64_t serial = most((uint32_t)(serial_of(journal->grant) + 1), 1);
  ring->stream = number;
  journal->grant = serial << 32 | (number ? message_at(comm, number)->offer : 0);
}

static void confirm(comm *comm, ring *ring) {
  mailbox_journal *journal = &comm->page->journal;
  ring->stream = 0;
  ring->unseen_in = atomic_load(&comm->page->epoch) + 1;
  journal->confirmed = serial_of(journal->grant);
}

static bool is_busy(const comm *comm, const ring *ring) {
  return ring->stream || ring->unseen_in == atomic_load(&comm->page->epoch) + 1;
}

static void ask_for_grants(comm *comm) {
  atomic_fetch_add(&comm->page->mailbox.version, 1);
  comm_ring_agent(comm, comm->rank);
}

void intake_revoke_if_orphaned(comm *comm, int32_t source) {
  ring *ring = comm_inbound(comm, source);
  const message *streamed = ring->stream ? message_at(comm, ring->stream) : NULL;
  if (!streamed || streamed->state != MESSAGE_STREAMING || is_claimed(comm, streamed)) return;
  journal_begin(comm, source);
  mailbox_reoffer(comm, ring, ring->stream);
  set_grant(comm, ring, 0);
  journal_commit(comm);
}

bool intake_grant_to(comm *comm, uint32_t number, request *receiver) {
  message *offered = message_at(comm, number);
  ring *ring = comm_inbound(comm, offered->source);
  if (is_busy(comm, ring)) return false;
  journal_begin(comm, offered->source);
  mailbox_accept(comm, ring, number, MESSAGE_STREAMING);
  offered->receiver = receiver;
  set_grant(comm, ring, number);
  journal_commit(comm);
  return true;
}

void intake_confirm(comm *comm, uint32_t number) {
  ring *ring = comm_inbound(comm, message_at(comm, number)->source);
  confirm(comm, ring);
  mailbox_remove(comm, ring, number);
}

void intake_offer_room(comm *comm) {
  _Atomic uint32_t *wants_room = &comm->page->mailbox.wants_room;
  if (atomic_load(wants_room) && atomic_exchange(wants_room, 0)) comm_ring_agent(comm, comm->rank);
}

static void drop_if_withdrawn(comm *comm, ring *ring, uint32_t number) {
  const message *held = message_at(comm, number);
  if (!is_withdrawn(comm, held) || is_claimed(comm, held)) return;
  journal_begin(comm, held->source);
  if (ring->stream == number) set_grant(comm, ring, 0);
  mailbox_remove(comm, ring, number);
  journal_commit(comm);
  intake_offer_room(comm);
}

/* They would stand in the way of whole messages with the same tag. */
static void drop_withdrawn(comm *comm, int32_t source, ring *ring) {
  if (comm->size > 1 && !atomic_load(&comm->page->peers[source].lost)) return;
  if (ring->stream) drop_if_withdrawn(comm, ring, ring->stream);
  uint32_t last = ring->offers ? message_at(comm, ring->offers)->links[AMONG_OFFERS].previous : 0;
  for (uint32_t number = ring->offers, next = 0; number; number = next) {
    next = number == last ? 0 : message_at(comm, number)->links[AMONG_OFFERS].next;
    drop_if_withdrawn(comm, ring, number);
  }
}

static void set_full(comm *comm, int32_t source, ring *ring) {
  uint32_t full = comm->page->mailbox.room <= 0;
  if (full) atomic_store(&comm->page->mailbox.wants_room, 1);
  if (atomic_load(&ring->status.full) == full) return;
  atomic_store(&ring->status.full, full);
  intake_tell_sender(comm, source);
}

void intake_grant_room(comm *comm, int32_t source) {
  ring *ring = comm_inbound(comm, source);
  if (!ring) return;
  set_full(comm, source, ring);
  for (uint32_t number = ring->offers; number && !is_busy(comm, ring);) {
    const message *offered = message_at(comm, number);
    if (!is_claimed(comm, offered) && mailbox_has_room(comm, offered->bytes)) {
      journal_begin(comm, source);
      mailbox_accept(comm, ring, number, MESSAGE_STORING);
      set_grant(comm, ring, number);
      if (offered->bytes == 0) {
        mailbox_append(comm, number, NULL, 0);
        confirm(comm, ring);
      }
      journal_commit(comm);
      return;
    }
    atomic_store(&comm->page->mailbox.wants_room, 1);
    number = offered->links[AMONG_OFFERS].next;
    if (number == ring->offers || comm->page->mailbox.room <= 0) return;
  }
}

/* Returns false if the data is for another driver to take. Data under a grant that was revoked is dropped. */
static bool take_data(comm *comm, int32_t source, ring *ring, const record_head *head, const char *payload,
                      bool is_receiver) {
  intake_revoke_if_orphaned(comm, source);
  message *granted = ring->stream && head->number == serial_of(atomic_load(&ring->status.grant))
                         ? message_at(comm, ring->stream)
                         : NULL;
  if (!granted || head->length > granted->bytes - granted->arrived) return true;
  if (granted->state == MESSAGE_STORING) {
    journal_begin(comm, source);
    mailbox_append(comm, ring->stream, payload, head->length);
    if (granted->state == MESSAGE_STORED) confirm(comm, ring);
    return true;
  }
  if (atomic_load(&granted->claim) != comm->name || !is_receiver) return false;
  request *receiver = granted->receiver;
  char *target = (char *)receiver->arguments.output + granted->arrived;
  if (granted->bytes >= UNCACHED_BYTES && !comm->kind->copy) {
    copy_past_cache(target, payload, head->length);
  } else {
    receiver->receive.has_bad_page |= !comm_copy(comm, target, payload, head->length);
  }
  granted->arrived += head->length;
  if (granted->arrived == granted->bytes || receiver->receive.has_bad_page) {
    atomic_fetch_add(&comm->page->mailbox.version, 1);
  }
  return true;
}

static void pass_record(comm *comm, int32_t source, ring *ring, ring_cursor end) {
  if (journal_is_open(comm)) {
    comm->page->journal.taken = end;
    journal_commit(comm);
  } else {
    atomic_store(&ring->taken, end);
  }
  if (is_local(comm, source) || (atomic_load(&ring->agent_waits) && atomic_exchange(&ring->agent_waits, 0))) {
    intake_tell_sender(comm, source);
  }
}

intake_result intake_drain(comm *comm, int32_t source, request *waiting, bool is_receiver) {
  ring *ring = comm_inbound(comm, source);
  if (!ring) return INTAKE_NO_MEMORY;
  intake_result result = INTAKE_IDLE;
  intake_revoke_if_orphaned(comm, source);
  for (int taken = 0; taken < RING_RECORDS; taken++) {
    const record *record = ring_peek(ring);
    if (!record) break;
    const record_head *head = &record->head;
    ring_cursor at = atomic_load_explicit(&ring->taken, memory_order_relaxed);
    ring_cursor end = ring_next(at, head->length);
    const char *payload = ring_payload(ring, at, head->length);
    bool is_awaited = false;
    if (head->kind == RECORD_DATA) {
      if (!take_data(comm, source, ring, head, payload, is_receiver)) break;
    } else if (head->kind == RECORD_SEEN) {
      journal_begin(comm, source);
      ring->unseen_in = 0;
      if (ring->offers) ask_for_grants(comm);
    } else {
      is_awaited = waiting && is_for(waiting, source, head->tag);
      if (is_awaited && head->kind == RECORD_MESSAGE && !mailbox_first(comm, source, head->tag) &&
          deliver_directly(waiting, source, record, payload)) {
        pass_record(comm, source, ring, end);
        return INTAKE_DELIVERED;
      }
      journal_begin(comm, source);
      if (!mailbox_add(comm, source, ring, record, payload)) {
        journal_commit(comm);
        return INTAKE_NO_MEMORY;
      }
      if (comm->page->mailbox.room <= 0) set_full(comm, source, ring);
    }
    pass_record(comm, source, ring, end);
    result = INTAKE_MOVED;
    if (is_awaited) break;
  }
  drop_withdrawn(comm, source, ring);
  return result;
}
