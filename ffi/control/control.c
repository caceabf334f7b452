/* A control plane's life, and its events. */
#include "control/control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

void wake_service(muster_control *control) {
  uint64_t once = 1;
  (void)!write(control->service_bell, &once, sizeof once);
}

void fresh_nonce(muster_control *control, uint8_t nonce[NONCE_BYTES]) {
  uint8_t digest[DIGEST_BYTES];
  control->nonces++;
  hmac_sha256(control->nonce_seed, &control->nonces, sizeof control->nonces, digest);
  memcpy(nonce, digest, NONCE_BYTES);
}

int32_t fresh_id(muster_control *control) {
  control->next_id = control->next_id % INT32_MAX + 1;
  return control->next_id;
}

void post_event(muster_control *control, int32_t kind, int32_t id, int32_t code, const void *payload, size_t bytes) {
  event *event = malloc(sizeof *event + bytes);
  if (STAILQ_EMPTY(&control->events)) send(control->event_sockets[1], "", 1, MSG_NOSIGNAL);
  control->has_lost_events |= !event;
  if (!event) return;
  memcpy(event->fields, (int32_t[]){kind, id, code, (int32_t)bytes}, sizeof event->fields);
  if (bytes) memcpy(event->payload, payload, bytes);
  STAILQ_INSERT_TAIL(&control->events, event, chain);
}

int32_t muster_control_event_socket(muster_control *control) {
  int socket = control->event_sockets[0];
  control->event_sockets[0] = -1;
  return socket;
}

const void *muster_control_next_event(muster_control *control, int32_t *fields) {
  free(control->last_event);
  pthread_mutex_lock(&control->lock);
  event *event = control->last_event = STAILQ_FIRST(&control->events);
  if (event) STAILQ_REMOVE_HEAD(&control->events, chain);
  fields[0] = !event && control->has_lost_events ? MUSTER_EVENT_OVERFLOW : MUSTER_EVENT_NONE;
  if (!event) control->has_lost_events = false;
  pthread_mutex_unlock(&control->lock);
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

static bool open_descriptors(muster_control *control) {
  struct epoll_event readable = {.events = EPOLLIN};
  struct sockaddr_un name;
  socklen_t length = abstract_name(&name, DOORBELL_PREFIX, control->instance);
  control->poller = epoll_create1(EPOLL_CLOEXEC);
  control->service_bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  control->doorbell = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return control->poller >= 0 && control->service_bell >= 0 && control->doorbell >= 0 &&
         bind(control->doorbell, (const struct sockaddr *)&name, length) == 0 &&
         socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, control->event_sockets) == 0 &&
         epoll_ctl(control->poller, EPOLL_CTL_ADD, control->service_bell, &readable) == 0;
}

muster_control *muster_control_open(int32_t size, const uint8_t *instance, int32_t liveness_ms, uint64_t mailbox_bytes,
                                    int32_t *error) {
  muster_control *control = calloc(1, sizeof *control);
  *error = ENOMEM;
  if (!control) return NULL;
  control->size = size;
  control->member = NOBODY;
  control->segment_file = control->event_sockets[0] = control->event_sockets[1] = -1;
  control->liveness = liveness_ms * MILLISECOND;
  control->mailbox_bytes = mailbox_bytes;
  control->visitor_limit = visitor_limit();
  memcpy(control->instance, instance, MUSTER_INSTANCE_BYTES);
  pthread_mutex_init(&control->lock, NULL);
  pthread_mutex_init(&control->inbox.lock, NULL);
  TAILQ_INIT(&control->links);
  TAILQ_INIT(&control->notices);
  STAILQ_INIT(&control->events);
  control->peers = calloc((size_t)size, sizeof(peer));
  bool is_equipped =
      open_descriptors(control) && control->peers && draw_secret(control->nonce_seed) && draw_secret(control->key);
  *error = is_equipped ? start_thread(&control->service, serve, control) : errno;
  control->service_started = !*error;
  if (!*error) return control;
  muster_control_close(control);
  return NULL;
}

void muster_control_set_key(muster_control *control, const uint8_t *key) {
  pthread_mutex_lock(&control->lock);
  memcpy(control->key, key, MUSTER_KEY_BYTES);
  pthread_mutex_unlock(&control->lock);
}

static int take_routes(muster_control *control, const char *routes, const uint8_t *shares_stack) {
  control->routes = strdup(routes);
  if (!control->routes) return ENOMEM;
  int32_t size = 0;
  for (const char *line = control->routes; *line; line++, size++) {
    if (size == control->size) return EINVAL;
    control->peers[size].route = line;
    control->peers[size].shares_stack = shares_stack[size];
    line = strchr(line, '\n');
    if (!line) return EINVAL;
  }
  control->size = size;
  return 0;
}

/* A rank that ends the first call may fail the world and go at once, so it must have links to say so on before that. */
void check_ready(muster_control *control) {
  if (control->is_ready || control->first_dials > 0) return;
  control->is_ready = true;
  post_event(control, MUSTER_EVENT_READY, 0, control->lacks_segment, NULL, 0);
}

int32_t muster_control_start(muster_control *control, int32_t member, const char *routes, const uint8_t *shares_stack,
                             int32_t segment_owner, int32_t liveness_ms) {
  pthread_mutex_lock(&control->lock);
  int error = take_routes(control, routes, shares_stack);
  if (!error) {
    control->member = member;
    /* Time so far is judged by the limit that the heartbeats have kept to. */
    if (can_vouch_for_ends(control)) control->beat_at = now_ns();
    control->liveness = liveness_ms * MILLISECOND;
    wake_service(control);
    if (segment_owner != member) {
      close_quietly(control->segment_file);
      control->segment_file = -1;
      control->lacks_segment = true;
      dial_peer(control, segment_owner, FOR_SEGMENT, MUSTER_ROOT_COMM);
    }
    watch_neighbours(control);
    check_ready(control);
  }
  pthread_mutex_unlock(&control->lock);
  return -error;
}

static void end_link(muster_control *control, link_t *link) {
  /* To close with unread news would reset the link, and so show no end. */
  if (link->state == LINK_OPEN && link->purpose == FOR_CONTROL && !link->ends_with_reset) {
    shutdown(link->socket, SHUT_WR);
  }
  link_close(control, link);
}

void muster_control_close(muster_control *control) {
  pthread_mutex_lock(&control->lock);
  control->closing = control->is_ready = true;
  wake_service(control);
  pthread_mutex_unlock(&control->lock);
  if (control->service_started) pthread_join(control->service, NULL);
  inbox_stop(control);
  dials_destroy(control);
  link_t *link;
  TAILQ_FOREACH(link, &control->links, chain) end_link(control, link);
  for (int32_t member = 0; control->peers && member < control->size; member++)
    drop_waiting_mail(&control->peers[member]);
  links_sweep(control);
  forget_notices(control, NULL);
  int32_t fields[4];
  while (muster_control_next_event(control, fields)) continue;
  int descriptors[] = {control->poller,       control->service_bell,     control->doorbell,
                       control->segment_file, control->event_sockets[0], control->event_sockets[1]};
  for (size_t index = 0; index < sizeof descriptors / sizeof *descriptors; index++) close_quietly(descriptors[index]);
  pthread_mutex_destroy(&control->lock);
  pthread_mutex_destroy(&control->inbox.lock);
  free(control->routes);
  free(control->peers);
  free(control);
}
