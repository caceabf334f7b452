"""Times an all-reduce, and counts what each rank sends on its own connections. Usage: across_hosts.py BYTES"""

import contextlib
import json
import os
import socket
import statistics
import struct
import sys
import time

import muster
import numpy as np

CALLS = 9
# Where `struct tcp_info` has tcpi_bytes_acked.
ACKNOWLEDGED_AT = 120


def bytes_sent():
    total = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError), socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as link:
            total += struct.unpack_from(
                "Q", link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), ACKNOWLEDGED_AT
            )[0]
    return total


job = muster.connect()
data = np.empty(int(sys.argv[1]) // 4, np.float32)
seconds = []
for _ in range(CALLS):
    data[:] = job.rank
    job.barrier()
    began = time.perf_counter()
    job.allreduce(data)
    seconds.append(job.allreduce(time.perf_counter() - began, "max"))
    if (data != sum(range(job.size))).any():
        sys.exit("a sum is wrong")
sent = job.gather(bytes_sent() / CALLS)
if job.rank == 0:
    print(json.dumps({"seconds": statistics.median(seconds), "sent": sent}))
