/*
 * The collectives that move bytes whose number only their giver may know. Each starts with an engine call that carries
 * a frame for each value: its size, form and type, and the value itself if it is small. So a caller that knows all
 * sizes can meet one that knows none. If the values did not fit in their frames, a second call carries them all, end to
 * end.
 */
#include "comm/collective.h"

#include <errno.h>
#include <stdlib.h>

/* Up to these totals an all-to-all goes by way of an all-gather, which is one call less, and needs few links. */
#define RELAYED_BYTES MIB
#define RELAYED_ON_HOST_BYTES (16 * KIB)

typedef enum { START, HAS_FRAMES, HAS_PARTS, HAS_ASKED_ROOM, HAS_DESCRIPTORS, HAS_DATA } phase;

typedef struct {
  uint64_t bytes;
  uint32_t rows; /* a digest of the detail, or 0 */
  uint8_t form;
  uint8_t dtype;
  uint8_t traits;
  char payload[SLOT_INLINE_BYTES - 15];
} frame;

/*
 * A broadcast's frame is the bitwise or of all ranks' frames. Each rank that knows the size or the type gives it and
 * its complement, so a difference shows on every rank as a bit that both have.
 */
typedef struct {
  uint64_t bytes[2];
  uint8_t dtype[2];
  uint8_t form;
  uint8_t wants_bytes; /* some rank is not broadcasting a file */
  uint8_t has_bytes;   /* the root has more to give than a directory */
  char payload[SLOT_INLINE_BYTES - 21];
} merged_frame;

/* An all-to-all's entry for one pair of ranks. */
typedef struct {
  uint64_t bytes : 56;
  uint64_t form : 8;
} part;

static void *buffer_for(request *request, uint64_t bytes) {
  comm *comm = request->comm;
  if (bytes > comm->buffer_bytes) {
    free(comm->buffer);
    comm->buffer = malloc(bytes);
    comm->buffer_bytes = comm->buffer ? bytes : 0;
    if (!comm->buffer) request_fault(request, MUSTER_FAULT_SYSTEM, NOBODY, ENOMEM);
  }
  return comm->buffer;
}

static void copy_bytes(void *target, const void *source, uint64_t bytes) {
  if (bytes) memcpy(target, source, bytes);
}

static const uint64_t *even_offsets(uint64_t *offsets, int32_t size, uint64_t bytes) {
  for (int32_t rank = 0; rank <= size; rank++) offsets[rank] = (uint64_t)rank * bytes;
  return offsets;
}

/* In place, in the buffer. */
static uint32_t allgather_blocks(request *request, phase next, const uint64_t *offsets) {
  comm *comm = request->comm;
  plan_call call = {
      .collective = MUSTER_OP_ALLGATHER, .bytes = offsets[comm->size], .offsets = offsets, .in_place = true};
  return begin_engine_call(request, next, call, comm->buffer + offsets[comm->rank], comm->buffer);
}

static void write_frame(frame *frame, const muster_call *call, uint32_t form, const char *data, uint64_t bytes) {
  memset(frame, 0, sizeof *frame);
  frame->bytes = bytes;
  frame->rows = call->traits & MUSTER_TRAIT_TITLED ? 0 : (uint32_t)call->detail_digest;
  frame->form = (uint8_t)form;
  frame->dtype = call->dtype;
  frame->traits = call->traits;
  if (data && bytes <= sizeof frame->payload) copy_bytes(frame->payload, data, bytes);
}

static uint32_t allgather_frames(request *request, const char *data) {
  const muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  frame *frames = buffer_for(request, (uint64_t)comm->size * sizeof(frame));
  if (!frames) return MUSTER_FAULTED;
  write_frame(&frames[comm->rank], &arguments->call, arguments->form, data, arguments->input_bytes);
  return allgather_blocks(request, HAS_FRAMES, even_offsets(comm->offsets, comm->size, sizeof(frame)));
}

/* ---- Disagreement that all ranks have seen in the frames. They exchange their descriptors, to show it. ---- */

