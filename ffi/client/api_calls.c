/* The C interface's collectives and messages: each checks its arguments, and describes itself in a request. */
#include "client/api.h"

#include <stdlib.h>

/* More than a process can address, and few enough for a descriptor. */
#define MOST_BYTES ((uint64_t)1 << 47)
/* A reduce-scatter in a larger world takes the memory for its sizes from malloc. */
enum { STACK_RANKS = 1024 };

/* A call in the making. After the first error, `status` stays and further steps do no harm. */
typedef struct {
  session *session;
  int status;
  request request;
} draft;

#define refuse(draft, ...) (void)((draft)->status || ((draft)->status = api_fail(STATUS_USAGE, __VA_ARGS__)))

/* Returns the arguments to fill in, or null if the world cannot be used. */
static muster_arguments *begin(draft *draft, muster_world *world, uint8_t operation) {
  draft->status = session_enter(world, &draft->session);
  if (draft->status) return NULL;
  session *session = draft->session;
  muster_arguments *arguments = &draft->request.arguments;
  request_init(&draft->request, session->client->comm, operation);
  arguments->timeout = session->timeout;
  if (is_message(operation)) return arguments;
  arguments->flags = MUSTER_FLAG_EXACT;
  session_name_call(session, &arguments->call);
  return arguments;
}

static int make(draft *draft, muster_message *message, muster_request *later) {
  session *session = draft->session;
  return session_leave(session, draft->status ? draft->status : session_call(session, &draft->request, message, later));
}

/* Returns whether the root, or the other end, is this rank. */
static bool set_peer(draft *draft, const char *name, int rank) {
  int size = draft->session->size;
  if (rank < 0 || rank >= size) refuse(draft, "%s is %d; expected a rank from 0 to %d", name, rank, size - 1);
  draft->request.arguments.call.root = rank;
  return rank == draft->session->rank;
}

static void set_tag(draft *draft, int tag) {
  if (tag < 0) refuse(draft, "tag is %d; expected 0 or more", tag);
  draft->request.arguments.call.count = (uint64_t)tag;
}

static void set_input(draft *draft, const char *name, const void *data, uint64_t bytes) {
  if (!data && bytes) refuse(draft, "%s is NULL", name);
  draft->request.arguments.input = data;
  draft->request.arguments.input_bytes = bytes;
}

static void set_output(draft *draft, const char *name, void *data, uint64_t bytes) {
  if (!data && bytes) refuse(draft, "%s is NULL", name);
  draft->request.arguments.output = data;
  draft->request.arguments.capacity = bytes;
}

static uint64_t product(draft *draft, const char *name, size_t count, uint64_t unit) {
  uint64_t bytes;
  if (!__builtin_mul_overflow(count, unit, &bytes) && bytes < MOST_BYTES) return bytes;
  refuse(draft, "%s is %zu, which is more than memory can hold", name, count);
  return 0;
}

static uint64_t for_all_ranks(draft *draft, size_t bytes_each) {
  return product(draft, "bytes_each", bytes_each, (uint64_t)draft->session->size);
}

/* Of an array with an entry for each rank. */
static uint64_t total(draft *draft, const char *name, const size_t *counts, uint64_t unit) {
  uint64_t bytes = 0;
  if (!counts) refuse(draft, "%s is NULL", name);
  for (int32_t rank = 0; counts && rank < draft->session->size; rank++) {
    uint64_t part;
    if (__builtin_mul_overflow(counts[rank], unit, &part) || part >= MOST_BYTES - bytes) {
      refuse(draft, "%s[%d] is %zu, which makes more than memory can hold", name, rank, counts[rank]);
      return 0;
    }
    bytes += part;
  }
  return bytes;
}

/* Returns the bytes of an element. */
static uint64_t set_fold(draft *draft, muster_dtype dtype, muster_op op) {
  static const char *const types[MUSTER_NUMBER] = {"INT8",   "UINT8",   "INT32",    "UINT32",    "INT64",
                                                   "UINT64", "FLOAT16", "BFLOAT16", "FLOAT32",   "FLOAT64",
                                                   "BOOL",   "INT16",   "UINT16",   "COMPLEX64", "COMPLEX128"};
  static const char *const operators[MUSTER_OPERATORS] = {"SUM", "MIN",  "MAX",  "PRODUCT", "ALL",
                                                          "ANY", "MEAN", "BAND", "BOR",     "BXOR"};
  if ((unsigned)dtype >= MUSTER_NUMBER) {
    refuse(draft, "dtype is %d; expected a muster_dtype, such as MUSTER_FLOAT32", (int)dtype);
    return 1;
  }
  if ((unsigned)op >= MUSTER_OPERATORS) {
    refuse(draft, "op is %d; expected a muster_op, such as MUSTER_SUM", (int)op);
  } else if (!find_fold(draft->request.comm->engine.kernels, (int32_t)dtype, (int32_t)op)) {
    refuse(draft, "MUSTER_%s does not work on MUSTER_%s", operators[op], types[dtype]);
  }
  draft->request.arguments.call.dtype = (uint8_t)dtype;
  draft->request.arguments.call.op = (uint8_t)op;
  return type_bytes((int32_t)dtype);
}

