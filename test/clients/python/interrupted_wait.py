"""Wherever the wait for a finished request is interrupted, its message stays and its array is the caller's again."""

import itertools
import sys
from array import array

from expect import connect, same

job = connect()


def is_interrupted(request, calls):
    """The interrupt comes once the wait has called so many Python functions."""
    counter = itertools.count(-1)

    def interrupt(_frame, event, _argument):
        if event == "call" and next(counter) == calls:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        request.wait()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


for calls in itertools.count():
    out = array("i", [-1])
    job.send(0, array("i", [calls]))
    if not is_interrupted(job.recv(0, out=out, wait=False), calls):
        break
    out[0] = -2
    job.close()
    same(job.recv(0, out=array("i", [-1]), timeout=10), array("i", [calls]))
    same(out, array("i", [-2]))
assert calls > 5
print("over")
