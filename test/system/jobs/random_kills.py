"""Sums until a file says stop, while the test kills ranks. Each world checks who is in it, and in what order."""

import os
import sys

import muster

origin = int(os.environ["RANK"])
with open(f"pid.{origin}.new", "w") as file:
    file.write(str(os.getpid()))
job = muster.connect()
os.rename(f"pid.{origin}.new", f"pid.{origin}")
while True:
    try:
        origins = job.allgather(origin)
        assert origins == sorted(origins) and origins[job.rank] == origin, origins
        while not job.allreduce(int(os.path.exists("stop"))):
            assert job.allreduce(origin) == sum(origins)
        print(origin, *origins)
        sys.exit()
    except muster.PeerLostError:
        job = job.regroup()
