"""Checks all that needs no numpy, as each of three ranks."""

import asyncio
import builtins
import ctypes
import datetime
import fractions
import math
import mmap
import os
import signal
import threading
import time
from array import array

import muster
from expect import connect, raises, run, same

job = connect()
rank = job.rank
following, previous = (rank + 1) % 3, (rank + 2) % 3


def numbers():
    same(job.allreduce(rank), 3)
    same(job.allreduce(1.0 if rank else 1), 3.0)
    same(job.allreduce((rank, 0.5, True)), [3, 1.5, 3])
    same(job.allreduce([rank == 1, rank], "max"), [True, 2])
    same(job.allreduce([rank > 0, 0.5 * rank, True], "all"), [False, 0, True])
    same(job.allreduce([1e308, rank], "avg"), [1e308, 1.0])
    same(job.allreduce([1 << rank, rank == 1], "bxor"), [7, True])
    same(job.allreduce(-0.0), -0.0)
    same(job.allreduce([]), [])
    same(job.allreduce({2: 1, "a": {1: [rank]}}), {2: 3, "a": {1: [3]}})
    same(job.reduce_scatter([{index: 1} for index in range(3)]), [{rank: 3}])
    same(job.reduce_scatter(1), [] if rank else [3])
    same(job.reduce(rank + 2, "product", root=1), 24 if rank == 1 else None)
    same(job.reduce_scatter([1, 2, 3, 4.0]), [[3, 6], [9], [12.0]][rank])
    same(job.allreduce(100, dtype="int8"), 44)
    # One rank's number goes through its agent.
    same(job.allreduce(2) if rank else job.allreduce(2, wait=False).wait(), 6)
    same(job.reduce([2.5], "mean") if rank else job.reduce([1], "mean", wait=False).wait(), None if rank else [2.0])
    with raises(muster.UsageError, "sum overflows"):
        job.allreduce(2**62)
    with raises(muster.UsageError, "1.5"):
        job.allreduce(1.5, "bor")


def values():
    for value in (math.inf, [-math.inf, "Infinity", '\\"Infinity'], 10**30, 2.0, "\ud800", ["\udc00é"], "", b"", None):
        same(job.broadcast(value), value)
    for value in ({"base64": 1}, {"base64": b"a"}, {"base64": "", "more": b"\xff"}):
        same(job.allgather(value), [value] * 3)
    loop = []
    loop.append(loop)
    for value in (math.nan, [{"base64": "YQ=="}], {1: 2}, {None: 2}, {1}, 1j, datetime.date.max, loop):
        with raises(muster.UsageError):
            job.allgather(value)
    same(job.alltoall([b"\0" * 5000 * rank, "é", [rank]]), [[b"\0" * 5000 * r, "é", [r]][rank] for r in range(3)])
    with raises(muster.UsageError, "3 values"):
        job.alltoall([1, 2])
    for wrong in (3, -1, True, "0", 0.5):
        with raises(muster.UsageError, "root is"):
            job.broadcast(array("i", [0]), root=wrong)
    with raises(muster.UsageError, "tag is"):
        job.send(0, 1, tag=2**32)
    with raises(muster.UsageError, "timeout is"):
        job.barrier(timeout=-1)
    job.barrier(timeout="5m")
    job.barrier(timeout="none")


