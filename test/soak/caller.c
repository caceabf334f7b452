/* A rank's C program, which makes the calls that it reads. callers.ts describes the lines that come and go. */
#include "muster.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { POISON = 0xa5, MARGIN = 64, RANKS = 8, WORLDS = 16, STARTED = 256, RETIRED = 32, CANCELLED = 131 };

typedef struct {
  long id;
  char verb[16], world[128], how[16], name[32], file[256];
  int dtype, op, peer, tag, in_place, pause;
  size_t offset, in_bytes, out_bytes, sizes[RANKS];
  double timeout;
  muster_world *handle;
  muster_request request;
  muster_message message;
  unsigned char *block, *in, *out;
  size_t block_bytes;
} call;

static const unsigned char *pool;
static call started[STARTED];
static call retired[RETIRED];
static struct {
  char name[128];
  muster_world *handle;
} worlds[WORLDS];

static void require(bool condition, const char *problem, long id) {
  if (condition) return;
  (void)fprintf(stderr, "%s (call %ld)\n", problem, id);
  _Exit(1);
}

static bool is(const char *word, const char *other) {
  return strcmp(word, other) == 0;
}

static uint32_t crc32_of(const unsigned char *data, size_t bytes) {
  static uint32_t table[256];
  for (uint32_t index = table[255] ? 256 : 0; index < 256; index++) {
    table[index] = index;
    for (int bit = 0; bit < 8; bit++) table[index] = table[index] >> 1 ^ (table[index] & 1 ? 0xedb88320 : 0);
  }
  uint32_t crc = ~0U;
  for (size_t index = 0; index < bytes; index++) crc = crc >> 8 ^ table[(crc ^ data[index]) & 255];
  return ~crc;
}

static bool is_poison(const unsigned char *data, size_t bytes) {
  return bytes == 0 || (data[0] == POISON && memcmp(data, data + 1, bytes - 1) == 0);
}

static void *map_file(const char *path, int access) {
  struct stat about = {0};
  int file = open(path, O_RDWR);
  require(file >= 0 && fstat(file, &about) == 0, "cannot open a file", 0);
  void *memory = mmap(NULL, (size_t)about.st_size, access, MAP_SHARED, file, 0);
  require(memory != MAP_FAILED, "cannot map a file", 0);
  close(file);
  return memory;
}

static void audit(call *old) {
  require(is_poison(old->block, old->block_bytes), "a buffer was written after its call had returned", old->id);
  free(old->block);
  old->block = NULL;
  old->block_bytes = 0;
}

static void reply(const call *call, int status, uint32_t crc, const char *text) {
  printf("%ld ended %d %d %zu %u ? %s\n", call->id, status, call->message.rank, call->message.bytes, crc, text);
}

static void finish(call *call, int status) {
  static size_t retirements;
  bool is_recv = is(call->verb, "recv");
  if (is_recv && !status && call->message.rank < 0) status = CANCELLED;
  if (!is_recv) call->message.bytes = call->out_bytes;
  size_t bytes = status ? 0 : call->message.bytes;
  if (!call->in_place) memset(call->in, POISON, call->in_bytes);
  unsigned char *result = malloc(bytes + 1);
  require(result, "no memory", call->id);
  memcpy(result, call->out, bytes);
  if (call->in_place) memset(call->in, POISON, call->in_bytes);
  if (is(call->file, "-")) memset(call->out, POISON, call->out_bytes);
  reply(call, status, crc32_of(result, bytes), status ? muster_error() : "");
  free(result);
  audit(&retired[retirements % RETIRED]);
  retired[retirements++ % RETIRED] = *call;
  call->id = 0;
}

/* The margins stay poisoned throughout, so a write beside a buffer shows too. */
static void allocate(call *call) {
  call->block_bytes = call->in_bytes + call->out_bytes + (size_t)4 * MARGIN;
  call->block = malloc(call->block_bytes);
  require(call->block, "no memory", call->id);
  memset(call->block, POISON, call->block_bytes);
  call->in = memcpy(call->block + MARGIN, pool + call->offset, call->in_bytes);
  call->out = call->in_place ? call->in : call->in + (call->in_bytes / MARGIN + 2) * MARGIN;
  if (!is(call->file, "-")) call->out = map_file(call->file, PROT_READ | PROT_WRITE);
}

#define CALL(verb, ...) (waits ? muster_##verb(__VA_ARGS__) : muster_i##verb(__VA_ARGS__, &call->request))

static int begin(call *call, bool waits) {
  static const size_t widths[] = {1, 1, 4, 4, 8, 8, 2, 2, 4, 8, 1, 2, 2};
  muster_world *world = call->handle;
  const char *verb = call->verb;
  void *in = call->in;
  void *out = call->out;
  muster_dtype dtype = (muster_dtype)call->dtype;
  muster_op op = (muster_op)call->op;
  const size_t *sizes = call->sizes;
  size_t count = call->in_bytes / widths[dtype];
  int peer = call->peer;
  bool is_even = true;
  for (int rank = 1; rank < muster_size(world); rank++) is_even &= sizes[rank] == sizes[0];
  if (is(verb, "barrier")) return CALL(barrier, world);
  if (is(verb, "allreduce")) return CALL(allreduce, world, in, out, count, dtype, op);
  if (is(verb, "reduce")) return CALL(reduce, world, in, out, count, dtype, op, peer);
  if (is(verb, "reduce_scatter")) {
    return is_even ? CALL(reduce_scatter, world, in, out, sizes[0], dtype, op)
                   : CALL(reduce_scatterv, world, in, out, sizes, dtype, op);
  }
  if (is(verb, "broadcast")) return CALL(broadcast, world, in, call->in_bytes, peer);
  if (is(verb, "allgather")) {
    return is_even ? CALL(allgather, world, in, out, count) : CALL(allgatherv, world, in, out, sizes);
  }
  if (is(verb, "gather")) {
    return is_even ? CALL(gather, world, in, out, count, peer) : CALL(gatherv, world, in, count, out, sizes, peer);
  }
  if (is(verb, "scatter")) return CALL(scatter, world, in, out, sizes[0], peer);
  if (is(verb, "alltoall")) return CALL(alltoall, world, in, out, sizes[0]);
  if (is(verb, "send")) return CALL(send, world, in, count, peer, call->tag);
  require(is(verb, "recv"), "no such verb", call->id);
  return waits ? muster_recv(world, out, call->out_bytes, peer, call->tag, &call->message)
               : muster_irecv(world, out, call->out_bytes, peer, call->tag, &call->request);
}

