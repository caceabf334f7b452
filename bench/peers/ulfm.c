/* The method of recovery.py, for Open MPI's User-Level Failure Mitigation. Usage: ulfm VICTIM */
#include <mpi.h>

#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { STEPS = 100 };

static void note(const char *what, int ranks) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  FILE *notes = fopen(getenv("NOTES"), "a");
  fprintf(notes, "%s %d %.6f\n", what, ranks, (double)time.tv_sec + (double)time.tv_nsec / 1e9);
  fclose(notes);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm survivors;
  int rank, ranks, one = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  for (int step = 0; MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS; step++) {
    if (step < STEPS || rank != atoi(argv[1])) continue;
    note("killed", ranks);
    raise(SIGKILL);
  }
  MPIX_Comm_revoke(MPI_COMM_WORLD);
  MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
  if (MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, survivors) == MPI_SUCCESS) note("summed", ranks);
  MPI_Barrier(survivors);
  return MPI_Finalize();
}
