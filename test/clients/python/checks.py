"""Checks the Python client, as each of three ranks."""

import collections
import concurrent.futures
import contextlib
import math
import os
import signal

import muster
import numpy
from expect import connect, raises
from numpy.testing import assert_array_equal as same

job = connect()
rank = job.rank
following, previous = (rank + 1) % 3, (rank + 2) % 3
assert (rank, job.size) == (int(os.environ["MUSTER_RANK"]), 3)


def mapped(values, dtype="int32"):
    array = job.empty(numpy.shape(values), dtype)
    array[...] = values
    return array


def inside_mapped(values, dtype="int32"):
    return mapped([values] * 3, dtype)[1, ...]


def ordinary(values, dtype="int32"):
    return numpy.array(values, dtype)


def strided(values, dtype="int32"):
    return mapped(numpy.stack([values, values], -1), dtype)[..., 1]


def numbers():
    total = job.allreduce({"loss": numpy.float32(0.25), "seen": [rank, 1.0], "rows": numpy.arange(2)})
    assert repr(total) == "{'loss': 0.75, 'seen': [3, 3.0], 'rows': [0, 3]}"
    assert job.allreduce(2**61 + rank) == 3 * 2**61 + 3
    assert repr(job.allreduce([math.inf, -math.inf, math.nan])) == "[inf, -inf, nan]"
    assert job.allreduce(rank == 1, "any") is True
    assert job.reduce(rank, "mean", root=2) == (1 if rank == 2 else None)
    assert job.reduce_scatter([1, 2, 3]) == [3 * rank + 3]


def values():
    odd = {"text": "é\n", "bytes": b"\xff\0", "nothing": None, "big": -(2**63)}
    assert job.broadcast(odd if rank == 1 else object(), root=1) == odd
    assert job.allgather(bytes([rank])) == [b"\0", b"\1", b"\2"]
    assert job.gather("é" * 300_000) == (None if rank else ["é" * 300_000] * 3)
    assert job.scatter(None if rank else ["a", b"b", None]) == ["a", b"b", None][rank]
    assert job.alltoall([10 * rank + to for to in range(3)]) == [rank, 10 + rank, 20 + rank]
    assert job.shard(iter([int, str, job])) == [[int, str, job][rank]]
    assert job.shard(range(6), cyclic=True) == [rank, rank + 3]
    counts = collections.Counter({"all": 1, f"r{rank}\udce9": rank or math.inf})
    assert job.allreduce(counts, by_key=True) == {"all": 3, "r0\udce9": math.inf, "r1\udce9": 1, "r2\udce9": 2}
    assert job.reduce({"a": rank} if rank else {}, "min", by_key=True, wait=False).wait() == (
        None if rank else {"a": 1}
    )
    with open(f"note.{rank}", "w") as note:
        note.write(f"from {rank}")
    job.call("broadcast", file=f"note.{rank}")
    with open(f"note.{rank}") as note:
        assert note.read() == "from 0"


def arrays():
    for make in (mapped, inside_mapped, ordinary, strided):
        for dtype in ("int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"):
            array = make([[rank, 1], [2, 3]], dtype)
            assert job.allreduce(array) is array
            same(array, [[3, 3], [6, 9]])
        same(job.allreduce(make([rank == 1, False], "bool"), "any"), [True, False])
        same(job.allreduce(make(rank), "max"), 2)
        same(job.allreduce(make([])), [])
        # 1 and 3, as bfloat16.
        same(job.allreduce(make([0x3F80], "uint16"), dtype="bfloat16"), [0x4040])

        array = make([rank + 1])
        assert job.reduce(array, root=1) is (array if rank == 1 else None)
        same(array, [6 if rank == 1 else rank + 1])
        same(job.reduce_scatter(make([1, 2, 3, 4])), [[3, 6], [9], [12]][rank])
        same(job.broadcast(make([rank, 1j], "complex64"), root=2), [2, 1j])
        same(job.allgather(make([rank, 7]), out=make([[0, 0]] * 3)), [[0, 7], [1, 7], [2, 7]])
        same(job.allgather(make([rank] * rank), out=make([0] * 5)), [1, 2, 2])
        same(job.gather(make([rank]), out=None if rank else make([9] * 3)), None if rank else [0, 1, 2])
        same(job.scatter(None if rank else make([5, 6, 7]), out=make([0])), [5 + rank])
        array = make([10 * rank + to for to in range(3)])
        same(job.alltoall(array, out=array), [rank, 10 + rank, 20 + rank])
        job.send(following, make([rank, 5]))
        same(job.recv(previous, out=make([0, 0, 0])), [previous, 5])


