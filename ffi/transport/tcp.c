/*
 * The TCP transport. Calls come in the same order everywhere, so a link is a bare byte stream: nothing is matched,
 * acknowledged or read ahead. A rank that has finished a call therefore has nothing unread on any of these links, and
 * if it is killed then, the kernel still delivers what it wrote.
 */
#include "comm/comm.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

static uint64_t header_bytes(const step *step) {
  return step->agreement ? sizeof(call_header) : 0;
}

static step_result after_error(engine *engine, int32_t rank, int error) {
  if (error == EAGAIN || error == EINTR) return STEP_BLOCKED;
  if (error == EFAULT) return engine_fail(engine, MUSTER_FAULT_BAD_PAGE, engine->layout.world.index, 0);
  if (error == ENOMEM || error == ENOBUFS) return engine_fail(engine, MUSTER_FAULT_SYSTEM, NOBODY, error);
  engine->progress.closed = rank + 1;
  engine->progress.error = error;
  return STEP_BLOCKED;
}

/* The part of header and data from `done` on, as up to two pieces. */
static struct msghdr describe(struct iovec pieces[2], void *header, uint64_t header_bytes, uint64_t done, void *data,
                              uint64_t bytes) {
  struct msghdr message = {.msg_iov = pieces};
  if (done < header_bytes) pieces[message.msg_iovlen++] = (struct iovec){(char *)header + done, header_bytes - done};
  if (bytes) pieces[message.msg_iovlen++] = (struct iovec){data, bytes};
  return message;
}

step_result tcp_send(engine *engine, const step *step) {
  step_progress *progress = &engine->progress;
  uint64_t header = header_bytes(step);
  if (progress->sent == header + step->send_bytes) return STEP_DONE;
  int socket = comm_link(engine->comm, WANT_DATA_LINK, step->to);
  if (socket >= 0 && !progress->closed) {
    struct iovec pieces[2];
    uint64_t done = most(progress->sent, header) - header;
    struct msghdr message = describe(pieces, &engine->header, header, progress->sent,
                                     locate(engine, step->source) + done, least(step->send_bytes - done, 4 * MIB));
    ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && after_error(engine, step->to, errno) == STEP_FAILED) return STEP_FAILED;
    if (sent > 0) {
      progress->sent += (uint64_t)sent;
      engine->moved = true;
      if (progress->sent == header + step->send_bytes) return STEP_DONE;
    }
    if (!progress->closed) engine->blockage.write_socket = socket;
  }
  engine->blockage.flooded = step->to;
  return STEP_BLOCKED;
}

/* Folds the whole elements among what has been staged, and keeps the rest for next time. */
static void fold_staged(engine *engine, const step *step, uint64_t done, uint64_t fresh) {
  step_progress *progress = &engine->progress;
  uint64_t held = progress->staged + fresh;
  uint64_t rest = step->combiner == MERGING ? 0 : held % type_bytes(engine->type);
  uint64_t start = done - progress->staged;
  kernel_for(engine, step->combiner)(locate(engine, step->target) + start, locate(engine, step->operand) + start,
                                     engine->staging, held - rest);
  memmove(engine->staging, engine->staging + held - rest, rest);
  progress->staged = (uint32_t)rest;
}

static step_result take_in(engine *engine, const step *step, int socket) {
  step_progress *progress = &engine->progress;
  uint64_t header = header_bytes(step);
  uint64_t done = most(progress->received, header) - header;
  uint64_t limit = overwrites_source(step) ? most(progress->sent, header) - header : step->bytes;
  bool folds = step->combiner != COPYING;
  uint64_t wanted = least(limit - done, folds ? STAGING_BYTES - progress->staged : 4 * MIB);
  char *landing = folds ? engine->staging + progress->staged : locate(engine, step->target) + done;
  struct iovec pieces[2];
  struct msghdr message = describe(pieces, &engine->incoming, header, progress->received, landing, wanted);
  if (message.msg_iovlen == 0) return STEP_BLOCKED;

  ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT);
  if (received <= 0) {
    step_result result = after_error(engine, step->from, received == 0 ? ECONNRESET : errno);
    if (!progress->closed) engine->blockage.read_socket = socket;
    return result;
  }
  bool had_header = progress->received >= header;
  progress->received += (uint64_t)received;
  engine->moved = true;
  if (progress->received < header) return STEP_BLOCKED;
  if (!had_header && engine->incoming.digest != engine->header.digest) {
    return engine_mismatch(engine, engine->layout.world.index, &engine->header.call, step->from,
                           &engine->incoming.call);
  }
  uint64_t fresh = progress->received - header - done;
  if (folds && fresh) fold_staged(engine, step, done, fresh);
  return progress->received == header + step->bytes ? STEP_DONE : STEP_BLOCKED;
}

step_result tcp_receive(engine *engine, const step *step) {
  if (engine->progress.received == header_bytes(step) + step->bytes) return STEP_DONE;
  int socket = comm_link(engine->comm, WANT_DATA_LINK, step->from);
  step_result result = socket < 0 ? STEP_BLOCKED : take_in(engine, step, socket);
  if (result == STEP_BLOCKED) engine->blockage.awaited = step->from;
  return result;
}
