/* How requests start, wait and end. A wait spins for a moment, then gives way to other processes, then sleeps. */
#include "comm/comm.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

/* A peer that is running on another core answers within this many looks. */
#define SPINS 96
/* A peer that has not made room in this time is not at it, and its agent is asked to. */
#define SLOW_NS (40 * MICROSECOND)
/* Sleeping and waking cost about 50 µs, so giving way pays for some ten times that. */
#define GIVE_WAY_NS (500 * MICROSECOND)
/* Nothing wakes a thread that sleeps on sockets, so this bounds how late it hears of a failure. */
#define NAP_NS (100 * MILLISECOND)
/* A sleep that overruns by this much, or a look that takes so long, was a suspension. */
#define SUSPENSION_NS (400 * MILLISECOND)
#define WORKER_IDLE_SECONDS 2
/* A transfer that never stalls is still reviewed, once in so many looks. */
#define LOOKS_PER_REVIEW 256

static lane *lane_of(const request *request) {
  return &request->comm->lanes[is_message(request->arguments.call.operation) ? MUSTER_MESSAGES : MUSTER_COLLECTIVES];
}

static _Atomic uint32_t *status_of(request *request) {
  return (_Atomic uint32_t *)&request->arguments.status;
}

static driver *own_place(const comm *comm) {
  return &comm->page->drivers[comm->driver];
}

void lanes_init(comm *comm) {
  for (int32_t index = 0; index < MUSTER_LANES; index++) {
    lane *lane = &comm->lanes[index];
    lane->comm = comm;
    lane->bell = &comm->engine.segment->ranks[comm->engine.layout.host.index].bells[index];
    TAILQ_INIT(&lane->active);
    pthread_mutex_init(&lane->lock, NULL);
    pthread_mutex_init(&lane->worker_lock, NULL);
    pthread_cond_init(&lane->worker_changed, NULL);
  }
}

void lanes_destroy(comm *comm) {
  for (lane *lane = comm->lanes; lane < comm->lanes + MUSTER_LANES; lane++) {
    pthread_mutex_lock(&lane->worker_lock);
    lane->closing = true;
    pthread_cond_broadcast(&lane->worker_changed);
    bell_ring(lane->bell);
    while (lane->has_worker) pthread_cond_wait(&lane->worker_changed, &lane->worker_lock);
    pthread_mutex_unlock(&lane->worker_lock);
    pthread_mutex_destroy(&lane->lock);
    pthread_mutex_destroy(&lane->worker_lock);
    pthread_cond_destroy(&lane->worker_changed);
  }
}

uint32_t comm_take_ticket(comm *comm) {
  /* Counted first, so that the agent knows of every ticket that a killed driver may have had. */
  atomic_fetch_add(&own_place(comm)->collectives, 1);
  return comm->size > 1 ? atomic_fetch_add(&comm->page->next_ticket, 1) : 0;
}

void request_start(request *request) {
  muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  lane *lane = lane_of(request);
  arguments->status = MUSTER_PENDING;
  request->epoch = atomic_load_explicit(&comm->page->epoch, memory_order_relaxed);
  if (arguments->call.operation == MUSTER_OP_SEND) {
    atomic_fetch_add(&own_place(comm)->sends, 1);
  } else if (arguments->call.operation != MUSTER_OP_RECV && !(arguments->flags & MUSTER_FLAG_HAS_TICKET)) {
    arguments->ticket = comm_take_ticket(comm);
  }
  request->older = atomic_load_explicit(&lane->started, memory_order_relaxed);
  while (!atomic_compare_exchange_weak(&lane->started, &request->older, request)) continue;
}

/* Collectives keep the order of their tickets. Messages, and a world of one, which has none, keep that of starting. */
static bool admit_started(lane *lane, bool by_ticket) {
  if (!atomic_load(&lane->started)) return false;
  request *last = TAILQ_LAST(&lane->active, request_list);
  for (request *each = atomic_exchange(&lane->started, NULL); each; each = each->older) {
    request *before = by_ticket ? TAILQ_LAST(&lane->active, request_list) : last;
    while (by_ticket && before && (int32_t)(before->arguments.ticket - each->arguments.ticket) > 0) {
      before = TAILQ_PREV(before, request_list, chain);
    }
    if (before) {
      TAILQ_INSERT_AFTER(&lane->active, before, each, chain);
    } else {
      TAILQ_INSERT_HEAD(&lane->active, each, chain);
    }
    if (each->arguments.call.operation == MUSTER_OP_RECV) lane->comm->receives++;
  }
  return true;
}

