"""Ranks 0 and 1 of a job whose rank 2 is beside_shell.sh. Rank 1 leaves its calls to the agent."""

import math
import os
from array import array

from expect import connect, same

if os.environ["MUSTER_RANK"] == "1":
    os.environ["MUSTER_CLIENT"] = "socket"
job = connect()
job.barrier("ready")
same(job.allreduce([2**60, 0.5], name="sums"), [2**61 + 1, 3.0])
same(job.reduce(job.rank, "mean"), None if job.rank else 2.0)
same(job.reduce_scatter([1, 2, 3]), [3 * job.rank + 3])
same(job.allgather({"é": [math.inf, b"\0"]} if job.rank else "text"), ["text", {"é": [math.inf, b"\0"]}, "shell"])
same(job.scatter(root=2), "ab"[job.rank])
same(job.allreduce(array("B", b"!!")).tobytes(), b"cc")
same(job.allgather(array("B", b"x" * job.rank)).tobytes(), b"xcc")
same(job.broadcast(array("B", b"??"), root=2).tobytes(), b"cc")
same(job.recv_any(), (2, "hello"))
job.send(2, array("B", b"bye"))
with job.split("all", -job.rank) as world:
    same(world.allgather(str(job.rank)), ["2", "1", "0"])
    job.barrier()
