"""Data-parallel least squares. Any number of ranks finds the weights that one process does.

muster client python > examples/muster.py
muster run -n 4 examples/train.py
"""

import muster
import numpy

job = muster.connect()

random = numpy.random.default_rng(0)
inputs = random.normal(size=(1000, 8))
targets = inputs @ numpy.arange(8) + random.normal(size=1000)
mine = job.shard(range(len(inputs)))
x, y = inputs[mine], targets[mine]

weights = numpy.zeros(8)
for _ in range(50):
    gradient = job.allreduce(x.T @ (x @ weights - y))
    weights -= 0.1 * gradient / len(inputs)

totals = job.allreduce({"error": ((x @ weights - y) ** 2).sum(), "samples": len(x)})
if job.rank == 0:
    print("loss", totals["error"] / totals["samples"])
    print("weights", *weights)
