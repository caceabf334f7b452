/* The engine's side of include/muster.h. Each function that returns an int gives 0, or a status after `api_fail`. */
#ifndef MUSTER_API_H
#define MUSTER_API_H

#include "client/client.h"

/* A call that goes on by itself. Its `id` is 0 while the place is free. */
typedef struct {
  muster_request id;
  request *request;
  bool is_awaited;
  uint32_t next_free;
} request_place;

typedef struct {
  request_place *places;
  uint32_t capacity;
  uint32_t first_free; /* `capacity` if there is none */
} request_table;

/*
 * What a muster_world stands for. Sessions are used again but never freed, and each use has another address within the
 * session's alignment as its handle. So a closed world can always be told from an open one.
 */
typedef struct session {
  const muster_engine_ *engine;
  _Atomic(const muster_world *) handle; /* null unless it is open */
  _Atomic uint32_t users;               /* the threads between `session_enter` and `session_leave` */
  _Atomic bool is_inherited;            /* by a forked child, which has yet to attach */
  _Atomic bool has_name;
  _Atomic int64_t timeout;
  client *client;
  int32_t rank;
  int32_t size;
  char *world;
  bool frees_world;

  pthread_mutex_t lock; /* for attaching, and for these two */
  muster_call named;    /* only its text counts */
  request_table requests;

  uint32_t uses;
  struct session *next;
  struct session *next_free;
} session;

/* ---- api.c ---- */

/* The one entry point. Every header that was ever printed looks for this name. */
MUSTER_API const muster_engine_ *muster_engine_table(void);
/* Sets this thread's error. */
__attribute__((format(printf, 1, 2))) void api_set_error(const char *format, ...);
#define api_fail(status, ...) (api_set_error(__VA_ARGS__), (status))

/* ---- api_worlds.c ---- */

/* Keeps the world from being closed until `session_leave`, which passes a status on. After an error, do not leave. */
int session_enter(const muster_world *world, session **entered);
int session_leave(session *session, int status);
/* Gives a collective the name that has been set, if any. */
void session_name_call(session *session, muster_call *call);

int api_connect(const char *socket, const char *name, muster_world **world);
int api_split(muster_world *world, int color, int key, muster_world **part);
int api_regroup(muster_world *world, int min_size, muster_world **next);
int api_lost(muster_world *world, int *ranks, int capacity, int *count);
int api_is_replacement(muster_world *world, int *is_replacement);
void api_close(muster_world *world);
int api_abort(muster_world *world, const char *message);
int api_describe(const muster_world *world, int *rank, int *size, const char **name);
int api_set_timeout(muster_world *world, double seconds);
int api_set_collective_name(muster_world *world, const char *name);

/* ---- api_requests.c ---- */

/* Makes a call, and waits for it. With `later` it starts a copy instead, which has its own arrays of sizes. */
int session_call(session *session, request *request, muster_message *message, muster_request *later);
/* Once no thread uses the session. */
void session_end_requests(session *session);

int api_wait(muster_world *world, muster_request id, muster_message *message);
int api_test(muster_world *world, muster_request id, int *done);
int api_cancel(muster_world *world, muster_request id);

/* ---- api_calls.c ---- */

int api_barrier(muster_world *world, muster_request *later);
int api_allreduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op,
                  muster_request *later);
int api_reduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op, int root,
               muster_request *later);
int api_reduce_scatter(muster_world *world, const void *in, void *out, size_t count_each, muster_dtype dtype,
                       muster_op op, muster_request *later);
int api_broadcast(muster_world *world, void *data, size_t bytes, int root, muster_request *later);
int api_allgather(muster_world *world, const void *in, void *out, size_t bytes_each, muster_request *later);
int api_gather(muster_world *world, const void *in, void *out, size_t bytes_each, int root, muster_request *later);
int api_scatter(muster_world *world, const void *in, void *out, size_t bytes_each, int root, muster_request *later);
int api_alltoall(muster_world *world, const void *in, void *out, size_t bytes_each, muster_request *later);
int api_reduce_scatterv(muster_world *world, const void *in, void *out, const size_t *counts, muster_dtype dtype,
                        muster_op op, muster_request *later);
int api_allgatherv(muster_world *world, const void *in, void *out, const size_t *out_bytes, muster_request *later);
int api_gatherv(muster_world *world, const void *in, size_t in_bytes, void *out, const size_t *out_bytes, int root,
                muster_request *later);
int api_scatterv(muster_world *world, const void *in, const size_t *in_bytes, void *out, size_t out_bytes, int root,
                 muster_request *later);
int api_alltoallv(muster_world *world, const void *in, const size_t *in_bytes, void *out, const size_t *out_bytes,
                  muster_request *later);
int api_send(muster_world *world, const void *data, size_t bytes, int to, int tag, muster_request *later);
int api_recv(muster_world *world, void *data, size_t capacity, int from, int tag, muster_message *message,
             muster_request *later);

#endif
