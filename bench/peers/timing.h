/*
 * The method of `muster bench`, for C programs. Usage: PROGRAM allreduce|broadcast BYTES...
 * The includer defines the two functions below. Size 0 is a barrier, and all data is float32, in place.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCHES = 9, PERIOD = 251 };
static const double batch_seconds = 0.02;

typedef enum { BARRIER, ALLREDUCE, BROADCAST } collective;

static int rank, size;
static void run(collective kind, float *data, size_t count);
static double slowest(double seconds);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static float sample(int scale, size_t index) {
  return (float)(scale * (1 + (int)(index % PERIOD)));
}

/* Leaves zeros, which any number of sums keeps finite. */
static void verify(collective kind, float *data, size_t count) {
  int sum = 0;
  for (int other = 0; other < size; other++) sum += 1 + other % 3;
  for (size_t index = 0; index < count; index++) data[index] = sample(1 + rank % 3, index);
  run(kind, data, count);
  for (size_t index = 0; index < count; index++) {
    if (data[index] == sample(kind == ALLREDUCE ? sum : 1, index)) continue;
    (void)fprintf(stderr, "a result of %zu elements is wrong\n", count);
    exit(1);
  }
  memset(data, 0, count * sizeof(float));
}

static double time_batch(collective kind, float *data, size_t count, int repeats) {
  double began = now();
  for (int done = 0; done < repeats; done++) run(kind, data, count);
  return slowest(now() - began) / repeats;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(collective kind, size_t bytes) {
  size_t count = bytes / sizeof(float);
  size_t room = (bytes + 64) / 64 * 64;
  float *data = (float *)aligned_alloc(64, room);
  double means[BATCHES];
  int repeats = 1;
  if (!data) exit(1);
  verify(kind, data, count);
  while (time_batch(kind, data, count, repeats) * repeats < batch_seconds) repeats *= 2;
  for (int batch = 0; batch < BATCHES; batch++) means[batch] = time_batch(kind, data, count, repeats);
  verify(kind, data, count);
  free(data);
  qsort(means, BATCHES, sizeof *means, by_value);
  return means[BATCHES / 2];
}

static void measure_all(int count, char **words) {
  collective kind = strcmp(words[0], "broadcast") == 0 ? BROADCAST : ALLREDUCE;
  for (int index = 1; index < count; index++) {
    size_t bytes = strtoull(words[index], NULL, 10);
    double seconds = measure(bytes ? kind : BARRIER, bytes);
    if (rank == 0) printf("%s{\"bytes\":%zu,\"microseconds\":%.4g}", index == 1 ? "[" : ",", bytes, seconds * 1e6);
  }
  if (rank == 0 && count > 1) printf("]\n");
}
