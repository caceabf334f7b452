"""Every call of the backend, against torch's own arithmetic. Any number of ranks from 2 runs it."""

import functools
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp, _functional_collectives

dist.init_process_group("muster")
rank, size = dist.get_rank(), dist.get_world_size()
ranks = range(size)
last = size - 1


def value(of, dtype=torch.float32, rows=6):
    numbers = (torch.arange(rows * 4).reshape(rows, 4) * (of + 1) + of) % 5
    return numbers.to(dtype)


def scattered(tensor):
    """The same elements, with gaps between them and in another order."""
    return torch.zeros(*reversed(tensor.shape), 2, dtype=tensor.dtype)[..., 0].t().copy_(tensor)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def refused(words, call, *arguments, **named):
    try:
        call(*arguments, **named)
    except (RuntimeError, ValueError) as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error about {words}")


def check_operators():
    folds = {"SUM": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}
    bitwise = {"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor}
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for dtype in [*floats, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.bool]:
        for name, fold in (folds if dtype in floats else {**folds, **bitwise}).items():
            tensor = value(rank, dtype)
            dist.all_reduce(tensor, getattr(ReduceOp, name))
            same(tensor, functools.reduce(fold, [value(each, dtype) for each in ranks]))
    for dtype in [*floats, torch.int64, torch.complex64]:
        tensor = value(rank, dtype) * size
        dist.all_reduce(tensor, ReduceOp.AVG)
        same(tensor, sum(value(each, dtype) for each in ranks))


def check_integer_means():
    for dtype in (torch.uint8, torch.int8, torch.int32, torch.int64):
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        rows = [[high, high - each, low + each, max(low, 5 - 7 * each), each] for each in ranks]
        totals = [sum(column) for column in zip(*rows)]
        means = torch.tensor([abs(total) // size * (1 if total > 0 else -1) for total in totals], dtype=dtype)
        own = torch.tensor(rows[rank], dtype=dtype)
        dist.all_reduce(tensor := own.clone(), ReduceOp.AVG)
        same(tensor, means)
        dist.reduce(tensor := own.clone(), last, ReduceOp.AVG)
        same(tensor, means if rank == last else own)
        dist.reduce_scatter(tensor := own[: rank + 1].clone(), [own[: each + 1] for each in ranks], ReduceOp.AVG)
        same(tensor, means[: rank + 1])


def check_collectives(lay, is_async, rows):
    def call(function, *arguments, **named):
        work = function(*arguments, **named, async_op=is_async)
        if is_async:
            work.wait()

    def of(each, count=rows):
        return value(each, rows=count)

    def blank(count=rows):
        return lay(torch.full((count, 4), -1.0))

    everyone = [of(each) for each in ranks]
    call(dist.all_reduce, tensor := lay(of(rank)))
    same(tensor, sum(everyone))
    call(dist.reduce, tensor := lay(of(rank)), last)
    same(tensor, sum(everyone) if rank == last else of(rank))
    call(dist.broadcast, tensor := lay(of(rank)), last)
    same(tensor, of(last))
    call(dist.all_gather, parts := [blank() for _ in ranks], lay(of(rank)))
    same(parts, everyone)
    call(dist.all_gather, parts := [blank(each) for each in ranks], lay(of(rank, rank)))
    same(parts, [of(each, each) for each in ranks])
    call(dist.all_gather_into_tensor, whole := blank(rows * size), lay(of(rank)))
    same(whole, torch.cat(everyone))
    own = (whole := blank(rows * size))[rank * rows : (rank + 1) * rows].copy_(of(rank))
    call(dist.all_gather_into_tensor, whole, own)
    same(whole, torch.cat(everyone))
    call(dist.gather, lay(of(rank)), parts := [blank() for _ in ranks] if rank == last else None, last)
    same(parts, everyone if rank == last else None)
    call(dist.scatter, tensor := blank(), [lay(each) for each in everyone] if rank == last else None, last)
    same(tensor, of(rank))
    call(dist.reduce_scatter, tensor := blank(), [lay(of(rank + each)) for each in ranks])
    same(tensor, sum(of(rank + each) for each in ranks))
    call(dist.reduce_scatter, tensor := blank(rank + 1), [lay(of(rank, each + 1)) for each in ranks])
    same(tensor, sum(of(each, rank + 1) for each in ranks))
    call(dist.reduce_scatter_tensor, tensor := blank(), lay(torch.cat([of(rank + each) for each in ranks])))
    same(tensor, sum(of(rank + each) for each in ranks))
    call(dist.all_to_all, parts := [blank() for _ in ranks], [lay(of(rank * size + each)) for each in ranks])
    same(parts, [of(each * size + rank) for each in ranks])
    given = lay(torch.cat([of(rank, each) for each in ranks]))
    call(dist.all_to_all_single, whole := blank(rank * size), given, [rank] * size, list(ranks))
    same(whole, torch.cat([of(each, rank) for each in ranks]))
    call(dist.all_reduce_coalesced, parts := [lay(of(rank)), lay(of(rank, 1))])
    same(parts, [sum(everyone), sum(of(each, 1) for each in ranks)])
    call(dist.all_gather_coalesced, table := [[blank(), blank(1)] for _ in ranks], [lay(of(rank)), of(rank, 1)])
    same(table, [[of(each), of(each, 1)] for each in ranks])
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(whole := blank(rows * size), lay(of(rank)))
        dist.all_gather_into_tensor(other := blank(size), lay(of(rank, 1)))
    same([whole, other], [torch.cat(everyone), torch.cat([of(each, 1) for each in ranks])])
    sending = dist.P2POp(dist.isend, lay(of(rank)), (rank + 1) % size)
    for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, tensor := blank(), (rank - 1) % size)]):
        work.wait()
    same(tensor, of((rank - 1) % size))


