/*
 * Algorithms, as pure functions from a call and a layout to lists of steps. They touch no data and no link.
 *
 * Every call starts with the same agreement, whatever its operation and size: a barrier within each host, recursive
 * doubling among the hosts' leaders, and another barrier. Its steps carry the call's digest, so ranks that disagree
 * always find out. And no rank ends a call before all have begun it, which is what lets a failure be pinned to a call.
 * Small calls do all their work inside the agreement.
 *
 * A large call is cut into pieces, planned one at a time, so that the list and the scratch memory stay small. No plan
 * counts on a link to buffer anything.
 */
#ifndef MUSTER_PLAN_H
#define MUSTER_PLAN_H

#include "os/base.h"

#define SCRATCH_BYTES (8 * MIB)
/* A slot's first bytes share a cache line with its flag; larger contents start after them, on a line of their own. */
#define SLOT_INLINE_BYTES ((uint64_t)48)
#define SLOT_BYTES (256 * KIB)

/* Some of a world's ranks. */
typedef struct {
  int32_t size;
  int32_t index;        /* of this rank, or NOBODY */
  const int32_t *ranks; /* null for the whole world */
} team;

typedef struct {
  team world;
  team host;    /* the ranks that share memory with this one */
  team leaders; /* the first rank of each host */
  const int32_t *host_of;
  int32_t smallest_host; /* the fewest ranks that a host has */
  muster_tuning tuning;
} layout;

/*
 * One rank's side of a call. `bytes` is the whole, and `offsets` has size + 1 entries that cut it into the ranks'
 * blocks, which may differ in size and be empty.
 *
 *   collective      INPUT                OUTPUT                  offsets
 *   all-reduce      the whole            the whole               none
 *   reduce          the whole            the whole, on the root  none
 *   reduce-scatter  the whole            this rank's block       yes, on element boundaries
 *   broadcast       the whole, on root   the whole, elsewhere    none
 *   all-gather      this rank's block    the whole               yes
 *   gather          this rank's block    the whole, on the root  yes
 *   scatter         the whole, on root   this rank's block       yes
 *   all-to-all      what it sends        what it receives        size + 1 into INPUT, then as many into OUTPUT
 *
 * A buffer that a rank does not use may be null. No byte of INPUT is written, unless it is also one of OUTPUT.
 */
typedef struct {
  int32_t collective;
  int32_t root;
  uint64_t bytes;
  const uint64_t *offsets;
  uint64_t earlier_pieces; /* of the all-gathers that came right before this one */
  /* A reduction's OUTPUT is this rank's own part of INPUT, or an all-gather's INPUT of OUTPUT. Ranks may differ. */
  bool in_place;
  bool needs_finish; /* a mean, or a lone rank's truth values */
  bool may_overflow; /* set by STEP_READ_FLAG, alike on all ranks; only later pieces depend on it */
} plan_call;

typedef enum {
  INPUT,
  OUTPUT,
  SCRATCH,
  NEXT_SLOT, /* the slot for the next barrier: this rank's own, or that of the member so many places on */
  SLOT       /* a member's slot at the last barrier */
} area;

typedef struct {
  area area;
  int32_t member;
  uint64_t offset;
} spot;

/* Averaging is for folds of slots that have the whole world's operands: it gives their mean. */
typedef enum { COPYING, FOLDING, MERGING, AVERAGING } combiner;

typedef enum {
  STEP_COPY,
  STEP_STREAM, /* a copy that leaves nothing in this core's cache */
  STEP_ZERO,
  STEP_FINISH,       /* a copy that turns a sum into a mean, or a lone rank's values into truth values */
  STEP_EXCHANGE,     /* send `source` to one rank while receiving `target` from another; either may be NOBODY */
  STEP_HOST_BARRIER, /* publish the next slot, and wait until the whole host has */
  STEP_FOLD_SLOTS,   /* combine `operand` with the other members' slots at `source`, in the members' order */
  STEP_FOLD_SHARE,   /* the same, and the result also goes to that place in their slots */
  STEP_FLAG_LARGE,   /* set the byte at `target` if the world's sum of values like those in `source` could overflow */
  STEP_READ_FLAG,    /* set the call's `may_overflow` from that byte */
  STEP_SCALE_DOWN,   /* a copy that makes values so small that their sum cannot overflow */
  STEP_RECOVER       /* where the mean in `target` is not finite, take it from the scaled sum in `source` */
} step_kind;

typedef struct {
  step_kind kind;
  combiner combiner;
  bool agreement;
  int32_t to;
  int32_t from;
  spot source;
  spot target;
  spot operand; /* this rank's side of a fold; it is the target, or lies apart from it */
  uint64_t send_bytes;
  uint64_t bytes;
} step;

typedef struct {
  step *steps;
  uint32_t count;
  uint32_t capacity;
  bool out_of_memory;
} step_list;

/* Replaces the list with the steps of one piece, and returns whether another piece follows. */
bool plan_piece(const layout *layout, const plan_call *call, uint64_t piece, step_list *list);

/* The next call's `earlier_pieces`, after one that ended with so many pieces. */
static inline uint64_t earlier_pieces_after(const plan_call *call, uint64_t pieces) {
  return call->collective == MUSTER_OP_ALLGATHER ? call->earlier_pieces + pieces : 0;
}

/* Builds the teams in `storage`, which holds twice the world's size. */
void layout_init(layout *layout, int32_t rank, int32_t size, const int32_t *host_of, int32_t *storage);

static inline int32_t team_rank(const team *team, int32_t index) {
  return team->ranks ? team->ranks[index] : index;
}

#endif
