"""Sums the ranks under torchrun, where rank 1 fails the first attempt."""

import os

import muster
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor([dist.get_rank() + 1]))
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and dist.get_rank() == 1:
    os._exit(1)
dist.barrier()
os.write(1, f"{dist.group.WORLD.name()} {total.item()} {muster.connect().allreduce(21)}\n".encode())
