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

/* A sender on another host hears by way of this rank's agent. */
static void tell_sender(comm *comm, int32_t source) {
  const engine *engine = &comm->engine;
  if (is_local(comm, source)) {
    bell_ring(&engine->segment->ranks[engine->member_of[source]].bells[MUSTER_MESSAGES]);
  } else {
    comm_ring_agent(comm, comm->rank);
  }
}

static uint32_t serial_of(const ring *ring) {
  return (uint32_t)(atomic_load(&ring->status.grant) >> 32);
}

static void set_grant(comm *comm, int32_t source, ring *ring, uint32_t number) {
  uint64_t serial = most((uint32_t)(serial_of(ring) + 1), 1);
  ring->stream = number;
  atomic_store(&ring->status.grant, serial << 32 | (number ? message_at(comm, number)->offer : 0));
  tell_sender(comm, source);
}

static void confirm(comm *comm, int32_t source, ring *ring) {
  ring->stream = 0;
  ring->unseen_in = atomic_load(&comm->page->epoch) + 1;
  atomic_store(&ring->status.confirmed, serial_of(ring));
  tell_sender(comm, source);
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
  mailbox_begin_change(comm);
  mailbox_reoffer(comm, ring, ring->stream);
  set_grant(comm, source, ring, 0);
  mailbox_end_change(comm);
}

bool intake_grant_to(comm *comm, uint32_t number, request *receiver) {
  message *offered = message_at(comm, number);
  ring *ring = comm_inbound(comm, offered->source);
  if (is_busy(comm, ring)) return false;
  mailbox_begin_change(comm);
  mailbox_accept(comm, ring, number, MESSAGE_STREAMING);
  offered->receiver = receiver;
  set_grant(comm, offered->source, ring, number);
  mailbox_end_change(comm);
  return true;
}

void intake_confirm(comm *comm, uint32_t number) {
  int32_t source = message_at(comm, number)->source;
  ring *ring = comm_inbound(comm, source);
  confirm(comm, source, ring);
  mailbox_remove(comm, ring, number);
}

static void drop_if_withdrawn(comm *comm, ring *ring, uint32_t number) {
  const message *held = message_at(comm, number);
  if (!is_withdrawn(comm, held) || is_claimed(comm, held)) return;
  mailbox_begin_change(comm);
  if (ring->stream == number) set_grant(comm, held->source, ring, 0);
  mailbox_remove(comm, ring, number);
  mailbox_end_change(comm);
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
  tell_sender(comm, source);
}

void intake_grant_room(comm *comm, int32_t source) {
  ring *ring = comm_inbound(comm, source);
  if (!ring) return;
  set_full(comm, source, ring);
  for (uint32_t number = ring->offers; number && !is_busy(comm, ring);) {
    const message *offered = message_at(comm, number);
    if (!is_claimed(comm, offered) && mailbox_has_room(comm, offered->bytes)) {
      mailbox_begin_change(comm);
      mailbox_accept(comm, ring, number, MESSAGE_STORING);
      set_grant(comm, source, ring, number);
      if (offered->bytes == 0) {
        mailbox_append(comm, number, NULL, 0);
        confirm(comm, source, ring);
      }
      mailbox_end_change(comm);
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
  message *granted = ring->stream && head->number == serial_of(ring) ? message_at(comm, ring->stream) : NULL;
  if (!granted || head->length > granted->bytes - granted->arrived) return true;
  if (granted->state == MESSAGE_STORING) {
    mailbox_begin_change(comm);
    mailbox_append(comm, ring->stream, payload, head->length);
    if (granted->state == MESSAGE_STORED) confirm(comm, source, ring);
    return true;
  }
  if (atomic_load(&granted->claim) != comm->name || !is_receiver) return false;
  request *receiver = granted->receiver;
  char *target = (char *)receiver->arguments.output + granted->arrived;
  receiver->receive.has_bad_page |= !comm_copy(comm, target, payload, head->length);
  granted->arrived += head->length;
  if (granted->arrived == granted->bytes || receiver->receive.has_bad_page) {
    atomic_fetch_add(&comm->page->mailbox.version, 1);
  }
  return true;
}

static void pass_record(comm *comm, int32_t source, ring *ring, ring_cursor end) {
  atomic_store(&ring->taken, end);
  mailbox_end_change(comm);
  if (is_local(comm, source) || (atomic_load(&ring->agent_waits) && atomic_exchange(&ring->agent_waits, 0))) {
    tell_sender(comm, source);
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
      ring->unseen_in = 0;
      if (ring->offers) ask_for_grants(comm);
    } else {
      is_awaited = waiting && is_for(waiting, source, head->tag);
      if (is_awaited && head->kind == RECORD_MESSAGE && !mailbox_first(comm, source, head->tag) &&
          deliver_directly(waiting, source, record, payload)) {
        pass_record(comm, source, ring, end);
        return INTAKE_DELIVERED;
      }
      mailbox_begin_change(comm);
      if (!mailbox_add(comm, source, ring, record, payload)) {
        mailbox_end_change(comm);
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
