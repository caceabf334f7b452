/* muster through the header that `muster client c` prints. */
#include "timing.h"

#include "muster.h"

static muster_world *world;

static void check(int status) {
  if (status == MUSTER_OK) return;
  (void)fprintf(stderr, "%s\n", muster_error());
  exit(status);
}

static void run(collective kind, float *data, size_t count) {
  switch (kind) {
  case BARRIER: check(muster_barrier(world)); break;
  case ALLREDUCE: check(muster_allreduce(world, data, data, count, MUSTER_FLOAT32, MUSTER_SUM)); break;
  default: check(muster_broadcast(world, data, count * sizeof *data, 0));
  }
}

static double slowest(double seconds) {
  check(muster_allreduce(world, &seconds, &seconds, 1, MUSTER_FLOAT64, MUSTER_MAX));
  return seconds;
}

int main(int argc, char **argv) {
  check(muster_connect(NULL, &world));
  rank = muster_rank(world);
  size = muster_size(world);
  measure_all(argc - 1, argv + 1);
  muster_close(world);
  return 0;
}
