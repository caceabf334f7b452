// Heat spreads around a ring of cells. Each rank has a stretch, and works on its inside while the edges travel.
#include "muster.h"

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <vector>

static void check(int status) {
  if (status != MUSTER_OK) throw std::runtime_error(muster_error());
}

int main() try {
  enum { CELLS = 120, STEPS = 2000, RIGHTWARD = 0, LEFTWARD = 1 };
  muster_world *job;
  check(muster_connect(nullptr, &job));
  std::unique_ptr<muster_world, void (*)(muster_world *)> closer(job, muster_close);
  const int rank = muster_rank(job), size = muster_size(job);
  const int left = (rank + size - 1) % size, right = (rank + 1) % size;
  if (size > CELLS) throw std::runtime_error("there are more ranks than cells");

  std::vector<size_t> bytes;
  for (int each = 0; each < size; each++) bytes.push_back((CELLS + each) / size * sizeof(double));
  const size_t own = bytes[rank] / sizeof(double);
  // The first and the last are copies of the neighbours' cells.
  std::vector<double> now(own + 2), next(own + 2);
  if (rank == 0) now[1] = 1000;

  for (int step = 0; step < STEPS; step++) {
    auto update = [&](size_t cell) { next[cell] = (now[cell - 1] + 2 * now[cell] + now[cell + 1]) / 4; };
    muster_request edges[4];
    check(muster_irecv(job, &now[0], sizeof(double), left, RIGHTWARD, &edges[0]));
    check(muster_irecv(job, &now[own + 1], sizeof(double), right, LEFTWARD, &edges[1]));
    check(muster_isend(job, &now[own], sizeof(double), right, RIGHTWARD, &edges[2]));
    check(muster_isend(job, &now[1], sizeof(double), left, LEFTWARD, &edges[3]));
    for (size_t cell = 2; cell < own; cell++) update(cell);
    for (muster_request edge : edges) check(muster_wait(job, edge, nullptr));
    update(1);
    update(own);
    now.swap(next);
  }

  std::vector<double> all(CELLS);
  check(muster_gatherv(job, &now[1], bytes[rank], all.data(), bytes.data(), 0));
  if (rank == 0) std::printf("%.6f at the source, %.6f opposite\n", all[0], all[CELLS / 2]);
} catch (const std::exception &error) {
  std::fprintf(stderr, "heat: %s\n", error.what());
  return 1;
}
