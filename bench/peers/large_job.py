"""Times the steps of a job, each until its slowest rank has ended it. Usage: large_job.py STARTED_AT"""

import array
import contextlib
import json
import os
import signal
import sys
import time

import muster

REPEATS = 20

job = muster.connect()
size = job.size
seconds = [time.time() - float(sys.argv[1])]


def count_ranks(world):
    ones = array.array("d", [1])
    return world.allreduce(ones)[0]


def start_together():
    job.barrier()
    return job.allreduce(time.time(), "max")


began = start_together()
if any(count_ranks(job) != size for _ in range(REPEATS)):
    sys.exit("a sum is wrong")
seconds.append((time.time() - began) / REPEATS)

began = start_together()
place = job.add("counter")
seconds.append(time.time() - began)
if sorted(job.allgather(place)) != list(range(1, size + 1)):
    sys.exit("the counter is wrong")

began = start_together()
if job.rank == size - 1:
    os.kill(os.getpid(), signal.SIGKILL)
with contextlib.suppress(muster.PeerLostError):
    job.barrier()
job = job.regroup()
if count_ranks(job) != size - 1:
    sys.exit("the new world has the wrong ranks")
seconds.append(time.time() - began)

seconds = job.allreduce(seconds, "max")
if job.rank == 0:
    print(json.dumps(seconds))