def buffers():
    for letter in "bBhHiIlLqQfd":
        numbers = array(letter, [rank, 2])
        assert job.allreduce(numbers) is numbers and numbers.tolist() == [3, 6]
    same(job.allreduce(array("H", [1 << rank]), "bor"), array("H", [7]))
    same(list(job.allreduce((ctypes.c_double * 2)(rank, 1), "mean")), [1.0, 1.0])
    whole = array("i", range(6))
    job.allreduce(memoryview(whole)[::2])
    same(whole.tolist(), [0, 1, 6, 3, 12, 5])
    same(job.reduce_scatter(array("i", [1, 2, 3, 4])).tolist(), [[3, 6], [9], [12]][rank])
    same(job.allgather(array("h", [rank] * rank)).tolist(), [1, 2, 2])
    same(job.scatter(array("d", range(4)) if rank == 0 else array("d")).tolist(), [[0.0, 1.0], [2.0], [3.0]][rank])
    with mmap.mmap(-1, 3) as memory:
        memory[:] = bytes([rank] * 3)
        same(job.broadcast(memory, root=2)[:], b"\2\2\2")
    with raises(muster.UsageError, "read-only"):
        job.allreduce(memoryview(b"abc"))
    with raises(muster.UsageError, "cannot hold"):
        job.allreduce(array("i", [1]), "mean")


def messages():
    job.send(following, array("f", [0, 0]))
    with raises(muster.MismatchError, "float32"):
        job.recv(previous, out=array("d", [0]))
    with raises(muster.MismatchError):
        job.recv(previous, out=array("f", [0]))
    same(job.recv(previous), bytes(8))
    job.send(following, b"abcde")
    with raises(muster.MismatchError, "5 bytes"):
        job.recv(previous, out=array("i", [0, 0]))
    same(bytes(job.recv(previous, out=bytearray(9))), b"abcde")
    job.send(0, f"from {rank}", tag=3)
    job.send(0, array("i", [rank]), tag=4)
    if rank == 0:
        same(sorted(job.recv_any(3) for _ in range(3)), [(r, f"from {r}") for r in range(3)])
        same(sorted(job.recv_any(4, array("i", [9])) for _ in range(3)), [(r, array("i", [r])) for r in range(3)])
    with raises(builtins.TimeoutError, ranks=[previous]):
        job.recv(previous, timeout=0.01)


def pickles():
    with connect(pickle=True) as objects:
        odd = {1: (fractions.Fraction(rank, 7), {rank}), "base64": bytearray(b"a"), None: math.inf}
        same(objects.allgather(odd)[rank], odd)
        assert math.isnan(objects.broadcast(math.nan if rank == 1 else None, root=1))
        same(objects.scatter([(1,), "text", range(2)] if rank == 0 else None), [(1,), "text", range(2)][rank])
        with raises(muster.UsageError, "pickle"):
            objects.allgather(threading.Lock())
        objects.send(following, 1j)
        with raises(muster.MismatchError, "pickle=True", [previous]):
            job.recv(previous)
        same(objects.recv(previous), 1j)


def requests():
    # Rank 0 starts them all before any other rank has come.
    if rank:
        job.recv(0, tag=1)
    sums = [array("q", [index]) for index in range(20)]
    started = [job.allreduce(each if each[0] % 3 else {"n": each[0]}, wait=False) for each in sums]
    gathered = job.allgather(rank, wait=False)
    if rank == 0:
        assert not any(request.done() for request in started)
        for other in (1, 2):
            job.send(other, None, tag=1)
    same(job.allreduce(1), 3)
    same(gathered.wait(), [0, 1, 2])
    for index, request in reversed(list(enumerate(started))):
        same(request.wait(), array("q", [3 * index]) if index % 3 else {"n": 3 * index})
        assert request.done()

    # The others' call can end only if rank 0's goes on while it makes no call.
    large = array("i", [1]) * 500_000
    request = job.allreduce(large, wait=False)
    if rank == 1:
        request.wait()
        os.mkdir("reduced")
    while rank == 0 and not os.path.exists("reduced"):
        time.sleep(0.005)
    assert request.wait() is large and set(large) == {3}

    receipts = [job.recv(previous, wait=False) for _ in range(5)]
    for index in range(5):
        job.send(following, bytes([index]) * (300_000 if index == 1 else 1), wait=False)
    same([receipt.wait()[0] for receipt in receipts], [0, 1, 2, 3, 4])
    with raises(muster.UsageError, "receive"):
        gathered.cancel()


