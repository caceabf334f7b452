"""Checks torch's tensors, as each of three ranks."""

import muster
import torch
from expect import connect, raises, run

job = connect()
rank = job.rank


def same(found, expected):
    assert found.dtype == expected.dtype and torch.equal(found, expected), (found, expected)


def in_place():
    for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.int16, torch.int64, torch.complex64):
        tensor = torch.full((2, 3), rank, dtype=dtype)
        assert job.allreduce(tensor) is tensor
        same(tensor, torch.full((2, 3), 3, dtype=dtype))
        job.allreduce(tensor[:, 1], wait=False).wait()
        same(tensor, torch.tensor([[3, 9, 3]] * 2, dtype=dtype))
    weight = torch.nn.Parameter(torch.full((2, 2), float(rank)))
    job.broadcast(weight.T, root=2)
    same(weight.detach(), torch.full((2, 2), 2.0))
    same(job.allreduce(torch.tensor([1j]).conj() if rank else torch.tensor([1j])), torch.tensor([-1j]))
    same(job.allreduce(torch.tensor(1.0)), torch.tensor(3.0))
    same(job.reduce_scatter(torch.arange(6).reshape(2, 3).T), 3 * torch.tensor([0, 3, 1, 4, 2, 5]).chunk(3)[rank])
    assert job.allreduce({"loss": torch.tensor(0.5, requires_grad=True)}) == {"loss": 1.5}


def allocated():
    for width in (2, 50_000):
        every = [torch.full((giver, width), giver, dtype=torch.bfloat16) for giver in range(3)]
        same(job.allgather(every[rank]), torch.cat(every))
        same(job.scatter(torch.cat(every) if rank == 0 else None), torch.cat(every)[rank : rank + 1])
    job.send((rank + 1) % 3, torch.ones(2, dtype=torch.bfloat16))
    with raises(muster.MismatchError, "bfloat16"):
        job.recv((rank + 2) % 3, out=torch.zeros(2, dtype=torch.float16))
    same(job.recv((rank + 2) % 3, out=torch.zeros(3, dtype=torch.bfloat16)), torch.ones(2, dtype=torch.bfloat16))


def refusals():
    for tensor, text in (
        (torch.ones(2, device="meta"), "meta"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.ones(1).expand(2), "read-only"),
    ):
        with raises(muster.UsageError, text):
            job.allreduce(tensor)


run(job, in_place, allocated, refusals)
