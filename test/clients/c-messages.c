#include "c-checks.h"

#include <pthread.h>
#include <unistd.h>

static int next_rank(void) {
  return (rank + 1) % size;
}

static int previous_rank(void) {
  return (rank + size - 1) % size;
}

static void expect_message(size_t bytes, int from, int tag, int seed) {
  unsigned char *data = zeros(bytes + 1);
  muster_message message;
  OK(muster_recv(job, data, bytes + 1, from, tag, &message));
  CHECK(message.rank == from && message.bytes == bytes && has_pattern(data, bytes, seed) && data[bytes] == 0);
  free(data);
}

/* The buffer is the caller's again at once. */
static void send_pattern(size_t bytes, int to, int tag, int seed) {
  unsigned char *data = patterned(bytes, seed);
  OK(muster_send(job, data, bytes, to, tag));
  for (size_t index = 0; index < bytes; index += 512) ((volatile unsigned char *)data)[index]++;
  free(data);
}

/* Every rank sends all of them before any receives. */
static void messages(void) {
  static const size_t sizes[] = {0, 1, 31, 32, 33, 4 * KIB, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 3 * MIB + 1, 2};
  for (int index = 0; index < (int)COUNT(sizes); index++) send_pattern(sizes[index], next_rank(), 3, index + rank);
  OK(muster_barrier(job));
  for (int index = 0; index < (int)COUNT(sizes); index++) {
    expect_message(sizes[index], previous_rank(), 3, index + previous_rank());
  }
}

static void recv_any(void) {
  int seen[8] = {0};
  for (int number = 0; number < 100; number++) OK(muster_send(job, (int[]){rank, number}, 2 * sizeof(int), 0, 4));
  for (int count = 0; rank == 0 && count < 100 * size; count++) {
    int data[2] = {-1, -1};
    muster_message message;
    OK(muster_recv(job, data, sizeof data, MUSTER_ANY_RANK, 4, &message));
    CHECK(message.rank == data[0] && message.bytes == sizeof data && data[1] == seen[message.rank]++);
  }
}

static void too_little_capacity(void) {
  static const size_t sizes[] = {10, 200 * KIB};
  for (size_t index = 0; index < COUNT(sizes); index++) {
    size_t bytes = sizes[index];
    unsigned char *data = zeros(bytes);
    muster_message message = {0};
    muster_request request;
    OK(muster_irecv(job, NULL, 0, MUSTER_ANY_RANK, 5, &request));
    send_pattern(bytes, next_rank(), 5, 1);
    FAILS(muster_wait(job, request, &message), MUSTER_USAGE, "");
    CHECK(message.rank == previous_rank() && message.bytes == bytes);
    FAILS(muster_recv(job, data, bytes - 1, previous_rank(), 5, &message), MUSTER_USAGE, "");
    CHECK(message.rank == previous_rank() && message.bytes == bytes && data[bytes - 1] == 0);
    expect_message(bytes, previous_rank(), 5, 1);
    free(data);
  }
  check_usable(job);
}

static void *cancel_soon(void *request) {
  usleep(20000);
  OK(muster_cancel(job, *(muster_request *)request));
  return NULL;
}

static void cancel(void) {
  muster_request request;
  muster_message message;
  pthread_t thread;
  int value = -1, done = 1;
  OK(muster_irecv(job, &value, sizeof value, previous_rank(), 6, &request));
  OK(muster_test(job, request, &done));
  CHECK(!done && pthread_create(&thread, NULL, cancel_soon, &request) == 0);
  OK(muster_wait(job, request, &message));
  CHECK(pthread_join(thread, NULL) == 0 && message.rank == -1 && message.bytes == 0 && value == -1);
  OK(muster_barrier(job));

  /* However a cancellation and a message meet, the message is received once. */
  for (int number = 0; number < 200; number++) {
    OK(muster_irecv(job, &value, sizeof value, previous_rank(), 6, &request));
    OK(muster_send(job, &number, sizeof number, next_rank(), 6));
    OK(muster_cancel(job, request));
    OK(muster_wait(job, request, &message));
    if (message.rank < 0) OK(muster_recv(job, &value, sizeof value, previous_rank(), 6, NULL));
    CHECK(value == number);
  }
}

static void recv_timeout(void) {
  OK(muster_set_timeout(job, 0.02));
  FAILS(muster_recv(job, NULL, 0, previous_rank(), 9, NULL), MUSTER_TIMEOUT, "timed out");
  OK(muster_set_timeout(job, -1));
  check_usable(job);
}

/* Below the limit a send waits for no recv, and above it, it does. */
static void mailbox_limit(void) {
  size_t bytes = 64 * MIB + 1;
  if (rank == 0) send_pattern(63 * MIB, 1, 0, 1);
  OK(muster_barrier(job));
  if (rank == 1) expect_message(63 * MIB, 0, 0, 1);
  if (rank == 0) {
    unsigned char *data = patterned(bytes, 2);
    muster_request request;
    int done = 1;
    OK(muster_isend(job, data, bytes, 1, 0, &request));
    send_pattern(1, 1, 1, 3);
    OK(muster_barrier(job));
    OK(muster_test(job, request, &done));
    OK(muster_barrier(job));
    OK(muster_wait(job, request, NULL));
    CHECK(!done);
    free(data);
  } else {
    if (rank == 1) expect_message(1, 0, 1, 3);
    OK(muster_barrier(job));
    OK(muster_barrier(job));
    if (rank == 1) expect_message(bytes, 0, 0, 2);
  }
}

static void many_tags(void) {
  enum { TAGS = 80000 };
  for (int tag = 0; rank == 0 && tag < TAGS; tag++) OK(muster_send(job, &tag, sizeof tag, 1, tag));
  OK(muster_barrier(job));
  for (int tag = TAGS - 1, value; rank == 1 && tag >= 0; tag--) {
    OK(muster_recv(job, &value, sizeof value, 0, tag, NULL));
    CHECK(value == tag);
  }
}

static void *exchange(void *argument) {
  int tag = *(int *)argument;
  char words[32];
  (void)snprintf(words, sizeof words, "tag is %d;", -tag);
  FAILS(muster_send(job, NULL, 0, 0, -tag), MUSTER_USAGE, words);
  for (int round = 0; round < 50; round++) {
    size_t bytes = round % 10 == 0 ? 100 * KIB : (size_t)round;
    send_pattern(bytes, next_rank(), tag, tag + round);
    expect_message(bytes, previous_rank(), tag, tag + round);
  }
  /* The threads' collectives are alike, so their order does not matter. */
  for (int round = 0; round < 50; round++) check_usable(job);
  CHECK(strstr(muster_error(), words));
  return NULL;
}

static void threads(void) {
  int tags[] = {11, 12, 13, 14};
  pthread_t started[COUNT(tags)];
  for (size_t index = 0; index < COUNT(tags); index++) {
    CHECK(pthread_create(&started[index], NULL, exchange, &tags[index]) == 0);
  }
  for (size_t index = 0; index < COUNT(tags); index++) CHECK(pthread_join(started[index], NULL) == 0);
}

const check MESSAGE_CHECKS[] = {
    {"messages", messages},   {"recv_any", recv_any},         {"too_little_capacity", too_little_capacity},
    {"cancel", cancel},       {"recv_timeout", recv_timeout}, {"mailbox_limit", mailbox_limit},
    {"many_tags", many_tags}, {"threads", threads},           {NULL, NULL}};
