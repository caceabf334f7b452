/* A collective is a few engine calls. Each operation says here, one at a time, which. */
#ifndef MUSTER_COLLECTIVE_H
#define MUSTER_COLLECTIVE_H

#include "comm/comm.h"

/* An engine call has begun, and the same function is to be asked again when it has ended. */
enum { NEXT_CALL = MUSTER_PENDING };

/* Each returns NEXT_CALL, MUSTER_DONE, MUSTER_FAULTED or MUSTER_NEEDS_ROOM, and keeps its place in `collective.phase`.
 */
uint32_t continue_broadcast(request *request);
uint32_t continue_gather(request *request);
uint32_t continue_scatter(request *request);
uint32_t continue_alltoall(request *request);

/* Begins an engine call, and returns NEXT_CALL. */
uint32_t begin_engine_call(request *request, uint32_t next_phase, plan_call call, const void *input, void *output);
/* The input, or a copy if the output overlaps it. Null if there is no memory for that, with the fault set. */
const void *input_apart(request *request, uint64_t output_bytes);

#endif
