/* How the engine waits: it spins for a moment, then gives way to other processes, then sleeps. */
#include "comm/engine.h"
#include "control/world.h"
#include "os/guard.h"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

/* A peer that is running on another core answers within this many looks at the segment. */
#define SPINS 64
/* Sleeping and waking cost about 50 µs, so giving way pays for some ten times that. */
#define GIVE_WAY_NS (500 * MICROSECOND)
#define INLINE_NS (2 * MILLISECOND)
/* A rank that fails tells the others why before it goes. This is how long that news has to overtake its loss. */
#define GRACE_NS (250 * MILLISECOND)
#define SUSPICION_NS (50 * MILLISECOND)

typedef struct {
  engine *engine;
  bool may_sleep;
  int spins;
  int64_t began;
  int64_t stalled_since;
  int64_t stranded_since;
  bool looked_last;
  bool dozing;
  uint32_t bell;
} waiter;

static inline void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
}

static void rise(waiter *waiter) {
  if (waiter->dozing) segment_rise(waiter->engine->segment, waiter->engine->layout.host.index);
  waiter->dozing = false;
}

/* A closed link may still have data on its way, so its own end of file decides, or at worst the liveness limit. */
static bool is_beyond_hope(const waiter *waiter, int32_t rank, int socket, int64_t stalled) {
  muster_world *world = waiter->engine->world;
  int32_t loss = rank == NOBODY ? MUSTER_LOSS_NONE : atomic_load(&world->peers[rank].lost);
  if (loss == MUSTER_LOSS_NONE) return false;
  return socket < 0 || loss >= MUSTER_LOSS_SILENT || stalled > world->liveness;
}

static int32_t find_culprit(const waiter *waiter, int64_t stalled) {
  const engine *engine = waiter->engine;
  const blockage *blockage = &engine->blockage;
  if (engine->progress.closed) return engine->progress.closed - 1;
  if (is_beyond_hope(waiter, blockage->awaited, blockage->read_socket, stalled)) return blockage->awaited;
  if (is_beyond_hope(waiter, blockage->flooded, blockage->write_socket, stalled)) return blockage->flooded;
  return NOBODY;
}

/*
 * The standing control links report any first loss. After one they may have holes, and they say nothing of the path
 * between two other ranks, so a long wait is backed by a link of its own.
 */
static void watch_if_doubtful(const engine *engine, int32_t rank, int64_t stalled) {
  if (rank == NOBODY || stalled < SUSPICION_NS) return;
  bool degraded = atomic_load(&engine->world->first_lost) != NOBODY;
  if (degraded || (engine->member_of[rank] == NOBODY && stalled >= SECOND / 2)) request_watch(engine->world, rank);
}

static void sleep_on_sockets(const engine *engine, int64_t nanoseconds) {
  const blockage *blockage = &engine->blockage;
  struct pollfd sockets[] = {{engine->world->engine_bell, POLLIN, 0},
                             {blockage->read_socket, POLLIN, 0},
                             {blockage->write_socket, POLLOUT, 0}};
  struct timespec limit = {nanoseconds / SECOND, nanoseconds % SECOND};
  uint64_t rings;
  if (ppoll(sockets, 3, &limit, NULL) > 0 && sockets[0].revents) {
    (void)!read(engine->world->engine_bell, &rings, sizeof rings);
  }
}

/* Returns false if the call has failed. */
static bool rest(waiter *waiter, int64_t now) {
  engine *engine = waiter->engine;
  const blockage *blockage = &engine->blockage;
  int64_t stalled = now - waiter->stalled_since;
  int32_t culprit = find_culprit(waiter, stalled);
  if (culprit == NOBODY) {
    waiter->stranded_since = 0;
  } else if (!waiter->stranded_since) {
    waiter->stranded_since = now;
  } else if (waiter->looked_last) {
    engine_fail(engine, MUSTER_PEER_LOST, culprit, 0);
    return false;
  }
  /* One more look at the step follows, in case this process itself was held up for the whole grace. */
  waiter->looked_last = culprit != NOBODY && now - waiter->stranded_since >= GRACE_NS;
  if (waiter->looked_last) return true;
  watch_if_doubtful(engine, blockage->awaited, stalled);
  watch_if_doubtful(engine, blockage->flooded, stalled);

  bool doubtful = culprit != NOBODY || stalled < SECOND || atomic_load(&engine->world->first_lost) != NOBODY;
  int64_t limit = doubtful ? SUSPICION_NS : SECOND;
  bool on_sockets = blockage->read_socket >= 0 || blockage->write_socket >= 0;
  if (!blockage->on_segment) {
    sleep_on_sockets(engine, limit);
  } else if (on_sockets) {
    /* Nothing sleeps on both. It happens only after the agreement, when all ranks are at work, so short naps do. */
    sleep_on_sockets(engine, (int64_t)least((uint64_t)stalled / 8, SUSPICION_NS));
  } else if (waiter->dozing) {
    segment_sleep(engine->segment, engine->layout.host.index, waiter->bell, limit);
    rise(waiter);
  } else {
    waiter->bell = segment_doze(engine->segment, engine->layout.host.index);
    waiter->dozing = true;
  }
  return true;
}

static void drive(void *argument) {
  waiter *waiter = argument;
  engine *engine = waiter->engine;
  while (engine_advance(engine) == STEP_BLOCKED) {
    if (engine->moved) {
      engine->moved = false;
      waiter->spins = 0;
      waiter->stalled_since = 0;
      waiter->stranded_since = 0;
      rise(waiter);
      /* A transport that moved part of its data has not said what it waits for. */
      continue;
    }
    if (engine->blockage.on_segment && !engine->crowded && waiter->spins++ < SPINS) {
      relax();
      continue;
    }
    int64_t now = now_ns();
    if (!waiter->began) waiter->began = now;
    if (!waiter->stalled_since) waiter->stalled_since = now;
    bool tired = now - waiter->stalled_since >= GIVE_WAY_NS;
    if (!waiter->may_sleep && (tired || now - waiter->began >= INLINE_NS)) return;
    if (!tired) {
      sched_yield();
    } else if (!rest(waiter, now)) {
      return;
    }
  }
}

void engine_drive(engine *engine, bool may_sleep) {
  waiter waiter = {.engine = engine, .may_sleep = may_sleep};
  const void *bad_page = run_guarded(drive, &waiter);
  rise(&waiter);
  if (bad_page) engine_fail(engine, MUSTER_BAD_PAGE, engine->layout.world.index, 0);
}
