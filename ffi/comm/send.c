/* Sending: writing a message's records, as ring.h describes them, into the receiver's ring or onto the link to it. */
#include "comm/comm.h"

#include <errno.h>
#include <sys/socket.h>

/* On one host, shorter records let the two copies overlap sooner. */
#define LOCAL_DATA_BYTES (32 * KIB)

typedef enum { UNSENT, WRITING_MESSAGE, WRITING_OFFER, IN_FLIGHT, OFFERED, CONFIRMED } phase;

/* One request, and the way to its receiver. */
typedef struct {
  comm *comm;
  request *request;
  look *look;
  int32_t rank;
  outbound *out;
  ring *ring; /* on this host */
  int socket; /* or to another */
  const ring_status *status;
} route;

static step_result fail(const route *route, int32_t kind, int error) {
  request_fault(route->request, kind, route->rank, error);
  return STEP_FAILED;
}

static step_result write_to_ring(const route *route, const record *record, const char *payload) {
  outbound *out = route->out;
  ring_cursor end = ring_next(out->written, record->head.length);
  if (!ring_has_room(route->ring, &out->taken, end)) return STEP_BLOCKED;
  if (!comm_copy(route->comm, ring_payload(route->ring, out->written, record->head.length), payload,
                 record->head.length)) {
    return fail(route, MUSTER_FAULT_BAD_PAGE, 0);
  }
  ring_record(route->ring, out->written)->head = record->head;
  ring_record(route->ring, out->written)->bytes = record->bytes;
  ring_publish(route->ring, out->written);
  out->written = end;
  const engine *engine = &route->comm->engine;
  bell_ring(&engine->segment->ranks[engine->member_of[route->rank]].bells[MUSTER_MESSAGES]);
  return STEP_DONE;
}

static step_result write_to_link(const route *route, record *record, const char *payload) {
  send_state *state = &route->request->send;
  uint32_t length = record->head.length;
  uint32_t trailing = length > RECORD_INLINE_BYTES ? length : 0;
  if (!trailing && !comm_copy(route->comm, record->payload, payload, length))
    return fail(route, MUSTER_FAULT_BAD_PAGE, 0);
  uint32_t of_head = (uint32_t)least(state->written, sizeof *record);
  uint32_t of_payload = state->written - of_head;
  struct iovec pieces[] = {{(char *)record + of_head, sizeof *record - of_head},
                           {trailing ? (char *)payload + of_payload : NULL, trailing - of_payload}};
  ssize_t sent =
      sendmsg(route->socket, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent < 0 && errno == EFAULT) return fail(route, MUSTER_FAULT_BAD_PAGE, 0);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) state->link_error = errno;
  if (sent > 0) {
    state->written += (uint32_t)sent;
    route->look->wait.moved = true;
  }
  if (state->written < sizeof *record + trailing) {
    if (!state->link_error) wait_on_socket(route->look, route->socket, POLLOUT);
    return STEP_BLOCKED;
  }
  state->written = 0;
  state->records = ++route->out->written.records;
  return STEP_DONE;
}

/* A record that is partly on a link keeps the lock, and must be given again until it is whole. */
static step_result write_record(const route *route, record_kind kind, uint32_t number, uint64_t start,
                                uint64_t length) {
  const muster_arguments *arguments = &route->request->arguments;
  send_state *state = &route->request->send;
  if (!state->written && !try_lock(&route->out->writer, route->comm->driver)) {
    route->look->wait.is_contended = true;
    return STEP_BLOCKED;
  }
  record record = {.head = {(uint8_t)kind, (uint8_t)arguments->form, arguments->call.dtype, 0,
                            (uint32_t)arguments->call.count, (uint32_t)length, number, route->request->epoch},
                   .bytes = arguments->input_bytes};
  const char *payload = length ? (const char *)arguments->input + start : NULL;
  step_result result = route->ring ? write_to_ring(route, &record, payload) : write_to_link(route, &record, payload);
  if (!state->written) unlock(&route->out->writer);
  route->look->wait.moved |= result == STEP_DONE;
  return result;
}

