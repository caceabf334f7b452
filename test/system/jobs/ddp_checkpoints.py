"""Trains with DistributedDataParallel as under torchrun, and resumes from its checkpoint: ddp_checkpoints.py

It knows nothing of muster. It goes on until the file `finish` exists, and then compares its weights with those of as
many steps in one process.
"""

import os
import pathlib
import time

import torch
import torch.distributed as dist

BATCH = 12
CHECKPOINT = pathlib.Path("checkpoint.pt")


def make_model() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1).double()
    return model, torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int, rank: int, size: int) -> None:
    batch = torch.randn(BATCH, 5, generator=torch.Generator().manual_seed(step), dtype=torch.float64)[rank::size]
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(batch[:, :4]), batch[:, 4:]).backward()
    optimizer.step()


dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
model, optimizer = make_model()
step = 0
if CHECKPOINT.exists():
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    step = saved["step"]
parallel = torch.nn.parallel.DistributedDataParallel(model)

finished = torch.tensor(0)
while not finished:
    train(parallel, optimizer, step, rank, size)
    step += 1
    if rank == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "draft.pt")
        os.replace("draft.pt", CHECKPOINT)
        with open("progress", "a") as progress:
            print(step, size, os.environ["TORCHELASTIC_RESTART_COUNT"], file=progress)
    finished.fill_(os.path.exists("finish"))
    dist.broadcast(finished, 0)
    time.sleep(0.1)

alone, its_optimizer = make_model()
for each in range(step):
    train(alone, its_optimizer, each, 0, 1)
torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=1e-12)
print("the weights are those of an undisturbed run")
dist.destroy_process_group()
