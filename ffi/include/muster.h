/*
 * muster's C interface, for C99 and C++11 on Linux. Include it wherever it is needed, and link with -ldl -lpthread. It
 * loads the engine from this rank's agent, so a program built with it works with later releases of muster too.
 *
 * To link with the library that `muster client library` writes instead, define MUSTER_DECLARATIONS_ONLY.
 */
#ifndef MUSTER_H
#define MUSTER_H

#include <stddef.h>
#include <stdint.h>

#if defined(MUSTER_LIBRARY_)
#define MUSTER_FUNCTION __attribute__((visibility("default")))
#elif defined(MUSTER_DECLARATIONS_ONLY)
#define MUSTER_FUNCTION extern
#else
#define MUSTER_FUNCTION static inline __attribute__((unused))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The values of the constants never change. */
typedef enum {
  MUSTER_INT8,
  MUSTER_UINT8,
  MUSTER_INT32,
  MUSTER_UINT32,
  MUSTER_INT64,
  MUSTER_UINT64,
  MUSTER_FLOAT16,
  MUSTER_BFLOAT16,
  MUSTER_FLOAT32,
  MUSTER_FLOAT64,
  MUSTER_BOOL,
  MUSTER_INT16,
  MUSTER_UINT16,
  MUSTER_COMPLEX64,
  MUSTER_COMPLEX128
} muster_dtype;

typedef enum {
  MUSTER_SUM,
  MUSTER_MIN,
  MUSTER_MAX,
  MUSTER_PRODUCT,
  MUSTER_ALL,
  MUSTER_ANY,
  MUSTER_MEAN,
  MUSTER_BAND,
  MUSTER_BOR,
  MUSTER_BXOR
} muster_op;

enum { MUSTER_ANY_RANK = -1 };

/* What functions return: the exit statuses of muster's commands. */
enum { MUSTER_OK, MUSTER_SYSTEM, MUSTER_USAGE, MUSTER_TIMEOUT, MUSTER_PEER_LOST, MUSTER_MISMATCH, MUSTER_TASK_FAILED };

/* This rank in one world. Threads may share it, and a forked child may go on with it. */
typedef struct muster_world muster_world;

/* A call that has started, until `muster_wait`. It is never 0. */
typedef uint64_t muster_request;

/* The sender and the size of a message. If there is no message they are -1 and 0. */
typedef struct {
  int rank;
  size_t bytes;
} muster_message;

/* ---- Worlds ---- */

/* Finds or starts this rank's agent, and waits for the world to form. NULL is $MUSTER_WORLD, or else the role's. */
MUSTER_FUNCTION int muster_connect(const char *name, muster_world **world);
/* A collective. Ranks of one color get a new world, ordered by key and then by rank. A negative color gets NULL. */
MUSTER_FUNCTION int muster_split(muster_world *world, int color, int key, muster_world **part);
/* Gives a new world of the ranks that still live, in their old order, once all of those have called it. */
MUSTER_FUNCTION int muster_regroup(muster_world *world, int min_size, muster_world **next);
/* Of a world from `muster_regroup`: how many of the old world's ranks were lost, and the first `capacity` of them. */
MUSTER_FUNCTION int muster_lost(muster_world *world, int *ranks, int capacity, int *count);
/* Whether this rank has come into the world in the place of a lost one. */
MUSTER_FUNCTION int muster_is_replacement(muster_world *world, int *is_replacement);
/* Cancels what is unfinished, and frees a world from `muster_split` or `muster_regroup`. The rank stays in any other.
 */
MUSTER_FUNCTION void muster_close(muster_world *world);
/* Fails the world on every rank. The message may be NULL. */
MUSTER_FUNCTION int muster_abort(muster_world *world, const char *message);
/* This thread's last error, in words. */
MUSTER_FUNCTION const char *muster_error(void);