/* Any of the rank's processes may read a report, so the last is kept in the page. */
static void read_reports(const route *route) {
  outbound *out = route->out;
  ring_report reports[16];
  if (!try_lock(&out->reader, route->comm->driver)) {
    route->look->wait.is_contended = true;
    return;
  }
  memcpy(reports, &out->partial, out->partial_bytes);
  ssize_t received =
      recv(route->socket, (char *)reports + out->partial_bytes, sizeof reports - out->partial_bytes, MSG_DONTWAIT);
  if (received > 0) {
    size_t held = out->partial_bytes + (size_t)received;
    size_t whole = held / sizeof *reports;
    out->partial_bytes = (uint32_t)(held % sizeof *reports);
    memcpy(&out->partial, reports + whole, out->partial_bytes);
    if (whole > 0) {
      atomic_store(&out->status.grant, reports[whole - 1].grant);
      atomic_store(&out->status.confirmed, reports[whole - 1].confirmed);
      atomic_store(&out->status.full, reports[whole - 1].full);
      atomic_store(&out->reported_records, reports[whole - 1].records);
    }
    route->look->wait.moved = true;
  } else if (received == 0 || (errno != EAGAIN && errno != EINTR)) {
    route->request->send.link_error = received == 0 ? ECONNRESET : errno;
  }
  unlock(&out->reader);
}

static step_result stream(const route *route) {
  send_state *state = &route->request->send;
  uint64_t bytes = route->request->arguments.input_bytes;
  for (int records = 0; records < RING_RECORDS / 32; records++) {
    uint64_t grant = atomic_load(&route->status->grant);
    if (!state->written) {
      if ((uint32_t)grant != state->id) return STEP_BLOCKED;
      if (grant >> 32 != state->serial) state->moved = 0;
      state->serial = (uint32_t)(grant >> 32);
      if (atomic_load(&route->status->confirmed) == state->serial) return STEP_DONE;
    }
    uint64_t length = least(bytes - state->moved, route->ring ? LOCAL_DATA_BYTES : RECORD_BYTES);
    if (length == 0) break;
    step_result result = write_record(route, RECORD_DATA, state->serial, state->moved, length);
    if (result != STEP_DONE) return result;
    state->moved += length;
  }
  return STEP_BLOCKED;
}

static step_result write_first_record(const route *route) {
  send_state *state = &route->request->send;
  uint64_t bytes = route->request->arguments.input_bytes;
  if (state->phase == UNSENT) {
    state->phase = bytes <= RECORD_BYTES && !atomic_load(&route->status->full) ? WRITING_MESSAGE : WRITING_OFFER;
  }
  if (state->phase == WRITING_MESSAGE) {
    step_result result = write_record(route, RECORD_MESSAGE, 0, 0, bytes);
    if (result == STEP_DONE) state->phase = IN_FLIGHT;
    /* By the time that there is room in the ring, the mailbox may be full. */
    if (result == STEP_BLOCKED && !state->written) state->phase = UNSENT;
    return result;
  }
  while (!state->id) state->id = atomic_fetch_add(&route->out->offers, 1) + 1;
  step_result result = write_record(route, RECORD_OFFER, state->id, 0, 0);
  if (result == STEP_DONE) state->phase = OFFERED;
  return result;
}

static step_result advance(const route *route) {
  send_state *state = &route->request->send;
  if (state->phase < IN_FLIGHT) {
    step_result result = write_first_record(route);
    if (result != STEP_DONE) return result;
  } else if (!route->ring) {
    read_reports(route);
  }
  if (state->phase == IN_FLIGHT) {
    bool has_arrived = route->ring || (int32_t)(atomic_load(&route->out->reported_records) - state->records) >= 0;
    return has_arrived ? STEP_DONE : STEP_BLOCKED;
  }
  if (state->phase == OFFERED) {
    step_result result = stream(route);
    if (result != STEP_DONE) return result;
    state->phase = CONFIRMED;
  }
  step_result result = write_record(route, RECORD_SEEN, state->serial, 0, 0);
  /* The message has arrived, whatever has become of its receiver since. */
  return state->link_error || atomic_load(&route->comm->page->peers[route->rank].lost) ? STEP_DONE : result;
}

static step_result review(const route *route, bool is_lost) {
  send_state *state = &route->request->send;
  look *look = route->look;
  if (is_lost) return fail(route, MUSTER_FAULT_PEER_LOST, 0);
  if (state->link_error) {
    if (atomic_load(&route->comm->page->peers[route->rank].lost)) return fail(route, MUSTER_FAULT_PEER_LOST, 0);
    if (!state->stranded_since) state->stranded_since = look->now;
    if (look->now - state->stranded_since >= GRACE_NS) return fail(route, MUSTER_FAULT_LINK, state->link_error);
    look->wait.has_deadline = true;
  }
  if (!route->request->waiting_since) {
    route->request->waiting_since = look->now;
    activity_begin(route->comm, MUSTER_MESSAGES, &route->request->arguments.call);
  }
  return request_is_overdue(route->request, look, route->rank) ? STEP_FAILED : STEP_BLOCKED;
}