/* The place of the world of this name, or else a free one, which is given the name. */
static muster_world **world_named(const char *name) {
  int place = -1;
  for (int index = 0; index < WORLDS; index++) {
    if (worlds[index].handle && is(worlds[index].name, name)) return &worlds[index].handle;
    if (!worlds[index].handle) place = index;
  }
  require(place >= 0, "too many worlds", 0);
  (void)snprintf(worlds[place].name, sizeof worlds[place].name, "%s", name);
  return &worlds[place].handle;
}

static call *started_as(long id) {
  int index = 0;
  while (index < STARTED && started[index].id != id) index++;
  require(index < STARTED, "no such request", id);
  return &started[index];
}

static void run(call *call) {
  muster_world **world = world_named(call->world);
  if (is(call->verb, "close") || is(call->verb, "audit")) {
    for (int index = 0; index < RETIRED && is(call->verb, "audit"); index++) audit(&retired[index]);
    if (is(call->verb, "close")) muster_close(*world), *world = NULL;
    reply(call, 0, 0, "");
    return;
  }
  int status = *world ? 0 : muster_connect(is(call->world, "-") ? NULL : call->world, world);
  if (!status) status = muster_set_timeout(*world, call->timeout);
  if (!status) status = muster_set_collective_name(*world, is(call->name, "-") ? NULL : call->name);
  if (status || is(call->verb, "split")) {
    muster_world *part = NULL;
    if (!status) status = muster_split(*world, call->peer, call->tag, &part);
    if (part) *world_named(muster_world_name(part)) = part;
    reply(call, status, 0, status ? muster_error() : part ? muster_world_name(part) : "");
    return;
  }
  call->handle = *world;
  allocate(call);
  bool waits = is(call->how, "block") || is(call->how, "announce");
  if (is(call->how, "announce")) {
    printf("%ld begun\n", call->id);
    (void)fflush(stdout);
  }
  status = begin(call, waits);
  if (!status && is(call->how, "start")) {
    *started_as(0) = *call;
    printf("%ld begun\n", call->id);
    return;
  }
  if (!status && is(call->how, "cancel")) {
    if (call->pause) usleep((useconds_t)call->pause);
    require(muster_cancel(*world, call->request) == 0, "cannot cancel", call->id);
    status = muster_wait(*world, call->request, &call->message);
  }
  finish(call, status);
}

/* A call must go on through a signal. SIGUSR1 also resets this process's TCP connections, as a firewall might. */
static void on_signal(int signal) {
  int error = errno;
  for (int file = 3; file < 256 && signal == SIGUSR1; file++) {
    int protocol = 0;
    (void)getsockopt(file, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
    if (protocol == IPPROTO_TCP) (void)connect(file, &(struct sockaddr){AF_UNSPEC, ""}, sizeof(struct sockaddr));
  }
  errno = error;
}

static void parse(char *line, call *call) {
  char *words[16 + RANKS];
  int count = 0;
  for (char *word; count < 16 + RANKS && (word = strsep(&line, " \n")) && *word;) words[count++] = word;
  require(count >= 16, "too short a line", 0);
  call->id = strtol(words[0], NULL, 10);
  (void)snprintf(call->verb, sizeof call->verb, "%s", words[1]);
  (void)snprintf(call->world, sizeof call->world, "%s", words[2]);
  (void)snprintf(call->how, sizeof call->how, "%s", words[3]);
  (void)snprintf(call->name, sizeof call->name, "%s", words[4]);
  (void)snprintf(call->file, sizeof call->file, "%s", words[5]);
  call->timeout = strtod(words[6], NULL);
  int *numbers[] = {&call->dtype, &call->op, &call->peer, &call->tag, &call->in_place, &call->pause};
  for (int index = 0; index < 6; index++) *numbers[index] = (int)strtol(words[7 + index], NULL, 10);
  size_t *sizes[] = {&call->offset, &call->in_bytes, &call->out_bytes};
  for (int index = 13; index < count; index++) {
    *(index < 16 ? sizes[index - 13] : &call->sizes[index - 16]) = strtoul(words[index], NULL, 10);
  }
}

int main(int count, char **arguments) {
  require(count == 2, "usage: caller POOL", 0);
  pool = map_file(arguments[1], PROT_READ);
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGUSR1, &action, NULL);
  for (char line[1024]; fgets(line, sizeof line, stdin);) {
    if (is(line, "flush\n")) {
      (void)fflush(stdout);
      continue;
    }
    if (strncmp(line, "wait ", 5) == 0) {
      long id = strtol(line + 5, NULL, 10);
      for (call *each = started; each < started + STARTED; each++) {
        if (each->id == id) finish(each, muster_wait(each->handle, each->request, &each->message));
      }
      continue;
    }
    call next = {0};
    parse(line, &next);
    run(&next);
  }
  return 0;
}