/* Of a world that is not open, these give -1, -1 and NULL. The name lasts until `muster_close`. */
MUSTER_FUNCTION int muster_rank(const muster_world *world);
MUSTER_FUNCTION int muster_size(const muster_world *world);
MUSTER_FUNCTION const char *muster_world_name(const muster_world *world);

/* For the calls that start from now on. A negative timeout is none, and so is a name that is NULL. */
MUSTER_FUNCTION int muster_set_timeout(muster_world *world, double seconds);
MUSTER_FUNCTION int muster_set_collective_name(muster_world *world, const char *name);

/* ---- Collectives. `in` and `out` may overlap. What only the root uses may be NULL on other ranks. ---- */

MUSTER_FUNCTION int muster_barrier(muster_world *world);
MUSTER_FUNCTION int muster_allreduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype,
                                     muster_op op);
MUSTER_FUNCTION int muster_reduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype,
                                  muster_op op, int root);
MUSTER_FUNCTION int muster_reduce_scatter(muster_world *world, const void *in, void *out, size_t count_each,
                                          muster_dtype dtype, muster_op op);
MUSTER_FUNCTION int muster_broadcast(muster_world *world, void *data, size_t bytes, int root);
MUSTER_FUNCTION int muster_allgather(muster_world *world, const void *in, void *out, size_t bytes_each);
MUSTER_FUNCTION int muster_gather(muster_world *world, const void *in, void *out, size_t bytes_each, int root);
MUSTER_FUNCTION int muster_scatter(muster_world *world, const void *in, void *out, size_t bytes_each, int root);
MUSTER_FUNCTION int muster_alltoall(muster_world *world, const void *in, void *out, size_t bytes_each);

/* With a size for each rank. The parts lie end to end, in the order of the ranks. */
MUSTER_FUNCTION int muster_reduce_scatterv(muster_world *world, const void *in, void *out, const size_t *counts,
                                           muster_dtype dtype, muster_op op);
MUSTER_FUNCTION int muster_allgatherv(muster_world *world, const void *in, void *out, const size_t *out_bytes);
MUSTER_FUNCTION int muster_gatherv(muster_world *world, const void *in, size_t in_bytes, void *out,
                                   const size_t *out_bytes, int root);
MUSTER_FUNCTION int muster_scatterv(muster_world *world, const void *in, const size_t *in_bytes, void *out,
                                    size_t out_bytes, int root);
MUSTER_FUNCTION int muster_alltoallv(muster_world *world, const void *in, const size_t *in_bytes, void *out,
                                     const size_t *out_bytes);

/* ---- Messages, which are ordered by peer and tag ---- */

MUSTER_FUNCTION int muster_send(muster_world *world, const void *data, size_t bytes, int to, int tag);
/* Too little capacity is a usage error that fills in `message` and consumes nothing. `message` may be NULL. */
MUSTER_FUNCTION int muster_recv(muster_world *world, void *data, size_t capacity, int from, int tag,
                                muster_message *message);

/* ---- Calls that start now, and go on by themselves. Their buffers are in use until `muster_wait` returns. ---- */

MUSTER_FUNCTION int muster_ibarrier(muster_world *world, muster_request *request);
MUSTER_FUNCTION int muster_iallreduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype,
                                      muster_op op, muster_request *request);
MUSTER_FUNCTION int muster_ireduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype,
                                   muster_op op, int root, muster_request *request);
MUSTER_FUNCTION int muster_ireduce_scatter(muster_world *world, const void *in, void *out, size_t count_each,
                                           muster_dtype dtype, muster_op op, muster_request *request);
MUSTER_FUNCTION int muster_ibroadcast(muster_world *world, void *data, size_t bytes, int root, muster_request *request);
MUSTER_FUNCTION int muster_iallgather(muster_world *world, const void *in, void *out, size_t bytes_each,
                                      muster_request *request);
MUSTER_FUNCTION int muster_igather(muster_world *world, const void *in, void *out, size_t bytes_each, int root,
                                   muster_request *request);