static step_result look_at(comm *comm, request *request, look *look) {
  int32_t rank = request->arguments.call.root;
  page_peer *peer = &comm->page->peers[rank];
  comm_peer *own = &comm->peers[rank];
  route route = {comm, request, look, rank, &peer->outbound, NULL, -1, &peer->outbound.status};
  bool is_unsent = request->send.phase < IN_FLIGHT;
  if (!is_local(comm, rank)) route.socket = atomic_load(&own->links[WANT_MESSAGE_LINK]);
  /* This comes before the look, which must see all that the receiver did before it went. */
  bool is_lost = is_beyond_hope(comm, rank, is_unsent ? -1 : route.socket, look->stalled);
  bool may_start = !is_lost && !messages_have_failed(request);
  bool is_ready = false;
  if (!is_local(comm, rank)) {
    is_ready = route.socket >= 0;
    if (!is_ready && atomic_load(&comm->link_error)) return fail(&route, MUSTER_FAULT_SYSTEM, comm->link_error);
    if (!is_ready && may_start) comm_ask(comm, WANT_MESSAGE_LINK, rank);
    if (look->stalled >= SUSPICION_NS || request->send.link_error) comm_ask(comm, WANT_WATCH, rank);
  } else if (atomic_load(&peer->may_send)) {
    route.ring = comm_outbound(comm, rank);
    if (!route.ring) return fail(&route, MUSTER_FAULT_SYSTEM, errno);
    route.status = &route.ring->status;
    is_ready = true;
  } else if (may_start) {
    comm_ask(comm, WANT_TO_SEND, rank);
  }

  bool is_in_order = !is_unsent || own->blocked_in != comm->looks;
  bool is_cancelled = atomic_load_explicit(&request->cancelled, memory_order_relaxed);
  if (is_ready && is_in_order && (!is_unsent || (may_start && !is_cancelled))) {
    step_result result = advance(&route);
    if (result != STEP_BLOCKED) return result;
  }
  if (messages_have_failed(request)) return fail(&route, message_failure(comm), 0);
  if (is_cancelled) return fail(&route, MUSTER_FAULT_CANCELLED, 0);
  if (request->send.phase < IN_FLIGHT) own->blocked_in = comm->looks;
  if (route.socket < 0) {
    look->wait.on_bell = true;
  } else if (request->send.phase >= IN_FLIGHT && !request->send.link_error) {
    wait_on_socket(look, route.socket, POLLIN);
  }
  if (route.ring && look->is_slow && own->rung_in != comm->looks) {
    own->rung_in = comm->looks;
    comm_ring_agent(comm, rank);
  }
  return look->now ? review(&route, is_lost) : STEP_BLOCKED;
}

void sends_look(comm *comm, look *look) {
  lane *lane = &comm->lanes[MUSTER_MESSAGES];
  comm->looks++;
  for (request *each = TAILQ_FIRST(&lane->active), *next; each; each = next) {
    next = TAILQ_NEXT(each, chain);
    step_result result = each->arguments.call.operation == MUSTER_OP_SEND ? look_at(comm, each, look) : STEP_BLOCKED;
    if (result == STEP_BLOCKED) continue;
    int32_t kind = result == STEP_FAILED ? each->arguments.fault.kind : MUSTER_FAULT_NONE;
    bool concerns_others = kind != MUSTER_FAULT_FAILED && kind != MUSTER_FAULT_CLOSED && kind != MUSTER_FAULT_PEER_LOST;
    if (result == STEP_FAILED && concerns_others) comm_fail_here(comm, &each->arguments.fault);
    if (!each->waiting_since) activity_begin(comm, MUSTER_MESSAGES, &each->arguments.call);
    activity_end(comm, MUSTER_MESSAGES);
    atomic_fetch_sub(&comm->page->drivers[comm->driver].sends, 1);
    look->wait.moved = true;
    request_settle(lane, each, result == STEP_DONE ? MUSTER_DONE : MUSTER_FAULTED);
  }
}
