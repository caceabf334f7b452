/* A world's life, and its events. */
#include "control/world.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void ring(int bell) {
  uint64_t once = 1;
  (void)!write(bell, &once, sizeof once);
}

void wake_service(muster_world *world) {
  ring(world->service_bell);
}

void wake_engine(muster_world *world) {
  shm_segment *segment = atomic_load(&world->segment);
  if (segment) segment_ring(segment, world->engine.layout.host.index);
  ring(world->engine_bell);
}

void fresh_nonce(muster_world *world, uint8_t nonce[NONCE_BYTES]) {
  uint8_t digest[DIGEST_BYTES];
  world->nonces++;
  hmac_sha256(world->nonce_seed, &world->nonces, sizeof world->nonces, digest);
  memcpy(nonce, digest, NONCE_BYTES);
}

int32_t fresh_id(muster_world *world) {
  world->next_id = world->next_id % INT32_MAX + 1;
  return world->next_id;
}

void post_event(muster_world *world, int32_t kind, int32_t id, int32_t code, const void *payload, size_t bytes) {
  event *event = malloc(sizeof *event + bytes);
  if (!event) return;
  memcpy(event->fields, (int32_t[]){kind, id, code, (int32_t)bytes}, sizeof event->fields);
  if (bytes) memcpy(event->payload, payload, bytes);
  if (STAILQ_EMPTY(&world->events)) send(world->event_sockets[1], "", 1, MSG_NOSIGNAL);
  STAILQ_INSERT_TAIL(&world->events, event, chain);
}

int32_t muster_event_socket(muster_world *world) {
  int socket = world->event_sockets[0];
  world->event_sockets[0] = -1;
  return socket;
}

const void *muster_next_event(muster_world *world, int32_t *fields) {
  free(world->last_event);
  pthread_mutex_lock(&world->lock);
  event *event = world->last_event = STAILQ_FIRST(&world->events);
  if (event) STAILQ_REMOVE_HEAD(&world->events, chain);
  pthread_mutex_unlock(&world->lock);
  fields[0] = MUSTER_EVENT_NONE;
  if (!event) return NULL;
  memcpy(fields, event->fields, sizeof event->fields);
  return event->payload;
}

/* A bare container may have no /dev, and an old kernel no getrandom. */
static bool draw_secret(uint8_t *secret) {
  if (syscall(SYS_getrandom, secret, MUSTER_KEY_BYTES, 0) == MUSTER_KEY_BYTES) return true;
  int source = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
  bool drawn = source >= 0 && read(source, secret, MUSTER_KEY_BYTES) == MUSTER_KEY_BYTES;
  close_quietly(source);
  return drawn;
}

/* Links that others have opened and that are not yet of lasting use may take only a part of the descriptors. */
static int32_t visitor_limit(void) {
  struct rlimit limit = {.rlim_cur = 64};
  getrlimit(RLIMIT_NOFILE, &limit);
  return (int32_t)least(most(limit.rlim_cur / 8, 4), 128);
}

static bool open_descriptors(muster_world *world) {
  struct epoll_event readable = {.events = EPOLLIN};
  world->poller = epoll_create1(EPOLL_CLOEXEC);
  world->service_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  world->engine_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return world->poller >= 0 && world->service_bell >= 0 && world->engine_bell >= 0 &&
         socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, world->event_sockets) == 0 &&
         epoll_ctl(world->poller, EPOLL_CTL_ADD, world->service_bell, &readable) == 0;
}

muster_world *muster_open(int32_t size, const uint8_t *instance, int32_t liveness_ms, uint64_t mailbox_bytes,
                          int32_t *error) {
  muster_world *world = aligned_alloc(_Alignof(muster_world), sizeof *world);
  *error = ENOMEM;
  if (!world) return NULL;
  memset(world, 0, sizeof *world);
  world->doomed_from = world->failed_from = UINT64_MAX;
  world->first_lost = world->rank = NOBODY;
  world->segment_file = world->event_sockets[0] = world->event_sockets[1] = -1;
  world->liveness = liveness_ms * MILLISECOND;
  world->mailbox_room = (int64_t)mailbox_bytes;
  world->visitor_limit = visitor_limit();
  memcpy(world->instance, instance, MUSTER_INSTANCE_BYTES);
  pthread_mutex_init(&world->lock, NULL);
  pthread_cond_init(&world->worker.wanted, NULL);
  TAILQ_INIT(&world->links);
  LIST_INIT(&world->dials);
  STAILQ_INIT(&world->events);

  world->peers = calloc((size_t)size, sizeof(peer));
  world->size = world->peers ? size : 0;
  for (peer *peer = world->peers; peer && peer < world->peers + size; peer++) {
    peer->data_socket = -1;
    TAILQ_INIT(&peer->inbox);
    TAILQ_INIT(&peer->pending);
    TAILQ_INIT(&peer->outbox);
  }
  *error =
      open_descriptors(world) && world->peers && draw_secret(world->nonce_seed) && draw_secret(world->key) ? 0 : errno;
  if (!*error) *error = start_thread(&world->service, serve, world);
  world->service_started = !*error;
  if (!*error) return world;
  muster_close(world);
  return NULL;
}