static void take_look(lane *lane, look *look) {
  comm *comm = lane->comm;
  look->wait.moved = look->wait.on_bell = look->wait.is_contended = look->wait.has_deadline = false;
  look->wait.sockets = 0;
  if (pthread_mutex_trylock(&lane->lock) != 0) {
    look->wait.on_bell = look->wait.is_contended = true;
    return;
  }
  bool of_collectives = lane == &comm->lanes[MUSTER_COLLECTIVES];
  bool has_news = admit_started(lane, of_collectives && comm->size > 1);
  if (atomic_load(&lane->has_news)) has_news |= atomic_exchange(&lane->has_news, false);
  if (of_collectives) {
    collectives_look(comm, look);
  } else {
    if (atomic_load_explicit(&own_place(comm)->sends, memory_order_relaxed)) sends_look(comm, look);
    if (comm->receives) receives_look(comm, look, has_news);
  }
  pthread_mutex_unlock(&lane->lock);
}

void request_settle(lane *lane, request *request, uint32_t status) {
  comm *comm = lane->comm;
  void (*notify)(struct comm *, uint64_t) = request->notify;
  uint64_t context = request->context;
  if (status == MUSTER_DONE || status == MUSTER_FAULTED) TAILQ_REMOVE(&lane->active, request, chain);
  bool was_detached = atomic_exchange(status_of(request), status) == MUSTER_DETACHED;
  if (was_detached) atomic_fetch_sub(&lane->detached, 1);
  if (was_detached && notify) notify(comm, context);
  if (atomic_load(&lane->waiters)) bell_ring(lane->bell);
}

muster_fault *request_fault(request *request, int32_t kind, int32_t rank, int error) {
  muster_fault *fault = &request->arguments.fault;
  *fault = (muster_fault){.kind = kind, .rank = rank, .other = NOBODY, .error = error};
  fault->number = request->arguments.number;
  call_copy(&fault->call, &request->arguments.call);
  return fault;
}

bool request_is_overdue(request *request, look *look, int32_t awaited) {
  int64_t timeout = request->arguments.timeout;
  if (timeout < 0) return false;
  if (!request->waiting_since) request->waiting_since = look->now;
  look->wait.has_deadline = true;
  if (look->now - request->waiting_since < timeout) return false;
  request_fault(request, MUSTER_FAULT_TIMEOUT, awaited, 0)->given = (uint64_t)timeout;
  return true;
}

int64_t request_time_left(const request *request) {
  int64_t timeout = request->arguments.timeout;
  if (timeout < 0) return INT64_MAX;
  int64_t since = request->waiting_since;
  int64_t waited = since ? now_ns() - atomic_load(&lane_of(request)->suspended) - since : 0;
  return waited < timeout ? timeout - waited : 0;
}

uint32_t request_find_room(request *request, bool has_asked, int32_t giver) {
  muster_arguments *arguments = &request->arguments;
  uint64_t bytes = arguments->output_bytes;
  if (arguments->flags & MUSTER_FLAG_ASKS_ROOM && !has_asked) return MUSTER_NEEDS_ROOM;
  if (arguments->flags & MUSTER_FLAG_ALLOCATES) {
    free(arguments->output);
    arguments->output = malloc(most(bytes, 1));
    arguments->capacity = bytes;
    if (!arguments->output) request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, ENOMEM);
    return arguments->output ? MUSTER_DONE : MUSTER_FAULTED;
  }
  bool is_exact = arguments->flags & MUSTER_FLAG_EXACT;
  if (is_exact ? bytes == arguments->capacity : bytes <= arguments->capacity) return MUSTER_DONE;
  muster_fault *fault = request_fault(request, is_exact ? MUSTER_FAULT_SIZE : MUSTER_FAULT_ROOM, giver, 0);
  fault->given = bytes;
  fault->wanted = arguments->capacity;
  return MUSTER_FAULTED;
}

void wait_on_socket(look *look, int socket, short events) {
  lane_wait *wait = &look->wait;
  if (socket < 0) return;
  if (wait->sockets == sizeof wait->polled / sizeof *wait->polled) {
    wait->is_contended = true;
  } else {
    wait->polled[wait->sockets++] = (struct pollfd){socket, events, 0};
  }
}

