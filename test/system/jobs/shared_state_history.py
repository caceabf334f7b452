"""Calls on shared state at random until a file says stop. Each call is noted as it begins and as it ends."""

import contextlib
import itertools
import json
import os
import random
import sys
import time

import muster

ABSENT = 0
# Each write with an unknown outcome doubles the checker's work, so a rank that is cut off soon only reads.
MOST_FAILURES = 3

origin = int(os.environ.get("RANK") or os.environ["MUSTER_RANK"])
regroups = "--regroup" in sys.argv
notes = os.open(f"history.{origin}.{os.getpid()}", os.O_WRONLY | os.O_CREAT)
serials = itertools.count()
values = itertools.count(os.getpid() * 10**8, 1000)
seen = {"a": ABSENT, "b": ABSENT}


def note(**fields):
    os.write(notes, f"{json.dumps(fields)}\n".encode())


def now():
    """All test hosts have this one clock."""
    return time.monotonic_ns() // 1000


def record(method, key, perform, **fields):
    serial = next(serials)
    note(serial=serial, method=method, key=key, began=now(), **fields)
    result = int(perform() or 0)
    note(serial=serial, result=result, ended=now())
    return result


def read():
    key = random.choice(["a", "b", "tickets"])
    seen[key] = record("get", key, lambda: job.get(key, ABSENT))


def write():
    key, value = random.choice("ab"), next(values)
    record("set", key, lambda: job.set(key, value), value=value)
    seen[key] = value


def compare_and_set():
    key, value = random.choice("ab"), next(values)
    condition = {"if_absent": True} if seen[key] == ABSENT else {"expect": seen[key]}
    record("compare-and-set", key, lambda: job.set(key, value, **condition), value=value, expect=seen[key])


def delete():
    key = random.choice("ab")
    record("delete", key, lambda: job.delete(key))
    seen[key] = ABSENT


def add():
    key = random.choice(["a", "tickets", "tickets"])
    record("add", key, lambda: job.add(key), value=1)


def lock():
    """A holder that is killed, or is told on leaving that it has lost the lock, may have let go at any time."""
    holder, began, unlocking = next(values), now(), next(serials)
    with contextlib.ExitStack() as held:
        held.enter_context(job.lock("lock"))
        ended = now()
        note(serial=unlocking, method="unlock", key="lock", value=holder, began=ended)
        note(serial=next(serials), method="lock", key="lock", value=holder, began=began, ended=ended)
        add()
        # A holder that cannot soon tell which side it is on lets go, even if that side then goes on.
        with contextlib.suppress(muster.PeerLostError):
            began = now()
            held.close()
            note(serial=unlocking, began=began, ended=now())


job = muster.connect()
job.call("join")
with open(f"new.{origin}", "w") as file:
    file.write(str(os.getpid()))
os.rename(f"new.{origin}", f"pid.{origin}")
failures = 0
while True:
    try:
        for _ in range(20):
            choices = [read, read, read, write, compare_and_set, compare_and_set, delete, add, lock]
            random.choice(choices if failures < MOST_FAILURES else [read])()
        stops = os.path.exists("stop")
        if job.allreduce(int(stops)) if regroups else stops:
            break
    except muster.PeerLostError as error:
        if regroups:
            job = job.regroup()
            continue
        with open(f"failed.{origin}", "a") as file:
            print(error, file=file)
        failures += 1
        if os.path.exists("stop"):
            break
        time.sleep(0.02)
