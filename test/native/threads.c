#include "threads.h"

#include "check.h"
#include "transport/shm_segment.h"

#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

enum { LIVENESS_MS = 60000 };

/*
 * ThreadSanitizer goes by addresses, so it sees the ranks' accesses to a segment as related only if they share one
 * mapping. The linker's --wrap sends the library's calls here.
 */
shm_segment *__real_segment_map(int file, int32_t members);
void __real_segment_unmap(shm_segment *segment, int32_t members);

static pthread_mutex_t segments_lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
  ino_t inode;
  shm_segment *segment;
  int32_t members;
} segments[MOST_THREADS];

shm_segment *__wrap_segment_map(int file, int32_t members) {
  struct stat found;
  if (fstat(file, &found) < 0) return NULL;
  pthread_mutex_lock(&segments_lock);
  int index = 0;
  while (segments[index].segment && segments[index].inode != found.st_ino) index++;
  if (!segments[index].segment) segments[index].segment = __real_segment_map(file, members);
  segments[index].inode = found.st_ino;
  segments[index].members = members;
  shm_segment *segment = segments[index].segment;
  pthread_mutex_unlock(&segments_lock);
  return segment;
}

/* Put off until the job's end. */
void __wrap_segment_unmap(shm_segment *segment, int32_t members) {
  (void)segment;
  (void)members;
}

static void open_world(participant *self) {
  uint8_t instance[MUSTER_INSTANCE_BYTES];
  int32_t error = 0;
  CHECK(getrandom(instance, sizeof instance, 0) == sizeof instance, "no random bytes");
  self->world = muster_open(self->job->size, instance, LIVENESS_MS, MAILBOX_BYTES, &error);
  CHECK(self->world, "cannot open a world: %s", muster_error_text(error));
  int32_t port = muster_listen(self->world, "127.0.0.1 ", 0, 0);
  CHECK(port > 0 && muster_listen_locally(self->world) >= 0, "cannot listen");
  muster_set_key(self->world, self->job->key);
  self->event_socket = muster_event_socket(self->world);
  char *end = self->route;
  for (size_t index = 0; index < sizeof instance; index++) end += sprintf(end, "%02x", instance[index]);
  (void)sprintf(end, " %d", port);
}

static void *run_rank(void *argument) {
  participant *self = argument;
  job *job = self->job;
  char routes[MOST_THREADS * 2 * ROUTE_BYTES];
  char *end = routes;
  for (int32_t rank = 0; rank < job->size; rank++) {
    bool is_local = job->host_of[rank] == job->host_of[self->rank];
    end += sprintf(end, "%s %s \n", job->participants[rank].route, is_local ? "@" : "127.0.0.1");
  }
  CHECK(muster_start(self->world, self->rank, routes, job->host_of, &job->tuning, LIVENESS_MS, true) == 0, "no start");
  job->script(self);
  line_up(self);
  if (self->world) leave(self);
  return NULL;
}

void run_job(job *job) {
  CHECK(getrandom(job->key, sizeof job->key, 0) == sizeof job->key, "no random bytes");
  pthread_barrier_init(&job->barrier, NULL, (unsigned)job->size);
  participant *end = job->participants + job->size;
  for (participant *each = job->participants; each < end; each++) {
    each->job = job;
    each->rank = (int32_t)(each - job->participants);
    each->held_count = 0;
    open_world(each);
  }
  for (participant *each = job->participants; each < end; each++) pthread_create(&each->thread, NULL, run_rank, each);
  for (participant *each = job->participants; each < end; each++) pthread_join(each->thread, NULL);
  pthread_barrier_destroy(&job->barrier);
  for (int index = 0; index < MOST_THREADS; index++)
    __real_segment_unmap(segments[index].segment, segments[index].members);
  memset(segments, 0, sizeof segments);
}

void leave(participant *self) {
  muster_close(self->world);
  close(self->event_socket);
  self->world = NULL;
}

void line_up(participant *self) {
  pthread_barrier_wait(&self->job->barrier);
}

static notice next_event(participant *self, int32_t awaited) {
  int32_t fields[4];
  const void *payload = NULL;
  while (!(payload = muster_next_event(self->world, fields))) {
    char rings[64];
    CHECK(poll(&(struct pollfd){self->event_socket, POLLIN, 0}, 1, LIVENESS_MS / 2) > 0,
          "rank %d waits in vain for an event of kind %d", self->rank, awaited);
    (void)!read(self->event_socket, rings, sizeof rings);
  }
  notice notice = {fields[0], fields[1], fields[2], fields[3], {0}};
  memcpy(notice.payload, payload, least((uint64_t)notice.bytes, sizeof notice.payload - 1));
  return notice;
}

notice await_event(participant *self, int32_t kind) {
  for (int index = 0;; index++) {
    CHECK(index < (int)COUNT(self->held), "too many events");
    if (index == self->held_count) self->held[self->held_count++] = next_event(self, kind);
    notice notice = self->held[index];
    if (notice.kind != kind) continue;
    memmove(self->held + index, self->held + index + 1, (size_t)(--self->held_count - index) * sizeof notice);
    return notice;
  }
}

int32_t begin_call(participant *self, const call *call, const operands *operands) {
  char description[32];
  (void)snprintf(description, sizeof description, "call %lx", call->seed);
  return muster_begin(self->world, call->collective, MUSTER_UINT8, MUSTER_SUM, call->root, operands->input,
                      operands->output, call->bytes, operands->offsets, description, 0);
}

int32_t await_call(participant *self, int32_t status) {
  return status == MUSTER_PENDING ? await_event(self, MUSTER_EVENT_FINISHED).code : status;
}
