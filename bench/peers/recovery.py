"""Counts the ranks with all-reduces until one kills itself, and then once more: recovery.py muster|torch VICTIM

The victim just before it dies, and each rank after that last all-reduce, add a line to the file $NOTES: what has
happened, the count, and the host's monotonic clock.
"""

from __future__ import annotations

import itertools
import os
import signal
import sys
import time
from collections.abc import Callable

STEPS = 100


def note(what: str, ranks: int) -> None:
    now = time.monotonic()
    with open(os.environ["NOTES"], "a") as notes:
        notes.write(f"{what} {ranks} {now:.6f}\n")


def count_until_killed(count: Callable[[], int], is_victim: bool) -> None:
    for step in itertools.count():
        ranks = count()
        if step == STEPS and is_victim:
            note("killed", ranks)
            os.kill(os.getpid(), signal.SIGKILL)


def with_muster(victim: int) -> None:
    import muster

    job = muster.connect()
    if not job.is_replacement:
        try:
            count_until_killed(lambda: job.allreduce(1), job.rank == victim)
        except muster.PeerLostError:
            job = job.regroup()
    note("summed", job.allreduce(1))
    # A rank that ended now would take processor time from those that have yet to read the clock.
    job.barrier()


def with_torch(victim: int) -> None:
    import torch
    import torch.distributed as dist

    def count() -> int:
        dist.all_reduce(total := torch.ones(1))
        return int(total.item())

    # torchrun keeps its store, in which a restarted rank would find the dead ranks' addresses.
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    store, rank, size = next(dist.rendezvous("env://"))
    dist.init_process_group("gloo", store=dist.PrefixStore(restarts, store), rank=rank, world_size=size)
    if restarts == "0":
        count_until_killed(count, rank == victim)
    note("summed", count())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    {"muster": with_muster, "torch": with_torch}[sys.argv[1]](int(sys.argv[2]))
