"""Trains in the named ways, knowing nothing of muster, and prints a digest of each one's weights."""

import hashlib
import json
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

directory, ways = sys.argv[1], sys.argv[2:]
dist.init_process_group()
rank, size = dist.get_rank(), dist.get_world_size()


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 16))


def batches(seed=rank):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(8, 16, generator=generator) for _ in range(4)]


def train(model, optimizer=None, data=None, backward=torch.Tensor.backward):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in data or batches():
        optimizer.zero_grad()
        backward(model(batch).square().mean())
        optimizer.step()
    return model


def mesh():
    return dist.device_mesh.init_device_mesh("cpu", (size,))


def ddp():
    return train(DistributedDataParallel(network(), bucket_cap_mb=0.001))


def compiled():
    """With buffers, DDP broadcasts inside the forward pass."""
    model = DistributedDataParallel(network().append(nn.BatchNorm1d(16)))
    return train(torch.compile(model, backend="eager"))


def sparse():
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Embedding(10, 4, sparse=True))
    return train(model, data=[torch.tensor([rank, step, 7]) for step in range(4)])


def fsdp():
    from torch.distributed.fsdp import fully_shard

    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh())
    return train(model)


def tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    return train(
        parallelize_module(network(), mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()}), data=batches(0)
    )


def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    part = [network()[:2], network()[2:]][rank]
    schedule = ScheduleGPipe(PipelineStage(part, rank, size, torch.device("cpu")), 2, loss_fn=nn.MSELoss())
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    for batch in batches(0):
        optimizer.zero_grad()
        schedule.step(target=batch) if rank else schedule.step(batch)
        optimizer.step()
    return part


def zero():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    train(model, optimizer)
    optimizer.consolidate_state_dict()
    return model


def checkpoint():
    from torch.distributed import checkpoint

    model = fsdp()
    checkpoint.async_save(model.state_dict(), checkpoint_id=os.path.join(directory, "saved")).result()
    loaded = network()
    checkpoint.load(loaded.state_dict(), checkpoint_id=os.path.join(directory, "saved"))
    assert digest(loaded) == digest(model)
    return loaded


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), network()
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    assert accelerator.gather(torch.tensor([rank])).tolist() == list(range(size))
    return train(model, optimizer, backward=accelerator.backward)


def fabric():
    from lightning_fabric import Fabric

    fabric, model = Fabric(accelerator="cpu", devices=size, strategy="ddp"), network()
    fabric.launch()
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
    assert fabric.all_gather(torch.tensor(rank)).tolist() == list(range(size))
    return train(model, optimizer, backward=fabric.backward)


def trainer():
    from pytorch_lightning import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network()

        def training_step(self, batch, _):
            loss = self.layers(batch).square().mean()
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    fitter = Trainer(accelerator="cpu", devices=size, strategy="ddp", max_epochs=1, **quiet)
    fitter.fit(model := Model(), torch.utils.data.DataLoader(torch.cat(batches(0)), batch_size=4, num_workers=1))
    return model


def digest(model):
    weights = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in model.parameters()]
    assert all(each.isfinite().all() for each in weights)
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in weights)).hexdigest()


digests = {way: digest(globals()[way]()) for way in ways}
with open(os.path.join(directory, f"{rank}.json"), "w") as file:
    json.dump({"backend": dist.group.WORLD.name(), "digests": digests}, file)
dist.barrier()
dist.destroy_process_group()
