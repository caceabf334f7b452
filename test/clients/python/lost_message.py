"""Rank 1's recv is interrupted at random, anywhere inside the client. It must get every message, in order."""

import random
import signal
import sys
import time
from array import array

import muster
from expect import connect

COUNT = int(sys.argv[1])
job = connect()


def interrupt(_, frame):
    # Once the extension has handed `recv` its result, no client could keep that from an interrupt. But to a handler
    # that moment looks like any in the extension's wait, so it is told by what the array holds.
    if frame.f_code.co_name == "recv" and (out[0] == len(got) or len(got) % 2):
        return
    while frame and frame.f_code is not muster.Client.recv.__code__:
        frame = frame.f_back
    if frame:
        raise KeyboardInterrupt


if job.rank == 0:
    for number in range(COUNT):
        job.send(1, number if number % 2 else array("q", [number]))
        time.sleep(random.random() * 0.001)
else:
    signal.signal(signal.SIGALRM, interrupt)
    got, interrupts, out = [], 0, array("q", [-1])
    while len(got) < COUNT:
        try:
            signal.setitimer(signal.ITIMER_REAL, random.random() * 0.001 + 1e-5)
            got.append(job.recv(0, timeout=20) if len(got) % 2 else job.recv(0, out=out, timeout=20)[0])
        except KeyboardInterrupt:
            interrupts += 1
        assert got[-1:] in ([], [len(got) - 1]), f"message {len(got) - 1} is lost"
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert interrupts > 0
    print("none lost")
job.barrier()