def check_unusual_tensors():
    def entries(of):
        return torch.sparse_coo_tensor([list(range(of))], value(of, rows=of), (size, 4), check_invariants=True)

    dist.all_reduce(tensor := entries(rank))
    same(tensor.to_dense(), sum(entries(each).to_dense() for each in ranks))
    dist.group.WORLD.broadcast(tensor := torch.tensor([rank + 2j]).conj(), 0).wait()
    same(tensor.resolve_conj(), torch.tensor([-2j]))
    dist.all_reduce(tensor := scattered(value(rank)).requires_grad_())
    same(tensor.detach(), sum(value(each) for each in ranks))
    with torch.inference_mode():
        dist.all_reduce(tensor := scattered(value(rank)), async_op=True).get_future().wait()
    same(tensor, sum(value(each) for each in ranks))
    dist.group.WORLD.allreduce(tensor := torch.tensor(1)).wait()
    same(tensor, torch.tensor(size))
    dist.all_reduce((tensor := torch.ones(5))[1:3])
    same(tensor, torch.tensor([1.0, size, size, 1, 1]))
    dist.all_reduce(tensor := torch.ones(1).expand(3))
    same(tensor, torch.full((3,), float(size)))
    dist.all_reduce(tensor := _functional_collectives.all_reduce(torch.ones(4), "sum", dist.group.WORLD)[1:])
    same(tensor + 0, torch.full((3,), float(size * size)))
    dist.all_to_all_single(tensor := torch.arange(size) + rank * size, tensor)
    same(tensor, torch.arange(size) * size + rank)
    dist.all_gather_object(objects := [None] * size, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * each} for each in ranks]


def check_tags_and_any_source():
    if rank:
        for tag in (1, 2):
            dist.send(torch.tensor([rank, tag]), 0, tag=tag)
        return
    for tag in (2, 1):
        sources = []
        for _ in range(last):
            sources.append(dist.recv(tensor := torch.zeros(2, dtype=torch.int64), tag=tag))
            assert tensor.tolist() == [sources[-1], tag]
        assert sorted(sources) == list(range(1, size))