def views():
    whole = mapped(range(6))
    job.allreduce(whole[2:4])
    same(whole, [0, 1, 6, 9, 4, 5])
    # Elements match by index, however each rank lays them out.
    square = mapped([[1, 3], [2, 4]]).T if rank else mapped([[1, 2], [3, 4]])
    same(job.allreduce(square), [[3, 6], [9, 12]])


def repeats():
    array = mapped([rank + 1], "int32")
    for op, expected in (("max", 3), ("sum", 9), ("sum", 27), ("min", 27)):
        same(job.allreduce(array, op), [expected])
    array.flags.writeable = False
    with raises(muster.UsageError, "read-only"):
        job.allreduce(array, "min")
    # Each of these views is likely to take the id of the last.
    whole = mapped([1] * 4)
    for index in range(4):
        job.allreduce(whole[index : index + 1])
    same(whole, 3)


def memory():
    def mappings():
        with open("/proc/self/maps") as lines:
            return sum("memfd:muster" in line for line in lines)

    unconnected = mappings()
    fresh = muster.connect()
    fresh.allreduce(fresh.empty(2**20, "float32"))  # Links are made when they are first needed.
    before = mappings(), len(os.listdir("/proc/self/fd"))
    view = fresh.empty(2**20 + 1, "float32")[1:]
    view[:] = 1
    fresh.allreduce(view)
    assert mappings() == before[0] + 1, "it was staged"
    same(view, 3)
    del view
    assert (mappings(), len(os.listdir("/proc/self/fd"))) == before

    for size in (1000, 10, 100_000, 1000):
        same(fresh.allreduce(numpy.ones(size)), 3)
    assert mappings() == before[0] + (0 if fresh.in_process else 1)
    fresh.close()
    assert mappings() == unconnected


def threads_and_children():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(job.recv, previous, tag=4, out=numpy.zeros(2))
        same(job.allreduce(numpy.ones(2)), 3)
        job.send(following, numpy.full(2, 0.5), tag=4)
        same(waiting.result(), 0.5)

    array = job.allreduce(mapped([1]))
    if os.fork() == 0:
        job.allreduce(array)
        os._exit(int(job.allreduce(numpy.ones(1))[0]))
    assert os.WEXITSTATUS(os.wait()[1]) == 3
    same(job.allreduce(array), [27])


def interruption():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        job.recv(previous, tag=5)
    assert job.allreduce(1) == 3


def failures():
    with raises(muster.UsageError, "median"):
        job.allreduce(1, "median")
    with raises(muster.UsageError, "set"):
        job.allreduce({1})
    with raises(muster.UsageError, "read-only"):
        job.allreduce(numpy.broadcast_to(1.0, 3))
    with raises(muster.UsageError, ">f4"):
        job.allreduce(numpy.ones(1, ">f4"))
    with raises(muster.UsageError, "float64"):
        job.allreduce(numpy.ones(1), dtype="float32")
    with raises(muster.UsageError, "objects"):
        job.broadcast(numpy.array([job]))
    with raises(muster.UsageError, "objects"):
        job.empty(1, object)
    same(job.allgather(numpy.ones(1)), [1, 1, 1])
    with raises(muster.UsageError, "int32"):
        job.allgather(numpy.ones(1), out=mapped([0] * 6))
    with raises(muster.TimeoutError, ranks=[previous]):
        job.recv(previous, timeout=0.01)
    with raises(muster.UsageError, "server"):
        muster.connect("server")
    with raises(muster.SystemError, "/nonexistent"):
        muster.Client("/nonexistent")

    node = muster.connect("node")
    with raises(muster.MismatchError) if rank else contextlib.suppress(muster.MismatchError):
        node.broadcast(numpy.ones(3 if rank else 2))
    with raises(muster.MismatchError):
        node.barrier(f"name {rank}")
        node.barrier()

    job.barrier()
    if rank == 1:
        job.abort("out of disk")
    with raises(muster.PeerLostError, "out of disk", [1]):
        job.barrier()


for check in (numbers, values, arrays, views, repeats, memory, threads_and_children, interruption, failures):
    check()
print(f"{rank} passed")