static bool frames_disagree(const frame *frames, int32_t size) {
  uint32_t dtype = MUSTER_UNTYPED;
  uint32_t rows = 0;
  bool rows_differ = false;
  bool needs_rows = false;
  for (const frame *each = frames; each < frames + size; each++) {
    if (dtype == MUSTER_UNTYPED) dtype = each->dtype;
    if (each->dtype != MUSTER_UNTYPED && each->dtype != dtype) return true;
    if (!rows) rows = each->rows;
    rows_differ |= each->rows && each->rows != rows;
    needs_rows |= each->traits & MUSTER_TRAIT_NEEDS_ROWS;
  }
  return rows_differ && needs_rows;
}

static uint32_t allgather_descriptors(request *request) {
  comm *comm = request->comm;
  muster_call *calls = buffer_for(request, (uint64_t)comm->size * sizeof(muster_call));
  if (!calls) return MUSTER_FAULTED;
  memset(&calls[comm->rank], 0, sizeof *calls);
  call_copy(&calls[comm->rank], &request->arguments.call);
  return allgather_blocks(request, HAS_DESCRIPTORS, even_offsets(comm->offsets, comm->size, sizeof(muster_call)));
}

typedef enum { BY_TYPE, BY_SIZE, BY_ROWS, BY_FILE, ASPECTS } aspect;

/* 0 where the call leaves it open. */
static uint64_t aspect_of(const muster_call *call, aspect aspect) {
  switch (aspect) {
  case BY_TYPE: return call->dtype == MUSTER_UNTYPED ? 0 : call->dtype + 1U;
  case BY_SIZE: return call->traits & MUSTER_TRAIT_SIZED ? call->count + 1 : 0;
  case BY_ROWS: return call->detail_digest;
  default: return call->traits & MUSTER_TRAIT_FILE ? 2 : 1;
  }
}

static uint32_t name_disagreement(request *request) {
  const comm *comm = request->comm;
  const muster_call *calls = (const muster_call *)comm->buffer;
  muster_fault *fault = request_fault(request, MUSTER_FAULT_MISMATCH, NOBODY, 0);
  for (aspect aspect = BY_TYPE; aspect < ASPECTS && fault->other == NOBODY; aspect++) {
    fault->rank = NOBODY;
    for (int32_t rank = 0; rank < comm->size && fault->other == NOBODY; rank++) {
      uint64_t own = aspect_of(&calls[rank], aspect);
      if (own && fault->rank == NOBODY) fault->rank = rank;
      if (own && own != aspect_of(&calls[fault->rank], aspect)) fault->other = rank;
    }
  }
  if (fault->other == NOBODY) fault->other = comm->size - 1;
  fault->call = calls[fault->rank];
  fault->other_call = calls[fault->other];
  return MUSTER_FAULTED;
}

/* ---- Taking a result ---- */

static bool takes_type(request *request, int32_t giver, uint32_t dtype, uint32_t form) {
  if (types_agree(request->arguments.call.dtype, dtype, form)) return true;
  request_fault(request, MUSTER_FAULT_TYPE, giver, 0)->given = dtype;
  return false;
}

/* One rank's part of a result that has one from each. */
static bool takes_part(request *request, int32_t giver, uint64_t bytes, uint8_t form) {
  muster_arguments *arguments = &request->arguments;
  if (arguments->output_sizes) arguments->output_sizes[giver] = bytes;
  if (arguments->output_forms) arguments->output_forms[giver] = form;
  arguments->output_bytes = (giver == 0 ? 0 : arguments->output_bytes) + bytes;
  if (!takes_type(request, giver, MUSTER_UNTYPED, form)) return false;
  if (!(arguments->flags & MUSTER_FLAG_EXACT)) return true;
  uint64_t wanted = arguments->expected_sizes ? arguments->expected_sizes[giver]
                                              : arguments->capacity / (uint64_t)request->comm->size;
  if (bytes == wanted) return true;
  muster_fault *fault = request_fault(request, MUSTER_FAULT_SIZE, giver, 0);
  fault->given = bytes;
  fault->wanted = wanted;
  return false;
}

static uint32_t find_room(request *request, int32_t giver) {
  bool has_asked = request->collective.phase == HAS_ASKED_ROOM;
  request->collective.phase = HAS_ASKED_ROOM;
  return request_find_room(request, has_asked, giver);
}

/* ---- The operations ---- */