int api_barrier(muster_world *world, muster_request *later) {
  draft draft;
  return begin(&draft, world, MUSTER_OP_BARRIER) ? make(&draft, NULL, later) : draft.status;
}

int api_allreduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op,
                  muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_ALLREDUCE);
  if (!arguments) return draft.status;
  uint64_t bytes = product(&draft, "count", count, set_fold(&draft, dtype, op));
  arguments->call.count = count;
  set_input(&draft, "in", in, bytes);
  set_output(&draft, "out", out, bytes);
  return make(&draft, NULL, later);
}

int api_reduce(muster_world *world, const void *in, void *out, size_t count, muster_dtype dtype, muster_op op, int root,
               muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_REDUCE);
  if (!arguments) return draft.status;
  uint64_t bytes = product(&draft, "count", count, set_fold(&draft, dtype, op));
  arguments->call.count = count;
  set_input(&draft, "in", in, bytes);
  if (set_peer(&draft, "root", root)) set_output(&draft, "out", out, bytes);
  return make(&draft, NULL, later);
}

int api_reduce_scatter(muster_world *world, const void *in, void *out, size_t count_each, muster_dtype dtype,
                       muster_op op, muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_REDUCE_SCATTER);
  if (!arguments) return draft.status;
  uint64_t size = (uint64_t)draft.session->size;
  uint64_t unit = set_fold(&draft, dtype, op);
  arguments->call.count = count_each * size;
  set_input(&draft, "in", in, product(&draft, "count_each", count_each, unit * size));
  set_output(&draft, "out", out, count_each * unit);
  return make(&draft, NULL, later);
}

int api_reduce_scatterv(muster_world *world, const void *in, void *out, const size_t *counts, muster_dtype dtype,
                        muster_op op, muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_REDUCE_SCATTER);
  if (!arguments) return draft.status;
  size_t size = (size_t)draft.session->size;
  uint64_t unit = set_fold(&draft, dtype, op);
  set_input(&draft, "in", in, total(&draft, "counts", counts, unit));
  if (!counts) return make(&draft, NULL, later);
  uint64_t on_stack[STACK_RANKS];
  uint64_t *sizes = size <= STACK_RANKS ? on_stack : malloc(size * sizeof *sizes);
  if (!sizes) return session_leave(draft.session, api_fail(STATUS_SYSTEM, "there is no memory for the ranks' sizes"));
  for (size_t rank = 0; rank < size; rank++) sizes[rank] = counts[rank] * unit;
  arguments->call.count = arguments->input_bytes / unit;
  arguments->input_sizes = sizes;
  set_output(&draft, "out", out, counts[draft.session->rank] * unit);
  int status = make(&draft, NULL, later);
  if (sizes != on_stack) free(sizes);
  return status;
}

int api_broadcast(muster_world *world, void *data, size_t bytes, int root, muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_BROADCAST);
  if (!arguments) return draft.status;
  arguments->call.traits = MUSTER_TRAIT_SIZED;
  arguments->call.count = product(&draft, "bytes", bytes, 1);
  if (set_peer(&draft, "root", root)) {
    set_input(&draft, "data", data, bytes);
  } else {
    set_output(&draft, "data", data, bytes);
  }
  return make(&draft, NULL, later);
}

int api_allgather(muster_world *world, const void *in, void *out, size_t bytes_each, muster_request *later) {
  draft draft;
  if (!begin(&draft, world, MUSTER_OP_ALLGATHER)) return draft.status;
  set_input(&draft, "in", in, bytes_each);
  set_output(&draft, "out", out, for_all_ranks(&draft, bytes_each));
  return make(&draft, NULL, later);
}

int api_allgatherv(muster_world *world, const void *in, void *out, const size_t *out_bytes, muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_ALLGATHER);
  if (!arguments) return draft.status;
  arguments->expected_sizes = out_bytes;
  set_output(&draft, "out", out, total(&draft, "out_bytes", out_bytes, 1));
  if (out_bytes) set_input(&draft, "in", in, out_bytes[draft.session->rank]);
  return make(&draft, NULL, later);
}