MUSTER_FUNCTION int muster_iscatter(muster_world *world, const void *in, void *out, size_t bytes_each, int root,
                                    muster_request *request);
MUSTER_FUNCTION int muster_ialltoall(muster_world *world, const void *in, void *out, size_t bytes_each,
                                     muster_request *request);
MUSTER_FUNCTION int muster_ireduce_scatterv(muster_world *world, const void *in, void *out, const size_t *counts,
                                            muster_dtype dtype, muster_op op, muster_request *request);
MUSTER_FUNCTION int muster_iallgatherv(muster_world *world, const void *in, void *out, const size_t *out_bytes,
                                       muster_request *request);
MUSTER_FUNCTION int muster_igatherv(muster_world *world, const void *in, size_t in_bytes, void *out,
                                    const size_t *out_bytes, int root, muster_request *request);
MUSTER_FUNCTION int muster_iscatterv(muster_world *world, const void *in, const size_t *in_bytes, void *out,
                                     size_t out_bytes, int root, muster_request *request);
MUSTER_FUNCTION int muster_ialltoallv(muster_world *world, const void *in, const size_t *in_bytes, void *out,
                                      const size_t *out_bytes, muster_request *request);
MUSTER_FUNCTION int muster_isend(muster_world *world, const void *data, size_t bytes, int to, int tag,
                                 muster_request *request);
MUSTER_FUNCTION int muster_irecv(muster_world *world, void *data, size_t capacity, int from, int tag,
                                 muster_request *request);

/* Returns the call's own status. Every request is waited for, once. `message` is for a recv, and may be NULL. */
MUSTER_FUNCTION int muster_wait(muster_world *world, muster_request request, muster_message *message);
/* Sets `done` to 1 if the call has ended, well or badly, and else to 0. */
MUSTER_FUNCTION int muster_test(muster_world *world, muster_request request, int *done);
/* For a recv, from any thread. Its wait soon returns, with the message if that was received first, and else none. */
MUSTER_FUNCTION int muster_cancel(muster_world *world, muster_request request);

/* ==== The rest is how these reach the engine. Programs use no name that ends in an underscore. ==== */

/*
 * The engine's one entry point, `muster_engine_table`, returns this. Entries are only ever added, at the end. A call
 * whose `request` is NULL waits for its end.
 */
typedef struct {
  size_t bytes;
  const char *(*error)(void);
  int (*connect)(const char *socket, const char *name, muster_world **world);
  int (*split)(muster_world *, int, int, muster_world **);
  void (*close)(muster_world *);
  int (*abort)(muster_world *, const char *);
  int (*describe)(const muster_world *, int *rank, int *size, const char **name);
  int (*set_timeout)(muster_world *, double);
  int (*set_collective_name)(muster_world *, const char *);
  int (*barrier)(muster_world *, muster_request *);
  int (*allreduce)(muster_world *, const void *, void *, size_t, muster_dtype, muster_op, muster_request *);
  int (*reduce)(muster_world *, const void *, void *, size_t, muster_dtype, muster_op, int, muster_request *);
  int (*reduce_scatter)(muster_world *, const void *, void *, size_t, muster_dtype, muster_op, muster_request *);
  int (*broadcast)(muster_world *, void *, size_t, int, muster_request *);
  int (*allgather)(muster_world *, const void *, void *, size_t, muster_request *);
  int (*gather)(muster_world *, const void *, void *, size_t, int, muster_request *);
  int (*scatter)(muster_world *, const void *, void *, size_t, int, muster_request *);
  int (*alltoall)(muster_world *, const void *, void *, size_t, muster_request *);
  int (*reduce_scatterv)(muster_world *, const void *, void *, const size_t *, muster_dtype, muster_op,
                         muster_request *);
  int (*allgatherv)(muster_world *, const void *, void *, const size_t *, muster_request *);
  int (*gatherv)(muster_world *, const void *, size_t, void *, const size_t *, int, muster_request *);
  int (*scatterv)(muster_world *, const void *, const size_t *, void *, size_t, int, muster_request *);
  int (*alltoallv)(muster_world *, const void *, const size_t *, void *, const size_t *, muster_request *);
  int (*send)(muster_world *, const void *, size_t, int, int, muster_request *);
  int (*recv)(muster_world *, void *, size_t, int, int, muster_message *, muster_request *);
  int (*wait)(muster_world *, muster_request, muster_message *);
  int (*test)(muster_world *, muster_request, int *);
  int (*cancel)(muster_world *, muster_request);
  int (*regroup)(muster_world *, int, muster_world **);
  int (*lost)(muster_world *, int *, int, int *);
  int (*is_replacement)(muster_world *, int *);
} muster_engine_;

