"""Prints the seconds that two workers take for so many empty items: queue_loop.py muster|mpi4py COUNT LOG"""

from __future__ import annotations

import json
import sys
import time


def with_muster(count: int, log: str) -> None:
    import muster

    job = muster.connect()
    job.barrier()
    began = time.perf_counter()
    seen = sum(1 for _ in job.queue(range(count), log=log))
    seconds = time.perf_counter() - began
    assert job.allreduce(seen) == count
    if job.rank == 0:
        print(seconds)


def with_mpi4py(count: int, log: str) -> None:
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor() as pool, open(log, "w", buffering=1) as lines:
        pool.bootup()
        began = time.perf_counter()
        for item in pool.map(abs, range(count), unordered=True):
            lines.write(json.dumps({"item": item}) + "\n")
        print(time.perf_counter() - began)


if __name__ == "__main__":
    {"muster": with_muster, "mpi4py": with_mpi4py}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