void muster_set_key(muster_world *world, const uint8_t *key) {
  pthread_mutex_lock(&world->lock);
  memcpy(world->key, key, MUSTER_KEY_BYTES);
  pthread_mutex_unlock(&world->lock);
}

int attach_segment(muster_world *world, int file) {
  shm_segment *segment = segment_map(file, world->engine.layout.host.size);
  if (!segment) return errno;
  atomic_store(&world->segment, segment);
  wake_engine(world);
  return 0;
}

/* The higher rank dials, so that a pair never ends up with two links. */
void request_link(muster_world *world, int32_t rank) {
  if (rank > world->engine.layout.world.index) return;
  pthread_mutex_lock(&world->lock);
  dial_peer(world, rank, FOR_DATA);
  pthread_mutex_unlock(&world->lock);
}

static int take_routes(muster_world *world, const char *routes) {
  world->routes = strdup(routes);
  if (!world->routes) return ENOMEM;
  const char *line = world->routes;
  for (int32_t rank = 0; rank < world->size; rank++) {
    world->peers[rank].route = line;
    line = strchr(line, '\n');
    if (!line) return EINVAL;
    line++;
  }
  return 0;
}

static int join_segment(muster_world *world) {
  const team *host = &world->engine.layout.host;
  if (host->size > 1 && host->index == 0) return attach_segment(world, world->segment_file);
  close_quietly(world->segment_file);
  world->segment_file = -1;
  if (host->size > 1) dial_peer(world, host->ranks[0], FOR_SEGMENT);
  return 0;
}

int32_t muster_start(muster_world *world, int32_t rank, const char *routes, const int32_t *hosts,
                     const muster_tuning *tuning, int32_t liveness_ms, int32_t crowded) {
  pthread_mutex_lock(&world->lock);
  int error = take_routes(world, routes);
  if (!error) error = engine_init(&world->engine, world, rank, hosts, tuning);
  if (!error) {
    world->rank = rank;
    world->liveness = liveness_ms * MILLISECOND;
    world->engine.crowded = crowded;
    error = join_segment(world);
    watch_neighbours(world);
  }
  pthread_mutex_unlock(&world->lock);
  return -error;
}

static void stop_threads(muster_world *world) {
  pthread_mutex_lock(&world->lock);
  world->closing = true;
  atomic_store(&world->failed_from, 0);
  pthread_cond_signal(&world->worker.wanted);
  wake_engine(world);
  wake_service(world);
  pthread_mutex_unlock(&world->lock);
  if (world->worker.started) pthread_join(world->worker.thread, NULL);
  if (world->service_started) pthread_join(world->service, NULL);
}

void muster_close(muster_world *world) {
  stop_threads(world);
  dials_destroy(world);
  link_t *link;
  TAILQ_FOREACH(link, &world->links, chain) link_close(world, link);
  links_sweep(world);
  for (int32_t rank = 0; rank < world->size; rank++) {
    close_quietly(world->peers[rank].data_socket);
    mail_destroy(world, &world->peers[rank]);
  }
  int32_t fields[4];
  while (muster_next_event(world, fields)) continue;
  segment_unmap(world->segment, world->engine.layout.host.size);
  engine_destroy(&world->engine);
  int descriptors[] = {world->poller,       world->service_bell,     world->engine_bell,
                       world->segment_file, world->event_sockets[0], world->event_sockets[1]};
  for (size_t index = 0; index < sizeof descriptors / sizeof *descriptors; index++) close_quietly(descriptors[index]);
  pthread_cond_destroy(&world->worker.wanted);
  pthread_mutex_destroy(&world->lock);
  free(world->cause);
  free(world->routes);
  free(world->peers);
  free(world);
}
