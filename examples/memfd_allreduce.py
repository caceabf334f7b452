"""All-reduces 100 MB with no client library: muster run -n 4 examples/memfd_allreduce.py"""

import ctypes
import json
import mmap
import os
import socket
import sys

import numpy

COUNT = 25_000_000

agent = socket.socket(socket.AF_UNIX)
agent.connect(os.environ["MUSTER_SOCKET"])
replies = agent.makefile("rb")


def call(method, **params):
    agent.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    reply = json.loads(replies.readline())
    if "error" in reply:
        sys.exit(reply["error"]["message"])
    return reply["result"]


def memfd_create(name):
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    # A Python built for an old glibc, as conda-forge's is, lacks the function, so this makes the system call itself.
    number = {"x86_64": 319, "aarch64": 279}[os.uname().machine]
    close_on_exec = 1
    file = ctypes.CDLL(None, use_errno=True).syscall(number, name.encode(), close_on_exec)
    if file < 0:
        sys.exit(f"memfd_create: {os.strerror(ctypes.get_errno())}")
    return file


def data_of(rank):
    """Whole numbers, so that their sum is the same in any order."""
    return numpy.random.default_rng(rank).integers(1000, size=COUNT, dtype="int16")


role = call("role")

# The agent maps the same pages, so only their name goes through the socket.
file = memfd_create("gradient")
os.ftruncate(file, COUNT * 4)
array = numpy.frombuffer(mmap.mmap(file, 0), "float32")
array[:] = data_of(role["rank"])
result = call("allreduce", file=f"/proc/{os.getpid()}/fd/{file}", dtype="float32")

expected = numpy.zeros(COUNT, "float32")
for rank in range(role["size"]):
    expected += data_of(rank)
if not numpy.array_equal(array, expected):
    sys.exit(f"rank {role['rank']}: the sum differs from numpy's")
print(f"rank {role['rank']}: {result['bytes']} bytes match numpy's sum")
