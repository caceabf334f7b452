"""Rank 0's timeouts hold while its agent is stopped, and a recv that ends so consumes nothing."""

import os
import signal
import threading
import time
from array import array

import muster
from expect import agent_pid, connect, raises, same

job = connect()
world, other = job.split(0), job.split(0)
agent = agent_pid()
if job.rank == 0:
    job.send(0, "kept")
    out = array("i", [7] * 5000)
    os.kill(agent, signal.SIGSTOP)
    try:
        if not job.in_process:
            with raises(muster.TimeoutError, "does not answer"):
                job.recv(0, timeout=0)
        with raises(muster.TimeoutError):
            world.allreduce(out, timeout=0.01)
        out[:] = array("i", [9] * 5000)
    finally:
        os.kill(agent, signal.SIGCONT)
    same(job.recv(0, timeout=20), "kept")
    job.barrier()
    same(set(out), {9})

    # A call that has given the agent a file to write lasts until the agent is through with it.
    os.kill(agent, signal.SIGSTOP)
    threading.Timer(1.3, os.kill, (agent, signal.SIGCONT)).start()
    with raises(muster.TimeoutError, "waiting for"):
        job.call("recv", **{"from": 0, "out": "never", "timeout": 0})

    # The others hear of a request's failure though nobody waits for it.
    request = other.barrier(timeout=0.01, wait=False)
    while not os.path.exists("heard"):
        time.sleep(0.005)
    with raises(muster.TimeoutError):
        request.wait()
    print("bounded")
else:
    job.barrier()
    with raises(muster.TimeoutError, "barrier"):
        other.recv(0)
    os.mkdir("heard")
job.barrier()
