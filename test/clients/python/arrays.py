"""Checks results that are allocated, and arrays of every kind, as each of three ranks."""

import contextlib
import os

import muster
import numpy
from expect import connect, raises, run

job = connect()
rank = job.rank
following, previous = (rank + 1) % 3, (rank + 2) % 3


def same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), (found, expected)
    assert (found == expected).all() and found.flags.writeable, (found, expected)


def rows(giver, count, dtype, width):
    return (numpy.arange(count * width * 2).reshape(count, 2, width) % 100 + giver).astype(dtype)


def allocated():
    for dtype in ("uint16", "complex64", ">f8", "U3", "datetime64[s]", [("a", "i1"), ("b", "f4")]):
        for width in (1, 9001):
            every = [rows(giver, 2 * giver, dtype, width) for giver in range(3)]
            joined = numpy.concatenate(every).astype(dtype)
            same(job.allgather(numpy.asfortranarray(every[rank])), joined)
            gathered = job.gather(every[rank], root=1, wait=False).wait()
            same(gathered, joined) if rank == 1 else numpy.testing.assert_equal(gathered, None)
            same(job.scatter(every[2] if rank == 2 else None, root=2), numpy.array_split(every[2], 3)[rank])
            slices = [numpy.array_split(each, 3)[rank] for each in every]
            same(job.alltoall(every[rank]), numpy.concatenate(slices).astype(dtype))
    same(job.allgather(numpy.array(rank)), numpy.arange(3))
    with raises(muster.UsageError, "empty"):
        job.allgather(numpy.ones((2, 0)))


def types():
    for dtype in ("int16", "uint16", "complex64", "complex128"):
        same(job.allreduce(numpy.full(2, rank, dtype)), numpy.full(2, 3, dtype))
    same(job.allreduce(numpy.array([1j * rank]), "mean"), numpy.array([1j]))
    for op, expected in (("band", 8), ("bor", 15), ("bxor", 15)):
        same(job.allreduce(numpy.array([8 + (1 << rank)]), op), numpy.array([expected]))
    with raises(muster.UsageError, "complex128"):
        job.allreduce(numpy.array([1j]), "max")
    with raises(muster.UsageError, "datetime64"):
        job.allgather([numpy.datetime64(1, "ns")])
    job.send(following, numpy.ones(2, "float32"))
    with raises(muster.MismatchError, "float32"):
        job.recv(previous, out=numpy.ones(2, ">f4"))
    same(job.recv(previous, out=numpy.zeros(2, "float32")), numpy.ones(2, "float32"))
    job.send(following, numpy.ones(2, ">f4"))
    with raises(muster.MismatchError, "another type"):
        job.recv(previous, out=numpy.ones(2, "float32"))
    same(job.recv(previous, out=numpy.zeros(2, ">f4")), numpy.ones(2, ">f4"))


def layouts():
    whole = numpy.ones((4, 6))
    request = job.allreduce(whole[1:3, ::2], wait=False)
    while not request.done():
        pass
    assert whole.sum() == 24 + 2 * 6 and (whole[1:3, ::2] == 3).all()
    view = memoryview(whole.T)
    assert job.allreduce(view, "max") is view
    unaligned = numpy.zeros(81, "uint8")[1:].view("float64")
    unaligned[:] = rank
    same(job.allreduce(unaligned), numpy.full(10, 3.0))
    whole = job.empty(6, "int32")
    whole[2 * rank : 2 * rank + 2] = rank
    same(job.allgather(whole[2 * rank : 2 * rank + 2], out=whole), numpy.repeat(numpy.arange(3, dtype="int32"), 2))


def quick_calls():
    """A request takes the general path, so rank 0 also shows that the two paths agree on the call."""

    def both(call, make, has_out):
        results = []
        for is_quick in (True, False, rank != 0):
            given = make()
            options = {"out": numpy.full(has_out, 99, "int32")} if has_out else {}
            results.append(call(given, **options) if is_quick else call(given, **options, wait=False).wait())
            assert not results[-1].size or numpy.shares_memory(results[-1], options.get("out", given))
        for result in results[1:]:
            same(results[0], result)
        return results[0].reshape(-1)

    for count in (1, 2, 3, 7, 6000):
        every = [rows(giver, count, "int32", 3) for giver in range(3)]
        own, size = every[rank].copy, every[0].size
        same(both(job.reduce_scatter, own, 0), numpy.array_split(sum(every).reshape(-1), 3)[rank])
        for spare in (0, 5):
            same(both(job.allgather, own, 3 * size + spare), numpy.concatenate(every).reshape(-1))
            dealt = [numpy.array_split(each.reshape(-1), 3)[rank] for each in every]
            same(both(job.alltoall, own, size + spare), numpy.concatenate(dealt))
    for shape in ((1, 1), (2,), (2, 2), (7,)):
        kept = numpy.array_split(numpy.full(shape, 3, "int32").reshape(-1), 3)[rank]
        same(both(job.reduce_scatter, numpy.ones(shape, "int32").copy, 0), kept)
    uneven = [rows(giver, giver, "int32", 1) for giver in range(3)]
    same(both(job.allgather, uneven[rank].copy, 6), numpy.concatenate(uneven).reshape(-1))
    whole = numpy.full(6, rank, "int32")
    same(job.alltoall(whole, out=whole), numpy.repeat(numpy.arange(3, dtype="int32"), 2))


def mismatches():
    for value in (numpy.ones((2, 2 + (rank == 1))), numpy.ones(2, "f4" if rank else "i4")):
        with job.split(0) as world:
            with raises(muster.MismatchError, "rank 1"):
                world.allgather(value)
            job.barrier()


def byte_orders():
    for odd in (0, 1):
        array = numpy.ones(3, ">f4" if rank == odd else "f4")
        with job.split(0) as world:
            with raises(muster.MismatchError):
                world.broadcast(array)
            job.barrier()
        with job.split(0) as world:
            with raises(muster.MismatchError):
                world.allgather(array[:1], out=array)
            job.barrier()
        with raises(muster.MismatchError) if rank and odd in (0, rank) else contextlib.nullcontext():
            job.scatter(array, out=array[:1])


def large_objects():
    with connect(pickle=True) as objects:
        # More than JSON-RPC takes in a line.
        given = {"data": os.urandom(1000) * 70_000} if rank == 0 else None
        assert len(objects.broadcast(given)["data"]) == 70_000_000
        same(objects.allgather(numpy.array([None, {rank}]))[1], numpy.array([None, {1}]))


def no_growth():
    def held():
        with open("/proc/self/maps") as lines:
            return len(os.listdir("/proc/self/fd")), sum("memfd:" in line for line in lines)

    counts = []
    for _ in range(30):
        with job.split(0) as world:
            world.allgather(numpy.ones(10_000), wait=False).wait()
            world.allreduce(world.empty(10))
        counts.append(held())
    assert counts[-1] <= max(counts[:5]), counts


run(job, allocated, types, layouts, quick_calls, mismatches, byte_orders, large_objects, no_growth)
