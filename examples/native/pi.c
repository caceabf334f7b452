/* Every rank integrates its share of 4 / (1 + x * x) from 0 to 1, and the shares add up to pi. */
#include "muster.h"

#include <stdio.h>
#include <stdlib.h>

static void check(int status) {
  if (status == MUSTER_OK) return;
  (void)fprintf(stderr, "pi: %s\n", muster_error());
  exit(status);
}

int main(int argc, char **argv) {
  muster_world *job;
  check(muster_connect(NULL, &job));
  int rank = muster_rank(job);
  int size = muster_size(job);

  long steps = 0;
  if (rank == 0) steps = argc > 1 ? strtol(argv[1], NULL, 10) : 1000000;
  check(muster_broadcast(job, &steps, sizeof steps, 0));

  double area = 0;
  for (long step = rank; step < steps; step += size) {
    double x = ((double)step + 0.5) / (double)steps;
    area += 4 / (1 + x * x) / (double)steps;
  }
  check(muster_allreduce(job, &area, &area, 1, MUSTER_FLOAT64, MUSTER_SUM));

  printf("rank %d of %d: pi is %.9f\n", rank, size, area);
  muster_close(job);
  return 0;
}
