/* Usage: gloo DIRECTORY ring|bcube allreduce BYTES..., with RANK and WORLD_SIZE set. */
#include "timing.h"

#include <gloo/allreduce.h>
#include <gloo/barrier.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

using Fold = void (*)(void *, const void *, const void *, size_t);

static std::shared_ptr<gloo::rendezvous::Context> context;
static std::unique_ptr<gloo::AllreduceOptions> reduction;
static std::unique_ptr<gloo::BarrierOptions> barrier;
static gloo::AllreduceOptions::Algorithm algorithm;

static void prepare(collective, float *data, size_t count) {
  barrier = std::make_unique<gloo::BarrierOptions>(context);
  reduction = std::make_unique<gloo::AllreduceOptions>(context);
  reduction->setAlgorithm(algorithm);
  reduction->setOutput(data, count);
  reduction->setReduceFunction(static_cast<Fold>(&gloo::sum<float>));
}

static void run(collective kind, float *, size_t) {
  if (kind == BARRIER) {
    gloo::barrier(*barrier);
  } else {
    gloo::allreduce(*reduction);
  }
}

static double slowest(double seconds) {
  gloo::AllreduceOptions options(context);
  options.setOutput(&seconds, 1);
  options.setReduceFunction(static_cast<Fold>(&gloo::max<double>));
  gloo::allreduce(options);
  return seconds;
}

int main(int argc, char **argv) {
  rank = atoi(getenv("RANK"));
  size = atoi(getenv("WORLD_SIZE"));
  algorithm = strcmp(argv[2], "bcube") == 0 ? gloo::AllreduceOptions::Algorithm::BCUBE
                                            : gloo::AllreduceOptions::Algorithm::RING;
  gloo::rendezvous::FileStore store(argv[1]);
  auto device = gloo::transport::tcp::CreateDevice("127.0.0.1");
  context = std::make_shared<gloo::rendezvous::Context>(rank, size);
  context->connectFullMesh(store, device);
  measure_all(argc - 3, argv + 3);
  // A rank that leaves first breaks the other's last call.
  fflush(stdout);
  timespec pause = {0, 200000000};
  nanosleep(&pause, nullptr);
  _Exit(0);
}