static uint32_t merge_frames(request *request, bool is_root) {
  muster_arguments *arguments = &request->arguments;
  muster_call *call = &arguments->call;
  comm *comm = request->comm;
  merged_frame *frame = buffer_for(request, sizeof *frame);
  if (!frame) return MUSTER_FAULTED;
  *frame = (merged_frame){.wants_bytes = !(call->traits & MUSTER_TRAIT_FILE)};
  frame->has_bytes = is_root && arguments->input_bytes != MUSTER_NO_BYTES;
  if (frame->has_bytes) {
    frame->form = (uint8_t)arguments->form;
    if (arguments->input_bytes <= sizeof frame->payload) {
      copy_bytes(frame->payload, arguments->input, arguments->input_bytes);
    }
  }
  if (frame->has_bytes || (!is_root && call->traits & MUSTER_TRAIT_SIZED)) {
    frame->bytes[0] = is_root ? arguments->input_bytes : call->count;
    frame->bytes[1] = ~frame->bytes[0];
  }
  if (call->dtype != MUSTER_UNTYPED) {
    frame->dtype[0] = call->dtype;
    frame->dtype[1] = (uint8_t)~call->dtype;
  }
  plan_call merge = {.collective = MUSTER_OP_ALLREDUCE, .bytes = sizeof *frame, .in_place = true};
  engine_choose_fold(&comm->engine, &merge, MUSTER_UINT8, MUSTER_SUM);
  comm->engine.fold = comm->engine.kernels->merge;
  return begin_engine_call(request, HAS_FRAMES, merge, frame, frame);
}

uint32_t continue_broadcast(request *request) {
  muster_arguments *arguments = &request->arguments;
  int32_t root = arguments->call.root;
  bool is_root = request->comm->rank == root;
  const merged_frame *frame = (const merged_frame *)request->comm->buffer;
  switch (request->collective.phase) {
  case START: return merge_frames(request, is_root);
  case HAS_DESCRIPTORS: return name_disagreement(request);
  case HAS_DATA: return MUSTER_DONE;
  default: break;
  }
  if (!frame->wants_bytes) {
    arguments->flags |= MUSTER_FLAG_ALL_FILES;
    return MUSTER_DONE;
  }
  if (!frame->has_bytes || frame->bytes[0] & frame->bytes[1] || frame->dtype[0] & frame->dtype[1]) {
    if (is_root && frame->has_bytes) {
      arguments->call.traits |= MUSTER_TRAIT_SIZED;
      arguments->call.count = arguments->input_bytes;
    }
    return allgather_descriptors(request);
  }
  uint64_t bytes = arguments->output_bytes = frame->bytes[0];
  arguments->form = frame->form;
  arguments->dtype = frame->dtype[1] ? frame->dtype[0] : MUSTER_UNTYPED;
  if (!is_root) {
    if (!takes_type(request, root, MUSTER_UNTYPED, frame->form)) return MUSTER_FAULTED;
    uint32_t status = find_room(request, root);
    if (status != MUSTER_DONE) return status;
  }
  if (bytes <= sizeof frame->payload) {
    if (!is_root) copy_bytes(arguments->output, frame->payload, bytes);
    return MUSTER_DONE;
  }
  plan_call call = {.collective = MUSTER_OP_BROADCAST, .root = root, .bytes = bytes};
  return begin_engine_call(request, HAS_DATA, call, arguments->input, arguments->output);
}

/* Returns whether all of the values are in their frames. */
static bool offsets_from_frames(comm *comm, const frame *frames) {
  bool all_fit = true;
  comm->offsets[0] = 0;
  for (int32_t rank = 0; rank < comm->size; rank++) {
    comm->offsets[rank + 1] = comm->offsets[rank] + frames[rank].bytes;
    all_fit &= frames[rank].bytes <= sizeof frames->payload;
  }
  return all_fit;
}

