/*
 * Receiving: matching this driver's requests, oldest first, with the messages in the mailbox and the rings. A request
 * claims its message, and consumes it only once all of it is in the buffer, so one that ends sooner leaves it whole.
 */
#include "comm/mailbox.h"

#include <errno.h>

typedef enum { SEEKING, CLAIMED, HAS_ROOM, HAS_DATA, REPORTING } phase;

static void describe_message(request *request, int32_t source, uint64_t bytes, uint8_t form, uint8_t dtype) {
  muster_arguments *arguments = &request->arguments;
  arguments->source = source;
  arguments->output_bytes = bytes;
  arguments->form = form;
  arguments->dtype = dtype;
}

/* Plain bytes go with any type, and a message's sender may have called them uint8. */
static bool takes_type(const request *request, uint8_t dtype, uint8_t form) {
  uint8_t own = request->arguments.call.dtype;
  return own == MUSTER_UINT8 || types_agree(own, dtype == MUSTER_UINT8 ? MUSTER_UNTYPED : dtype, form);
}

bool deliver_directly(request *request, int32_t source, const record *record, const char *payload) {
  const record_head *head = &record->head;
  if (request->arguments.flags & (MUSTER_FLAG_ASKS_ROOM | MUSTER_FLAG_HOLDS)) return false;
  describe_message(request, source, head->length, head->form, head->dtype);
  return takes_type(request, head->dtype, head->form) && request_find_room(request, true, source) == MUSTER_DONE &&
         comm_copy(request->comm, request->arguments.output, payload, head->length);
}

/* It needs no lock, so a call can end though another process is stopped with that. */
static void give_up_claim(comm *comm, request *request) {
  if (!request->receive.message) return;
  atomic_store(&message_at(comm, request->receive.message)->claim, 0);
  atomic_fetch_add(&comm->page->mailbox.version, 1);
  request->receive.message = 0;
  request->receive.phase = SEEKING;
  bell_ring(comm->lanes[MUSTER_MESSAGES].bell);
  comm_ring_agent(comm, comm->rank);
}

static void settle(comm *comm, request *request, uint32_t status, look *look) {
  status = unless_closed(request, status);
  if (status == MUSTER_FAULTED) give_up_claim(comm, request);
  if (status == MUSTER_DONE || status == MUSTER_FAULTED) {
    comm->receives--;
    if (!request->waiting_since) activity_begin(comm, MUSTER_MESSAGES, &request->arguments.call);
    activity_end(comm, MUSTER_MESSAGES);
  }
  look->wait.moved = true;
  request_settle(&comm->lanes[MUSTER_MESSAGES], request, status);
}

/* A message waits behind an earlier one of the same source and tag, even if another recv has claimed that. */
static uint32_t find_message(comm *comm, const muster_call *call) {
  uint32_t tag = (uint32_t)call->count;
  for (uint32_t number = mailbox_first(comm, call->root, tag); number; number = mailbox_next_with_tag(comm, number)) {
    const message *found = message_at(comm, number);
    if (!comm_inbound(comm, found->source)) break;
    bool is_first = call->root != MUSTER_ANY_RANK || mailbox_first(comm, found->source, tag) == number;
    if (is_first && !is_claimed(comm, found) && !is_withdrawn(comm, found)) return number;
    if (call->root != MUSTER_ANY_RANK) break;
  }
  return 0;
}

static uint32_t claim(comm *comm, request *request, uint32_t number) {
  message *found = message_at(comm, number);
  intake_revoke_if_orphaned(comm, found->source);
  describe_message(request, found->source, found->bytes, found->form, found->dtype);
  if (!takes_type(request, found->dtype, found->form)) {
    request_fault(request, MUSTER_FAULT_TYPE, found->source, 0)->given = found->dtype;
    return MUSTER_FAULTED;
  }
  atomic_store(&found->claim, comm->name);
  request->receive.message = number;
  request->receive.phase = CLAIMED;
  return request_find_room(request, false, found->source);
}

static uint32_t fill(comm *comm, request *request) {
  receive_state *state = &request->receive;
  const message *held = message_at(comm, state->message);
  if (held->state == MESSAGE_OFFERED) intake_grant_to(comm, state->message, request);
  if (held->state == MESSAGE_STORED)
    state->has_bad_page = !mailbox_read(comm, state->message, request->arguments.output);
  if (state->has_bad_page) {
    request_fault(request, MUSTER_FAULT_BAD_PAGE, comm->rank, 0);
    return MUSTER_FAULTED;
  }
  if (held->state == MESSAGE_OFFERED || held->arrived < held->bytes) return MUSTER_PENDING;
  state->phase = HAS_DATA;
  return request->arguments.flags & MUSTER_FLAG_HOLDS ? MUSTER_RECEIVED : MUSTER_DONE;
}