/* Rounded down to a multiple of this, a world's address holds that of its engine, also after `muster_close`. */
#define MUSTER_WORLD_ALIGNMENT_ 65536
#define MUSTER_ERROR_BYTES_ 2048

#ifndef MUSTER_DECLARATIONS_ONLY

/* Only what these declare under a strict -std=c99 is used, since the program chooses the feature macros. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **muster_environ_ __asm__("environ");
extern int muster_sigaddset_(sigset_t *, int) __asm__("sigaddset");
#define MUSTER_O_PATH_ 010000000
#define MUSTER_O_CLOEXEC_ 02000000
#define MUSTER_LINE_BYTES_ 4200

typedef struct muster_loaded_ {
  struct muster_loaded_ *next;
  const muster_engine_ *engine;
  char build[128];
} muster_loaded_;

/* Being weak, these two exist once in a program, however many of its files include this. */
extern __thread char muster_error_[MUSTER_ERROR_BYTES_];
extern muster_loaded_ *muster_engines_;
__attribute__((weak)) __thread char muster_error_[MUSTER_ERROR_BYTES_];
__attribute__((weak)) muster_loaded_ *muster_engines_;

/* NOLINTNEXTLINE(cert-dcl50-cpp): this is C too. */
__attribute__((format(printf, 1, 2))) static inline void muster_set_error_(const char *format, ...) {
  va_list values;
  va_start(values, format);
  (void)vsnprintf(muster_error_, sizeof muster_error_, format, values);
  va_end(values);
}

#define MUSTER_FAIL_(status, ...) (muster_set_error_(__VA_ARGS__), (status))

static inline const muster_engine_ *muster_engine_of_(const muster_world *world) {
  return *(const muster_engine_ *const *)((uintptr_t)world & ~(uintptr_t)(MUSTER_WORLD_ALIGNMENT_ - 1));
}

static inline int muster_result_(const muster_engine_ *engine, int status) {
  return status == MUSTER_OK ? status : MUSTER_FAIL_(status, "%s", engine->error());
}

/* Appends what has come to a text, of which the end is kept. Returns what recv does. */
static inline ssize_t muster_read_more_(int source, char *text) {
  size_t held = strlen(text);
  ssize_t received;
  if (held == MUSTER_LINE_BYTES_ - 1) {
    held /= 2;
    memmove(text, text + MUSTER_LINE_BYTES_ - 1 - held, held + 1);
  }
  received = recv(source, text + held, MUSTER_LINE_BYTES_ - 1 - held, MSG_DONTWAIT);
  if (received > 0) text[held + (size_t)received] = 0;
  return received;
}