uint32_t continue_gather(request *request) {
  muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  const frame *frames = (const frame *)comm->buffer;
  plan_call call = {.collective = arguments->call.operation, .root = arguments->call.root, .offsets = comm->offsets};
  bool receives = call.collective == MUSTER_OP_ALLGATHER || comm->rank == call.root;
  switch (request->collective.phase) {
  case START: return allgather_frames(request, arguments->input);
  case HAS_DESCRIPTORS: return name_disagreement(request);
  case HAS_DATA: return MUSTER_DONE;
  case HAS_FRAMES:
    if (frames_disagree(frames, comm->size)) return allgather_descriptors(request);
    for (int32_t rank = 0; receives && rank < comm->size; rank++) {
      if (!takes_part(request, rank, frames[rank].bytes, frames[rank].form)) return MUSTER_FAULTED;
    }
    break;
  default: break;
  }
  uint32_t status = receives ? find_room(request, NOBODY) : MUSTER_DONE;
  if (status != MUSTER_DONE) return status;
  if (offsets_from_frames(comm, frames)) {
    for (int32_t rank = 0; receives && rank < comm->size; rank++) {
      if (frames[rank].bytes)
        memcpy((char *)arguments->output + call.offsets[rank], frames[rank].payload, frames[rank].bytes);
    }
    return MUSTER_DONE;
  }
  call.bytes = call.offsets[comm->size];
  call.in_place = call.collective == MUSTER_OP_ALLGATHER &&
                  (uintptr_t)arguments->input == (uintptr_t)arguments->output + call.offsets[comm->rank];
  const void *input = call.in_place ? arguments->input : input_apart(request, arguments->output_bytes);
  return input ? begin_engine_call(request, HAS_DATA, call, input, arguments->output) : MUSTER_FAULTED;
}

static part part_for(const request *request, int32_t rank) {
  const muster_arguments *arguments = &request->arguments;
  uint64_t even = arguments->input_bytes / (uint64_t)request->comm->size;
  return (part){arguments->input_sizes ? arguments->input_sizes[rank] : even,
                arguments->input_forms ? arguments->input_forms[rank] : arguments->form};
}

/* The root's descriptor follows its frames, since only that says what its elements and rows are. */
static uint32_t broadcast_frames(request *request) {
  const muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  plan_call call = {.collective = MUSTER_OP_BROADCAST,
                    .root = arguments->call.root,
                    .bytes = (uint64_t)comm->size * sizeof(frame) + sizeof(muster_call)};
  frame *frames = buffer_for(request, call.bytes);
  if (!frames) return MUSTER_FAULTED;
  if (comm->rank == call.root) {
    uint64_t offset = 0;
    for (int32_t rank = 0; rank < comm->size; rank++) {
      part part = part_for(request, rank);
      const char *data = part.bytes ? (const char *)arguments->input + offset : NULL;
      write_frame(&frames[rank], &arguments->call, part.form, data, part.bytes);
      offset += part.bytes;
    }
    call_copy(memset(frames + comm->size, 0, sizeof(muster_call)), &arguments->call);
  }
  return begin_engine_call(request, HAS_FRAMES, call, frames, frames);
}

uint32_t continue_scatter(request *request) {
  muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  int32_t root = arguments->call.root;
  if (request->collective.phase == START) return broadcast_frames(request);
  if (request->collective.phase == HAS_DATA) return MUSTER_DONE;
  const frame *frames = (const frame *)comm->buffer;
  const frame *own = &frames[comm->rank];
  if (request->collective.phase == HAS_FRAMES) {
    if (!takes_type(request, root, own->dtype, own->form)) return MUSTER_FAULTED;
    call_take_detail(&arguments->call, (const muster_call *)(frames + comm->size));
    arguments->output_bytes = own->bytes;
    arguments->form = own->form;
    arguments->dtype = own->dtype;
  }
  uint32_t status = find_room(request, root);
  if (status != MUSTER_DONE) return status;
  if (offsets_from_frames(comm, frames)) {
    copy_bytes(arguments->output, own->payload, own->bytes);
    return MUSTER_DONE;
  }
  plan_call call = {
      .collective = MUSTER_OP_SCATTER, .root = root, .bytes = comm->offsets[comm->size], .offsets = comm->offsets};
  const void *input = comm->rank == root ? input_apart(request, own->bytes) : "";
  return input ? begin_engine_call(request, HAS_DATA, call, input, arguments->output) : MUSTER_FAULTED;
}

/* Relayed, each rank's block is its parts' entries and then its data. Otherwise the entries go all to all by
 * themselves. */