static void consume(comm *comm, request *request) {
  receive_state *state = &request->receive;
  const message *held = message_at(comm, state->message);
  ring *ring = comm_inbound(comm, held->source);
  bool was_offered = held->offer != 0;
  journal_begin(comm, held->source);
  if (held->state == MESSAGE_STREAMING) {
    intake_confirm(comm, state->message);
  } else {
    mailbox_remove(comm, ring, state->message);
  }
  journal_commit(comm);
  state->message = 0;
  state->phase = REPORTING;
  state->serial = was_offered ? atomic_load(&ring->status.confirmed) : atomic_load(&ring->reported);
  intake_offer_room(comm);
}

/* This rank may be killed the moment that its recv returns, so a sender on another host must have been told by then. */
static bool is_reported(comm *comm, const request *request) {
  int32_t source = request->arguments.source;
  const ring *ring = comm_inbound(comm, source);
  return is_local(comm, source) || (int32_t)(atomic_load(&ring->reported) - request->receive.serial) >= 0 ||
         atomic_load(&ring->link_ended) || atomic_load(&comm->page->closed);
}

/* Returns the request's new status. */
static uint32_t match(comm *comm, request *request) {
  receive_state *state = &request->receive;
  uint32_t status = MUSTER_DONE;
  if (state->message && is_withdrawn(comm, message_at(comm, state->message))) give_up_claim(comm, request);
  if (state->phase == SEEKING) {
    uint32_t number = find_message(comm, &request->arguments.call);
    status = number ? claim(comm, request, number) : MUSTER_PENDING;
  } else if (state->phase == CLAIMED) {
    status = request_find_room(request, true, request->arguments.source);
  }
  if (status != MUSTER_DONE) return status;
  if (state->phase == CLAIMED) state->phase = HAS_ROOM;
  if (state->phase == HAS_ROOM) status = fill(comm, request);
  if (status != MUSTER_DONE) return status;
  if (state->phase == HAS_DATA) consume(comm, request);
  return is_reported(comm, request) ? MUSTER_DONE : MUSTER_PENDING;
}

static bool is_waiting_recv(const request *request) {
  return request->arguments.call.operation == MUSTER_OP_RECV && is_pending(request_status(request));
}

static bool is_cancelled(const request *request) {
  return atomic_load_explicit(&request->cancelled, memory_order_relaxed) && request->receive.phase != REPORTING;
}

static void match_all(comm *comm, look *look) {
  comm->mailbox_seen = atomic_load(&comm->page->mailbox.version);
  for (request *each = TAILQ_FIRST(&comm->lanes[MUSTER_MESSAGES].active), *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    uint32_t status = is_waiting_recv(each) && !is_cancelled(each) ? match(comm, each) : MUSTER_PENDING;
    if (status != MUSTER_PENDING) settle(comm, each, status, look);
  }
}

static request *oldest_recv(comm *comm) {
  request *each = TAILQ_FIRST(&comm->lanes[MUSTER_MESSAGES].active);
  while (each && each->arguments.call.operation != MUSTER_OP_RECV) each = TAILQ_NEXT(each, chain);
  return each;
}

/* The rings that may have something for the requests: one source's, or all. */
typedef struct {
  const _Atomic int32_t *sources;
  uint32_t count;
  int32_t only;
} ring_set;

static ring_set rings_from(comm *comm, int32_t only) {
  if (only != MUSTER_ANY_RANK) return (ring_set){NULL, atomic_load(&comm->page->peers[only].is_source), only};
  return (ring_set){page_array(comm->page, SOURCES), atomic_load(&comm->page->sources), NOBODY};
}

static int32_t source_at(const comm *comm, const ring_set *set, uint32_t index) {
  return set->sources ? set->sources[(index + comm->next_source) % set->count] : set->only;
}

static bool has_records(comm *comm, const ring_set *set, bool counts_arriving) {
  for (uint32_t index = 0; index < set->count; index++) {
    ring *ring = comm_inbound(comm, source_at(comm, set, index));
    if (!ring || (counts_arriving && atomic_load(&ring->is_arriving)) || ring_peek(ring)) return true;
  }
  return false;
}

/* Returns false if there is no memory to go on with. */
static bool drain_rings(comm *comm, const ring_set *set, look *look) {
  bool has_memory = true;
  for (uint32_t index = 0; index < set->count && comm->receives; index++) {
    request *oldest = oldest_recv(comm);
    bool may_take = is_waiting_recv(oldest) && oldest->receive.phase == SEEKING && !is_cancelled(oldest);
    intake_result result = intake_drain(comm, source_at(comm, set, index), may_take ? oldest : NULL, true);
    if (result == INTAKE_DELIVERED) settle(comm, oldest, MUSTER_DONE, look);
    look->wait.moved |= result == INTAKE_MOVED;
    has_memory &= result != INTAKE_NO_MEMORY;
    if (comm->mailbox_seen != atomic_load(&comm->page->mailbox.version)) match_all(comm, look);
  }
  for (uint32_t index = 0; index < set->count && comm->receives; index++) {
    intake_grant_room(comm, source_at(comm, set, index));
  }
  /* So that no source starves a recv from any. */
  if (set->sources) comm->next_source++;
  return has_memory;
}