def check_progress_without_a_wait():
    tensor = torch.ones(2**20)
    work = dist.all_reduce(tensor, async_op=True)
    while tensor.min() != size:
        time.sleep(0.01)
    work.wait()


def check_barrier_delivers():
    """A slow callback holds up the thread that would copy the results into the lists."""
    released = threading.Event()
    if rank > 0:
        time.sleep(0.1)
    first = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    first.then(lambda _: released.wait(2 if rank == 0 else 0))
    lists = [[torch.zeros(1) for _ in ranks] for _ in range(40)]
    for index, gathered in enumerate(lists):
        dist.all_gather(gathered, torch.full((1,), index + 1.0), async_op=True)
        time.sleep(0.01)
    dist.barrier()
    found = torch.tensor([[each.item() for each in gathered] for gathered in lists])
    released.set()
    same(found, torch.arange(1.0, 41).repeat(size, 1).T)


def check_futures():
    def start():
        return dist.all_reduce(torch.ones(1), async_op=True)

    def note_slowly(future):
        time.sleep(0.005)
        noted.append(future.value()[0].item())

    for polls in (False, True) * 5:
        noted, work = [], start()
        work.get_future().then(note_slowly)
        while polls and not work.is_completed():
            time.sleep(0.001)
        if not polls:
            work.wait()
        assert noted == [size]
    (work := start()).wait()
    assert work.get_future().value()[0] == size

    # Rank 0 has both under way before either can end, and the callback of the first waits for the second.
    if rank:
        dist.recv(torch.ones(1), 0)
    first, second = start().get_future(), start().get_future()
    chained = first.then(lambda _: second.wait())
    for each in ranks[1:] if rank == 0 else []:
        dist.send(torch.ones(1), each)
    assert chained.wait()[0] == size


def check_split():
    part = dist.group.WORLD.split_group([last, 0])
    assert (part is not None) == (rank in (0, last))
    if part is not None:
        part.broadcast(tensor := torch.tensor(rank), 0).wait()
        assert tensor == last


def check_threads_and_subgroups():
    groups = [dist.new_group(), dist.new_group([0, last])]
    totals = {}

    def count(group):
        for _ in range(50):
            dist.all_reduce(tensor := torch.tensor([rank + 1]), group=group)
            totals[group] = totals.get(group, 0) + tensor.item()

    own = groups if rank in (0, last) else groups[:1]
    threads = [threading.Thread(target=count, args=(group,)) for group in own]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [totals[group] for group in own] == [25 * size * (size + 1), 50 * (size + 1)][: len(own)]


def check_refusals():
    refused("MUSTER_TORCH", dist.all_reduce, torch.ones(1, device="meta"))
    refused("ReduceOp.BAND with torch.float32", dist.all_reduce, torch.ones(1), ReduceOp.BAND)
    refused("one dtype", dist.all_gather_into_tensor, torch.ones(size, dtype=torch.int32), torch.ones(1))
    refused("for each of", dist.all_gather_into_tensor, torch.ones(size + 1), torch.ones(1))
    refused("cannot be split", dist.all_to_all_single, torch.ones(size + 1), torch.ones(size + 1))
    (freed := torch.ones(5000)[4000:]).untyped_storage().resize_(0)
    refused("no memory of its own", dist.all_reduce, freed)
    refused("expanded tensor", dist.all_gather_into_tensor, torch.ones(1).expand(size), torch.tensor([float(rank)]))
    waiting = dist.irecv(torch.ones(1), (rank + 1) % size, tag=9)
    refused(f"waiting for rank {(rank + 1) % size}", waiting.wait, timedelta(seconds=0.05))


check_operators()
check_integer_means()
for lay in (torch.clone, scattered):
    for is_async in (False, True):
        for rows in (0, 6, 40_000):
            check_collectives(lay, is_async, rows)
check_unusual_tensors()
check_tags_and_any_source()
check_progress_without_a_wait()
check_barrier_delivers()
check_futures()
check_split()
check_threads_and_subgroups()
check_refusals()
dist.barrier()
dist.destroy_process_group()
print("checked")
