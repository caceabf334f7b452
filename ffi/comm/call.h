/* A call as data: what ranks compare, what a caller asks for, and what can go wrong. TypeScript reads these too. */
#ifndef MUSTER_CALL_H
#define MUSTER_CALL_H

#include "collectives/types.h"

/* The operations that are no collectives. A turn moves nothing: it only waits for its place among the collectives. */
enum muster_operation { MUSTER_OP_SEND = 16, MUSTER_OP_RECV, MUSTER_OP_TURN };

enum muster_lane { MUSTER_COLLECTIVES, MUSTER_MESSAGES, MUSTER_LANES };

/* A message has no detail, so all that it can say of elements of no muster_dtype is that they are foreign. */
enum { MUSTER_FOREIGN = 254, MUSTER_UNTYPED = 255, MUSTER_CALL_TEXT_BYTES = 216 };

/* The `input_bytes` of a root that broadcasts a directory. */
#define MUSTER_NO_BYTES UINT64_MAX

enum muster_trait {
  /* The detail names a procedure of several steps, such as `once`, and stands for the whole call in messages. */
  MUSTER_TRAIT_TITLED = 1,
  /* A broadcast whose caller knows the size already, and has it in `count`. */
  MUSTER_TRAIT_SIZED = 2,
  /* The caller shapes its result by the rows in the detail, so all ranks that give rows must give the same. */
  MUSTER_TRAIT_NEEDS_ROWS = 4,
  /* A reduce or reduce-scatter that leaves the whole result on every rank. */
  MUSTER_TRAIT_KEEPS_ALL = 8,
  /* The elements were written as numbers, and not given as an array. Only messages show it. */
  MUSTER_TRAIT_INLINE = 16,
  /* A broadcast of a file. If all ranks say so, it ends at once, and leaves the moving to them. */
  MUSTER_TRAIT_FILE = 32,
  /* It is not among the calls that users count. */
  MUSTER_TRAIT_UNCOUNTED = 64
};

/*
 * The descriptor. `text` has the call's name and then its detail, each ended by a zero byte and cut short to fit; the
 * digests cover them whole, and are 0 for no text. The detail of a reduction is its shape, unless that is flat. That of
 * a collective that moves an array is the shape of one row, such as `[]` or `[3,4]`, and then, after a blank, NumPy's
 * name for its elements if they are of no muster_dtype.
 */
typedef struct {
  uint8_t operation;
  uint8_t dtype;
  uint8_t op;
  uint8_t traits;
  int32_t root;   /* or a message's other end */
  uint64_t count; /* a reduction's elements, or a message's tag */
  uint64_t name_digest;
  uint64_t detail_digest;
  uint32_t text_bytes;
  uint32_t unused;
  char text[MUSTER_CALL_TEXT_BYTES];
} muster_call;

/* How a value was given, which decides how it is shown. It travels with the value. */
enum muster_form { MUSTER_FORM_TEXT, MUSTER_FORM_RAW, MUSTER_FORM_JSON, MUSTER_FORM_BINARY, MUSTER_FORM_PICKLE };

enum muster_fault_kind {
  MUSTER_FAULT_NONE,
  MUSTER_FAULT_FAILED,    /* the world had failed; for a message, `rank` is its other end */
  MUSTER_FAULT_PEER_LOST, /* `rank`, or for a recv from any rank all the others */
  MUSTER_FAULT_LINK,      /* the link to `rank` ended with `error`, and that rank is not known to be lost */
  MUSTER_FAULT_MISMATCH,  /* `rank` made `call`, and `other` made `other_call` */
  MUSTER_FAULT_SIZE,      /* `rank` gave `given` bytes where this rank wants exactly `wanted` */
  MUSTER_FAULT_ROOM,      /* the result, or the message from `rank`, has `given` bytes, and the room is `wanted` */
  MUSTER_FAULT_TYPE,      /* `rank` gave elements of the dtype `given` */
  MUSTER_FAULT_BAD_PAGE,  /* a buffer maps a file that was cut short */
  MUSTER_FAULT_SYSTEM,    /* `error` */
  MUSTER_FAULT_TIMEOUT,   /* after `given` nanoseconds, waiting for `rank` if that is known */
  MUSTER_FAULT_WAITING,   /* the same, of a call that goes on */
  MUSTER_FAULT_CANCELLED, /* by the caller, or by its end */
  MUSTER_FAULT_CLOSED     /* this rank has left the world, or its agent has ended */
};

typedef struct {
  int32_t kind;
  int32_t rank;
  int32_t other;
  int32_t error;
  uint64_t given;
  uint64_t wanted;
  uint64_t number; /* of the collective, counted from 1 */
  muster_call call;
  muster_call other_call;
} muster_fault;

enum muster_status {
  MUSTER_DONE,
  MUSTER_FAULTED,
  MUSTER_NEEDS_ROOM, /* paused, with `output_bytes` and the sizes known: set `output` and `capacity`, and resume */
  MUSTER_RECEIVED,   /* paused: resume to consume the message, or cancel to leave it */
  MUSTER_PENDING,
  MUSTER_DETACHED /* pending, with a worker thread to see it through */
};

enum muster_flag {
  /* The result must fill `capacity`, and each rank's part of it must have its entry of `expected_sizes`. */
  MUSTER_FLAG_EXACT = 1,
  /* Sets `output` to memory from malloc, which the caller frees, after a fault too. */
  MUSTER_FLAG_ALLOCATES = 2,
  MUSTER_FLAG_ASKS_ROOM = 4,
  MUSTER_FLAG_HOLDS = 8, /* a recv pauses with MUSTER_RECEIVED */
  MUSTER_FLAG_HAS_TICKET = 16,
  MUSTER_FLAG_KEEPS_TICKET = 32, /* for further steps of the same call */
  MUSTER_FLAG_ALL_FILES = 64     /* set on a broadcast that ended at once: see MUSTER_TRAIT_FILE */
};

/*
 * What a caller asks for. The arrays have an entry for each rank, and any may be null: sizes are then equal, or for a
 * reduce-scatter as nearly so as `shard` makes them, and forms are `form`. All must stay in place until the call ends.
 */
typedef struct {
  uint32_t status;
  uint32_t flags;
  uint32_t ticket;
  uint32_t form;   /* of the value given, and then of the one value received */
  int64_t timeout; /* in nanoseconds, or negative for none */
  const void *input;
  uint64_t input_bytes;
  void *output;
  uint64_t capacity;
  const uint64_t *input_sizes; /* in bytes, for scatter, all-to-all and reduce-scatter */
  const uint8_t *input_forms;
  const uint64_t *expected_sizes;
  uint64_t *output_sizes;
  uint8_t *output_forms;
  uint64_t output_bytes;
  uint64_t number; /* of the collective, once it has begun */
  int32_t source;  /* of the message */
  uint32_t dtype;  /* of the one value received */
  /* A scatter leaves the root's dtype and detail here. */
  muster_call call;
  muster_fault fault;
} muster_arguments;

/* What one of a rank's processes is doing, or last did. Times are on the monotonic clock. */
typedef struct {
  int64_t began;
  int64_t ended; /* 0 while it goes on */
  muster_call call;
} muster_activity;

#endif
