#include "c-checks.h"

#include <math.h>
#include <unistd.h>

enum { MOST_RANKS = 8 };

/* On both sides of what fits in a frame, in a slot, and in a relayed all-to-all. */
static const size_t SIZES[] = {0, 1, 27, 28, 33, 34, 5000, 300 * KIB + 1};

/* Whether the calls start now and are waited for later. */
static bool is_later;
static muster_request started;
#define CALL(name, ...)                                                                                                \
  (is_later ? (OK(muster_i##name(job, __VA_ARGS__, &started)), OK(muster_wait(job, started, NULL)))                    \
            : OK(muster_##name(job, __VA_ARGS__)))

static int64_t *terms(size_t count) {
  int64_t *data = zeros(count * sizeof *data);
  for (size_t index = 0; index < count; index++) data[index] = (int64_t)index * 3 + rank;
  return data;
}

static bool has_sums(const int64_t *data, size_t first, size_t count) {
  for (size_t index = 0; index < count; index++) {
    if (data[index] != (int64_t)(first + index) * 3 * size + size * (size - 1) / 2) return false;
  }
  return true;
}

static void reduce_each_way(size_t count, int root) {
  size_t all = count * (size_t)size;
  size_t own = count * (size_t)rank;
  int64_t *in = terms(all);
  int64_t *kept = terms(all);
  int64_t *out = zeros(count * sizeof *out);
  CALL(allreduce, in, out, count, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(out, 0, count));
  memset(out, 0, count * sizeof *out);
  CALL(reduce, in, rank == root ? out : NULL, count, MUSTER_INT64, MUSTER_SUM, root);
  CHECK(rank != root || has_sums(out, 0, count));
  CALL(reduce_scatter, in, out, count, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(out, own, count) && memcmp(in, kept, all * sizeof *in) == 0);

  size_t counts[MOST_RANKS];
  size_t first = 0;
  for (int each = 0; each < size; each++) {
    counts[each] = each == root ? 0 : count / (size_t)(each + 1);
    first += each < rank ? counts[each] : 0;
  }
  CALL(reduce_scatterv, in, out, counts, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(out, first, counts[rank]));

  CALL(allreduce, in, in, count, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(in, 0, count));
  memcpy(in, kept, all * sizeof *in);
  CALL(reduce, in, in, count, MUSTER_INT64, MUSTER_SUM, root);
  CHECK(rank == root ? has_sums(in, 0, count) : memcmp(in, kept, all * sizeof *in) == 0);
  memcpy(in, kept, all * sizeof *in);
  CALL(reduce_scatter, in, in, count, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(in, own, count));
  CALL(reduce_scatter, kept, kept + own, count, MUSTER_INT64, MUSTER_SUM);
  CHECK(has_sums(kept + own, own, count));
  free(in);
  free(kept);
  free(out);
}

/* The part for, or from, each rank has the seed `first + rank * step`. */
static void write_parts(unsigned char *data, const size_t *sizes, int first, int step) {
  for (int each = 0; each < size; data += sizes[each++]) write_pattern(data, sizes[each], first + each * step);
}

/* It clears them for the next call. Nothing may follow the last. */
static bool has_parts(unsigned char *data, const size_t *sizes, int first, int step) {
  for (int each = 0; each < size; data += sizes[each++]) {
    if (!has_pattern(data, sizes[each], first + each * step)) return false;
    memset(data, 0, sizes[each]);
  }
  return *data == 0;
}

static void move_equal_parts(size_t bytes, int root) {
  size_t sizes[MOST_RANKS];
  for (int each = 0; each < MOST_RANKS; each++) sizes[each] = bytes;
  unsigned char *own = patterned(bytes, rank);
  unsigned char *in = zeros(bytes * (size_t)size);
  unsigned char *out = zeros(bytes * (size_t)size);
  CALL(allgather, own, out, bytes);
  CHECK(has_parts(out, sizes, 0, 1));
  CALL(allgather, memcpy(out + bytes * (size_t)rank, own, bytes), out, bytes);
  CHECK(has_parts(out, sizes, 0, 1));
  CALL(gather, own, rank == root ? out : NULL, bytes, root);
  CHECK(rank != root || has_parts(out, sizes, 0, 1));
  CALL(broadcast, own, bytes, root);
  CHECK(has_pattern(own, bytes, root));
  write_parts(in, sizes, 100 * rank, 1);
  CALL(scatter, rank == root ? in : NULL, own, bytes, root);
  CHECK(has_pattern(own, bytes, 100 * root + rank));
  CALL(alltoall, in, out, bytes);
  CHECK(has_parts(out, sizes, rank, 100));
  CALL(alltoall, in, in, bytes);
  CHECK(has_parts(in, sizes, rank, 100));
  free(own);
  free(in);
  free(out);
}

static size_t uneven(size_t bytes, int from, int to) {
  return bytes * (size_t)((from + 2 * to + 1) % 3) / 2;
}

static void move_uneven_parts(size_t bytes, int root) {
  size_t sizes[MOST_RANKS], sent[MOST_RANKS], received[MOST_RANKS];
  for (int each = 0; each < MOST_RANKS; each++) {
    sizes[each] = uneven(bytes, each, 0);
    sent[each] = uneven(bytes, rank, each);
    received[each] = uneven(bytes, each, rank);
  }
  unsigned char *own = patterned(bytes, rank);
  unsigned char *in = zeros(bytes * (size_t)size);
  unsigned char *out = zeros(bytes * (size_t)size);
  CALL(allgatherv, own, out, sizes);
  CHECK(has_parts(out, sizes, 0, 1));
  CALL(gatherv, own, sizes[rank], rank == root ? out : NULL, rank == root ? sizes : NULL, root);
  CHECK(rank != root || has_parts(out, sizes, 0, 1));
  write_parts(in, sizes, 50, 1);
  CALL(scatterv, rank == root ? in : NULL, rank == root ? sizes : NULL, own, sizes[rank], root);
  CHECK(has_pattern(own, sizes[rank], 50 + rank));
  write_parts(in, sent, 100 * rank, 1);
  CALL(alltoallv, in, sent, out, received);
  CHECK(has_parts(out, received, rank, 100));
  free(own);
  free(in);
  free(out);
}

static void collectives(void) {
  for (size_t round = 0; round < 2 * COUNT(SIZES); round++) {
    int root = (int)round % size;
    is_later = round % 2;
    OK(muster_barrier(job));
    reduce_each_way(SIZES[round / 2], root);
    move_equal_parts(SIZES[round / 2], root);
    move_uneven_parts(SIZES[round / 2], root);
  }
}

static void types(void) {
  float mean = (float)rank;
  OK(muster_allreduce(job, &mean, &mean, 1, MUSTER_FLOAT32, MUSTER_MEAN));
  CHECK(mean == (float)(size - 1) / 2);
  uint16_t bits = (uint16_t)(256U << rank);
  OK(muster_allreduce(job, &bits, &bits, 1, MUSTER_UINT16, MUSTER_BOR));
  CHECK(bits == ((1 << size) - 1) * 256);
  int16_t lowest = (int16_t)(-300 * rank);
  OK(muster_allreduce(job, &lowest, &lowest, 1, MUSTER_INT16, MUSTER_MIN));
  CHECK(lowest == -300 * (size - 1));
  double turn[] = {0, 1};
  OK(muster_allreduce(job, turn, turn, 1, MUSTER_COMPLEX128, MUSTER_PRODUCT));
  CHECK(turn[size % 2] == (size % 4 < 2 ? 1 : -1) && turn[1 - size % 2] == 0);
}

/* They run in the order started, whatever the order of the waits, and with nobody waiting. */
static void requests(void) {
  enum { CALLS = 40 };
  muster_request calls[CALLS];
  int values[CALLS];
  size_t sizes[MOST_RANKS] = {1, 1, 1, 1, 1, 1, 1, 1};
  char own = (char)('a' + rank), letters[MOST_RANKS];
  for (int index = 0; index < CALLS - 2; index++) {
    values[index] = index + rank;
    OK(muster_iallreduce(job, &values[index], &values[index], 1, MUSTER_INT32, MUSTER_MAX, &calls[index]));
  }
  OK(muster_iallgatherv(job, &own, letters, sizes, &calls[CALLS - 2]));
  memset(sizes, 0xff, sizeof sizes);
  OK(muster_ibarrier(job, &calls[CALLS - 1]));
  for (int done = 0; !done; usleep(100)) OK(muster_test(job, calls[CALLS - 1], &done));
  check_usable(job);
  for (int index = CALLS - 1; index >= 0; index--) OK(muster_wait(job, calls[index], NULL));
  for (int index = 0; index < CALLS - 2; index++) CHECK(values[index] == index + size - 1);
  CHECK(memcmp(letters, "abcdefgh", (size_t)size) == 0);
}

#define REFUSED(call, words) FAILS(call, MUSTER_USAGE, words)

static void refuse_collectives(void) {
  char data[64] = "";
  size_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1}, twos[] = {2, 2, 2, 2, 2, 2, 2, 2};
  size_t huge[] = {SIZE_MAX, 1, 1, 1, 1, 1, 1, 1};
  REFUSED(muster_barrier(NULL), "world is NULL");
  REFUSED(muster_allreduce(job, NULL, data, 1, MUSTER_INT8, MUSTER_SUM), "in is NULL");
  REFUSED(muster_allreduce(job, data, NULL, 1, MUSTER_INT8, MUSTER_SUM), "out is NULL");
  REFUSED(muster_allreduce(job, data, data, SIZE_MAX / 8 + 2, MUSTER_INT64, MUSTER_SUM),
          "count is 2305843009213693953");
  REFUSED(muster_allreduce(job, data, data, 1, (muster_dtype)15, MUSTER_SUM), "dtype is 15");
  REFUSED(muster_allreduce(job, data, data, 1, (muster_dtype)-1, MUSTER_SUM), "dtype is -1");
  REFUSED(muster_allreduce(job, data, data, 1, MUSTER_INT8, (muster_op)256), "op is 256");
  REFUSED(muster_allreduce(job, data, data, 1, MUSTER_FLOAT32, MUSTER_BXOR),
          "MUSTER_BXOR does not work on MUSTER_FLOAT32");
  REFUSED(muster_allreduce(job, data, data, 1, MUSTER_COMPLEX64, MUSTER_MAX),
          "MUSTER_MAX does not work on MUSTER_COMPLEX64");
  REFUSED(muster_reduce(job, data, data, 1, MUSTER_INT32, MUSTER_MEAN, 0), "MUSTER_MEAN does not work on MUSTER_INT32");
  REFUSED(muster_reduce(job, data, NULL, 1, MUSTER_INT8, MUSTER_SUM, rank), "out is NULL");
  REFUSED(muster_reduce_scatter(job, data, data, SIZE_MAX / 3 + 1, MUSTER_INT8, MUSTER_SUM), "count_each is");
  REFUSED(muster_reduce_scatterv(job, data, data, NULL, MUSTER_INT8, MUSTER_SUM), "counts is NULL");
  REFUSED(muster_reduce_scatterv(job, data, data, huge, MUSTER_INT8, MUSTER_SUM), "counts[0] is");
  REFUSED(muster_broadcast(job, data, 1, size), "expected a rank from 0");
  REFUSED(muster_broadcast(job, data, (size_t)-1, 0), "bytes is");
  REFUSED(muster_broadcast(job, NULL, 1, 0), "data is NULL");
  REFUSED(muster_allgather(job, data, data, SIZE_MAX / 3 + 1), "bytes_each is");
  REFUSED(muster_gather(job, data, data, 1, -1), "root is -1");
  REFUSED(muster_scatter(job, NULL, data, 1, rank), "in is NULL");
  REFUSED(muster_alltoall(job, data, NULL, 1), "out is NULL");
  REFUSED(muster_allgatherv(job, data, data, NULL), "out_bytes is NULL");
  REFUSED(muster_gatherv(job, data, 2, data, ones, rank), "in_bytes is 2, but");
  REFUSED(muster_scatterv(job, data, ones, data, 2, rank), "out_bytes is 2, but");
  REFUSED(muster_alltoallv(job, data, ones, data, twos), "is 1, but");
  REFUSED(muster_alltoallv(job, data, ones, data, huge), "out_bytes[0] is");
  REFUSED(muster_split(job, 0, 0, NULL), "part is NULL");
}

static void refuse_others(void) {
  char data[8] = "";
  int done;
  muster_request request = 1;
  REFUSED(muster_connect(NULL, NULL), "world is NULL");
  REFUSED(muster_set_timeout(job, NAN), "NaN");
  REFUSED(muster_send(job, data, 1, MUSTER_ANY_RANK, 0), "to is -1");
  REFUSED(muster_send(job, data, 1, 0, -5), "tag is -5");
  REFUSED(muster_send(job, NULL, 1, 0, 0), "data is NULL");
  REFUSED(muster_recv(job, data, 1, -2, 0, NULL), "from is -2");
  REFUSED(muster_recv(job, NULL, 1, 0, 0, NULL), "data is NULL");
  REFUSED(muster_ibarrier(job, NULL), "request is NULL");
  REFUSED(muster_isend(job, data, 1, size, 0, &request), "to is");
  REFUSED(muster_wait(job, request, NULL), "the request");
  CHECK(request == 0 && muster_rank(NULL) == -1 && muster_size(NULL) == -1 && !muster_world_name(NULL));

  muster_request second;
  OK(muster_isend(job, data, 1, rank, 0, &request));
  REFUSED(muster_cancel(job, request), "only a recv");
  REFUSED(muster_test(job, request, NULL), "done is NULL");
  OK(muster_wait(job, request, NULL));
  OK(muster_irecv(job, data, 1, rank, 0, &second));
  REFUSED(muster_wait(job, request, NULL), "waited for already");
  REFUSED(muster_test(job, request, &done), "waited for already");
  REFUSED(muster_cancel(job, request), "waited for already");
  OK(muster_wait(job, second, NULL));
}

/* One rank alone makes them, so a call that had taken a place among the collectives would show. */
static void bad_arguments(void) {
  if (rank == size - 1) {
    refuse_collectives();
    refuse_others();
  }
  check_usable(job);
}

/* c.test.ts has what the ranks that are shells do. */
static void beside_shells(void) {
  double sum[] = {rank, 0.5};
  char text[16] = "";
  size_t sizes[] = {3, 5, 3};
  muster_message message;
  OK(muster_set_collective_name(job, "start"));
  OK(muster_barrier(job));
  OK(muster_set_collective_name(job, NULL));
  OK(muster_allreduce(job, sum, sum, 2, MUSTER_FLOAT64, MUSTER_SUM));
  CHECK(sum[0] == 3 && sum[1] == 1.5);
  OK(muster_broadcast(job, text, 5, 1));
  CHECK(strcmp(text, "hello") == 0);
  OK(muster_broadcast(job, text + 1, 3, 0));
  OK(muster_allgatherv(job, rank ? "two" : "nil", text, sizes));
  CHECK(strcmp(text, "nilshelltwo") == 0);
  if (rank == 0) OK(muster_send(job, "ping", 4, 1, 7));
  if (rank == 2) {
    OK(muster_recv(job, text, sizeof text, MUSTER_ANY_RANK, 8, &message));
    CHECK(message.rank == 1 && message.bytes == 4 && memcmp(text, "pong", 4) == 0);
  }
  muster_world *part;
  OK(muster_set_collective_name(job, "teams"));
  OK(muster_split(job, 5, -rank, &part));
  CHECK(muster_size(part) == 3 && muster_rank(part) == 2 - rank);
  OK(muster_set_collective_name(job, ""));
  OK(muster_barrier(part));
  muster_close(part);
}

static void shell_in_turn(void) {
  for (int turn = 0; turn < size; turn++) {
    int one = 1;
    if (turn == rank) {
      CHECK(run_shell("[[ $(muster allreduce 1 --dtype int32) == $MUSTER_SIZE ]]; muster send $MUSTER_RANK x") == 0);
      char letter = 0;
      OK(muster_recv(job, &letter, 1, rank, 0, NULL));
      CHECK(letter == 'x');
    } else {
      OK(muster_allreduce(job, &one, &one, 1, MUSTER_INT32, MUSTER_SUM));
      CHECK(one == size);
    }
    check_usable(job);
  }
}

static void sum(void) {
  check_usable(job);
}

const check COLLECTIVE_CHECKS[] = {{"sum", sum},
                                   {"collectives", collectives},
                                   {"types", types},
                                   {"requests", requests},
                                   {"bad_arguments", bad_arguments},
                                   {"beside_shells", beside_shells},
                                   {"shell_in_turn", shell_in_turn},
                                   {NULL, NULL}};