def cancelling():
    request = job.recv(previous, tag=2, wait=False)
    assert request.cancel() and request.done()
    with raises(muster.UsageError, "cancelled"):
        request.wait()
    job.barrier()
    for number in range(50):
        request = job.recv(previous, tag=2, wait=False)
        job.send(following, number, tag=2)
        same(job.recv(previous, tag=2) if request.cancel() else request.wait(), number)
    with raises(muster.TimeoutError):
        job.recv(previous, tag=2, timeout=0, wait=False).wait()


def awaiting():
    async def main():
        with raises(asyncio.TimeoutError):
            await asyncio.wait_for(job.recv(previous, wait=False), 0.01)
        await job.barrier(wait=False)
        receipts = asyncio.gather(*(job.recv(previous, tag=tag, wait=False) for tag in range(12)))
        await asyncio.sleep(0)
        for tag in reversed(range(12)):
            await job.send(following, tag, tag=tag, wait=False)
        same(await receipts, list(range(12)))

    asyncio.run(main())


def shared_state():
    value = {"big": 2**60, "bytes": b"\0\xff", "half": 2.0, "none": None}
    same(sorted(job.allgather(job.set("first", value, if_absent=True))), [False, False, True])
    same((job.get("first", from_rank=0), job.get("unset", None)), (value, None))
    with job.lock("turn"):
        same(job.add("inside"), 1)
        same((job.set("inside", 0, expect=None), job.set("inside", 0, expect=1)), (False, True))
    with raises(ZeroDivisionError), job.lock("turn"):
        same(1 / 0, None)
    with raises(muster.UsageError):
        job.set("unset", float("inf"))
    job.barrier()
    job.delete("first")


def splits():
    same((job.local_rank, job.local_size), (rank, 3))
    with job.split(rank % 2, key=-rank) as part:
        same((part.rank, part.size, part.in_process), ([1, 0, 0][rank], [2, 1, 2][rank], job.in_process))
        same(part.allgather(rank), [[2, 0], [1], [2, 0]][rank])
        part.barrier()
    with raises(muster.UsageError):
        part.barrier()
    part = job.split(None if rank else "only")
    assert part is None if rank else part.size == 1

    for call in ("barrier", "allreduce", "reduce", "reduce_scatter", "broadcast", "allgather", "scatter", "alltoall"):
        with job.split(0) as part:
            given = () if call == "barrier" else (array("i", range(3)),)
            getattr(part, call)(*given, name="agreed")
            with raises(muster.MismatchError, "odd"):
                getattr(part, call)(*given, name="odd" if rank else "even")
                part.barrier()
            job.barrier()


def interrupts():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with job.split(0) as part:
        if rank == 0:
            with raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                part.allreduce(array("i", [1]))
        job.barrier()
        with raises(muster.PeerLostError, ranks=[0]):
            part.barrier()
        job.barrier()


def children():
    request = job.recv(previous, tag=6, wait=False)
    if os.fork() == 0:
        try:
            with raises(muster.UsageError, "fork"):
                request.wait()
            del request
            os._exit(job.allreduce(array("i", [2]))[0])
        finally:
            os._exit(1)
    same(os.WEXITSTATUS(os.wait()[1]), 6)
    job.send(following, "mine", tag=6)
    same(request.wait(), "mine")


def going_on():
    job.close()
    same(job.allreduce(1), 3)
    job.barrier()
    job.call("leave")
    same(job.allreduce(array("i", [1])), array("i", [3]))
    # A client of a world from before a leave has no hold on a later one.
    old = job.split(0)
    job.barrier()
    job.call("leave")
    with job.split(0) as new:
        with raises(muster.UsageError, "has no world"):
            old.barrier()
        old.close()
        same(new.allreduce(1), 3)
        job.barrier()
    assert job.in_process == connect().in_process


run(
    job,
    numbers,
    values,
    buffers,
    messages,
    pickles,
    requests,
    cancelling,
    awaiting,
    shared_state,
    splits,
    interrupts,
    children,
    going_on,
)
