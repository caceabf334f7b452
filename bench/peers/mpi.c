/* With no sizes, it only starts and ends. */
#include "timing.h"

#include <mpi.h>

static void run(collective kind, float *data, size_t count) {
  switch (kind) {
  case BARRIER: MPI_Barrier(MPI_COMM_WORLD); break;
  case ALLREDUCE: MPI_Allreduce(MPI_IN_PLACE, data, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
  default: MPI_Bcast(data, (int)count, MPI_FLOAT, 0, MPI_COMM_WORLD);
  }
}

static double slowest(double seconds) {
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc > 1) measure_all(argc - 1, argv + 1);
  return MPI_Finalize();
}