/* `status` shows tenths of a second, and the coarse clock costs a fifth of the fine one. */
static int64_t coarse_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

void activity_begin(comm *comm, int32_t lane, const muster_call *call) {
  muster_activity *activity = &own_place(comm)->activity[lane];
  if (comm->driver == AGENT_DRIVER) return;
  call_copy(&activity->call, call);
  activity->began = coarse_now();
  activity->ended = 0;
}

void activity_end(comm *comm, int32_t lane) {
  if (comm->driver != AGENT_DRIVER) own_place(comm)->activity[lane].ended = coarse_now();
}

/* A closed link may still have data on its way, so its own end of file decides, or at worst the liveness limit. */
bool is_beyond_hope(const comm *comm, int32_t rank, int socket, int64_t stalled) {
  int32_t loss = rank == NOBODY ? MUSTER_LOSS_NONE : atomic_load(&comm->page->peers[rank].lost);
  if (loss == MUSTER_LOSS_NONE) return false;
  return socket < 0 || loss >= MUSTER_LOSS_SILENT || stalled > comm->page->liveness;
}

/* A null request stands for all that are detached. */
static bool is_awaited(const lane *lane, const request *request) {
  return request ? is_pending(request_status(request)) : atomic_load(&lane->detached) > 0;
}

static int64_t nap_for(const lane *lane, const look *look) {
  const lane_wait *wait = &look->wait;
  uint64_t soon = most((uint64_t)look->stalled / 8, 50 * MICROSECOND);
  /* Nothing sleeps on a bell and on sockets at once, so short naps stand in. */
  if (wait->is_contended || (wait->sockets > 0 && wait->on_bell)) return (int64_t)least(soon, SUSPICION_NS);
  if (wait->sockets > 0 || wait->has_deadline) return (int64_t)least(most(soon, 5 * MILLISECOND), NAP_NS);
  bool is_doubtful = look->stalled < SECOND || atomic_load(&lane->comm->page->first_lost) != NOBODY;
  return is_doubtful ? SUSPICION_NS : SECOND;
}

/* `due` is when this thread expected to read the clock, or 0. Several may wake from one suspension, which counts once.
 */
static int64_t read_clock(lane *lane, int64_t due) {
  int64_t now = now_ns();
  if (!due || now - due < SUSPENSION_NS) return now;
  int64_t counted_until = atomic_exchange(&lane->suspended_until, now);
  if (counted_until < now)
    atomic_fetch_add(&lane->suspended, now - (int64_t)most((uint64_t)due, (uint64_t)counted_until));
  return now;
}

static void review(lane *lane, look *look, int64_t now) {
  look->now = now - atomic_load(&lane->suspended);
  take_look(lane, look);
  look->now = 0;
}

/* Keeps `now` up to date. Returns false if a signal ended the sleep. */
static bool review_and_sleep(lane *lane, const request *request, look *look, int64_t *now, int64_t limit) {
  _Atomic uint32_t *sleepers = &lane->comm->engine.segment->sleepers;
  bool of_collectives = lane == &lane->comm->lanes[MUSTER_COLLECTIVES];
  bool was_interrupted = false;
  if (of_collectives) atomic_fetch_add(sleepers, 1);
  atomic_fetch_add(&lane->waiters, 1);
  uint32_t rings = bell_arm(lane->bell);
  review(lane, look, *now);
  if (!look->wait.moved && is_awaited(lane, request) && !atomic_load(&lane->started)) {
    int64_t nap = (int64_t)least((uint64_t)nap_for(lane, look), (uint64_t)limit);
    errno = 0;
    if (look->wait.sockets > 0) {
      ppoll(look->wait.polled, (nfds_t)look->wait.sockets, &(struct timespec){nap / SECOND, nap % SECOND}, NULL);
    } else {
      bell_sleep(lane->bell, rings, nap);
    }
    was_interrupted = errno == EINTR;
    *now = read_clock(lane, *now + nap);
  }
  atomic_fetch_sub(&lane->waiters, 1);
  if (of_collectives) atomic_fetch_sub(sleepers, 1);
  return !was_interrupted;
}

