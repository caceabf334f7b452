"""Rank 1 stalls inside an all-reduce. Rank 0 times out or is interrupted, and only then reuses its array.

That array must be left alone, and rank 1 must fail or have the true sum.
"""

import contextlib
import os
import signal
import time

import muster
from expect import agent_pid, connect

COUNT = 8_000_000
job = connect()
peer = job.allgather([agent_pid(), os.getpid()])[1]
array = job.empty(COUNT, "float32")
signal.signal(signal.SIGALRM, signal.default_int_handler)


def stall_peer():
    """Once the reduction has begun."""
    end = time.time() + 1
    while array[0] == array[COUNT // 2] == 1 and time.time() < end:
        time.sleep(0.0003)
    for pid in peer:
        os.kill(pid, signal.SIGSTOP)


def give_up(world, by_timeout):
    """Returns whether the call was cut short."""
    if (watcher := os.fork()) == 0:
        stall_peer()
        os._exit(0)
    time.sleep(0.02)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0 if by_timeout else 0.25)
        world.allreduce(array, timeout=0.25 if by_timeout else None)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return False
    except (muster.TimeoutError, KeyboardInterrupt):
        return True
    finally:
        os.waitpid(watcher, 0)
        array[:] = 100
        for pid in peer:
            os.kill(pid, signal.SIGCONT)


cut_short = [0, 0]
for attempt in range(60):
    with job.split(0) as world:
        array[:] = 1
        job.barrier()
        if job.rank == 0:
            cut_short[attempt % 2] += give_up(world, attempt % 2)
        else:
            with contextlib.suppress(muster.TimeoutError, muster.PeerLostError):
                assert (world.allreduce(array) == 2).all(), "a wrong sum"
        job.barrier()
        assert job.rank or (array == 100).all(), "a late write"
    if job.broadcast(min(cut_short) >= 2):
        print("left alone")
        break