int api_gather(muster_world *world, const void *in, void *out, size_t bytes_each, int root, muster_request *later) {
  draft draft;
  if (!begin(&draft, world, MUSTER_OP_GATHER)) return draft.status;
  uint64_t bytes = for_all_ranks(&draft, bytes_each);
  set_input(&draft, "in", in, bytes_each);
  if (set_peer(&draft, "root", root)) set_output(&draft, "out", out, bytes);
  return make(&draft, NULL, later);
}

int api_gatherv(muster_world *world, const void *in, size_t in_bytes, void *out, const size_t *out_bytes, int root,
                muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_GATHER);
  if (!arguments) return draft.status;
  set_input(&draft, "in", in, product(&draft, "in_bytes", in_bytes, 1));
  if (set_peer(&draft, "root", root)) {
    arguments->expected_sizes = out_bytes;
    set_output(&draft, "out", out, total(&draft, "out_bytes", out_bytes, 1));
    if (out_bytes && out_bytes[root] != in_bytes) {
      refuse(&draft, "in_bytes is %zu, but out_bytes[%d] is %zu", in_bytes, root, out_bytes[root]);
    }
  }
  return make(&draft, NULL, later);
}

int api_scatter(muster_world *world, const void *in, void *out, size_t bytes_each, int root, muster_request *later) {
  draft draft;
  if (!begin(&draft, world, MUSTER_OP_SCATTER)) return draft.status;
  uint64_t bytes = for_all_ranks(&draft, bytes_each);
  if (set_peer(&draft, "root", root)) set_input(&draft, "in", in, bytes);
  set_output(&draft, "out", out, bytes_each);
  return make(&draft, NULL, later);
}

int api_scatterv(muster_world *world, const void *in, const size_t *in_bytes, void *out, size_t out_bytes, int root,
                 muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_SCATTER);
  if (!arguments) return draft.status;
  set_output(&draft, "out", out, product(&draft, "out_bytes", out_bytes, 1));
  if (set_peer(&draft, "root", root)) {
    arguments->input_sizes = in_bytes;
    set_input(&draft, "in", in, total(&draft, "in_bytes", in_bytes, 1));
    if (in_bytes && in_bytes[root] != out_bytes) {
      refuse(&draft, "out_bytes is %zu, but in_bytes[%d] is %zu", out_bytes, root, in_bytes[root]);
    }
  }
  return make(&draft, NULL, later);
}

int api_alltoall(muster_world *world, const void *in, void *out, size_t bytes_each, muster_request *later) {
  draft draft;
  if (!begin(&draft, world, MUSTER_OP_ALLTOALL)) return draft.status;
  uint64_t bytes = for_all_ranks(&draft, bytes_each);
  set_input(&draft, "in", in, bytes);
  set_output(&draft, "out", out, bytes);
  return make(&draft, NULL, later);
}

int api_alltoallv(muster_world *world, const void *in, const size_t *in_bytes, void *out, const size_t *out_bytes,
                  muster_request *later) {
  draft draft;
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_ALLTOALL);
  if (!arguments) return draft.status;
  int own = draft.session->rank;
  arguments->input_sizes = in_bytes;
  arguments->expected_sizes = out_bytes;
  set_input(&draft, "in", in, total(&draft, "in_bytes", in_bytes, 1));
  set_output(&draft, "out", out, total(&draft, "out_bytes", out_bytes, 1));
  if (in_bytes && out_bytes && in_bytes[own] != out_bytes[own]) {
    refuse(&draft, "in_bytes[%d] is %zu, but out_bytes[%d] is %zu", own, in_bytes[own], own, out_bytes[own]);
  }
  return make(&draft, NULL, later);
}

int api_send(muster_world *world, const void *data, size_t bytes, int to, int tag, muster_request *later) {
  draft draft;
  if (!begin(&draft, world, MUSTER_OP_SEND)) return draft.status;
  set_input(&draft, "data", data, product(&draft, "bytes", bytes, 1));
  set_peer(&draft, "to", to);
  set_tag(&draft, tag);
  return make(&draft, NULL, later);
}

int api_recv(muster_world *world, void *data, size_t capacity, int from, int tag, muster_message *message,
             muster_request *later) {
  draft draft;
  if (message) *message = (muster_message){NOBODY, 0};
  muster_arguments *arguments = begin(&draft, world, MUSTER_OP_RECV);
  if (!arguments) return draft.status;
  set_output(&draft, "data", data, product(&draft, "capacity", capacity, 1));
  arguments->call.root = MUSTER_ANY_RANK;
  if (from != MUSTER_ANY_RANK) set_peer(&draft, "from", from);
  set_tag(&draft, tag);
  return make(&draft, message, later);
}
