"""Data-parallel least squares that outlives its ranks, and ends with the weights of an undisturbed run.

muster client python > examples/muster.py
muster run -n 4 --on-failure replace --max-restarts 9 examples/resilient.py --crash
"""

import os
import signal
import sys

import muster
import numpy

STEPS = 50
# With --crash, these ranks are killed at these steps.
CRASHES = {(1, 10), (0, 20), (1, 30), (2, 30)} if "--crash" in sys.argv else set()

random = numpy.random.default_rng(0)
inputs = random.normal(size=(1000, 8))
targets = inputs @ numpy.arange(8) + random.normal(size=1000)

job = muster.connect()
step, weights = -1 if job.is_replacement else 0, numpy.zeros(8)
first_step = None

while True:
    try:
        # Survivors may be a step apart, and a replacement has nothing, so all go on from the one that is furthest.
        steps = job.allgather(step)
        furthest = steps.index(max(steps))
        step, weights = steps[furthest], job.broadcast(weights.copy(), root=furthest)
        first_step = step if first_step is None else first_step
        mine = job.shard(range(len(inputs)))
        x, y = inputs[mine], targets[mine]
        while step < STEPS:
            if (int(os.environ["RANK"]), step) in CRASHES and step > first_step + 1:
                os.kill(os.getpid(), signal.SIGKILL)
            gradient = job.allreduce(x.T @ (x @ weights - y))
            step, weights = step + 1, weights - 0.1 * gradient / len(inputs)
        break
    except muster.PeerLostError:
        job = job.regroup()

if job.rank == 0:
    print("weights", *weights)
