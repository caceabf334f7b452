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


def among_three(name, rank, seconds=1800):
    timeout = timedelta(seconds=seconds)
    dist.init_process_group("gloo", store=open_store(name), rank=rank, world_size=3, timeout=timeout)
    assert total() == 6


def without_rank_2(rank, seconds):
    try:
        among_three("never", rank, seconds)
    except RuntimeError as error:
        assert "waiting for rank 2," in str(error), error
    else:
        raise AssertionError("the group formed")


def await_offer(name, earlier=None):
    store = open_store(name)
    while True:
        for key in store.list_keys():
            if key.endswith("muster/offer") and (offer := store.get(key.lstrip("/"))) != earlier:
                return offer
        time.sleep(0.02)


def agent_runs_for(process):
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
        return children.read()


succeed(start(lambda: refused("unsupported gloo device", "cpu:gloo,cuda:fake", world_size=1)))
succeed(start(lambda: refused("waiting for rank 0", "gloo", rank=1, world_size=2, timeout=timedelta(seconds=0.1))))
succeed(*[start(beside_another_backend, rank) for rank in range(3)])

# A rank 0 dies with its offer in the store, and rank 1 has taken that up before the next rank 0 comes.
doomed = start(twice, 0)
await_offer("used")
os.kill(doomed.pid, signal.SIGKILL)
doomed.join()
early = start(twice, 1)
while not agent_runs_for(early):
    time.sleep(0.02)
succeed(early, start(twice, 0))

# Rank 0's entry changes while it waits, and that is no new run. One rank 2 comes only after that, and one never.
waiting = [start(among_three, "late", 0), start(among_three, "late", 1), start(without_rank_2, 0, 1800)]
await_offer("never")
waiting.append(start(without_rank_2, 1, 3))
while not agent_runs_for(waiting[1]):
    time.sleep(0.02)
await_offer("late", await_offer("late", await_offer("late")))
succeed(*waiting, start(among_three, "late", 2))
print("checked")