static void wait_in_lane(lane *lane, const request *request, int64_t patience, wait_clock *clock) {
  int spins = lane->comm->page->crowded ? 0 : SPINS;
  int spun = 0;
  /* A call with no timeout is spared the clock until it stalls. */
  int64_t began = !request || request->arguments.timeout >= 0 ? now_ns() : 0;
  int64_t now = began;
  look look;
  look.now = look.stalled = 0;
  look.is_slow = false;
  for (uint32_t looks = 1;; looks++) {
    take_look(lane, &look);
    if (!is_awaited(lane, request)) return;
    if (look.wait.moved) {
      *clock = (wait_clock){0};
      look.stalled = spun = 0;
      if (now) now = read_clock(lane, now);
      if (looks % LOOKS_PER_REVIEW != 0) continue;
    } else if (look.wait.sockets == 0 && !clock->stalled_since && spun++ < spins) {
      relax();
      continue;
    }
    now = read_clock(lane, now);
    if (!began) began = now;
    if (!clock->stalled_since) clock->stalled_since = now;
    look.stalled = now - clock->stalled_since;
    int64_t left = patience < 0 ? INT64_MAX : patience - (now - began);
    if (look.wait.moved) review(lane, &look, now);
    if (left <= 0) return;
    look.is_slow = look.stalled >= SLOW_NS && !clock->has_called_agent;
    clock->has_called_agent |= look.is_slow;
    if (look.stalled < GIVE_WAY_NS) {
      sched_yield();
      continue;
    }
    look.is_slow = true;
    bool goes_on = review_and_sleep(lane, request, &look, &now, left);
    look.is_slow = false;
    if (look.wait.moved) *clock = (wait_clock){0};
    if (!goes_on && patience >= 0) return;
  }
}

uint32_t request_wait(request *request, int64_t patience, wait_clock *clock) {
  wait_in_lane(lane_of(request), request, patience, clock);
  return request_status(request);
}

static void *work(void *argument) {
  lane *lane = argument;
  pthread_mutex_lock(&lane->worker_lock);
  for (int error = 0; atomic_load(&lane->detached) > 0 || (!lane->closing && error != ETIMEDOUT);) {
    if (atomic_load(&lane->detached) > 0) {
      pthread_mutex_unlock(&lane->worker_lock);
      wait_in_lane(lane, NULL, -1, &(wait_clock){0});
      pthread_mutex_lock(&lane->worker_lock);
      error = 0;
    } else {
      struct timespec limit;
      clock_gettime(CLOCK_REALTIME, &limit);
      limit.tv_sec += WORKER_IDLE_SECONDS;
      error = pthread_cond_timedwait(&lane->worker_changed, &lane->worker_lock, &limit);
    }
  }
  lane->has_worker = false;
  pthread_cond_broadcast(&lane->worker_changed);
  pthread_mutex_unlock(&lane->worker_lock);
  return NULL;
}

uint32_t request_detach(request *request) {
  lane *lane = lane_of(request);
  uint32_t status = MUSTER_PENDING;
  pthread_t thread;
  pthread_mutex_lock(&lane->worker_lock);
  int error = lane->has_worker ? 0 : start_thread(&thread, work, lane);
  if (!error && !lane->has_worker) pthread_detach(thread);
  if (!error) {
    lane->has_worker = true;
    atomic_fetch_add(&lane->detached, 1);
    if (atomic_compare_exchange_strong(status_of(request), &status, MUSTER_DETACHED)) {
      status = MUSTER_DETACHED;
    } else {
      atomic_fetch_sub(&lane->detached, 1);
    }
    pthread_cond_signal(&lane->worker_changed);
  }
  pthread_mutex_unlock(&lane->worker_lock);
  if (!error) {
    bell_ring(lane->bell);
    return status;
  }
  request_cancel(request);
  status = request_wait(request, -1, &(wait_clock){0});
  if (status == MUSTER_FAULTED) request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, error);
  return status;
}

static void announce(lane *lane) {
  atomic_store(&lane->has_news, true);
  bell_ring(lane->bell);
}

void request_resume(request *request) {
  lane *lane = lane_of(request);
  atomic_store(status_of(request), MUSTER_PENDING);
  announce(lane);
}

void request_interrupt(request *request) {
  atomic_store(&request->cancelled, true);
  announce(lane_of(request));
}

void request_cancel(request *request) {
  lane *lane = lane_of(request);
  atomic_store(&request->cancelled, true);
  uint32_t status = atomic_load(status_of(request));
  if (status == MUSTER_NEEDS_ROOM || status == MUSTER_RECEIVED) {
    atomic_compare_exchange_strong(status_of(request), &status, MUSTER_PENDING);
  }
  announce(lane);
}