/* The rank whose loss the request must next hear of, or NOBODY once no rank is left that could send to it. */
static int32_t last_hope(const comm *comm, const request *request) {
  int32_t source = request->arguments.call.root;
  if (source != MUSTER_ANY_RANK) return atomic_load(&comm->page->peers[source].lost) ? NOBODY : source;
  for (int32_t distance = 1; distance < comm->size; distance++) {
    int32_t rank = (comm->rank + distance) % comm->size;
    if (!atomic_load(&comm->page->peers[rank].lost)) return rank;
  }
  return comm->size == 1 ? comm->rank : NOBODY;
}

/*
 * With the lock. A lost rank's last message is in its ring before the news of the loss, so a look at the rings and the
 * mailbox that follows that news is final.
 */
static bool has_failed(comm *comm, request *request, bool has_memory) {
  const muster_call *call = &request->arguments.call;
  bool world_has_failed = messages_have_failed(request);
  int32_t hope = last_hope(comm, request);
  if (hope != NOBODY && hope != comm->rank) comm_ask(comm, WANT_WATCH, hope);
  if (!has_memory && request->receive.phase < HAS_DATA)
    return request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, ENOMEM);
  if (hope != NOBODY && !world_has_failed) return false;
  bool is_on_its_way = request->receive.message && !world_has_failed;
  if (is_on_its_way || request->receive.phase >= HAS_DATA) return false;
  if (world_has_failed) return request_fault(request, message_failure(comm), call->root, 0);
  ring_set rings = rings_from(comm, call->root);
  if (has_records(comm, &rings, true) || mailbox_first(comm, call->root, (uint32_t)call->count)) return false;
  return request_fault(request, MUSTER_FAULT_PEER_LOST, call->root, 0);
}

static void end_failed(comm *comm, look *look, bool has_memory) {
  for (request *each = TAILQ_FIRST(&comm->lanes[MUSTER_MESSAGES].active), *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    if (is_waiting_recv(each) && has_failed(comm, each, has_memory)) settle(comm, each, MUSTER_FAULTED, look);
  }
}

/* What ends a request without the lock. */
static bool must_end(comm *comm, request *request, look *look) {
  if (is_cancelled(request)) return request_fault(request, MUSTER_FAULT_CANCELLED, NOBODY, 0);
  bool is_reporting = request->receive.phase == REPORTING;
  if (!is_reporting && (atomic_load(&comm->page->failure_met) || atomic_load(&comm->page->closed))) {
    return request_fault(request, message_failure(comm), request->arguments.call.root, 0);
  }
  if (!look->now) return false;
  if (!request->waiting_since) {
    request->waiting_since = look->now;
    activity_begin(comm, MUSTER_MESSAGES, &request->arguments.call);
  }
  return request_is_overdue(request, look, request->arguments.call.root);
}

static void end_given_up(comm *comm, look *look) {
  for (request *each = TAILQ_FIRST(&comm->lanes[MUSTER_MESSAGES].active), *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    if (!is_waiting_recv(each) || !must_end(comm, each, look)) continue;
    settle(comm, each, each->receive.phase == REPORTING ? MUSTER_DONE : MUSTER_FAULTED, look);
  }
}

void receives_look(comm *comm, look *look, bool has_news) {
  look->wait.on_bell = true;
  int64_t now = look->now;
  /* Timeouts come last, so that a message that is there, or a rank that is lost, wins. */
  look->now = 0;
  if (has_news) end_given_up(comm, look);
  look->now = now;
  if (!comm->receives) return;
  ring_set set = rings_from(comm, comm->receives == 1 ? oldest_recv(comm)->arguments.call.root : MUSTER_ANY_RANK);
  uint32_t version = atomic_load(&comm->page->mailbox.version);
  comm->must_match |= has_news || now || version != comm->mailbox_seen;
  if (!comm->must_match && !has_records(comm, &set, false)) return;

  int error = mailbox_lock(comm);
  look->wait.is_contended |= error == EBUSY;
  if (!error) {
    /* Another driver may have moved a message from its ring to the mailbox since the first look at the version. */
    if (comm->must_match || comm->mailbox_seen != atomic_load(&comm->page->mailbox.version)) match_all(comm, look);
    comm->must_match = false;
    bool has_memory = drain_rings(comm, &set, look);
    if (now && comm->receives && !look->wait.moved) end_failed(comm, look, has_memory);
    mailbox_unlock(comm, version);
  }
  for (request *each; error == ENOMEM && (each = oldest_recv(comm)) && is_waiting_recv(each);) {
    request_fault(each, MUSTER_FAULT_SYSTEM, NOBODY, error);
    settle(comm, each, MUSTER_FAULTED, look);
  }
  if (now) end_given_up(comm, look);
}