/* Returns 0 or an errno. */
static inline int muster_spawn_join_(const char *name, int output, int errors, pid_t *child) {
  static char program[] = "muster", command[] = "join", print_status[] = "MUSTER_PRINT_STATUS=1";
  char owner[32], world[MUSTER_LINE_BYTES_];
  char *arguments[] = {program, command, owner, name ? world : NULL, NULL};
  char **variables;
  size_t count = 0;
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t signals;
  int error;
  (void)snprintf(owner, sizeof owner, "--owner=%ld", (long)getpid());
  (void)snprintf(world, sizeof world, "--world=%s", name ? name : "");
  while (muster_environ_ && muster_environ_[count]) count++;
  variables = (char **)calloc(count + 2, sizeof *variables);
  if (!variables) return ENOMEM;
  variables[0] = print_status;
  if (count) memcpy((void *)(variables + 1), (void *)muster_environ_, count * sizeof *variables);

  /* The agent must not inherit this thread's blocked signals, nor an ignored SIGCHLD. */
  memset(&signals, 0, sizeof signals);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &signals);
  muster_sigaddset_(&signals, SIGCHLD);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  posix_spawn_file_actions_init(&files);
  error = posix_spawn_file_actions_adddup2(&files, output, 1);
  if (!error) error = posix_spawn_file_actions_adddup2(&files, errors, 2);
  if (!error) error = posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  if (!error) error = posix_spawnp(child, program, &files, &attributes, arguments, variables);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  free((void *)variables);
  return error;
}

/* Another thread's fork may keep the outputs open, so the child's own end counts too. Returns 0 or an errno. */
static inline int muster_await_join_(pid_t child, int output, int errors, char *printed, char *said) {
  struct pollfd outputs[] = {{output, POLLIN, 0}, {errors, POLLIN, 0}};
  int status = 0, is_over = 0;
  pid_t ended = 0;
  while (!ended && !is_over) {
    (void)poll(outputs, 2, 200);
    ended = waitpid(child, &status, WNOHANG);
    is_over = muster_read_more_(output, printed) == 0 || strchr(printed, '\n');
    while (muster_read_more_(errors, said) > 0) continue;
  }
  while (!ended && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  /* This is how glibc before 2.24 reports a program that it cannot find. */
  return WIFEXITED(status) && WEXITSTATUS(status) == 127 ? ENOENT : 0;
}

/* Returns 0 or an errno. */
static inline int muster_run_join_(const char *name, char *printed, char *said) {
  int ends[] = {-1, -1, -1, -1};
  int error = 0, index;
  pid_t child = 0;
  for (index = 0; index < 4 && !error; index += 2) {
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends + index) < 0) error = errno;
  }
  if (!error) error = muster_spawn_join_(name, ends[1], ends[3], &child);
  if (ends[1] >= 0) close(ends[1]);
  if (!error) error = muster_await_join_(child, ends[0], ends[2], printed, said);
  for (index = 0; index < 4; index++) {
    if (index != 1 && ends[index] >= 0) close(ends[index]);
  }
  return error;
}

/*
 * Only muster can tell whether $MUSTER_SOCKET is still this rank's. Its exit status is lost to a program that ignores
 * SIGCHLD or reaps every child, so it is asked to print that in place of the path.
 */
static inline int muster_find_agent_(const char *name, char *path) {
  char said[MUSTER_LINE_BYTES_] = "";
  const char *reason = said, *line;
  int error = muster_run_join_(name, path, said);
  if (error == ENOENT || error == EACCES || error == ENOTDIR) {
    const char *named = getenv("MUSTER_SOCKET");
    if (!named || !*named) return MUSTER_FAIL_(MUSTER_USAGE, "muster is not on the PATH, and MUSTER_SOCKET is not set");
    (void)snprintf(path, MUSTER_LINE_BYTES_, "%s", named);
    return MUSTER_OK;
  }
  if (error) return MUSTER_FAIL_(MUSTER_SYSTEM, "cannot run muster join: %s", strerror(error));
  if (*path == '/') {
    path[strlen(path) - 1] = 0;
    return MUSTER_OK;
  }
  /* Notes of whom it waited for come before its error. */
  for (line = said; (line = strstr(line, "muster: ")) != NULL; line++) {
    if (line == said || line[-1] == '\n') reason = line + strlen("muster: ");
  }
  if (*reason) said[strlen(said) - 1] = 0;
  error = (int)strtol(path, NULL, 10);
  return MUSTER_FAIL_(error > 0 ? error : MUSTER_SYSTEM, "%s", *reason ? reason : "muster join ended with no answer");
}

