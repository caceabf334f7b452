"""The method of `muster bench`, from Python. Usage: from_python.py torch|muster BYTES..."""

import json
import os
import statistics
import sys
import time

import numpy as np

BATCHES = 9
BATCH_SECONDS = 0.02
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class Torch:
    def __init__(self):
        import torch
        import torch.distributed

        self.torch = torch
        torch.set_num_threads(1)
        torch.distributed.init_process_group("gloo")
        self.allreduce = torch.distributed.all_reduce

    def allocate(self, count):
        tensor = self.torch.zeros(count, dtype=self.torch.float32)
        return tensor, tensor.numpy()

    def slowest(self, seconds):
        tensor = self.torch.tensor([seconds], dtype=self.torch.float64)
        self.allreduce(tensor, self.torch.distributed.ReduceOp.MAX)
        return tensor.item()


class Muster:
    def __init__(self):
        import muster

        self.client = muster.connect()
        if not self.client.in_process:
            sys.exit("muster's calls are not running in this process")
        self.allreduce = self.client.allreduce

    def allocate(self, count):
        array = np.zeros(count, np.float32)
        return array, array

    def slowest(self, seconds):
        return self.allreduce(seconds, op="max")


def measure(library, count):
    data, view = library.allocate(count)
    pattern = (1 + np.arange(count) % 251).astype(np.float32)

    def verify():
        view[:] = pattern * (1 + RANK % 3)
        library.allreduce(data)
        if not np.array_equal(view, pattern * sum(1 + rank % 3 for rank in range(SIZE))):
            sys.exit(f"a result of {count} elements is wrong")
        view[:] = 0
        library.slowest(0.0)

    def time_batch(repeats):
        allreduce = library.allreduce
        began = time.perf_counter()
        for _ in range(repeats):
            allreduce(data)
        return library.slowest(time.perf_counter() - began) / repeats

    verify()
    repeats = 1
    while time_batch(repeats) * repeats < BATCH_SECONDS:
        repeats *= 2
    median = statistics.median(time_batch(repeats) for _ in range(BATCHES))
    verify()
    return median


def main():
    library = {"torch": Torch, "muster": Muster}[sys.argv[1]]()
    sizes = [int(size) for size in sys.argv[2:]]
    rows = [{"bytes": size, "microseconds": measure(library, size // 4) * 1e6} for size in sizes]
    if RANK == 0:
        print(json.dumps(rows))


main()
