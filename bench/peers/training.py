"""Times the training steps of a transformer of 3.2 million parameters. Usage: training.py WAY:SEQUENCES:STEPS...

It knows nothing of muster. WAY is ddp, fsdp2, or alone, in which all ranks train at once and exchange nothing.
"""

import hashlib
import json
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

WIDTH, LAYERS, TOKENS = 256, 4, 16
WARM_UP = 3


def build(way):
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(LAYERS)]
    model = nn.Sequential(*layers)
    if way == "fsdp2":
        mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (*layers, model):
            fully_shard(module, mesh=mesh)
    return nn.parallel.DistributedDataParallel(model) if way == "ddp" else model


def measure(way, sequences, steps):
    model = build(way)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch, target = torch.randn(2, sequences, TOKENS, WIDTH, generator=torch.Generator().manual_seed(dist.get_rank()))
    seconds = []
    dist.barrier()
    for _ in range(WARM_UP + steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), target).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - began)
    slowest = torch.tensor(statistics.median(seconds[WARM_UP:]), dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    weights = [each.full_tensor() if way == "fsdp2" else each for each in model.parameters()]
    digest = hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in weights)).hexdigest()
    return {"milliseconds": 1000 * slowest.item(), "weights": digest, "backend": dist.group.WORLD.name()}


def main():
    dist.init_process_group("gloo")
    cases = [argument.split(":") for argument in sys.argv[1:]]
    rows = [measure(way, int(sequences), int(steps)) for way, sequences, steps in cases]
    if dist.get_rank() == 0:
        print(json.dumps(rows))
    dist.barrier()
    dist.destroy_process_group()


main()
