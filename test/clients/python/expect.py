"""What the programs that check the Python client share."""

import contextlib
import os
import pickle
import socket
import struct

import muster


def connect(**options):
    job = muster.connect(**options)
    assert job.in_process == (os.environ.get("MUSTER_CLIENT") != "socket")
    return job


def agent_pid():
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(os.environ["MUSTER_SOCKET"])
        return struct.unpack("3i", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@contextlib.contextmanager
def raises(kind, text="", ranks=None):
    try:
        yield
    except kind as error:
        copy = pickle.loads(pickle.dumps(error))
        assert text in str(copy) and (ranks is None or copy.ranks == ranks), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def same(found, expected):
    """Also in type, which == overlooks."""
    assert repr(found) == repr(expected), (found, expected)


def run(job, *checks):
    for check in checks:
        check()
        job.barrier(check.__name__)
    os.write(1, f"{job.rank} passed\n".encode())
