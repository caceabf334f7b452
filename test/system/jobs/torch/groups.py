"""Which groups are muster's, and meeting in a store that earlier runs have used. Gloo must be unusable."""

import multiprocessing
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg


def start(task, *arguments):
    process = multiprocessing.get_context("fork").Process(target=task, args=arguments)
    process.start()
    return process


def succeed(*processes):
    for process in processes:
        process.join()
        assert process.exitcode == 0


def total(group=None):
    dist.all_reduce(tensor := torch.tensor([dist.get_rank() + 1]), group=group)
    return tensor.item()


def refused(words, backend, **named):
    try:
        dist.init_process_group(backend, store=dist.HashStore(), rank=named.pop("rank", 0), **named)
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error about {words}")


def open_store(name):
    return dist.FileStore(f"{sys.argv[1]}/{name}")


def beside_another_backend(rank):
    dist.init_process_group("fake", store=open_store("side"), rank=rank, world_size=3)
    side = dist.new_group([0, 2], backend="gloo")
    if rank != 1:
        assert (side.name(), dist.get_backend(side), total(side)) == ("muster", "gloo", 4)


def twice(rank):
    store = open_store("used")
    for backend in ("cpu:gloo", "gloo"):
        dist.init_process_group(backend, store=store, rank=rank, world_size=2)
        assert (dist.get_backend(), total()) == (backend, 3)
        dist.destroy_process_group()


def agent_runs_for(process):
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        return children.read()


succeed(start(lambda: refused("unsupported gloo device", "cpu:gloo,cuda:fake", world_size=1)))
succeed(start(lambda: refused("waiting for rank 0", "gloo", rank=1, world_size=2, timeout=timedelta(seconds=0.1))))
succeed(*[start(beside_another_backend, rank) for rank in range(3)])

# A rank 0 dies with its offer in the store, and rank 1 has taken that up before the next rank 0 comes.
doomed, store = start(twice, 0), open_store("used")
while not any(key.endswith("muster/offer") for key in store.list_keys()):
    time.sleep(0.02)
os.kill(doomed.pid, signal.SIGKILL)
doomed.join()
early = start(twice, 1)
while not agent_runs_for(early):
    time.sleep(0.02)
succeed(early, start(twice, 0))
print("checked")