/* Returns a socket, or -1. A path that is too long for an address is reached by way of a descriptor. */
static inline int muster_reach_agent_(const char *path) {
  struct sockaddr_un address;
  int agent, result = -1, error, handle = -1;
  memset(&address, 0, sizeof address);
  address.sun_family = AF_UNIX;
  if (strlen(path) < sizeof address.sun_path) {
    memcpy(address.sun_path, path, strlen(path) + 1);
  } else {
    handle = open(path, MUSTER_O_PATH_ | MUSTER_O_CLOEXEC_);
    if (handle < 0) return -1;
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", handle);
  }
  agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  while (agent >= 0 && (result = connect(agent, (struct sockaddr *)&address, sizeof address)) < 0 && errno == EINTR) {
  }
  error = errno;
  if (handle >= 0) close(handle);
  if (result < 0 && agent >= 0) close(agent);
  errno = error;
  return result < 0 ? -1 : agent;
}

/* The agent answers with one line: its library's build id, which comes with that file, or else why there is none. */
static inline int muster_fetch_library_(const char *path, char *line, int *library) {
  size_t control[CMSG_SPACE(sizeof(int)) / sizeof(size_t)];
  struct iovec piece = {line, MUSTER_LINE_BYTES_ - 1};
  struct msghdr message;
  ssize_t received;
  int agent = muster_reach_agent_(path);
  if (agent < 0) return MUSTER_FAIL_(MUSTER_SYSTEM, "cannot reach the agent at %s: %s", path, strerror(errno));
  memset(&message, 0, sizeof message);
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = CMSG_LEN(sizeof(int));
  received = send(agent, "\1\n", 2, MSG_NOSIGNAL);
  /* An agent with no engine to give takes that for a blank line, and would wait for another. */
  shutdown(agent, SHUT_WR);
  while (received > 0 && (received = recvmsg(agent, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) received = 1;
  close(agent);
  if (received <= 0)
    return MUSTER_FAIL_(MUSTER_SYSTEM, "the agent at %s has ended, or is too old for the C interface", path);
  line[received] = 0;
  line[strcspn(line, "\n")] = 0;
  if (message.msg_controllen >= CMSG_LEN(sizeof(int))) {
    memcpy(library, (char *)control + CMSG_LEN(0), sizeof *library);
    return MUSTER_OK;
  }
  return MUSTER_FAIL_(MUSTER_SYSTEM, "cannot have the engine of the agent at %s: %s", path,
                      message.msg_flags & MSG_CTRUNC ? strerror(EMFILE) : line);
}

/* Once loaded, the file stays open: dlopen would take another file of the same number for this one. */
static inline int muster_open_library_(int library, const muster_engine_ **engine) {
  const muster_engine_ *(*entry)(void);
  char path[32];
  void *code, *symbol;
  (void)snprintf(path, sizeof path, "/proc/self/fd/%d", library);
  code = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  symbol = code ? dlsym(code, "muster_engine_table") : NULL;
  if (!symbol) {
    muster_set_error_("cannot load the agent's engine: %s", dlerror());
    if (!code) close(library);
    return MUSTER_SYSTEM;
  }
  memcpy((void *)&entry, (void *)&symbol, sizeof entry);
  *engine = entry();
  if ((*engine)->bytes >= sizeof **engine) return MUSTER_OK;
  return MUSTER_FAIL_(MUSTER_SYSTEM, "the agent is of an older release of muster than this program was built for");
}

/* It takes no lock, which a fork could leave held. Threads that come first at once each keep a file. */
static inline int muster_load_engine_(const char *path, const muster_engine_ **engine) {
  char build[MUSTER_LINE_BYTES_];
  muster_loaded_ *loaded;
  int library = -1;
  int status = muster_fetch_library_(path, build, &library);
  if (status != MUSTER_OK) return status;
  for (loaded = __atomic_load_n(&muster_engines_, __ATOMIC_ACQUIRE); loaded; loaded = loaded->next) {
    if (strncmp(loaded->build, build, sizeof loaded->build) != 0) continue;
    close(library);
    *engine = loaded->engine;
    return MUSTER_OK;
  }
  status = muster_open_library_(library, engine);
  loaded = status == MUSTER_OK ? (muster_loaded_ *)calloc(1, sizeof *loaded) : NULL;
  if (!loaded) return status;
  loaded->engine = *engine;
  memcpy(loaded->build, build, sizeof loaded->build);
  while (!__atomic_compare_exchange_n(&muster_engines_, &loaded->next, loaded, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
  }
  return MUSTER_OK;
}

MUSTER_FUNCTION int muster_connect(const char *name, muster_world **world) {
  char path[MUSTER_LINE_BYTES_] = "";
  const muster_engine_ *engine = NULL;
  int status;
  if (!world) return MUSTER_FAIL_(MUSTER_USAGE, "world is NULL");
  *world = NULL;
  status = muster_find_agent_(name, path);
  if (status == MUSTER_OK) status = muster_load_engine_(path, &engine);
  return status == MUSTER_OK ? muster_result_(engine, engine->connect(path, name, world)) : status;
}

MUSTER_FUNCTION const char *muster_error(void) {
  return muster_error_;
}

MUSTER_FUNCTION void muster_close(muster_world *world) {
  if (world) muster_engine_of_(world)->close(world);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): lists of arguments and parameters come with their own. */
#define MUSTER_CALL_(entry, arguments)                                                                                 \
  (world ? muster_result_(muster_engine_of_(world), (muster_engine_of_(world)->entry)arguments)                        \
         : MUSTER_FAIL_(MUSTER_USAGE, "world is NULL"))
#define MUSTER_START_(entry, arguments)                                                                                \
  (request ? (*request = 0, MUSTER_CALL_(entry, arguments)) : MUSTER_FAIL_(MUSTER_USAGE, "request is NULL"))

MUSTER_FUNCTION int muster_rank(const muster_world *world) {
  int rank = -1;
  (void)MUSTER_CALL_(describe, (world, &rank, NULL, NULL));
  return rank;
}

MUSTER_FUNCTION int muster_size(const muster_world *world) {
  int size = -1;
  (void)MUSTER_CALL_(describe, (world, NULL, &size, NULL));
  return size;
}

MUSTER_FUNCTION const char *muster_world_name(const muster_world *world) {
  const char *name = NULL;
  (void)MUSTER_CALL_(describe, (world, NULL, NULL, &name));
  return name;
}

MUSTER_FUNCTION int muster_split(muster_world *world, int color, int key, muster_world **part) {
  return MUSTER_CALL_(split, (world, color, key, part));
}

MUSTER_FUNCTION int muster_regroup(muster_world *world, int min_size, muster_world **next) {
  return MUSTER_CALL_(regroup, (world, min_size, next));
}

MUSTER_FUNCTION int muster_lost(muster_world *world, int *ranks, int capacity, int *count) {
  return MUSTER_CALL_(lost, (world, ranks, capacity, count));
}

MUSTER_FUNCTION int muster_is_replacement(muster_world *world, int *is_replacement) {
  return MUSTER_CALL_(is_replacement, (world, is_replacement));
}

MUSTER_FUNCTION int muster_abort(muster_world *world, const char *message) {
  return MUSTER_CALL_(abort, (world, message));
}

MUSTER_FUNCTION int muster_set_timeout(muster_world *world, double seconds) {
  return MUSTER_CALL_(set_timeout, (world, seconds));
}

MUSTER_FUNCTION int muster_set_collective_name(muster_world *world, const char *name) {
  return MUSTER_CALL_(set_collective_name, (world, name));
}

MUSTER_FUNCTION int muster_wait(muster_world *world, muster_request request, muster_message *message) {
  return MUSTER_CALL_(wait, (world, request, message));
}

MUSTER_FUNCTION int muster_test(muster_world *world, muster_request request, int *done) {
  return MUSTER_CALL_(test, (world, request, done));
}

MUSTER_FUNCTION int muster_cancel(muster_world *world, muster_request request) {
  return MUSTER_CALL_(cancel, (world, request));
}

MUSTER_FUNCTION int muster_recv(muster_world *world, void *data, size_t capacity, int from, int tag,
                                muster_message *message) {
  return MUSTER_CALL_(recv, (world, data, capacity, from, tag, message, NULL));
}

MUSTER_FUNCTION int muster_irecv(muster_world *world, void *data, size_t capacity, int from, int tag,
                                 muster_request *request) {
  return MUSTER_START_(recv, (world, data, capacity, from, tag, NULL, request));
}

/* Defines a call, and its form that starts now. */
#define MUSTER_LIST_(...) __VA_ARGS__
#define MUSTER_BOTH_(name, parameters, ...)                                                                            \
  MUSTER_FUNCTION int muster_##name parameters {                                                                       \
    return MUSTER_CALL_(name, (__VA_ARGS__, NULL));                                                                    \
  }                                                                                                                    \
  MUSTER_FUNCTION int muster_i##name(MUSTER_LIST_ parameters, muster_request *request) {                               \
    return MUSTER_START_(name, (__VA_ARGS__, request));                                                                \
  }
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
MUSTER_BOTH_(barrier, (muster_world *world), world)
MUSTER_BOTH_(allreduce,
             (muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op),
             world, in, out, count, dtype, op)
MUSTER_BOTH_(reduce,
             (muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op, int root),
             world, in, out, count, dtype, op, root)
MUSTER_BOTH_(reduce_scatter,
             (muster_world *world, const void *in, void *out, size_t count_each, muster_dtype dtype, muster_op op),
             world, in, out, count_each, dtype, op)
MUSTER_BOTH_(broadcast, (muster_world *world, void *data, size_t bytes, int root), world, data, bytes, root)
MUSTER_BOTH_(allgather, (muster_world *world, const void *in, void *out, size_t bytes_each), world, in, out, bytes_each)
MUSTER_BOTH_(gather, (muster_world *world, const void *in, void *out, size_t bytes_each, int root),
             world, in, out, bytes_each, root)
MUSTER_BOTH_(scatter, (muster_world *world, const void *in, void *out, size_t bytes_each, int root),
             world, in, out, bytes_each, root)
MUSTER_BOTH_(alltoall, (muster_world *world, const void *in, void *out, size_t bytes_each), world, in, out, bytes_each)
MUSTER_BOTH_(reduce_scatterv,
             (muster_world *world, const void *in, void *out, const size_t *counts, muster_dtype dtype, muster_op op),
             world, in, out, counts, dtype, op)
MUSTER_BOTH_(allgatherv, (muster_world *world, const void *in, void *out, const size_t *out_bytes),
             world, in, out, out_bytes)
MUSTER_BOTH_(gatherv,
             (muster_world *world, const void *in, size_t in_bytes, void *out, const size_t *out_bytes, int root),
             world, in, in_bytes, out, out_bytes, root)
MUSTER_BOTH_(scatterv,
             (muster_world *world, const void *in, const size_t *in_bytes, void *out, size_t out_bytes, int root),
             world, in, in_bytes, out, out_bytes, root)
MUSTER_BOTH_(alltoallv,
             (muster_world *world, const void *in, const size_t *in_bytes, void *out, const size_t *out_bytes),
             world, in, in_bytes, out, out_bytes)
MUSTER_BOTH_(send, (muster_world *world, const void *data, size_t bytes, int to, int tag), world, data, bytes, to, tag)
/* clang-format on */

#endif

#ifdef __cplusplus
}
#endif

#endif