static uint32_t exchange_parts(request *request) {
  const muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  uint64_t entry_bytes = (uint64_t)comm->size * sizeof(part);
  offsets_from_frames(comm, (const frame *)comm->buffer);
  uint64_t limit = comm->page->host_size == comm->size ? RELAYED_ON_HOST_BYTES : RELAYED_BYTES;
  bool is_relayed = request->collective.is_relayed = comm->offsets[comm->size] <= limit;
  for (int32_t rank = 0; rank <= comm->size; rank++) comm->offsets[rank] += (uint64_t)rank * entry_bytes;
  char *buffer = buffer_for(request, is_relayed ? comm->offsets[comm->size] : 2 * entry_bytes);
  if (!buffer) return MUSTER_FAULTED;
  char *own = buffer + (is_relayed ? comm->offsets[comm->rank] : entry_bytes);
  for (int32_t rank = 0; rank < comm->size; rank++) {
    part part = part_for(request, rank);
    memcpy(own + (uint64_t)rank * sizeof part, &part, sizeof part);
  }
  if (is_relayed) {
    copy_bytes(own + entry_bytes, arguments->input, arguments->input_bytes);
    return allgather_blocks(request, HAS_PARTS, comm->offsets);
  }
  even_offsets(comm->offsets, comm->size, sizeof(part));
  even_offsets(comm->offsets + comm->size + 1, comm->size, sizeof(part));
  plan_call call = {.collective = MUSTER_OP_ALLTOALL, .offsets = comm->offsets};
  return begin_engine_call(request, HAS_PARTS, call, own, buffer);
}

static part read_part(const char *entries, int32_t index) {
  part part;
  memcpy(&part, entries + (uint64_t)index * sizeof part, sizeof part);
  return part;
}

static part part_from(const request *request, int32_t giver) {
  const comm *comm = request->comm;
  if (!request->collective.is_relayed) return read_part(comm->buffer, giver);
  return read_part(comm->buffer + comm->offsets[giver], comm->rank);
}

static uint32_t pick_relayed(request *request) {
  const comm *comm = request->comm;
  uint64_t filled = 0;
  for (int32_t giver = 0; giver < comm->size; giver++) {
    const char *block = comm->buffer + comm->offsets[giver];
    uint64_t start = (uint64_t)comm->size * sizeof(part);
    for (int32_t earlier = 0; earlier < comm->rank; earlier++) start += read_part(block, earlier).bytes;
    uint64_t bytes = read_part(block, comm->rank).bytes;
    if (bytes) memcpy((char *)request->arguments.output + filled, block + start, bytes);
    filled += bytes;
  }
  return MUSTER_DONE;
}

uint32_t continue_alltoall(request *request) {
  muster_arguments *arguments = &request->arguments;
  comm *comm = request->comm;
  switch (request->collective.phase) {
  case START: return allgather_frames(request, NULL);
  case HAS_DESCRIPTORS: return name_disagreement(request);
  case HAS_DATA: return MUSTER_DONE;
  case HAS_FRAMES:
    return frames_disagree((const frame *)comm->buffer, comm->size) ? allgather_descriptors(request)
                                                                    : exchange_parts(request);
  case HAS_PARTS:
    for (int32_t giver = 0; giver < comm->size; giver++) {
      part part = part_from(request, giver);
      if (!takes_part(request, giver, part.bytes, part.form)) return MUSTER_FAULTED;
    }
    break;
  default: break;
  }
  uint32_t status = find_room(request, NOBODY);
  if (status != MUSTER_DONE) return status;
  if (request->collective.is_relayed) return pick_relayed(request);
  uint64_t *sent = comm->offsets;
  uint64_t *received = sent + comm->size + 1;
  for (int32_t rank = 0; rank < comm->size; rank++) {
    sent[rank + 1] = sent[rank] + part_for(request, rank).bytes;
    received[rank + 1] = received[rank] + part_from(request, rank).bytes;
  }
  const void *input = input_apart(request, arguments->output_bytes);
  plan_call call = {.collective = MUSTER_OP_ALLTOALL, .offsets = comm->offsets};
  return input ? begin_engine_call(request, HAS_DATA, call, input, arguments->output) : MUSTER_FAULTED;
}
