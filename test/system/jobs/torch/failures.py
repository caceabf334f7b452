"""Three ranks, forked by one process as `mp.spawn` would, go wrong in turn. Each error is printed as a line of JSON."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist


def report(case, rank, said):
    os.write(1, f"{json.dumps([case, rank, said])}\n".encode())


def attempt(case, call, *arguments, **named):
    try:
        call(*arguments, **named)
    except RuntimeError as error:
        report(case, dist.get_rank(), str(error))


def run(rank):
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}/store", rank=rank, world_size=3)
    odd = torch.ones(3 if rank == 2 else 4)
    attempt("all_reduce", dist.all_reduce, odd, group=dist.new_group())
    attempt("all_gather", dist.all_gather, [odd.clone() for _ in range(3)], odd, group=dist.new_group())

    retyped = torch.ones(2, dtype=torch.float64) if rank == 2 else torch.ones(4)
    attempt("typed broadcast", dist.broadcast, retyped, 0, group=dist.new_group())
    attempt("typed gather", dist.all_gather, [retyped.clone() for _ in range(3)], retyped, group=dist.new_group())
    if rank != 1:
        attempt("typed recv", dist.recv if rank else dist.send, retyped, 2 - rank)

    pair = dist.new_group([0, 2])
    if rank == 0:
        pair.set_timeout(timedelta(seconds=0.5))
        attempt("skipped", dist.all_reduce, odd, group=pair)
    dist.barrier()

    if rank == 1:
        while True:
            status = json.loads(subprocess.check_output(["muster", "status", "--json"]))
            if len({each["calls"] for each in status["ranks"]}) > 1 and status["late"] == [1]:
                break
            time.sleep(0.05)
        report("status", rank, status)
    dist.barrier()

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    attempt("killed", loss.backward)
    attempt("killed recv", dist.recv, odd, 1)
    attempt("killed new_group", dist.new_group)


processes = [multiprocessing.get_context("fork").Process(target=run, args=(rank,)) for rank in range(3)]
for process in processes:
    process.start()
for process in processes:
    process.join()
assert [process.exitcode for process in processes] == [0, -signal.SIGKILL, 0]
