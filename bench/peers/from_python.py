"""The method of `muster bench`, from Python. Usage: from_python.py muster|mpi4py|torch CALL BYTES...

BYTES is the size of each rank's input.
"""

import json
import os
import statistics
import sys
import time

import numpy as np

BATCHES = 9
BATCH_SECONDS = 0.02


class Library:
    """Each loop makes its calls as a program would, with no wrapper between."""

    def allocate(self, count):
        array = np.zeros(count, np.float32)
        return array, array

    def repeat_allreduce(self, data, _, repeats):
        allreduce = self.allreduce
        for _ in range(repeats):
            allreduce(data)


class Torch(Library):
    def __init__(self):
        import torch
        import torch.distributed

        self.torch = torch
        torch.set_num_threads(1)
        torch.distributed.init_process_group("gloo")
        if torch.distributed.group.WORLD.name() != ("muster" if os.environ.get("MUSTER_TORCH") else "gloo"):
            sys.exit("the group is on the wrong backend")
        self.rank, self.size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self.allreduce = torch.distributed.all_reduce

    def allocate(self, count):
        tensor = self.torch.zeros(count, dtype=self.torch.float32)
        return tensor, tensor.numpy()

    def slowest(self, seconds):
        tensor = self.torch.tensor([seconds], dtype=self.torch.float64)
        self.allreduce(tensor, self.torch.distributed.ReduceOp.MAX)
        return tensor.item()


class Muster(Library):
    def __init__(self):
        import muster

        self.client = muster.connect()
        if not self.client.in_process:
            sys.exit("muster's calls are not running in this process")
        self.rank, self.size = self.client.rank, self.client.size
        self.allreduce = self.client.allreduce

    def repeat_reduce_scatter(self, data, _, repeats):
        reduce_scatter = self.client.reduce_scatter
        for _ in range(repeats):
            part = reduce_scatter(data)
        return part

    def repeat_allgather(self, data, out, repeats):
        allgather = self.client.allgather
        for _ in range(repeats):
            allgather(data, out=out)

    def repeat_alltoall(self, data, out, repeats):
        alltoall = self.client.alltoall
        for _ in range(repeats):
            alltoall(data, out=out)

    def repeat_pingpong(self, data, _, repeats):
        send, recv = self.client.send, self.client.recv
        if self.rank == 0:
            for _ in range(repeats):
                send(1, data)
                recv(1, out=data)
        else:
            for _ in range(repeats):
                recv(0, out=data)
                send(0, data)

    def slowest(self, seconds):
        return self.allreduce(seconds, op="max")


class Mpi4py(Library):
    def __init__(self):
        from mpi4py import MPI

        self.mpi, self.world = MPI, MPI.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size

    def repeat_allreduce(self, data, _, repeats):
        allreduce, in_place = self.world.Allreduce, self.mpi.IN_PLACE
        for _ in range(repeats):
            allreduce(in_place, data)

    def repeat_reduce_scatter(self, data, out, repeats):
        reduce_scatter = self.world.Reduce_scatter_block
        for _ in range(repeats):
            reduce_scatter(data, out)
        return out

    def repeat_allgather(self, data, out, repeats):
        allgather = self.world.Allgather
        for _ in range(repeats):
            allgather(data, out)

    def repeat_alltoall(self, data, out, repeats):
        alltoall = self.world.Alltoall
        for _ in range(repeats):
            alltoall(data, out)

    def repeat_pingpong(self, data, _, repeats):
        send, recv = self.world.Send, self.world.Recv
        if self.rank == 0:
            for _ in range(repeats):
                send(data, 1)
                recv(data, 1)
        else:
            for _ in range(repeats):
                recv(data, 0)
                send(data, 0)

    def slowest(self, seconds):
        return self.world.allreduce(seconds, self.mpi.MAX)


def expected_of(library, call, pattern):
    scales = [1 + rank % 3 for rank in range(library.size)]
    own = np.split(pattern, library.size)[library.rank] if call in ("reduce_scatter", "alltoall") else pattern
    if call in ("allgather", "alltoall"):
        return np.concatenate([own * scale for scale in scales])
    return own if call == "pingpong" else own * sum(scales)


def measure(library, call, count):
    repeat = getattr(library, f"repeat_{call}")
    data, view = library.allocate(count)
    pattern = np.resize(np.arange(1, 252, dtype=np.float32), count)
    expected = expected_of(library, call, pattern)
    out = view if call in ("allreduce", "pingpong") else np.zeros_like(expected)

    def verify():
        np.multiply(pattern, 1 + library.rank % 3, out=view)
        out[: 0 if out is view else None] = 0
        returned = repeat(data, out, 1)
        if not np.array_equal(out if returned is None else returned, expected):
            sys.exit(f"a result of {count} elements is wrong")
        view[:] = 0
        library.slowest(0.0)

    def time_batch(repeats):
        began = time.perf_counter()
        repeat(data, out, repeats)
        return library.slowest(time.perf_counter() - began) / repeats

    verify()
    repeats = 1
    while time_batch(repeats) * repeats < BATCH_SECONDS:
        repeats *= 2
    median = statistics.median(time_batch(repeats) for _ in range(BATCHES))
    verify()
    return median / 2 if call == "pingpong" else median


def main():
    library = {"torch": Torch, "muster": Muster, "mpi4py": Mpi4py}[sys.argv[1]]()
    sizes = [int(size) for size in sys.argv[3:]]
    rows = [{"bytes": size, "microseconds": measure(library, sys.argv[2], size // 4) * 1e6} for size in sizes]
    if library.rank == 0:
        print(json.dumps(rows))


main()
